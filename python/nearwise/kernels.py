"""The native kernels, for use on their own. `nearwise.reference` has a numpy twin of each.

They compute in the precision of X: float32 if it is, else float64. They use every core that the
process may, release the GIL, and never hold an n×n array. Distances are squared.
"""

import numpy as np

from nearwise._base.arrays import check_map, check_points, check_targets, check_values
from nearwise._base.frames import check_same_columns
from nearwise._base.labels import as_column, encode_labels, factorize_groups
from nearwise._base.memory import check_memory, memory_limit
from nearwise._base.parameters import check_choice, check_integer, check_real
from nearwise._data.moments import list_groups
from nearwise._engine import Engine, running
from nearwise._index import neighbors
from nearwise._index.extent import check_extent
from nearwise._linalg.coordinates import Coordinates, coordinates
from nearwise._linalg.points import sampled_median
from nearwise._linear.lmnn.loss import LMNNLoss
from nearwise._linear.nca import LOG_EPSILONS, NCALoss
from nearwise._typing import Array, Indices, Points, Table

__all__ = [
    "chunklet_covariance",
    "find_impostors",
    "lmnn_objective",
    "nca_objective",
    "nearest",
    "target_neighbors",
]

#: `find_impostors` refuses to list more pairs than this, or than fit in memory at so many bytes.
_MAX_IMPOSTORS, _IMPOSTOR_BYTES = 2**28, 48


def _check(L: Table, X: Table, y: Table) -> tuple[Array, Points, Indices]:
    X = check_points(X)
    L = check_map(L, "L", X.shape[1])
    check_memory("The embedding", (len(X), len(L)), 6 * X.itemsize, "Give L fewer rows.")
    return L, X, encode_labels(y, len(X), may_be_codes=True)[1]


def _centred(X: Points, engine: Engine) -> Coordinates:
    return coordinates(X, sampled_median(X), None, X.dtype, engine)


def nca_objective(L: Table, X: Table, y: Table, loss: str = "accuracy") -> tuple[float, Array]:
    """Return NCA's objective f, which a fit maximises, and its gradient in L.

    Parameters
    ----------
    L : array-like of shape (n_components, n_features)
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    loss : {"accuracy", "log"}, default="accuracy"
        Σ p_i or Σ log(p_i + 1e-10), where p_i is the chance that row i picks one of its class.

    Returns
    -------
    value : float
    gradient : ndarray of the shape of L

    Examples
    --------
    Under a map of zeros, a row picks any of the three others with the same chance.

    >>> import nearwise as nw
    >>> X, y = [[0.0], [1.0], [1.5], [4.0]], [0, 0, 1, 1]
    >>> value, gradient = nw.kernels.nca_objective([[0.0]], X, y)
    >>> print(f"{value:.2f}", gradient.shape)
    1.33 (1, 1)
    """
    check_choice("loss", loss, LOG_EPSILONS)
    L, X, labels = _check(L, X, y)
    with running() as engine:
        value, gradient = NCALoss(_centred(X, engine), None, labels, LOG_EPSILONS[loss])(L)
    return -value, -gradient.astype(X.dtype)


def lmnn_objective(
    L: Table, X: Table, y: Table, targets: Table, push_weight: float = 1.0
) -> tuple[float, Array]:
    """Return LMNN's loss over all triplets, and a subgradient in L.

    Parameters
    ----------
    L : array-like of shape (n_components, n_features)
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    targets : array-like of shape (n_samples, k)
        As from `target_neighbors`.
    push_weight : float, default=1.0
        The weight of the margin violations against the distances to the targets.

    Returns
    -------
    value : float
    gradient : ndarray of the shape of L

    Examples
    --------
    >>> import nearwise as nw
    >>> X, y = [[0.0], [1.0], [1.5], [4.0]], [0, 0, 1, 1]
    >>> targets = nw.kernels.target_neighbors(X, y, 1)
    >>> value, gradient = nw.kernels.lmnn_objective([[1.0]], X, y, targets)
    >>> print(f"{value:.2f}", gradient.round(2).tolist())
    28.25 [[50.5]]
    """
    push_weight = check_real("push_weight", push_weight, 0, 1e12)
    L, X, labels = _check(L, X, y)
    with running() as engine:
        targets = check_targets(targets, labels)
        value, gradient = LMNNLoss(_centred(X, engine), None, labels, targets, push_weight)(L)
    return value, gradient.astype(X.dtype)


