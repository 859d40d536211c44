"""The sums over differences of rows that ITML, LFDA, LSML, SCML and SDML are made of."""

from itertools import pairwise

import numpy as np

from nearwise._typing import Array, Indices
from nearwise.reference._points import distances_from


def quadratic_forms(rows: Array, matrix: Array, threads: int = 1) -> Array:
    return np.asarray(((rows @ matrix) * rows).sum(axis=1))


def weighted_scatter(rows: Array, weights: Array, threads: int = 1) -> Array:
    return np.asarray((rows.T * weights) @ rows)


def affinity_sums(
    points: Array, bounds: Array, scales: Array, threads: int = 1
) -> tuple[Array, Array]:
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
    excess = 1 + distances[near] - distances[far]
    exact = excess.clip(0)
    smoothed = np.where(abs(excess) < smoothing, (excess + smoothing) ** 2 / (4 * smoothing), exact)
    pulls = weights * ((excess + smoothing) / (2 * smoothing)).clip(0, 1)
    slopes = np.bincount(near, pulls, len(distances)) - np.bincount(far, pulls, len(distances))
    return float(weights @ smoothed), float(weights @ exact), slopes
