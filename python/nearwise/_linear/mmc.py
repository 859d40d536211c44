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
from nearwise._base.parameters import check_flag
from nearwise._base.state import saved
from nearwise._base.warnings import warn
from nearwise._data.moments import Moments, SufficientStats
from nearwise._data.rows import LocalRows
from nearwise._data.statistics import sufficient_stats
from nearwise._data.supervision import Pairs, Similar, dissimilar_pairs
from nearwise._learner import REPORT, LearnedMap, MahalanobisLearner, monitored, previous_components
from nearwise._linalg.algebra import descending_eigh, in_coordinates
from nearwise._linalg.coordinates import DenseCoordinates, diagonal_map
from nearwise._linalg.points import (
    centred,
    reciprocal,
    sampled_median,
    scaled,
    stack,
    times_transposed,
)
from nearwise._linear.discriminant import Discriminant, pair_discriminant, pair_variances
from nearwise._linear.from_pairs import ShrinkageLearner
from nearwise._linear.shrinkage import full_rank_share
from nearwise._optim.descent import minimize
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Callback, Monitor, Result, Stopping
from nearwise._selection.folds import paired_test
from nearwise._selection.priors import grouped_sample
from nearwise._typing import Array, Points, Seed

#: Neighbours are compared among about this many rows.
_SAMPLE_ROWS = 768
#: So many rows' distances stay in the cache.
_BLOCK = 64
#: One axis can do the work of _MAX_AXES_RATIO, and any map that of FEW_AXES.
FEW_AXES, _MAX_AXES_RATIO = 5, 3
#: Few axes are enough if similar rows spread along them by less than this fraction of all rows.
_MAX_SIMILAR_SPREAD = 0.2


@saved("MMC", **REPORT)
@with_parameters
class MMC(ShrinkageLearner, MahalanobisLearner):
    """The Mahalanobis metric for clustering of Xing, Ng, Jordan and Russell (2002).

    Maximises the sum of the distances within dissimilar pairs, while the squared distances within
    similar pairs sum to 1. The optimum often has a low rank, and the fit warns if that is likely to
    cost it its neighbours.

    If no dissimilar pairs are given, `fit` draws them from the rows that are not in one chunklet,
    and `fit_pairs` from the rows of different pairs.

    Parameters
    ----------
    n_components : int, optional
        None keeps all features, or the data's span if there are fewer rows than features.
    diagonal : bool, default=False
        Only weigh the features. `n_components` then keeps the strongest of them.
    shrinkage : float in [0, 1] or "auto", default="auto"
        How far the similar pairs' scatter is drawn towards a diagonal matrix. 0 is the paper's
        problem, which has no finite optimum if that scatter is singular.
    max_iter : int, default=1000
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
    stats = sufficient_stats(rows, supervision, count_once=shrinkage is None)
    take_second = supervision.partners.__getitem__ if isinstance(supervision, Pairs) else rows.take

    def differences(whiten: Callable[[Points], Points]) -> Points:
        blocks = row_blocks(len(first), rows.shape[1])
        pairs = ((rows.take(first[some]), take_second(second[some])) for some in blocks)
        return stack([whiten(a.astype(np.float64) - b) for a, b in pairs])

    if diagonal:
        solution, shrinkage = None, 1.0 if shrinkage is None else shrinkage
        std, variances = pair_variances(stats, shrinkage)
        scale = (std > 0) * reciprocal(np.sqrt(variances))
        whitened = differences(lambda rows: scaled(rows, scale) ** 2)
        start = np.sqrt(whitened.sum(axis=0))
        if previous is not None and start.any():
            start = np.sqrt(variances * (previous * previous).sum(axis=0))
    else:
        solution = pair_discriminant(stats, d, shrinkage)
        floor = AxisFloor(solution, stats.degrees_of_freedom) if shrinkage is None else None
        basis, std, shrinkage = solution.basis, solution.basis.std, solution.shrinkage.within
        n_axes = solution.n_components
        preconditioner = (
            solution.vectors @ solution.rotation / np.sqrt(solution.eigenvalues)[:, None]
        )
        W = basis.to_features(preconditioner, solution.scale)
        mapped = differences(lambda rows: times_transposed(rows, W))
        whitened = DenseCoordinates(mapped, rows.engine)
        if previous is not None and previous.shape[0] == n_axes and mapped.any():
            start = in_coordinates(basis.from_features(previous), preconditioner)
            start = start if floor is None else floor.taken_from(start)
        else:
            # The dissimilar pairs' principal axes.
            squares, directions = descending_eigh(whitened.backproject(mapped))
            start = (directions * np.sqrt(squares.clip(0))[:, None])[:n_axes]
    if not start.any():
        raise ValueError("Every dissimilar pair is one point twice, so none can be spread.")

    def to_components(theta: Array) -> Any:
        if diagonal:
            L = diagonal_map(abs(theta) * scale, std, d)
        elif floor is None:
            L = basis.canonical(theta @ W, n_axes)
        else:
            L = basis.canonical(floor.added_to(theta) @ W, n_axes)
            L[basis.rank :][: len(floor.unseen)] = floor.unseen
        total = _similar_total(L, stats.grouped, diagonal)
        return L / np.sqrt(total) if total > 0 else L

    stopping = replace(stopping, on_step=monitor.observer(to_components))
    loss, optimiser = MMCLoss(whitened, weights), QuasiNewton(start.size, nonsmooth=False)
    result = minimize(loss, start / np.linalg.norm(start), stopping, optimiser)
    L = to_components(result.x)
    is_asked_for = d is not None and d <= FEW_AXES and d < rows.shape[1]
    if not is_asked_for and has_collapsed(L, rows.X, supervision, stats, solution):
        warn(
            "MMC's map has collapsed onto a few axes, as its objective tends to, and its "
            "neighbours are likely to be worse than Euclidean distance's. To find neighbours, "
            "use RCA, ConstraintFLD or CodingSimilarity."
        )
    return LearnedMap(L, stats.centre, std), shrinkage, result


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


class AxisFloor:
    """The least weight of each of Fisher's axes, in coordinates that whiten the similar pairs."""

    def __init__(self, solution: Discriminant, dof: float) -> None:
        self._n_axes = solution.n_components
        self._share = full_rank_share(solution.shrinkage.n_features, dof)
        unseen, eigenvalues = solution.unseen_axes()
        weights = solution.floored(1 - np.append(solution.eigenvalues, eigenvalues))
        self._weights, missed = np.split(
            self._share * weights / weights.max(), [solution.basis.rank]
        )
        #: The map's rows for the directions that no pair reaches, over the features.
        self.unseen = unseen * np.sqrt(missed / eigenvalues)[:, None]

    def added_to(self, theta: Array) -> Array:
        own = (1 - self._share) * theta.T @ theta / np.vdot(theta, theta)
        return _root(own + np.diag(self._weights), self._n_axes)

    def taken_from(self, theta: Array) -> Array:
        """The inverse, up to scale, if no axis was cut."""
        size = (1 - self._share + self._weights.sum()) / (np.vdot(theta, theta) or 1)
        return _root(size * theta.T @ theta - np.diag(self._weights), self._n_axes)