def find_impostors(L: Table, X: Table, y: Table, targets: Table) -> Array:
    """Return the sorted pairs (i, l) of different classes with d_il < 1 + d_ij for a target j.

    Parameters
    ----------
    L, X, y, targets
        As in `lmnn_objective`.

    Returns
    -------
    ndarray of shape (n_pairs, 2)
        A row, and an impostor of it.

    Examples
    --------
    >>> import nearwise as nw
    >>> X, y = [[0.0], [1.0], [1.5], [4.0]], [0, 0, 1, 1]
    >>> targets = nw.kernels.target_neighbors(X, y, 1)
    >>> nw.kernels.find_impostors([[1.0]], X, y, targets).tolist()
    [[1, 2], [2, 0], [2, 1]]
    """
    L, X, labels = _check(L, X, y)
    with running() as engine:
        loss = LMNNLoss(_centred(X, engine), None, labels, check_targets(targets, labels))
        most = min(_MAX_IMPOSTORS, memory_limit()[0] // _IMPOSTOR_BYTES)
        found = loss.impostors(L, 1.0, most)
    if found is None:
        raise ValueError(
            f"There are more than {most:,} impostors, too many to list. "
            "lmnn_objective sums over them without a list."
        )
    return found.pairs[0].pairs()


def target_neighbors(X: Table, y: Table, n_neighbors: int) -> Array:
    """Return each row's nearest other rows of its class, nearest first, ties to the lower row.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    n_neighbors : int

    Returns
    -------
    ndarray of shape (n_samples, n_neighbors)
        With −1 where a class has too few.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.kernels.target_neighbors([[0], [1], [3], [4], [9]], [0, 0, 0, 1, 1], 2).tolist()
    [[1, 2], [0, 2], [1, 0], [4, -1], [3, -1]]
    """
    X = check_points(X)
    labels = encode_labels(y, len(X), may_be_codes=True)[1]
    k = check_integer("n_neighbors", n_neighbors, 1)
    check_memory("The targets", (len(X), k), 16, "Ask for fewer n_neighbors.")
    with running() as engine:
        return neighbors.find_targets(X, labels, k, engine)


def chunklet_covariance(X: Table, chunklets: Table) -> Array:
    """Return the covariance about each chunklet's own mean, over the points in chunklets.

    This is the matrix that `nearwise.RCA` whitens. The sums are in float64 for any X.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    chunklets : array-like of shape (n_samples,)
        Each row's id. −1, None, NaN and an id that no other row shares are in no chunklet.

    Returns
    -------
    ndarray of shape (n_features, n_features)

    Examples
    --------
    >>> import nearwise as nw
    >>> X = [[0.0], [2.0], [10.0], [16.0], [99.0]]
    >>> nw.kernels.chunklet_covariance(X, [0, 0, 1, 1, -1]).round(2).tolist()
    [[5.0]]
    """
    X = check_points(X, scan=False)
    ids = as_column(chunklets, len(X), "chunklets")
    members, bounds = list_groups(factorize_groups(ids, "chunklets")[1])
    if len(members) == 0:
        raise ValueError("No two rows share an id in chunklets, so there is no covariance.")
    check_memory("The covariance", (X.shape[1],) * 2, 64, "Use RCA, which works in the span.")
    with running() as engine:
        sums = engine.core.group_sums(X, members, bounds, sampled_median(X), engine.threads)
    count, _, _, within, _ = sums
    if len(members) < len(X) or not np.isfinite(within).all():
        check_values(X)
    return np.asarray(within / count, X.dtype)


def nearest(X: Table, Q: Table, k: int) -> tuple[Array, Array]:
    """Return the squared distances and the rows of the k points of X nearest to each row of Q.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    Q : array-like of shape (n_queries, n_features)
    k : int

    Returns
    -------
    distances, rows : ndarray of shape (n_queries, k)
        Nearest first, with ties to the lower row.

    Examples
    --------
    >>> import nearwise as nw
    >>> distances, rows = nw.kernels.nearest([[0.0], [3.0], [7.0]], [[6.0]], 2)
    >>> print(distances.round(2).tolist(), rows.tolist())
    [[1.0, 9.0]] [[2, 1]]
    """
    check_same_columns("X", X, "Q", Q)
    X = check_points(X)
    Q = check_map(Q, "Q", X.shape[1]).astype(X.dtype, copy=False)
    k = check_integer("k", k, 1, len(X), "the rows of X")
    check_extent(X)
    with running() as engine:
        distances, rows = neighbors.nearest(X, Q, k, engine)
    return distances.astype(X.dtype, copy=False), rows
