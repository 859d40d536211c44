"""Xing's Mahalanobis metric for clustering.

In coordinates that whiten the similar pairs, that constraint is on the map's norm. So the loss
divides by the norm, and the descent needs no projections.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from nearwise._base.arrays import row_blocks
from nearwise._base.estimator import with_parameters
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_flag
from nearwise._base.state import saved
from nearwise._data.moments import Moments, SufficientStats
from nearwise._data.rows import LocalRows
from nearwise._data.statistics import sufficient_stats
from nearwise._data.supervision import Pairs, Similar, dissimilar_pairs
from nearwise._learner import REPORT, LearnedMap, MahalanobisLearner, monitored, previous_components
from nearwise._linalg.algebra import descending_eigh, generalized_eigh, in_coordinates
from nearwise._linalg.coordinates import DenseCoordinates, diagonal_map
from nearwise._linalg.points import (
    reciprocal,
    scaled,
    stack,
    times_transposed,
)
from nearwise._linear.discriminant import Discriminant, pair_discriminant, pair_variances
from nearwise._linear.from_pairs import ShrinkageLearner
from nearwise._linear.guard import guarded_priors, prior_share, unseen_prior
from nearwise._linear.shrinkage import plainer_target
from nearwise._optim.descent import minimize
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Callback, Monitor, Result, Stopping
from nearwise._typing import Array, Points, Seed

#: A warm start takes this much of the prior out. An axis of length 0 could never grow again.
_MOST = 1 - 1e-6


@saved("MMC", **REPORT)
@with_parameters
class MMC(ShrinkageLearner, MahalanobisLearner):
    """The Mahalanobis metric for clustering of Xing, Ng, Jordan and Russell (2002).

    Maximises the sum of the distances within dissimilar pairs, while the squared distances within
    similar pairs sum to 1. The optimum often has a rank too low for nearest neighbours, so by
    default some of `ITML`'s prior is mixed in.

    If no dissimilar pairs are given, `fit` draws them from the rows that are not in one chunklet,
    and `fit_pairs` from the rows of different pairs.

    Parameters
    ----------
    n_components : int, optional
        None keeps all features, or the data's span if there are fewer rows than features.
    diagonal : bool, default=False
        Only weigh the features. `n_components` then keeps the strongest of them.
    shrinkage : float in [0, 1] or "auto", default="auto"
        How far the similar pairs' scatter is drawn towards a diagonal matrix. A number also
        leaves the prior out. 0 is the paper's problem, which has no finite optimum if that scatter
        is singular.
    max_iter : int, default=1000
        The most steps.
    tol : float, default=1e-6
        The fit ends when the last few steps raise the objective by less than this fraction in all.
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
        False if `max_iter`, the callback or a stall ended the fit.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    ITML : Learns from the same pairs, near a prior.
    cluster : Clusters under the learned metric.

    References
    ----------
    Xing, Ng, Jordan and Russell (2002). Distance metric learning, with application to clustering
    with side-information. NIPS.

    Examples
    --------
    The groups differ in the first feature, but the second varies more.

    >>> import numpy as np
    >>> import nearwise as nw
    >>> y = np.repeat([0, 1], 50)
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) * [0.1, 10] + np.outer(y, [1, 0])
    >>> mmc = nw.MMC().fit(X, constraints=nw.Constraints.from_labels(y, 100))
    >>> before = nw.evaluation.pairwise_f_score(y, nw.cluster(X, 2))
    >>> after = nw.evaluation.pairwise_f_score(y, nw.cluster(X, 2, metric=mmc))
    >>> print(before < 0.7, after > 0.95)
    True True
    """

    n_components: int | None = None
    _: KW_ONLY
    diagonal: bool = False
    shrinkage: float | str = "auto"
    max_iter: int = 1000
    tol: float = 1e-6
    warm_start: bool = False
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

    def _fit(self, rows: LocalRows, supervision: Similar) -> None:
        previous, diagonal = previous_components(self), check_flag("diagonal", self.diagonal)
        if previous is not None and previous.shape[1] != self.n_features_in_:
            raise ValueError(f"warm_start needs the last fit's {previous.shape[1]} features.")
        d, shrinkage = self._check_parameters()
        with monitored(self) as (stopping, monitor):
            learned, self.shrinkage_, result = fit_mmc(
                rows,
                supervision,
                d,
                shrinkage,
                diagonal,
                previous,
                self.random_state,
                stopping,
                monitor,
            )
        self._keep(learned, result)


def fit_mmc(
    rows: LocalRows,
    supervision: Similar,
    d: int | None,
    shrinkage: float | None,
    diagonal: bool,
    previous: Any,
    seed: Seed,
    stopping: Stopping,
    monitor: Monitor,
) -> tuple[LearnedMap, float, Result]:
    """Also return the shrinkage. `previous` is the components to start from, or None."""
    first, second, weights = dissimilar_pairs(supervision, seed)
    check_memory("The differences", (len(first), min(rows.shape)), 24, "Use fewer pairs.")
    is_guarded = shrinkage is None
    stats = sufficient_stats(rows, supervision, count_once=is_guarded)
    take_second = supervision.partners.__getitem__ if isinstance(supervision, Pairs) else rows.take

    def differences(whiten: Callable[[Points], Points]) -> Points:
        blocks = row_blocks(len(first), rows.shape[1])
        pairs = ((rows.take(first[some]), take_second(second[some])) for some in blocks)
        return stack([whiten(a.astype(np.float64) - b) for a, b in pairs])

    if diagonal:
        shrinkage = 1.0 if shrinkage is None else shrinkage
        std, variances = pair_variances(stats, shrinkage)
        scale = (std > 0) * reciprocal(np.sqrt(variances))
        whitened = differences(lambda rows: scaled(rows, scale) ** 2)
        start = np.sqrt(whitened.sum(axis=0))
        if previous is not None and start.any():
            start = np.sqrt(variances * (previous * previous).sum(axis=0))
    else:
        solution = pair_discriminant(stats, d, shrinkage)
        basis, std, shrinkage = solution.basis, solution.basis.std, solution.shrinkage.within
        n_axes = solution.n_components
        preconditioner = (
            solution.vectors @ solution.rotation / np.sqrt(solution.eigenvalues)[:, None]
        )
        guard = Guard(solution, stats.degrees_of_freedom, preconditioner) if is_guarded else None
        W = basis.to_features(preconditioner, solution.scale)
        mapped = differences(lambda rows: times_transposed(rows, W))
        whitened = DenseCoordinates(mapped, rows.engine)
        if previous is not None and previous.shape[0] == n_axes and mapped.any():
            start = in_coordinates(basis.from_features(previous), preconditioner)
            start = start if guard is None else guard.taken_from(start)
        else:
            # The dissimilar pairs' principal axes.
            squares, directions = descending_eigh(whitened.backproject(mapped))
            start = (directions * np.sqrt(squares.clip(0))[:, None])[:n_axes]
    if not start.any():
        raise ValueError("Every dissimilar pair is one point twice, so none can be spread.")

    def to_components(theta: Array) -> Any:
        if diagonal:
            weights = _guarded_weights(theta, stats, std, variances) if is_guarded else abs(theta)
            L = diagonal_map(weights * scale, std, d)
        elif guard is None:
            L = basis.canonical(theta @ W, n_axes)
        else:
            mixed, unseen = guard.added_to(theta)
            L = basis.canonical(mixed @ W, n_axes)
            L[basis.rank :][: len(unseen)] = unseen
        total = _similar_total(L, stats.grouped, diagonal)
        return L / np.sqrt(total) if total > 0 else L

    stopping = replace(stopping, on_step=monitor.observer(to_components))
    loss, optimiser = MMCLoss(whitened, weights), QuasiNewton(start.size, nonsmooth=False)
    result = minimize(loss, start / np.linalg.norm(start), stopping, optimiser)
    return LearnedMap(to_components(result.x), stats.centre, std), shrinkage, result


def _similar_total(L: Any, similar: Moments, diagonal: bool) -> float:
    """The sum of the similar pairs' squared distances under L."""
    scatter = similar.count * similar.half_differences
    if diagonal:
        return float((L * L).sum(axis=0) @ similar.diagonal(scatter))
    mapped = L if similar.dual_basis is None else times_transposed(L, similar.dual_basis)
    return float(((mapped @ scatter) * mapped).sum())