def _mistakes(Z: Points, codes: Array) -> Array:
    """Whether each row's nearest neighbour is in another group."""
    Z = Z / (abs(Z).max() or 1)
    half_norms, nearest = (Z * Z).sum(axis=1) / 2, []
    for start in range(0, len(codes), _BLOCK):
        closeness = times_transposed(Z[start : start + _BLOCK], Z)
        closeness -= half_norms
        np.fill_diagonal(closeness[:, start:], -np.inf)
        nearest.append(closeness.argmax(axis=1))
    return np.asarray(codes[np.concatenate(nearest)] != codes)


def _is_worse(learned: Array, plain: Array) -> bool:
    """Whether the learned map errs more by a third and two points, and by more than chance.

    The rows are those that the map was fitted to, so on new ones it would be worse still.
    """
    excess = 1.0 * learned - plain
    return bool(excess.mean() > plain.mean() / 3 + 0.02 and paired_test(excess) > 2.5)


def _effective_rank(variances: Array) -> float:
    shares = variances[variances > 0] / variances.sum()
    return float(np.exp(-shares @ np.log(shares)))


def has_collapsed(
    L: Array, X: Points, supervision: Similar, stats: SufficientStats, solution: Discriminant | None
) -> bool:
    """`solution` is what a full map started from."""
    rows, codes = grouped_sample(X, supervision, _SAMPLE_ROWS)
    rows = centred(rows.astype(np.float64), sampled_median(rows))
    plain, learned = (_mistakes(Z, codes) for Z in (rows, times_transposed(rows, L)))
    if _is_worse(learned, plain):
        return True
    dof = stats.degrees_of_freedom
    if solution is None or (plain.mean() < 0.5 and dof > 3 * solution.basis.rank):
        return False
    # An overfitted map looks perfect on its own rows, and pairs from large classes are seldom
    # neighbours. There the map's rank is compared with the number of axes that tell groups apart.
    rho = (1 - solution.eigenvalues[: len(L)]).clip(0)
    n_informative = min(rho.sum() / (rho[0] or 1), stats.n_groups - 1)
    A = solution.basis.from_features(L)
    weights = (in_coordinates(A, solution.vectors @ solution.rotation) ** 2).sum(axis=0)
    is_tight = np.average(solution.eigenvalues, weights=weights) < _MAX_SIMILAR_SPREAD**2
    rank = _effective_rank((A * A).sum(axis=1))
    return bool(not is_tight and n_informative > max(FEW_AXES, _MAX_AXES_RATIO * rank))
