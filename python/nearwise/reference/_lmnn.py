"""Large-margin nearest neighbours: the whole loss, the parts of a fit, and the energy rule."""

import numpy as np

from nearwise._typing import Array, Indices, Table
from nearwise.reference._points import add_distance_gradient, centred, distances_from, every


def _push(
    Z: Array, i: int, others: Array, margins: Array, weight: float, gradient: Array
) -> tuple[float, Array]:
    """Return c Σ_jl [margin_j − d_il]₊ and its slope in each margin, and add its gradient."""
    slack = margins[:, None] - distances_from(Z[i], Z[others])
    active = slack > 0
    add_distance_gradient(Z, i, others, -weight * active.sum(axis=0), gradient)
    return weight * float(slack[active].sum(dtype=np.float64)), weight * active.sum(axis=1)


def _nearest_first(Z: Array, i: int, others: Array) -> Array:
    return others[np.argsort(distances_from(Z[i], Z[others]), kind="stable")]


def _of_other_classes(labels: Array, i: int, items: Array) -> Array:
    return np.asarray(items[labels[items] != labels[i]])


def lmnn_objective(
    L: Table, X: Table, y: Table, targets: Table, push_weight: float = 1.0
) -> tuple[float, Array]:
    """Return Σ d_ij + c Σ [1 + d_ij − d_il]₊ over all triplets, and a subgradient in L.

    Parameters
    ----------
    L, X, y, targets, push_weight
        As in `nearwise.kernels.lmnn_objective`.

    Examples
    --------
    >>> import nearwise as nw
    >>> X, y = [[0.0], [1.0], [1.5], [4.0]], [0, 0, 1, 1]
    >>> value, gradient = nw.reference.lmnn_objective([[1.0]], X, y, [[1], [0], [3], [2]])
    >>> print(f"{value:.2f}", gradient.round(2).tolist())
    28.25 [[50.5]]
    """
    X, labels = centred(X), np.asarray(y)
    Z = X @ np.asarray(L, X.dtype).T
    gradient = np.zeros_like(Z)
    value = 0.0
    for i, row in enumerate(np.asarray(targets)):
        others = np.flatnonzero(labels != labels[i])
        for j in row[row >= 0]:
            d_ij = distances_from(Z[i], Z[[j]])
            push, slope = _push(Z, i, others, 1 + d_ij, push_weight, gradient)
            add_distance_gradient(Z, i, np.array([j]), 1 + slope, gradient)
            value += float(d_ij[0]) + push
    return value, gradient.T @ X


def find_impostors(L: Table, X: Table, y: Table, targets: Table) -> Array:
    """Return the pairs (i, l) of different classes with d_il < 1 + d_ij for some target j of i.

    Parameters
    ----------
    L, X, y, targets
        As in `nearwise.kernels.find_impostors`.

    Examples
    --------
    >>> import nearwise as nw
    >>> X, y = [[0.0], [1.0], [1.5], [4.0]], [0, 0, 1, 1]
    >>> nw.reference.find_impostors([[1.0]], X, y, [[1], [0], [3], [2]]).tolist()
    [[1, 2], [2, 0], [2, 1]]
    """
    X, targets = centred(X), np.asarray(targets)
    Z = X @ np.asarray(L, X.dtype).T
    margins = np.where(targets >= 0, 1 + distances_from(Z[:, None], Z[targets]), -np.inf)
    found = search_impostors(Z, np.asarray(y), None, None, margins.max(axis=1), len(Z), len(Z) ** 2)
    assert found is not None
    return found.pairs()


