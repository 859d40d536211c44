"""Rows as points: their distances, and the gradient of those."""

import numpy as np

from nearwise._typing import Array, Indices, Table


def as_points(X: Table) -> Array:
    points = np.asarray(X)
    return points if points.dtype == np.float32 else points.astype(np.float64)


def centred(X: Table) -> Array:
    """X about its median. Distances stay the same, and a projection loses no digits to offset."""
    points = as_points(X)
    return np.asarray(points - np.median(points, axis=0))


def every(rows: Indices | None, points: Array) -> Array:
    return np.arange(len(points)) if rows is None else rows


def distances_from(point: Array, others: Array) -> Array:
    return np.asarray(((point - others) ** 2).sum(axis=-1))


def add_distance_gradient(Z: Array, i: int, others: Array, weights: Array, gradient: Array) -> None:
    """Add the gradient in Z of Σ_j weights_j ‖z_i − z_j‖², with j over the distinct `others`."""
    pulls = 2 * weights[:, None] * (Z[i] - Z[others])
    gradient[i] += pulls.sum(axis=0)
    gradient[others] -= pulls
