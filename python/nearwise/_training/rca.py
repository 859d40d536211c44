"""Relevant component analysis: whiten the covariance within chunklets."""

import numpy as np

from nearwise._stats.discriminant import solve_discriminant
from nearwise._stats.moments import SufficientStats
from nearwise._training.context import LearnedMap
from nearwise._training.statistics import ClosedFormFit


def fit_rca(stats: SufficientStats, d: int | None, shrinkage: float | None) -> ClosedFormFit:
    total = stats.grouped + stats.ungrouped
    solution = solve_discriminant(stats, total, stats.grouped.within, d, shrinkage, whitens=True)
    basis, n_axes = solution.basis, solution.n_components

    axes, eigenvalues = solution.axes()
    L = axes / np.sqrt(eigenvalues[:, None])
    if (d or basis.default_components(stats.n_rows)) < L.shape[1]:
        L = basis.fix_signs(L, n_axes)
    else:
        # The symmetric root. Rotating L keeps its metric even if the SVD loses small values.
        left, _, right = np.linalg.svd(L, full_matrices=False)
        L = (right * (basis.std > 0)).T @ (left.T @ L)
    return ClosedFormFit(LearnedMap(L, stats.centre, basis.std), solution.shrinkage.within)
