"""Choosing a learner by cross-validation."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import ConvergenceWarning

from nearwise._engine import Engine, running
from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.estimator import all_or_nothing
from nearwise._learners.lmnn import LMNN
from nearwise._learners.nca import NCA
from nearwise._learners.rca import RCA
from nearwise._linalg.coordinates import apply_map, coordinates, diagonal_map
from nearwise._linalg.points import reciprocal, sampled_median, scaled
from nearwise._search.neighbors import nearest
from nearwise._search.voting import majority_vote
from nearwise._stats.outliers import robust_std
from nearwise._supervision.labels import Labels
from nearwise._training.rows import LocalRows
from nearwise._training.training_set import class_moments
from nearwise._typing import Array, Indices, Points, Seed, Table
from nearwise._validation.arrays import check_features, check_span, warn
from nearwise._validation.parameters import (
    check_integer,
    check_n_components,
    check_real,
    check_seed,
)
from nearwise._validation.state import Field, saved

#: Folds stop once this many rows have been scored: the error is then known to about half a point.
_ENOUGH_ROWS = 4000
#: In standard errors of the difference from the leader: a challenger this much better takes the
#: lead, and one this much worse is dropped without finishing its folds.
_BETTER, _WORSE = 1.0, 1.0
#: How much longer the final fit takes than a fold's.
_REFIT_COST = 1.6

#: Takes training rows and labels, and returns components.
Candidate = Callable[[Points, Indices], Any]


@dataclass
class _Trial:
    name: str
    candidate: Candidate
    mistakes: list[Array] = field(default_factory=list)
    seconds: float = 0

    def lead_over(self, other: "_Trial") -> float:
        """How many standard errors fewer its mistakes are, on the folds that both have done."""
        shared = min(len(self.mistakes), len(other.mistakes))
        mine, theirs = (np.concatenate(trial.mistakes[:shared]) for trial in (self, other))
        return float((theirs.sum() - mine.sum()) / math.sqrt(max(1, (mine != theirs).sum())))


def _held_out(labels: Labels, n_folds: int, random: np.random.Generator) -> list[Array]:
    """Masks of the rows to score, for as many of the folds as are needed."""
    folds = labels.folds(n_folds, random)
    n_scored = int((folds >= 0).sum())
    count = min(n_folds, n_scored, math.ceil(_ENOUGH_ROWS * n_folds / n_scored))
    return [folds == fold for fold in range(count)]


@saved("AutoMetric", best_name_=Field(str), cv_results_=Field(dict), failures_=Field(dict))
class AutoMetric(MahalanobisLearner):
    """Tries several metrics, scores each by cross-validated kNN error, and refits the best.

    The candidates are NCA with several penalties, Euclidean distance on the raw and standardised
    features, RCA, and LMNN with several settings. NCA's defaults go first, and another must beat
    the leader by a standard error to replace it, so that chance seldom decides.

    Parameters
    ----------
    n_components : int, optional
        The output's dimension. The Euclidean candidates then keep principal components.
    n_neighbors : int, default=3
        The neighbours that vote.
    cv : int, default=5
        Folds. Large sets use only as many of them as hold 4,000 rows.
    time_budget : float, optional
        Seconds, the final fit included. Candidates are skipped and descents cut short to meet it,
        so the result then depends on the machine. A step that has begun is finished.
    random_state : int, Generator or RandomState, optional
        Seeds the folds. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray, or sparse array if diagonal, of shape (n_components, n_features)
    best_name_ : str
        The winner.
    cv_results_ : dict of lists
        For each candidate tried: its "name", its "error" over the "n_folds" that it finished
        before falling behind, and the "seconds" spent. `pandas.DataFrame` takes it as it is.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 3,
        cv: int = 5,
        time_budget: float | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.cv = cv
        self.time_budget = time_budget
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    @all_or_nothing
    def fit(self, X: Table, y: Table) -> "AutoMetric":
        """Choose and learn the metric, from rows X and their classes y."""
        budget = self.time_budget
        deadline = monotonic() + (math.inf if budget is None else check_real("time_budget", budget))
        X = check_features(self, X, reset=True, min_rows=2)
        checked = Labels.check(y, X.shape[0])
        labels = checked.codes
        check_span(min(X.shape))
        check_n_components(self.n_components, X.shape[1])
        check_integer("n_neighbors", self.n_neighbors, 1, len(labels), f"n_samples={len(labels)}")
        folds = _held_out(checked, check_integer("cv", self.cv, 2), check_seed(self.random_state))
        self._centre = sampled_median(X)
        self._std = robust_std(X, self._centre)[0]

        trials: list[_Trial] = []
        with running(self.backend, self.n_jobs) as engine, warnings.catch_warnings():
            candidates = list(self._candidates(labels, deadline, engine))
            leader = _Trial(*candidates[0])
            # Any warning about the data has been given once, above.
            warnings.simplefilter("ignore", UserWarning)
            warnings.simplefilter("ignore", ConvergenceWarning)
            for name, candidate in candidates:
                trial = _Trial(name, candidate)
                self._run(trial, leader, X, labels, folds, deadline, engine)
                if not trial.mistakes:
                    continue
                trials.append(trial)
                is_complete = len(trial.mistakes) >= len(leader.mistakes)
                if not leader.mistakes or (is_complete and trial.lead_over(leader) > _BETTER):
                    leader = trial
            self.components_ = leader.candidate(X, labels)
        if not trials:
            warn(
                "No candidate could be scored, for lack of time or rows, so NCA was used untested."
            )

        self.best_name_, self.failures_ = leader.name, dict[str, str]()
        self.cv_results_ = {
            "name": [trial.name for trial in trials],
            "error": [float(np.concatenate(trial.mistakes).mean()) for trial in trials],
            "n_folds": [len(trial.mistakes) for trial in trials],
            "seconds": [trial.seconds for trial in trials],
        }
        return self

    def _run(
        self,
        trial: _Trial,
        leader: _Trial,
        X: Points,
        labels: Indices,
        folds: list[Array],
        deadline: float,
        engine: Engine,
    ) -> None:
        for is_scored in folds:
            paces = [t.seconds / len(t.mistakes) for t in (trial, leader) if t.mistakes]
            began = monotonic()
            if began + (1 + _REFIT_COST) * max(paces, default=0) >= deadline:
                return
            try:
                L = trial.candidate(X[~is_scored], labels[~is_scored])
            except ValueError:  # this fold is too degenerate for this learner
                return
            trial.mistakes.append(self._mistakes(X, L, labels, is_scored, engine))
            trial.seconds += monotonic() - began
            if leader.mistakes and len(trial.mistakes) > 1 and trial.lead_over(leader) < -_WORSE:
                return

    def _mistakes(
        self, X: Points, L: Any, labels: Indices, is_scored: Array, engine: Engine
    ) -> Array:
        if issparse(X) and issparse(L):
            weighted = coordinates(X, self._centre, L.sum(axis=0), float, engine)
            Z = weighted.project(np.ones(X.shape[1]))
        else:
            Z = apply_map(X, self._centre, L, float)
        _, rows = nearest(Z[~is_scored], Z[is_scored], self.n_neighbors, engine)
        winners = majority_vote(labels[~is_scored][rows], np.ones(rows.shape), labels.max() + 1)
        return np.asarray(winners != labels[is_scored])

    def _candidates(
        self, labels: Indices, deadline: float, engine: Engine
    ) -> Iterator[tuple[str, Candidate]]:
        common: dict[str, Any] = {"n_jobs": self.n_jobs, "backend": self.backend}
        timed = {**common, "callback": lambda _: monotonic() >= deadline}
        d, k = self.n_components, self.n_neighbors
        standardising = reciprocal(self._std)
        alphas: list[float] = []

        def default_nca(X: Points, y: Indices) -> Any:
            model = NCA(d, **timed).fit(X, y)
            alphas.append(model.alpha_)
            return model.components_

        def nca(factor: float) -> Candidate:
            return lambda X, y: (
                NCA(d, alpha=factor * (alphas or [1])[0], **timed).fit(X, y).components_
            )

        def plain(model: Any) -> Candidate:
            return lambda X, y: model.fit(X, y).components_

        def standardised(model: Any) -> Candidate:
            return lambda X, y: model.fit(scaled(X, standardising), y).components_ * standardising

        def euclidean(scale: Array) -> Candidate:
            def fit(X: Points, y: Indices) -> Any:
                if d is None:
                    return diagonal_map(scale, self._std, None)
                moments = class_moments(LocalRows(X, engine), Labels.check(y, len(y)))[1]
                basis = moments.whitened_basis()
                return basis.canonical(basis.to_features(basis.principal_map(scale)[:d], scale), d)

            return fit

        def lmnn(**options: Any) -> LMNN:
            return LMNN(d, n_neighbors=k, tol=3e-3, **options, **timed)

        yield "NCA", default_nca
        yield "Euclidean", euclidean((self._std > 0) / self._std.max())
        yield "Euclidean, standardised", euclidean(standardising)
        yield "RCA", plain(RCA(d, **common))
        if d is None and labels.max() < len(standardising):
            yield "RCA, Fisher's axes only", plain(RCA(int(labels.max()), **common))
        yield "NCA, weaker penalty", nca(1 / 4)
        yield "NCA, stronger penalty", nca(3)
        yield "NCA, diagonal", plain(NCA(d, diagonal=True, **timed))
        yield "LMNN", plain(lmnn())
        yield "LMNN, standardised, 3 passes", standardised(lmnn(n_passes=3, n_impostors=10))