class PairGraph:
    """A fixed list of (anchor, item) rows, ordered by anchor."""

    def __init__(self, n_rows: int, anchors: Array, items: Array) -> None:
        self._n_rows, self._anchors, self._items = n_rows, anchors, items

    def __len__(self) -> int:
        return len(self._items)

    def pairs(self) -> Array:
        return np.column_stack([self._anchors, self._items]).astype(np.int64)

    def merged(self, other: "PairGraph", threads: int = 1) -> "PairGraph":
        anchors, items = np.unique(np.vstack([self.pairs(), other.pairs()]), axis=0).T
        return PairGraph(self._n_rows, anchors, items)

    def distances(self, points: Array, threads: int = 1) -> Array:
        return distances_from(points[self._anchors], points[self._items])

    def add_gradient(
        self, points: Array, weights: Array, gradient: Array, threads: int = 1
    ) -> None:
        """Add the gradient of the weighted sum of the distances."""
        pulls = 2 * weights[:, None] * (points[self._anchors] - points[self._items])
        np.add.at(gradient, self._anchors, pulls)
        np.subtract.at(gradient, self._items, pulls)

    def hinge(
        self,
        points: Array,
        margins: Array,
        weight: float,
        max_impostors: int,
        gradient: Array,
        threads: int = 1,
    ) -> tuple[float, Array]:
        """Like `hinge_sweep` on each anchor's nearest pairs only, and adding to `gradient`."""
        value, slopes = 0.0, np.zeros_like(margins)
        anchors, starts = np.unique(self._anchors, return_index=True)
        for i, others in zip(anchors, np.split(self._items, starts)[1:], strict=True):
            counted = _nearest_first(points, i, others)[:max_impostors]
            push, slopes[i] = _push(points, i, counted, margins[i], weight, gradient)
            value += push
        return value, slopes


def hinge_sweep(
    points: Array,
    labels: Indices,
    anchors: Indices | None,
    items: Indices | None,
    margins: Array,
    weight: float,
    gradient: Array,
    threads: int = 1,
) -> tuple[float, Array]:
    """Weight × Σ [margin − distance]₊, and its slopes in the margins. Fills `gradient`."""
    gradient[:] = 0
    value, slopes = 0.0, np.zeros_like(margins)
    for i in every(anchors, points):
        others = _of_other_classes(labels, i, every(items, points))
        push, slopes[i] = _push(points, i, others, margins[i], weight, gradient)
        value += push
    return value, slopes


def search_impostors(
    points: Array,
    labels: Array,
    anchors: Indices | None,
    items: Indices | None,
    radii_sq: Array,
    max_impostors: int,
    max_pairs: int,
    threads: int = 1,
) -> PairGraph | None:
    """Each anchor's nearest of other classes within its radius; None if over `max_pairs`."""
    pairs: list[tuple[int, int]] = []
    for i in every(anchors, points):
        others = _of_other_classes(labels, i, every(items, points))
        inside = others[distances_from(points[i], points[others]) < radii_sq[i]]
        pairs += [
            (i, other) for other in np.sort(_nearest_first(points, i, inside)[:max_impostors])
        ]
        if len(pairs) > max_pairs:
            return None
    found_anchors, found_items = np.array(pairs, np.int64).reshape(-1, 2).T
    return PairGraph(len(points), found_anchors, found_items)


class EnergyRule:
    def __init__(self, points: Array, labels: Indices, margins: Array, threads: int = 1) -> None:
        self._points, self._labels, self._margins = points, labels, margins

    def energies(self, queries: Array, push_weight: float, threads: int = 1) -> Array:
        """What LMNN's loss would gain if each query joined each class."""
        k = self._margins.shape[1]
        energies = np.full((len(queries), self._labels.max() + 1), np.inf)
        for t, query in enumerate(queries):
            d = distances_from(query, self._points).astype(np.float64)
            for label in np.unique(self._labels):
                others = self._labels != label
                to_targets = np.sort(d[~others])[:k]
                pull = to_targets.sum()
                push = np.maximum(0, 1 + to_targets[:, None] - d[others]).sum()
                intrusion = np.maximum(0, self._margins[others] - d[others, None]).sum()
                own_terms = (pull + push_weight * push) * k / len(to_targets)
                energies[t, label] = own_terms + push_weight * intrusion
        return energies
