"""Metric learning for kernel regression."""

import numpy as np

from nearwise._typing import Array, Indices
from nearwise.reference._points import add_distance_gradient, distances_from, every


def regression_term(d: Array, targets: Array, own: float) -> tuple[float, Array]:
    """The squared error of an anchor's soft vote, and its slope in each score d_ij."""
    if len(d) == 0:
        return 0.0, d
    p_ij = np.exp(d.min() - d)
    p_ij /= p_ij.sum()
    error = p_ij @ (targets - own)
    return float(error) ** 2, -2 * error * p_ij * (targets - own - error)


def regression_sweep(
    points: Array,
    targets: Array,
    anchors: Indices | None,
    cutoff: float,
    gradient: Array,
    threads: int = 1,
) -> float:
    """No neighbour is left out, whatever the `cutoff`."""
    gradient[:] = 0
    value = 0.0
    for i in every(anchors, points):
        others = np.delete(np.arange(len(points)), i)
        d = distances_from(points[i], points[others])
        term, slopes = regression_term(d, targets[others], targets[i])
        value += term
        add_distance_gradient(points, i, others, slopes, gradient)
    return value
