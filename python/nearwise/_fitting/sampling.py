"""Fits on samples of the rows, at a cost that does not grow with their number."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearwise._fitting.monitor import Monitor
from nearwise._fitting.quasi_newton import QuasiNewton
from nearwise._typing import Array, Rows
from nearwise._validation.parameters import check_integer

#: batch_size="auto" is exact up to this many rows, and above it takes batches of this size.
_MOST_EXACT_ROWS = 100_000
_AUTO_BATCH = 16_384
#: A batch of anchors is compared with this many rows, or with as many as it has if that is more.
_ITEMS = 65_536
#: Rows are drawn in runs of classmates, or small classes would leave anchors with none.
_RUN_LENGTH = 16
#: Rounds go on until this many anchors have been seen, within these bounds.
_ANCHOR_BUDGET = 200_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 6, 32
_STEPS_PER_ROUND = 6


class Sample(NamedTuple):
    #: Ascending rows of X, and the places among them of the anchors.
    rows: Any
    anchors: Rows | None
    #: Their share of the rows that have a classmate. The others add nothing to a gradient.
    share: float


EVERYTHING = Sample(slice(None), None, 1)


def labels_of(labels: Rows, rows: Any) -> Rows:
    """Those of some rows, numbered afresh: the kernels want no more classes than rows."""
    if rows is EVERYTHING.rows:
        return labels
    return np.unique(labels[rows], return_inverse=True)[1].astype(np.int32)


def check_batch_size(value: Any, n_rows: int) -> int | None:
    """Return the anchors in a batch, or None for the exact fit."""
    if isinstance(value, str) and value == "auto":
        return _AUTO_BATCH if n_rows > _MOST_EXACT_ROWS else None
    if value is None:
        return None
    size = check_integer("batch_size", value, 1, why="or 'auto', or None for the exact fit")
    return size if size < n_rows else None


class Sampler:
    def __init__(self, labels: Rows, batch_size: int, random: np.random.Generator) -> None:
        self.batch_size, self._random = batch_size, random
        self._n_items = min(len(labels), max(_ITEMS, batch_size))
        shuffled = random.permutation(len(labels))
        self._by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        sorted_labels = labels[self._by_class]
        places = np.arange(len(labels)) - np.searchsorted(sorted_labels, sorted_labels)
        self._run_starts = np.flatnonzero(places % _RUN_LENGTH == 0)
        self._run_lengths = np.diff(self._run_starts, append=len(labels))
        self._n_paired = int(self._run_lengths[self._run_lengths > 1].sum())

    def _shuffled_runs(self) -> Array:
        """A batch's worth of runs with two rows or more come first, however rare those are."""
        runs = self._random.permutation(len(self._run_starts))
        paired = np.flatnonzero(self._run_lengths[runs] > 1)
        rows_so_far = self._run_lengths[runs[paired]].cumsum()
        first = paired[: 1 + np.searchsorted(rows_so_far, self.batch_size)]
        return np.concatenate([runs[first], np.delete(runs, first)])

    def draw(self) -> Sample:
        runs = self._shuffled_runs()[: self._n_items]
        lengths = self._run_lengths[runs]
        is_used = np.cumsum(lengths) - lengths < self._n_items
        runs, lengths = runs[is_used], lengths[is_used]
        shifts = self._run_starts[runs] - (np.cumsum(lengths) - lengths)
        rows = self._by_class[shifts.repeat(lengths) + np.arange(lengths.sum())]
        order = np.argsort(rows)
        paired = np.flatnonzero(lengths.repeat(lengths)[order] > 1)
        anchors = self._random.choice(paired, min(self.batch_size, len(paired)), replace=False)
        return Sample(rows[order], np.sort(anchors).astype(np.int32), len(anchors) / self._n_paired)


#: Descends on one sample from a start, for at most so many steps, and returns where it got to.
Solver = Callable[[Sample, Array, QuasiNewton, int], Array]


def solve_in_samples(
    solve: Solver, sampler: Sampler | None, start: Array, optimiser: QuasiNewton, monitor: Monitor
) -> Array:
    """Without a sampler, solve the whole problem. With one, a few steps on each of many samples.

    A sample is held for a round, since a line search needs a fixed loss. The results of the later
    half of the rounds are averaged, which cancels what each has overfitted.
    """
    if sampler is None:
        return solve(EVERYTHING, start, optimiser, monitor.max_iter)
    n_rounds = int(np.clip(_ANCHOR_BUDGET // sampler.batch_size, _FEWEST_ROUNDS, _MOST_ROUNDS))
    x = start
    for done in range(n_rounds):
        if not monitor.may_continue:
            monitor.converged = False
            return x
        found = solve(sampler.draw(), x, optimiser, _STEPS_PER_ROUND)
        x = x + (found - x) / max(1, 1 + done - n_rounds // 2)
    monitor.converged = not monitor.was_stopped
    return x
