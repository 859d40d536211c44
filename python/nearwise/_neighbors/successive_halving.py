"""Cross-validates candidate metrics in turn, and drops each as soon as it falls behind."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearwise._data.supervision import Labels
from nearwise._engine import Engine
from nearwise._index.neighbors import nearest
from nearwise._linalg.coordinates import apply_map, coordinates
from nearwise._neighbors.vote import majority_vote, voting_order
from nearwise._typing import Array, Indices, Points

#: Takes training rows and labels, and returns components.
Candidate = Callable[[Points, Indices], Any]
PLAIN = "Euclidean"
#: Folds stop once this many rows have been scored: the error is then known to about half a point.
_ENOUGH_ROWS = 4000
#: A challenger this many standard errors behind is dropped: after its first fold, and after more.
_HOPELESS, _WORSE = 2.0, 1.0
#: How much longer the final fit takes than a fold's.
_REFIT_COST = 1.6
#: Under a deadline, the first fit has this many rows, and there must be time for so many fits.
_FIRST_ROWS, _FITS = 1000, 4
#: Rows are sampled in runs of one class, so that those of small classes still meet.
_RUN_LENGTH = 4
#: What a learner raises when the data are beyond it. Anything else is a bug, and is not caught.
_FAILURES = (ValueError, MemoryError)


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = monotonic() + seconds

    def seconds_left(self) -> float:
        return self._end - monotonic()

    def has_passed(self) -> bool:
        return self.seconds_left() <= 0


@dataclass
class Trial:
    name: str
    candidate: Candidate
    mistakes: list[Array] = field(default_factory=list)
    seconds: float = 0

    def lead_over(self, other: "Trial") -> float:
        """How many standard errors fewer its mistakes are, on the folds that both have done."""
        shared = min(len(self.mistakes), len(other.mistakes))
        mine, theirs = (np.concatenate(trial.mistakes[:shared]) for trial in (self, other))
        return float((theirs.sum() - mine.sum()) / math.sqrt(max(1, (mine != theirs).sum())))

    def beats(self, leader: "Trial") -> bool:
        """The fewer the rows, the larger a lead it takes, since chance gives one more easily."""
        n_scored = sum(map(len, leader.mistakes))
        if n_scored == 0:
            return True
        is_complete = len(self.mistakes) >= len(leader.mistakes)
        return is_complete and self.lead_over(leader) > min(2, 10 / math.sqrt(n_scored))

    def trails(self, leader: "Trial") -> bool:
        margin = _WORSE if len(self.mistakes) > 1 else _HOPELESS
        return bool(leader.mistakes) and self.lead_over(leader) < -margin


def _sampling_order(labels: Labels, random: np.random.Generator) -> Array:
    """An order of the rows, any first part of which has the classes about in proportion."""
    codes, sizes = labels.codes, np.bincount(labels.codes)
    shuffled = random.permutation(len(codes))
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    runs = (np.arange(len(codes)) - (sizes.cumsum() - sizes).repeat(sizes)) // _RUN_LENGTH
    keys = (runs + random.random(len(sizes)).repeat(sizes)) / sizes.repeat(sizes)
    return np.asarray(by_class[np.argsort(keys, kind="stable")])


def affordable_rows(
    fit: Candidate, X: Points, labels: Labels, deadline: Deadline, random: np.random.Generator
) -> Array | None:
    """A sample on which `fit` can run a few times before the deadline, or None for all the rows.

    No step of a descent can be cut short, and its time grows with the square of the rows.
    """
    size, n_rows = _FIRST_ROWS, len(labels)
    if 2 * size > n_rows or deadline.seconds_left() == math.inf:
        return None
    order = _sampling_order(labels, random)
    while 2 * size <= n_rows:
        began = monotonic()
        try:
            fit(X[order[:size]], labels.codes[order[:size]])
        except _FAILURES:  # so few rows may be degenerate, and the race reports any real failure
            size *= 2
            continue
        growth = math.sqrt(max(0, deadline.seconds_left()) / _FITS / (monotonic() - began + 1e-9))
        if growth * size >= n_rows:
            return None
        if growth < 4:
            return np.sort(order[: int(size * max(1, growth))])
        size *= 2
    return None


def held_out(X: Points, labels: Labels, n_folds: int, random: np.random.Generator) -> list[Array]:
    """Masks of the rows to score, for the folds that are needed and leave something to learn."""
    folds = labels.folds(n_folds, random)
    n_scored = max(1, int((folds >= 0).sum()))
    count = min(n_folds, math.ceil(_ENOUGH_ROWS * n_folds / n_scored))

    def is_useful(is_scored: Array) -> bool:
        rest = X[~is_scored]
        has_pair = is_scored.any() and np.bincount(labels.codes[~is_scored]).max() > 1
        return bool(has_pair and (rest.max(axis=0) != rest.min(axis=0)).sum() > 0)

    return [mask for fold in range(min(count, n_scored)) if is_useful(mask := folds == fold)]


@dataclass
class Race:
    X: Points
    labels: Labels
    centre: Array
    folds: list[Array]
    n_neighbors: int
    deadline: Deadline
    engine: Engine
    #: The candidates that were scored, and the messages of those that raised an error.
    trials: list[Trial] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def run(self, candidates: dict[str, Candidate]) -> tuple[str, Any]:
        """Return the winner's name, and its components on all the rows."""
        entrants = [Trial(*each) for each in candidates.items()]
        for trial in entrants:
            try:
                self._cross_validate(trial, self._leader(entrants[0]))
            except _FAILURES as error:
                self.failures[trial.name] = str(error)
            else:
                self.trials += [trial] if trial.mistakes else []

        while entrants := [trial for trial in entrants if trial.name not in self.failures]:
            winner = self._leader(entrants[0])
            try:
                return winner.name, winner.candidate(self.X, self.labels.codes)
            except _FAILURES as error:
                self.failures[winner.name] = str(error)
        name, message = next(iter(self.failures.items()))
        raise ValueError(f"Every candidate failed. {name} said: {message}")

    def _leader(self, default: Trial) -> Trial:
        leader = Trial(default.name, default.candidate)
        for trial in self.trials:
            if trial.name not in self.failures and trial.beats(leader):
                leader = trial
        return leader

    def _cross_validate(self, trial: Trial, leader: Trial) -> None:
        for fold, is_scored in enumerate(self.folds):
            paces = [t.seconds / len(t.mistakes) for t in (trial, leader) if t.mistakes]
            # However short the time, no learned metric wins without being compared with none.
            is_owed = trial.name == PLAIN and fold < len(leader.mistakes)
            needed = (1 + _REFIT_COST) * max(paces, default=0)
            if not is_owed and needed >= self.deadline.seconds_left():
                return
            began = monotonic()
            L = trial.candidate(self.X[~is_scored], self.labels.codes[~is_scored])
            trial.mistakes.append(self._mistakes(L, is_scored))
            trial.seconds += monotonic() - began
            if trial.trails(leader):
                return

    def _mistakes(self, L: Any, is_scored: Array) -> Array:
        X, codes = self.X, self.labels.codes
        if issparse(X) and issparse(L):
            weighted = coordinates(X, self.centre, L.sum(axis=0), float, self.engine)
            Z = weighted.project(np.ones(X.shape[1]))
        else:
            Z = apply_map(X, self.centre, L, float)
        voters = np.flatnonzero(~is_scored)
        voters = voters[voting_order(Z[voters], codes[voters])]
        rows = voters[nearest(Z[voters], Z[is_scored], self.n_neighbors, self.engine)[1]]
        winners = majority_vote(codes[rows], np.ones(rows.shape), self.labels.n_classes)
        return np.asarray(winners != codes[is_scored])