class MMCLoss:
    """`differences` are `Coordinates`, or for a diagonal map a table of their squares."""

    def __init__(self, differences: Any, weights: Array) -> None:
        self._differences, self._weights = differences, weights / weights.sum()

    def __call__(self, theta: Array) -> tuple[float, Array]:
        if theta.ndim == 1:
            lengths = np.sqrt(self._differences @ theta**2)
            gradient = theta * (self._slopes(lengths) @ self._differences)
        else:
            Z = self._differences.project(theta)
            lengths = np.sqrt(np.einsum("ij,ij->i", Z, Z))
            Z *= self._slopes(lengths)[:, None]
            gradient = self._differences.backproject(Z)
        mean, norm = float(self._weights @ lengths), float(np.linalg.norm(theta))
        return -mean / norm, (theta * (mean / norm**2) - gradient) / norm

    def _slopes(self, lengths: Array) -> Array:
        return np.asarray(self._weights / np.maximum(lengths, 1e-150))


def _root(metric: Array, n_axes: int) -> Array:
    squares, directions = descending_eigh(metric)
    return np.asarray(directions * np.sqrt(squares.clip(0))[:, None])[:n_axes]


class Guard:
    """Mixes the guarded prior into theta, in whose coordinates the similar pairs are white."""

    def __init__(self, solution: Discriminant, dof: float, preconditioner: Array) -> None:
        self._solution, self._dof = solution, dof
        prior = in_coordinates(next(guarded_priors(solution, dof)), preconditioner)
        size = np.linalg.norm(prior)
        self._metric, self._unseen = prior.T @ prior / size**2, unseen_prior(solution) / size
        self._n_axes = 1 / np.diag(self._metric).max()

    def added_to(self, theta: Array) -> tuple[Array, Array]:
        """Also return the map's rows for the directions that no pair reaches, over the features."""
        solution, own = self._solution, theta.T @ theta / np.vdot(theta, theta)
        overlap = 1 / (np.diag(own) @ (1 / solution.eigenvalues))
        share = prior_share(solution.shrinkage.n_features, self._dof, overlap, self._n_axes)
        mixed = _root((1 - share) * own + share * self._metric, solution.n_components)
        return mixed, np.sqrt(share) * self._unseen

    def taken_from(self, theta: Array) -> Array:
        """About the inverse, up to scale: theta has a low rank, so all of the prior that can go."""
        mixed = theta.T @ theta
        amount = _MOST * generalized_eigh(mixed, self._metric)[0][-1]
        return _root(mixed - amount * self._metric, self._solution.n_components)


def _guarded_weights(theta: Array, stats: SufficientStats, std: Array, variances: Array) -> Array:
    """The same for a diagonal map, of features that are divided by the roots of `variances`."""
    own, plain = theta**2, variances * reciprocal(plainer_target(stats, variances, std)) * (std > 0)
    overlap = own.sum() / (own @ (std**2 * reciprocal(variances)))
    n_features = int(np.count_nonzero(std))
    share = prior_share(n_features, stats.degrees_of_freedom, overlap, n_features)
    return np.asarray(np.sqrt((1 - share) * own / own.sum() + share * plain / plain.sum()))
