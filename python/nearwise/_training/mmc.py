"""MMC: spread the dissimilar pairs, while the similar pairs' squared distances sum to 1.

In coordinates that whiten the similar pairs, that constraint is on the map's norm. So the loss
divides by the norm, and the descent needs no projections.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nearwise._linalg.coordinates import DenseCoordinates, diagonal_map
from nearwise._linalg.eigen import descending_eigh, in_coordinates
from nearwise._linalg.points import reciprocal, scaled, stack, times_transposed
from nearwise._losses.mmc import MMCLoss
from nearwise._optim.descent import minimize
from nearwise._optim.monitor import Monitor
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Result, Stopping
from nearwise._stats.discriminant import pair_discriminant, pair_variances
from nearwise._stats.moments import Moments
from nearwise._supervision.pairs import Pairs, Similar, dissimilar_pairs
from nearwise._training.axis_floor import AxisFloor
from nearwise._training.collapse import FEW_AXES, has_collapsed
from nearwise._training.context import LearnedMap
from nearwise._training.rows import LocalRows
from nearwise._training.statistics import sufficient_stats
from nearwise._typing import Array, Points, Seed
from nearwise._validation.arrays import row_blocks, warn


def fit_mmc(
    rows: LocalRows,
    known: Similar,
    d: int | None,
    shrinkage: float | None,
    diagonal: bool,
    previous: Any,
    seed: Seed,
    stopping: Stopping,
    monitor: Monitor,
) -> tuple[LearnedMap, float, Result]:
    """Also return the shrinkage. `previous` is the components to start from, or None."""
    first, second, weights = dissimilar_pairs(known, seed)
    stats = sufficient_stats(rows, known, None, count_once=shrinkage is None)
    take_second = known.partners.__getitem__ if isinstance(known, Pairs) else rows.take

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
    if not is_asked_for and has_collapsed(L, rows.X, known, stats, solution):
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
