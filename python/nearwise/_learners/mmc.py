"""Xing's Mahalanobis metric for clustering."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nearwise._constraints import Constraints, draw_dissimilar
from nearwise._engine import Engine, running
from nearwise._fitting.data import DenseData, diagonal_components
from nearwise._fitting.descent import minimize
from nearwise._fitting.discriminant import feature_variances
from nearwise._fitting.evidence import Evidence, from_pairs
from nearwise._fitting.monitor import Callback
from nearwise._fitting.objectives import SpreadLoss
from nearwise._fitting.points import dense, scaled, stack, times_transposed
from nearwise._fitting.span import descending_eigh, reciprocal
from nearwise._fitting.training_set import in_coordinates
from nearwise._learners.base import MahalanobisLearner, all_or_nothing
from nearwise._learners.from_pairs import PairLearner
from nearwise._learners.iterative import Iterative
from nearwise._typing import Array, Points, Seed, Table
from nearwise._validation.arrays import check_features, row_blocks
from nearwise._validation.parameters import check_flag, check_seed
from nearwise._validation.supervision import check_supervision

#: Where no dissimilar pairs are given, this many are drawn for each row, up to the limit.
_DRAWN_PER_ROW = 10
_MOST_DRAWN = 20_000

#: What `SpreadLoss` takes, a start, and what turns the parameters into components.
_Problem = tuple[Any, Array, Callable[[Array], Any]]


@dataclass(frozen=True)
class _Dissimilar:
    """The pairs A[first] and B[second]."""

    A: Points
    B: Points
    first: Array
    second: Array
    weights: Array

    def differences(self, change: Callable[[Points], Points]) -> Points:
        blocks = row_blocks(len(self.first), self.A.shape[1])
        pairs = ((self.A[self.first[rows]], self.B[self.second[rows]]) for rows in blocks)
        return stack([change(a.astype(np.float64) - b) for a, b in pairs])


class MMC(Iterative, PairLearner, MahalanobisLearner):
    """The Mahalanobis metric for clustering of Xing, Ng, Jordan and Russell (2002).

    Maximises the sum of the distances within dissimilar pairs, while the squared distances within
    similar pairs sum to 1. The optimum often has a low rank.

    Parameters
    ----------
    n_components : int, optional
        None keeps all features, or the data's span if there are fewer rows than features.
    diagonal : bool, default=False
        Only weigh the features. `n_components` then keeps the strongest of them.
    shrinkage : float in [0, 1] or "auto", default="auto"
        As in `RCA`, for the similar pairs' scatter. 0 is the paper's problem, which has no finite
        optimum if that scatter is singular.
    max_iter : int, default=1000
    tol : float, default=1e-6
        The fit ends when the last few steps together raise the objective by less than this share.
    warm_start : bool, default=False
        Start from the last fit's components.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds the draw of dissimilar pairs, where none are given. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray, or sparse array if diagonal, of shape (n_components, n_features)
    shrinkage_ : float
        The shrinkage used.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        Minus the dissimilar pairs' mean distance, where the similar pairs' mean square is 2.
    n_iter_ : int
    converged_ : bool
    """

    _fitted: ClassVar[tuple[str, ...]] = (*PairLearner._fitted, *Iterative._report)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        diagonal: bool = False,
        shrinkage: float | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-6,
        warm_start: bool = False,
        callback: Callback | None = None,
        verbose: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.diagonal = diagonal
        self.shrinkage = shrinkage
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    @all_or_nothing
    def fit(self, X: Table, y: Table = None, *, constraints: Constraints | None = None) -> "MMC":
        """Learn from groups of similar rows, or from pairs of rows.

        If no dissimilar pairs are given, they are drawn from those that are not in one chunklet.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), optional
            Each row's class or chunklet. −1, None and NaN mean that it is in none.
        constraints : Constraints, optional
            In place of y.
        """
        X = check_features(self, X, reset=True, min_rows=2)
        known = check_supervision(y, constraints, X.shape[0])
        if not isinstance(known, Constraints):
            dissimilar = self._draw(X, known)
        elif len(known.dissimilar) == 0:
            dissimilar = self._draw(X, known.chunklets())
        else:
            first, second = known.dissimilar.T
            dissimilar = _Dissimilar(X, X, first, second, np.ones(len(first)))
        with running(self.backend, self.n_jobs) as engine:
            self._learn(self._gather(X, known, engine), dissimilar, engine)
        return self

    @all_or_nothing
    def fit_pairs(
        self, A: Table, B: Table, y: Table = None, *, sample_weight: Table = None
    ) -> "MMC":
        """Learn from matching rows: A[i] and B[i] are a pair. No closure is taken.

        Parameters
        ----------
        A, B : array-like of shape (n_pairs, n_features)
        y : array-like of shape (n_pairs,), optional
            −1, 0 or False marks a dissimilar pair. If there are none, rows of different pairs are
            drawn to serve.
        sample_weight : array-like of shape (n_pairs,), optional
            How many times each pair counts.
        """
        A, B, is_similar, weights = self._check_pairs(A, B, y, sample_weight)
        rows = np.flatnonzero(~is_similar & (weights > 0))
        if len(rows) > 0:
            dissimilar = _Dissimilar(A, B, rows, rows, weights[rows])
        else:
            rows = np.flatnonzero(weights > 0)
            first, second = rows[self._draw_rows(np.arange(len(rows)))].T
            dissimilar = _Dissimilar(A, B, first, second, weights[first] * weights[second])
        with running(self.backend, self.n_jobs) as engine:
            self._learn(from_pairs(A, B, is_similar, weights, engine), dissimilar, engine)
        return self

    def _draw_rows(self, groups: Array) -> Array:
        count = min(_DRAWN_PER_ROW * len(groups), _MOST_DRAWN)
        pairs = draw_dissimilar(groups, count, check_seed(self.random_state))
        if len(pairs) == 0:
            raise ValueError("All the rows are in one class or chunklet, so none are dissimilar.")
        return pairs

    def _draw(self, X: Points, groups: Array) -> _Dissimilar:
        first, second = self._draw_rows(groups).T
        return _Dissimilar(X, X, first, second, np.ones(len(first)))

    def _learn(self, evidence: Evidence, dissimilar: _Dissimilar, engine: Engine) -> None:
        previous = self._previous_components()
        if previous is not None and previous.shape[1] != self.n_features_in_:
            raise ValueError(f"warm_start needs the last fit's {previous.shape[1]} features.")
        is_diagonal = check_flag("diagonal", self.diagonal)
        prepare = self._prepare_diagonal if is_diagonal else self._prepare_full
        differences, start, to_components = prepare(evidence, dissimilar, previous, engine)
        if not start.any():
            raise ValueError("Every dissimilar pair is one point twice, so none can be spread.")

        similar = evidence.grouped
        scatter = similar.count * similar.half_differences

        def normalised(A: Array) -> Any:
            L = to_components(A)
            if is_diagonal:
                total = (L * L).sum(axis=0) @ similar.diagonal(scatter)
            else:
                mapped = L if similar.basis is None else times_transposed(L, similar.basis)
                total = ((mapped @ scatter) * mapped).sum()
            return L / np.sqrt(total) if total > 0 else L

        with self._monitored() as monitor:
            monitor.to_components = normalised
            loss = SpreadLoss(differences, dissimilar.weights)
            self.components_ = normalised(minimize(loss, start / np.linalg.norm(start), monitor))

    def _prepare_full(
        self, evidence: Evidence, dissimilar: _Dissimilar, previous: Any, engine: Engine
    ) -> _Problem:
        """In coordinates that whiten the similar pairs, their constraint is on the map's norm."""
        solution, n_components = self._solve(evidence)
        span, change = solution.span, solution.vectors / np.sqrt(solution.shares)[:, None]
        whitening = span.feature_map(change, solution.scale)
        data = DenseData(
            dissimilar.differences(lambda rows: times_transposed(rows, whitening)), engine
        )
        if previous is not None and previous.shape[0] == n_components and data.rows.any():
            start = in_coordinates(span.from_features(previous), change)
        else:
            variances, directions = descending_eigh(data.backproject(data.rows))
            start = (directions * np.sqrt(variances.clip(0))[:, None])[:n_components]

        def to_components(A: Array) -> Array:
            return span.finish(span.strongest_first(dense(A @ whitening)), n_components)

        return data, start, to_components

    def _prepare_diagonal(
        self, evidence: Evidence, dissimilar: _Dissimilar, previous: Any, engine: Engine
    ) -> _Problem:
        shrinkage, n_components = self._check_request(evidence)
        similar = evidence.grouped
        spread, variances, self.shrinkage_ = feature_variances(
            similar, similar.half_differences, evidence.freedom, shrinkage
        )
        self._spread, scale = spread, (spread > 0) * reciprocal(np.sqrt(variances))
        squares = dissimilar.differences(lambda rows: scaled(rows, scale) ** 2)
        start = np.sqrt(squares.sum(axis=0))
        if previous is not None and start.any():
            start = np.sqrt(variances * (previous * previous).sum(axis=0))
        return squares, start, lambda A: diagonal_components(abs(A) * scale, spread, n_components)
