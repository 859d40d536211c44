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


def _scores(point: Array, others: Array, score: str) -> tuple[Array, Array, Array]:
    """Each pair's score, and its gradients in the point and in the other."""
    if score == "dot":
        return -others @ point, -others, -point[None]
    differences, d = point - others, distances_from(point, others)
    if score == "squared":
        return d, 2 * differences, -2 * differences
    directions = differences / np.sqrt(np.where(d > 0, d, 1))[:, None]
    return np.sqrt(d), directions, -directions


def candidate_softmax(
    anchors: Array,
    anchor_labels: Array,
    candidates: Array,
    candidate_labels: Array,
    selves: Array,
    score: str,
    log_floor: float,
    cutoff: float,
    threads: int = 1,
) -> tuple[float, Array, Array]:
    value, anchor_gradient, candidate_gradient = (
        0.0,
        np.zeros_like(anchors),
        np.zeros_like(candidates),
    )
    for i, point in enumerate(anchors):
        others = np.flatnonzero(np.arange(len(candidates)) != selves[i])
        d, in_point, in_others = _scores(point, candidates[others], score)
        term, slopes = softmax_term(d, candidate_labels[others] == anchor_labels[i], log_floor)
        value += term
        anchor_gradient[i] = slopes @ in_point
        candidate_gradient[others] += slopes[:, None] * in_others
    return value, anchor_gradient, candidate_gradient


def nca_objective(L: Table, X: Table, y: Table, loss: str = "accuracy") -> tuple[float, Array]:
    """Return NCA's f, which is Σ p_i or Σ log(p_i + 1e-10), and ∂f/∂L."""
    X = centred(X)
    Z = X @ np.asarray(L, X.dtype).T
    gradient = np.empty_like(Z)
    value = softmax_sweep(Z, np.asarray(y), None, LOG_FLOORS[loss], np.inf, gradient)
    return value, gradient.T @ X
