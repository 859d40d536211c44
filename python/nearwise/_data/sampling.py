"""Random samples of labelled rows, and of the pairs among them."""

from typing import Any, NamedTuple

import numpy as np

from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer
from nearwise._linalg.points import ranks_in_runs
from nearwise._typing import Array, Indices

#: batch_size="auto" is exact up to this many rows, and above it takes batches of this size.
_MAX_EXACT_ROWS = 100_000
_AUTO_BATCH = 16_384
#: A batch of anchors is compared with this many rows, or with as many as it has if that is more.
_ITEMS = 65_536
#: A batch is drawn in runs of this many rows of one class.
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


class ClassRuns:
    """Samples rows in runs of one class, so that rows of small classes still find classmates."""

    def __init__(self, codes: Array, length: int, random: np.random.Generator) -> None:
        self._length, self._random = length, random
        shuffled, sizes = random.permutation(len(codes)), np.bincount(codes)
        self._by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
        self._starts = np.flatnonzero(ranks_in_runs(sizes) % length == 0)
        self._lengths = np.diff(self._starts, append=len(codes))
        self._runs_per_class = -(-sizes[sizes > 0] // length)
        #: How many rows are in runs of two or more.
        self.n_paired = int(self._lengths[self._lengths > 1].sum())

    def draw(self, size: int, min_paired: int = 0) -> tuple[Array, Array]:
        """Return about `size` rows, and whether each has a classmate in its run.

        Any first part of them has the classes about in proportion. But runs that hold `min_paired`
        rows with classmates come first, and so does a run of each class if the classes are few.
        """
        counts = self._runs_per_class
        # Systematic sampling: each class's runs are spread evenly round a circle.
        offsets = self._random.random(len(counts)).repeat(counts)
        runs = np.argsort((ranks_in_runs(counts) / counts.repeat(counts) + offsets) % 1)
        paired = np.flatnonzero(self._lengths[runs] > 1)
        first = paired[: 1 + np.searchsorted(self._lengths[runs[paired]].cumsum(), min_paired)]
        if 4 * self._length * len(counts) <= size:
            classes = np.arange(len(counts)).repeat(counts)
            first = np.union1d(first, np.unique(classes[runs], return_index=True)[1])
        runs = np.concatenate([runs[first], np.delete(runs, first)])[:size]
        runs = runs[self._lengths[runs].cumsum() - self._lengths[runs] < size]
        lengths = self._lengths[runs]
        rows = self._by_class[self._starts[runs].repeat(lengths) + ranks_in_runs(lengths)]
        return rows, lengths.repeat(lengths) > 1


class Sampler:
    """Draws a sample of the rows for each batch. An exact fit has one batch, of all the rows."""

    def __init__(self, codes: Indices, batch_size: Any, random: np.random.Generator) -> None:
        #: The anchors in a sample, or None for the exact fit.
        self.batch_size = _check_batch_size(batch_size, len(codes))
        self.n_batches, self._random = 1, random
        if self.batch_size is not None:
            self.n_batches = min(max(_ANCHOR_BUDGET // self.batch_size, _MIN_BATCHES), _MAX_BATCHES)
            self._runs = ClassRuns(codes, _RUN_LENGTH, random)
            self._n_items = min(len(codes), max(_ITEMS, self.batch_size))

    def draw(self) -> Sample:
        if self.batch_size is None:
            return ALL_ROWS
        rows, is_paired = self._runs.draw(self._n_items, self.batch_size)
        order = np.argsort(rows)
        paired = np.flatnonzero(is_paired[order])
        anchors = self._random.choice(paired, min(self.batch_size, len(paired)), replace=False)
        fraction = len(anchors) / self._runs.n_paired
        return Sample(rows[order], np.sort(anchors).astype(np.int32), fraction)


def _by_group(groups: Array) -> tuple[Array, ...]:
    """The rows that have a group, in order of group, and where each one's group starts and ends."""
    rows = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
    return rows, *(np.searchsorted(groups[rows], groups[rows], side) for side in ("left", "right"))


def draw_pairs(groups: Array, alike: bool, n_pairs: int, random: np.random.Generator) -> Array:
    """Draw distinct pairs, uniformly, from within the groups or from across them. −1 is skipped."""
    rows, _, group_ends = _by_group(groups)
    # Numbering each row's later partners numbers all the pairs, without listing them.
    first_partners = np.arange(len(rows)) + 1 if alike else group_ends
    counts = (group_ends if alike else len(rows)) - first_partners
    ends = np.cumsum(counts)
    total = int(counts.sum())
    check_memory("The pairs", (min(n_pairs, total), 2), 48, "Ask for fewer.")
    if total < 50 * n_pairs:  # numpy then shuffles all their numbers
        check_memory("The numbers of all the pairs", (total, 1), 8, "Ask for fewer.")
    drawn = random.choice(total, min(n_pairs, total), replace=False)
    first = np.searchsorted(ends, drawn, side="right")
    second = first_partners[first] + drawn - (ends - counts)[first]
    return np.column_stack([rows[first], rows[second]])


def draw_partners(groups: Array, alike: bool, n_pairs: int, random: np.random.Generator) -> Array:
    """Draw rows, and a partner for each, so that a group's share is that of its rows."""
    rows, starts, ends = _by_group(groups)
    counts = ends - starts - 1 if alike else len(rows) - (ends - starts)
    first = random.choice(np.flatnonzero(counts), n_pairs if counts.any() else 0)
    second = random.integers(counts[first])
    if alike:
        second += starts[first] + (starts[first] + second >= first)
    else:
        second += (ends - starts)[first] * (second >= starts[first])
    return np.column_stack([rows[first], rows[second]])
