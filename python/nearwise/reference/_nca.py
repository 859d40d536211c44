"""Neighbourhood components analysis."""

import numpy as np

from nearwise._typing import Array, Indices, Table
from nearwise.reference._points import add_distance_gradient, centred, distances_from, every

#: What each loss adds to p before taking its logarithm; 0 where it takes none.
LOG_FLOORS = {"accuracy": 0.0, "log": 1e-10}


def softmax_term(d: Array, same: Array, log_floor: float) -> tuple[float, Array]:
    """An anchor's term, and its slope in each score d_ij."""
    p_ij = np.exp(d.min(initial=np.inf) - d)
    p_ij /= p_ij.sum()
    p_i, not_p_i = p_ij[same].sum(), p_ij[~same].sum()
    slopes = p_ij * np.where(same, -not_p_i, p_i)  # ∂p_i/∂d_ij
    if log_floor > 0:
        return float(np.log(float(p_i) + log_floor)), slopes / (p_i + log_floor)
    return float(p_i), slopes


def softmax_sweep(
    points: Array,
    labels: Array,
    anchors: Indices | None,
    log_floor: float,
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
        term, slopes = softmax_term(d, labels[others] == labels[i], log_floor)
        value += term
        add_distance_gradient(points, i, others, slopes, gradient)
    return value


def nca_objective(L: Table, X: Table, y: Table, loss: str = "accuracy") -> tuple[float, Array]:
    """Return NCA's f, which is Σ p_i or Σ log(p_i + 1e-10), and ∂f/∂L."""
    X = centred(X)
    Z = X @ np.asarray(L, X.dtype).T
    gradient = np.empty_like(Z)
    value = softmax_sweep(Z, np.asarray(y), None, LOG_FLOORS[loss], np.inf, gradient)
    return value, gradient.T @ X
