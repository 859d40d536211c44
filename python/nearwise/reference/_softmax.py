"""The softmax losses: NCA's, MLKR's and InfoNCE.

NCA is neighbourhood components analysis, and MLKR is metric learning for kernel regression.
"""

import numpy as np

from nearwise._typing import Array, Indices, Table
from nearwise.reference._points import add_distance_gradient, centred, distances_from, every

#: What each loss adds to p before taking its logarithm; 0 where it takes none.
LOG_EPSILONS = {"accuracy": 0.0, "log": 1e-10}


def softmax_term(d: Array, same: Array, log_epsilon: float) -> tuple[float, Array]:
    """An anchor's term, and its slope in each score d_ij."""
    p_ij = np.exp(d.min(initial=np.inf) - d)
    p_ij /= p_ij.sum()
    p_i, not_p_i = p_ij[same].sum(), p_ij[~same].sum()
    slopes = p_ij * np.where(same, -not_p_i, p_i)  # ∂p_i/∂d_ij
    if log_epsilon > 0:
        return float(np.log(float(p_i) + log_epsilon)), slopes / (p_i + log_epsilon)
    return float(p_i), slopes


def softmax_sweep(
    points: Array,
    labels: Array,
    anchors: Indices | None,
    log_epsilon: float,
    cutoff: float,
    gradient: Array,
    threads: int = 1,
) -> float:
    """NCA's Σ p, or Σ log(p + log_epsilon) if the floor is positive. Fills `gradient`.

    The core may leave out neighbours whose probability is below exp(−cutoff) times the nearest
    one's. This twin leaves out none.
    """
    gradient[:] = 0
    value = 0.0
    for i in every(anchors, points):
        others = np.delete(np.arange(len(points)), i)
        d = distances_from(points[i], points[others])
        term, slopes = softmax_term(d, labels[others] == labels[i], log_epsilon)
        value += term
        add_distance_gradient(points, i, others, slopes, gradient)
    return value


def nca_objective(L: Table, X: Table, y: Table, loss: str = "accuracy") -> tuple[float, Array]:
    """Return NCA's f, which is Σ p_i or Σ log(p_i + 1e-10), and ∂f/∂L.

    Parameters
    ----------
    L, X, y, loss
        As in `nearwise.kernels.nca_objective`.

    Examples
    --------
    >>> import numpy as np
    >>> import nearwise as nw
    >>> X, y = nw.datasets.make_gaussian_classes(40)
    >>> plain = nw.reference.nca_objective(np.eye(2), X, y)
    >>> native = nw.kernels.nca_objective(np.eye(2), X, y)
    >>> np.allclose(plain[0], native[0]), np.allclose(plain[1], native[1])
    (True, True)
    """
    X = centred(X)
    Z = X @ np.asarray(L, X.dtype).T
    gradient = np.empty_like(Z)
    value = softmax_sweep(Z, np.asarray(y), None, LOG_EPSILONS[loss], np.inf, gradient)
    return value, gradient.T @ X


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
    """MLKR's Σ (target − soft vote of the other rows)², with `cutoff` and `gradient` alike."""
    gradient[:] = 0
    value = 0.0
    for i in every(anchors, points):
        others = np.delete(np.arange(len(points)), i)
        d = distances_from(points[i], points[others])
        term, slopes = regression_term(d, targets[others], targets[i])
        value += term
        add_distance_gradient(points, i, others, slopes, gradient)
    return value


def contrastive_softmax(
    anchors: Array,
    candidates: Array,
    starts: Array,
    relevant: Array,
    weights: Array,
    threads: int = 1,
) -> tuple[float, Array, Array]:
    """InfoNCE (van den Oord et al., 2018) on dot products, and both sides' gradients.

    Anchor i's relevant candidates are relevant[starts[i]:starts[i + 1]]. Each adds its weight ×
    −log of its share, in a softmax over it and the candidates that are not relevant.
    """
    scores = (anchors @ candidates.T).astype(np.float64)
    loss, slopes = 0.0, np.zeros_like(scores)
    for i, s in enumerate(scores):
        own, w = (values[starts[i] : starts[i + 1]] for values in (relevant, weights))
        negatives = np.delete(np.arange(len(s)), own)
        log_negatives = np.logaddexp.reduce(s[negatives])
        log_p = s[own] - np.logaddexp(s[own], log_negatives)
        loss -= w @ log_p
        slopes[i, own] = w * np.expm1(log_p)
        slopes[i, negatives] = -slopes[i, own].sum() * np.exp(s[negatives] - log_negatives)
    slopes = slopes.astype(anchors.dtype)
    return float(loss), slopes @ candidates, slopes.T @ anchors
