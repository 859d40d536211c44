"""Finding what is nearest, by brute force: neighbours, the int8 bound, and clusters to merge.

Distances are squared, and ties between neighbours go to the lower row.
"""

import numpy as np
from scipy.linalg import hadamard
from scipy.spatial.distance import cdist

from nearwise._typing import Array, Indices, Table
from nearwise.reference._points import as_points, distances_from, every

_ITEM_LEVELS, _MIXED_AXES, _CENTRE_SAMPLE = 127, 16, 31


def _closest(point: Array, points: Array, candidates: Array, k: int) -> tuple[Array, Array]:
    d = distances_from(point.astype(np.float64), points[candidates])
    order = np.argsort(d, kind="stable")[:k]
    return d[order], candidates[order]


class Searcher:
    """Float16 points take float32 queries. Only rows whose `mask` is True can be found."""

    def __init__(
        self,
        points: Array,
        expected_queries: int = 0,
        threads: int = 1,
        codes: dict[str, Array] | None = None,
    ) -> None:
        self._points = points

    def codes(self) -> dict[str, Array] | None:
        """What the core takes as `codes`, so as not to read the same points again. None here."""
        return None

    def _allowed(self, mask: Array | None) -> Array:
        return np.arange(len(self._points)) if mask is None else np.flatnonzero(mask)

    def search(
        self, queries: Array | None, k: int, threads: int = 1, mask: Array | None = None
    ) -> tuple[Array, Array]:
        """Distances and rows, nearest first. Without queries, each item's other items.

        The distances are float64, as they were ranked, so that results merge in the same order.
        Where the rows run out, they are inf and the rows −1.
        """
        allowed = self._allowed(mask)
        asked = self._points if queries is None else queries
        distances = np.full((len(asked), k), np.inf)
        rows = np.full((len(asked), k), -1, np.int64)
        for i, query in enumerate(asked):
            candidates = allowed[allowed != i] if queries is None else allowed
            d, found = _closest(query, self._points, candidates, k)
            distances[i, : len(d)], rows[i, : len(d)] = d, found
        return distances, rows

    def search_within(
        self, queries: Array, radii_sq: Array, threads: int = 1, mask: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """How many rows are strictly inside each query's radius, then their distances and rows."""
        distances, rows = self.search(queries, len(self._points), mask=mask)
        is_inside = distances < radii_sq[:, None]
        return is_inside.sum(axis=1), distances[is_inside], rows[is_inside]


def find_targets(
    points: Array, labels: Array, anchors: Indices | None, k: int, threads: int = 1
) -> Array:
    targets = np.full((len(points), k), -1, np.int64)
    for i in every(anchors, points):
        same_class = np.flatnonzero(labels == labels[i])
        _, found = _closest(points[i], points, same_class[same_class != i], k)
        targets[i, : len(found)] = found
    return targets


def nearest(X: Table, Q: Table, k: int) -> tuple[Array, Array]:
    """Return the squared distances and the rows of the k points of X nearest to each of Q."""
    X = as_points(X)
    distances, rows = Searcher(X).search(np.asarray(Q, X.dtype), k)
    return distances.astype(X.dtype), rows


def target_neighbors(X: Table, y: Table, n_neighbors: int) -> Array:
    """Return each row's nearest other rows of its class, with −1 where the class has too few."""
    return find_targets(as_points(X), np.asarray(y), None, n_neighbors)


def _quantised(centred: Array, levels: int) -> tuple[Array, Array]:
    """Each row, rotated and then rounded to so many levels a side, and the norm of what it lost."""
    padded = np.pad(centred, [(0, 0), (0, -centred.shape[1] % _MIXED_AXES)])
    parts = padded.reshape(len(padded), _MIXED_AXES, -1)
    mixed = (hadamard(_MIXED_AXES) @ parts).reshape(padded.shape) / np.sqrt(_MIXED_AXES)
    # The axes that share a 16-bit sum: alternate pairs, in runs of 64.
    runs = np.pad(mixed, [(0, 0), (0, -mixed.shape[1] % 64)]).reshape(len(mixed), -1, 16, 2, 2)
    longest = np.sqrt((runs**2).sum(axis=(2, 4)).max(axis=(1, 2)))
    scales = np.maximum(abs(mixed).max(axis=1) / levels, longest / (2 * levels - 3))
    scales = scales.astype(np.float32)[:, None]
    rounded = np.rint(mixed / np.where(scales > 0, scales, 1)) * scales
    return rounded, np.linalg.norm(mixed - rounded, axis=1)


def bound_distances(points: Array, queries: Array, query_levels: int) -> Array:
    """A lower bound on every squared distance, with no allowance for the rounding of floats.

    The int8 filter rules pairs out by it. docs/sweep.md derives it.
    """
    size = min(len(points), _CENTRE_SAMPLE)
    sample = points[np.arange(size) * len(points) // size].astype(np.float64)
    centre = np.sort(sample, axis=0)[size // 2]
    items, item_residuals = _quantised(points - centre, _ITEM_LEVELS)
    asked, query_residuals = _quantised(queries - centre, query_levels)
    bounds = cdist(asked, items) - query_residuals[:, None] - item_residuals
    return np.asarray(bounds.clip(0) ** 2)


def average_linkage(points: Array, signs: Array, offsets: Array, threads: int = 1) -> Array:
    """SciPy's linkage matrix for Σ signs (a − b)² + offset(a) + offset(b), in float64."""
    n = len(points)
    D = np.array([(point - points) ** 2 @ signs for point in points]) + offsets + offsets[:, None]
    np.fill_diagonal(D, np.inf)
    numbers, sizes, tree = np.arange(n), np.ones(n), np.empty((n - 1, 4))
    for step in range(n - 1):
        a, b = np.unravel_index(D.argmin(), D.shape)
        size = sizes[a] + sizes[b]
        tree[step] = *sorted(numbers[[a, b]]), D[a, b], size
        D[b] = D[:, b] = (sizes[a] * D[a] + sizes[b] * D[b]) / size
        D[a] = D[:, a] = np.inf
        numbers[b], sizes[b] = n + step, size
    return tree
