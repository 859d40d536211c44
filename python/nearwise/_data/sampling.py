"""Random samples of labelled rows, and of the pairs among them."""

from typing import Any, NamedTuple

import numpy as np

from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer
from nearwise._typing import Array, Indices

#: batch_size="auto" is exact up to this many rows, and above it takes batches of this size.
_MAX_EXACT_ROWS = 100_000
_AUTO_BATCH = 16_384
#: A batch of anchors is compared with this many rows, or with as many as it has if that is more.
_ITEMS = 65_536
#: Rows are drawn in runs of one class, or anchors of small classes would find no row of theirs.
_RUN_LENGTH = 16
#: Batches are drawn until this many anchors have been seen, within these bounds.
_ANCHOR_BUDGET = 200_000
_MIN_BATCHES, _MAX_BATCHES = 6, 32


class Sample(NamedTuple):
    #: Ascending rows of X, and the positions among them of the anchors, whose loss is taken.
    rows: Any
    anchors: Indices | None
    #: The anchors' fraction of the rows in classes of two or more. The others add no gradient.
    fraction: float


ALL_ROWS = Sample(slice(None), None, 1)


def _check_batch_size(value: Any, n_rows: int) -> int | None:
    if isinstance(value, str) and value == "auto":
        return _AUTO_BATCH if n_rows > _MAX_EXACT_ROWS else None
    if value is None:
        return None
    size = check_integer("batch_size", value, 1, why="or 'auto', or None for the exact fit")
    return size if size < n_rows else None


class Sampler:
    """Draws a sample of the rows for each batch. An exact fit has one batch, of all the rows."""

    def __init__(self, codes: Indices, batch_size: Any, random: np.random.Generator) -> None:
        #: The anchors in a sample, or None for the exact fit.
        self.batch_size = _check_batch_size(batch_size, len(codes))
        self.n_batches, self._random = 1, random
        if self.batch_size is None:
            return
        self.n_batches = min(max(_ANCHOR_BUDGET // self.batch_size, _MIN_BATCHES), _MAX_BATCHES)
        self._n_items = min(len(codes), max(_ITEMS, self.batch_size))
        shuffled = random.permutation(len(codes))
        self._by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
        sorted_codes = codes[self._by_class]
        positions = np.arange(len(codes)) - np.searchsorted(sorted_codes, sorted_codes)
        self._run_starts = np.flatnonzero(positions % _RUN_LENGTH == 0)
        self._run_classes = sorted_codes[self._run_starts]
        self._run_lengths = np.diff(self._run_starts, append=len(codes))
        self._n_paired = int(self._run_lengths[self._run_lengths > 1].sum())

    def _shuffled_runs(self, batch_size: int) -> Array:
        """In random order, but led by enough runs of two or more rows to supply the anchors.

        A run of each class leads too if there is room, so that a rare class is never missed.
        """
        runs = self._random.permutation(len(self._run_starts))
        paired = np.flatnonzero(self._run_lengths[runs] > 1)
        rows_so_far = self._run_lengths[runs[paired]].cumsum()
        first = paired[: 1 + np.searchsorted(rows_so_far, batch_size)]
        if 4 * _RUN_LENGTH * (self._run_classes[-1] + 1) <= self._n_items:
            first = np.union1d(first, np.unique(self._run_classes[runs], return_index=True)[1])
        return np.concatenate([runs[first], np.delete(runs, first)])

    def draw(self) -> Sample:
        if self.batch_size is None:
            return ALL_ROWS
        runs = self._shuffled_runs(self.batch_size)[: self._n_items]
        lengths = self._run_lengths[runs]
        is_used = np.cumsum(lengths) - lengths < self._n_items
        runs, lengths = runs[is_used], lengths[is_used]
        shifts = self._run_starts[runs] - (np.cumsum(lengths) - lengths)
        rows = self._by_class[shifts.repeat(lengths) + np.arange(lengths.sum())]
        order = np.argsort(rows)
        paired = np.flatnonzero(lengths.repeat(lengths)[order] > 1)
        anchors = self._random.choice(paired, min(self.batch_size, len(paired)), replace=False)
        return Sample(rows[order], np.sort(anchors).astype(np.int32), len(anchors) / self._n_paired)


def draw_pairs(groups: Array, alike: bool, n_pairs: int, random: np.random.Generator) -> Array:
    """Draw distinct pairs, uniformly, from within the groups or from across them. −1 is skipped."""
    rows = np.flatnonzero(groups >= 0)
    rows = rows[np.argsort(groups[rows], kind="stable")]
    positions = np.arange(len(rows))
    group_ends = np.searchsorted(groups[rows], groups[rows], side="right")
    # Numbering each row's later partners numbers all the pairs, without listing them.
    first_partners = positions + 1 if alike else group_ends
    counts = (group_ends if alike else len(rows)) - first_partners
    ends = np.cumsum(counts)
    total = int(counts.sum())
    check_memory("The pairs", (min(n_pairs, total), 2), 32, "Ask for fewer.")
    drawn = random.choice(total, min(n_pairs, total), replace=False)
    first = np.searchsorted(ends, drawn, side="right")
    second = first_partners[first] + drawn - (ends - counts)[first]
    return np.column_stack([rows[first], rows[second]])


def draw_partners(groups: Array, alike: bool, n_pairs: int, random: np.random.Generator) -> Array:
    """Draw rows, and a partner for each, so that a group's share is that of its rows."""
    rows = np.flatnonzero(groups >= 0)
    rows = rows[np.argsort(groups[rows], kind="stable")]
    starts, ends = (np.searchsorted(groups[rows], groups[rows], side) for side in ("left", "right"))
    counts = ends - starts - 1 if alike else len(rows) - (ends - starts)
    first = random.choice(np.flatnonzero(counts), n_pairs if counts.any() else 0)
    second = random.integers(counts[first])
    if alike:
        second += starts[first] + (starts[first] + second >= first)
    else:
        second += (ends - starts)[first] * (second >= starts[first])
    return np.column_stack([rows[first], rows[second]])
