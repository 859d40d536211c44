"""The inner loops of ITML, LFDA, LSML, SCML and SDML.

They are sums over differences of rows, and SDML's graphical lasso.
"""

from itertools import pairwise

import numpy as np

from nearwise._typing import Array, Indices
from nearwise.reference._points import distances_from

_MAX_CYCLES, _TOLERANCE = 200, 1e-10


def quadratic_forms(rows: Array, matrix: Array, threads: int = 1) -> Array:
    """xᵀ matrix x for each row x, in float64."""
    return np.asarray(((rows @ matrix) * rows).sum(axis=1))


def weighted_scatter(rows: Array, weights: Array, threads: int = 1) -> Array:
    """Σ weight x xᵀ over the rows, in float64."""
    return np.asarray((rows.T * weights) @ rows)


def affinity_sums(
    points: Array, bounds: Array, scales: Array, threads: int = 1
) -> tuple[Array, Array]:
    """Each row's total affinity in its class, and Σ affinity × row over the rows after it.

    Class c is points[bounds[c]:bounds[c + 1]]. An affinity is exp(−distance × both scales).
    """
    degrees, later = np.zeros(len(points)), np.zeros_like(points)
    for start, end in pairwise(bounds):
        for i in range(start, end):
            after = slice(i + 1, end)
            affinity = np.exp(-distances_from(points[i], points[after]) * scales[i] * scales[after])
            degrees[i] += affinity.sum()
            degrees[after] += affinity
            later[i] = affinity @ points[after]
    return degrees, later


def comparison_hinge(
    distances: Array, near: Indices, far: Indices, weights: Array, smoothing: float
) -> tuple[float, float, Array]:
    """Σ weight × [1 + distances[near] − distances[far]]₊, smoothed and exact.

    Within ±smoothing of the corner, the hinge is replaced by the parabola that joins its sides.
    Also returns the smoothed sum's slopes in the distances.
    """
    excess = 1 + distances[near] - distances[far]
    exact = excess.clip(0)
    smoothed = np.where(abs(excess) < smoothing, (excess + smoothing) ** 2 / (4 * smoothing), exact)
    pulls = weights * ((excess + smoothing) / (2 * smoothing)).clip(0, 1)
    slopes = np.bincount(near, pulls, len(distances)) - np.bincount(far, pulls, len(distances))
    return float(weights @ smoothed), float(weights @ exact), slopes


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
    """Update each column of M, the precision, and of its dual, in place and in float64.

    Passes converge to the minimum of tr(covariance M) − log det M + Σ penalties |M|.
    This is DP-GLASSO (Mazumder and Hastie, 2012).
    """
    for j, variance in enumerate(covariance.diagonal()):
        rest = np.arange(len(covariance)) != j
        M, s = precision[np.ix_(rest, rest)], covariance[j, rest]
        u = dual[j, rest] = dual[rest, j] = _solve_box(M, s, dual[j, rest], penalties[j, rest])
        column = precision[j, rest] = precision[rest, j] = -M @ (s + u) / variance
        precision[j, j] = (1 - (s + u) @ column) / variance
