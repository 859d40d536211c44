"""Cross-validates candidate metrics in turn, and drops each as soon as it falls behind."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearwise._data.sampling import ClassRuns
from nearwise._data.supervision import Labels
from nearwise._engine import Engine
from nearwise._linalg.coordinates import apply_map, coordinates
from nearwise._neighbors.vote import Vote
from nearwise._selection.folds import choose, folds, paired_test
from nearwise._selection.votes import VoteRule
from nearwise._typing import Array, Indices, Points, Seed

#: Takes training rows and labels, and returns components.
Candidate = Callable[[Points, Indices], Any]
EUCLIDEAN = "Euclidean"
#: Folds stop once this many rows have been scored: the error is then known to about half a point.
_ENOUGH_ROWS = 4000
#: A challenger this many standard errors behind is dropped: after its first fold, and after more.
_MAX_FIRST_LAG, _MAX_LAG = 2.0, 1.0
#: How much longer the final fit takes than a fold's.
_REFIT_COST = 1.6
#: Under a deadline, the first fit has this many rows, and there must be time for so many fits.
_FIRST_ROWS, _MIN_FITS = 1000, 4
#: Rows are sampled in runs of this many of one class.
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

    def scores(self) -> Array:
        """Minus 1 for each row that it got wrong, and 0 for the others."""
        return np.asarray(-1.0 * np.concatenate(self.mistakes))

    def trails(self, leader: "Trial", groups: Array | None) -> bool:
        """Whether it is so far behind, on the folds that both have done, as to be dropped."""
        mine, theirs = self.scores(), leader.scores()
        lag = paired_test(theirs[: len(mine)] - mine[: len(theirs)], groups)
        return lag > (_MAX_LAG if len(self.mistakes) > 1 else _MAX_FIRST_LAG)


def affordable_rows(
    fit: Candidate, X: Points, labels: Labels, deadline: Deadline, random: np.random.Generator
) -> Array | None:
    """A sample on which `fit` can run a few times before the deadline, or None for all the rows.

    No step of a descent can be cut short, and its time grows with the square of the rows.
    """
    size, n_rows = _FIRST_ROWS, len(labels)
    if 2 * size > n_rows or deadline.seconds_left() == math.inf:
        return None
    order = ClassRuns(labels.codes, _RUN_LENGTH, random).draw(n_rows)
    while 2 * size <= n_rows:
        began = monotonic()
        try:
            fit(X[order[:size]], labels.codes[order[:size]])
        except _FAILURES:  # so few rows may be degenerate, and the folds report any real failure
            size *= 2
            continue
        seconds = monotonic() - began + 1e-9
        growth = math.sqrt(max(0, deadline.seconds_left()) / _MIN_FITS / seconds)
        if growth * size >= n_rows:
            return None
        if growth < 4:
            return np.sort(order[: int(size * max(1, growth))])
        size *= 2
    return None


def useful_folds(
    X: Points, labels: Labels, n_folds: int, random: Seed, groups: Array | None = None
) -> list[Array]:
    """Masks of the rows to score, for the folds that leave something to learn."""

    def is_useful(is_scored: Array) -> bool:
        rest, has_pair = X[~is_scored], np.bincount(labels.codes[~is_scored]).max() > 1
        return bool(has_pair and (rest.max(axis=0) != rest.min(axis=0)).sum() > 0)

    held = folds(labels.codes, groups, _ENOUGH_ROWS, n_folds=n_folds, random=random)
    return list(filter(is_useful, (np.isin(np.arange(len(labels)), rows) for rows in held)))


@dataclass
class CrossValidation:
    X: Points
    labels: Labels
    centre: Array
    folds: list[Array]
    n_neighbors: int
    deadline: Deadline
    engine: Engine
    groups: Array | None = None
    #: The candidates that were scored, and the messages of those that raised an error.
    trials: list[Trial] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def run(self, candidates: dict[str, Candidate]) -> tuple[str, Any]:
        """Return the winner's name, and its components on all the rows."""
        trials = [Trial(*each) for each in candidates.items()]
        for trial in trials:
            try:
                self._cross_validate(trial, self._leader())
            except _FAILURES as error:
                self.failures[trial.name] = str(error)
            else:
                self.trials += [trial] if trial.mistakes else []

        while trials := [trial for trial in trials if trial.name not in self.failures]:
            winner = self._leader() or trials[0]
            try:
                return winner.name, winner.candidate(self.X, self.labels.codes)
            except _FAILURES as error:
                self.failures[winner.name] = str(error)
        name, message = next(iter(self.failures.items()))
        raise ValueError(f"Every candidate failed. {name} said: {message}")

    def _leader(self) -> Trial | None:
        """The fewer the rows, the larger a lead it takes to replace an earlier candidate."""
        if not (scored := [trial for trial in self.trials if trial.name not in self.failures]):
            return None
        margin = min(2, 10 / math.sqrt(len(scored[0].scores())))
        return choose(scored, Trial.scores, margin, self._scored_groups)

    @property
    def _scored_groups(self) -> Array | None:
        """In the order of a trial's scores."""
        groups = self.groups
        return None if groups is None else np.concatenate([groups[fold] for fold in self.folds])

    def _cross_validate(self, trial: Trial, leader: Trial | None) -> None:
        for fold, is_scored in enumerate(self.folds):
            paces = [t.seconds / len(t.mistakes) for t in (trial, leader) if t and t.mistakes]
            # However short the time, no learned metric wins without being compared with none.
            is_required = trial.name == EUCLIDEAN and leader and fold < len(leader.mistakes)
            needed = (1 + _REFIT_COST) * max(paces, default=0)
            if not is_required and needed >= self.deadline.seconds_left():
                return
            began = monotonic()
            L = trial.candidate(self.X[~is_scored], self.labels.codes[~is_scored])
            trial.mistakes.append(self._mistakes(L, is_scored))
            trial.seconds += monotonic() - began
            if leader and trial.trails(leader, self._scored_groups):
                return

    def _mistakes(self, L: Any, is_scored: Array) -> Array:
        X, codes = self.X, self.labels.codes
        if issparse(X) and issparse(L):
            weighted = coordinates(X, self.centre, L.sum(axis=0), float, self.engine)
            Z = weighted.project(np.ones(X.shape[1]))
        else:
            Z = apply_map(X, self.centre, L, float)
        voters, rule = codes[~is_scored], VoteRule(self.n_neighbors, temperature=np.inf)
        options = {"n_jobs": self.engine.threads, "backend": self.engine.backend}
        vote = Vote.of(Z[~is_scored], voters, np.ones(len(voters)), rule, None, **options)
        return np.asarray(vote.predict(Z[is_scored]) != codes[is_scored])
