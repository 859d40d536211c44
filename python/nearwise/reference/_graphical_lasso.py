"""The graphical lasso by blocks of the precision matrix (DP-GLASSO; Mazumder and Hastie, 2012)."""

import numpy as np

from nearwise._typing import Array

_MAX_CYCLES, _TOLERANCE = 200, 1e-10


def _solve_box(M: Array, s: Array, u: Array, bounds: Array) -> Array:
    """From `u`, minimise (s + u)ᵀ M (s + u) within ±bounds, a coordinate at a time."""
    for _ in range(_MAX_CYCLES):
        before = u.copy()
        for k in range(len(u)):
            u[k] = min(max(u[k] - M[k] @ (s + u) / M[k, k], -bounds[k]), bounds[k])
        if abs(u - before).max(initial=0) < _TOLERANCE:
            break
    return u


def graphical_lasso_pass(
    covariance: Array, penalties: Array, precision: Array, dual: Array
) -> None:
    for j, variance in enumerate(covariance.diagonal()):
        rest = np.arange(len(covariance)) != j
        M, s = precision[np.ix_(rest, rest)], covariance[j, rest]
        u = dual[j, rest] = dual[rest, j] = _solve_box(M, s, dual[j, rest], penalties[j, rest])
        column = precision[j, rest] = precision[rest, j] = -M @ (s + u) / variance
        precision[j, j] = (1 - (s + u) @ column) / variance
