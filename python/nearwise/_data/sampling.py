"""Random samples of labelled rows, and of the pairs among them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer
from nearwise._linalg.points import ranks_in_runs
from nearwise._typing import Array, Indices

#: batch_size="auto" is exact up to this many rows, since with fewer the lists save little. A
#: number as alpha states a problem to solve, so then it is exact up to the second.
_MAX_EXACT_ROWS, _MAX_EXACT_ROWS_WITH_ALPHA = 4096, 100_000
#: Neighbours are listed within batches of at least this size. Smaller ones would save little.
_MIN_BATCH = 16_384
#: A fit learns from at most this many batches.
_MAX_BATCHES = 8
#: Samples and parts keep runs of this many rows of one class together.
_RUN_LENGTH = 16


def check_batch_size(value: Any, n_rows: int, has_alpha: bool) -> int | None:
    """None for the exact fit."""
    if value is None:
        return None
    if isinstance(value, str) and value == "auto":
        most = _MAX_EXACT_ROWS_WITH_ALPHA if has_alpha else _MAX_EXACT_ROWS
        return _MIN_BATCH if n_rows > most else None
    size = check_integer("batch_size", value, 1, why="or 'auto', or None for the exact fit")
    return size if size < n_rows else None


def max_sample_size(batch_size: int) -> int:
    return _MAX_BATCHES * max(batch_size, _MIN_BATCH)


class ClassRuns:
    """Samples rows in runs of one class, so that rows of small classes still find classmates."""

    def __init__(self, codes: Array, length: int, random: np.random.Generator) -> None:
        self._length, self._random = length, random
        shuffled, sizes = random.permutation(len(codes)), np.bincount(codes)
        self._by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
        self._starts = np.flatnonzero(ranks_in_runs(sizes) % length == 0)
        self._lengths = np.diff(self._starts, append=len(codes))
        self._runs_per_class = -(-sizes[sizes > 0] // length)

    def draw(self, size: int, min_paired: int = 0) -> Array:
        """Return about `size` rows.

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
        return np.asarray(
            self._by_class[self._starts[runs].repeat(lengths) + ranks_in_runs(lengths)]
        )


def draw_sample(codes: Indices, size: int, random: np.random.Generator) -> Array:
    """About `size` ascending rows. Half have a classmate if so many can, since only those teach."""
    return np.sort(ClassRuns(codes, _RUN_LENGTH, random).draw(size, size // 2))


class Part(NamedTuple):
    #: In random order.
    rows: Indices
    #: Its anchors' ascending positions among those, or None for all.
    anchors: Indices | None


class Partition(NamedTuple):
    """A random division of the rows, into batches or into more parts than those."""

    #: The rows in random order, and for each a number that the rest of its run shares.
    rows: Indices
    runs: Indices
    n_batches: int
    #: For whatever else is drawn with the lists.
    seed: int

    @classmethod
    def draw(cls, codes: Indices, batch_size: int, random: np.random.Generator) -> "Partition":
        rows, sizes = random.permutation(len(codes)).astype(np.int32), np.bincount(codes)
        # What is left over of a class joins its last run, so that no row is left alone.
        counts = (sizes // _RUN_LENGTH).clip(1)
        in_class = np.minimum(ranks_in_runs(sizes) // _RUN_LENGTH, counts.repeat(sizes) - 1)
        numbers = random.permutation(counts.sum()).astype(np.int32)
        runs = np.empty_like(rows)
        runs[np.argsort(codes[rows], kind="stable")] = numbers[
            in_class + (counts.cumsum() - counts).repeat(sizes)
        ]
        n_batches = min(-(-len(rows) // max(batch_size, _MIN_BATCH)), _MAX_BATCHES)
        return cls(rows, runs, n_batches, int(random.integers(2**63)))

    def parts(self, anchors: Indices | None, count: int | None = None) -> Iterator[Part]:
        """By default the batches."""
        numbers = self.runs % (count or self.n_batches)
        is_anchor = None if anchors is None else np.bincount(anchors, minlength=len(numbers))
        for number in range(numbers.max() + 1):
            rows = self.rows[numbers == number]
            own = None if is_anchor is None else np.flatnonzero(is_anchor[rows]).astype(np.int32)
            yield Part(rows, own)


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
