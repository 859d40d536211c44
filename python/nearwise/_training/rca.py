"""Relevant component analysis: whiten the covariance within chunklets."""

import numpy as np

from nearwise._stats.discriminant import solve_discriminant
from nearwise._stats.moments import SufficientStats
from nearwise._supervision.pairs import Similar, transitive_closure
from nearwise._training.context import LearnedMap
from nearwise._training.rows import Rows
from nearwise._training.statistics import ClosedFormFit, sufficient_stats


def fit_rca(
    rows: Rows, known: Similar, seen: SufficientStats | None, d: int | None, shrinkage: float | None
) -> ClosedFormFit:
    stats = sufficient_stats(rows, transitive_closure(known), seen)
    total = stats.grouped + stats.ungrouped
    solution = solve_discriminant(stats, total, stats.grouped.within, d, shrinkage)
    basis, d = solution.basis, solution.n_components

    L = solution.directions() / np.sqrt(solution.eigenvalues[:d, None])
    if d < L.shape[1]:
        L = basis.fix_signs(L, d)
    else:
        # The symmetric root. Rotating L keeps its metric even if the SVD loses small values.
        left, _, right = np.linalg.svd(L, full_matrices=False)
        L = (right * (basis.std > 0)).T @ (left.T @ L)
    return ClosedFormFit(LearnedMap(L, stats.centre, basis.std), solution.shrinkage, stats)
