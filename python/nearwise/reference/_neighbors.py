"""Nearest neighbours by brute force. Distances are squared, and ties go to the lower row."""

import numpy as np

from nearwise._typing import Array, Indices, Table
from nearwise.reference._points import as_points, distances_from, every


def _closest(point: Array, points: Array, candidates: Array, k: int) -> tuple[Array, Array]:
    d = distances_from(point.astype(np.float64), points[candidates])
    order = np.argsort(d, kind="stable")[:k]
    return d[order], candidates[order]


class Searcher:
    def __init__(self, points: Array, expected_queries: int = 0, threads: int = 1) -> None:
        self._points = points

    def _allowed(self, mask: Array | None) -> Array:
        return np.arange(len(self._points)) if mask is None else np.flatnonzero(mask)

    def search(
        self, queries: Array | None, k: int, threads: int = 1, mask: Array | None = None
    ) -> tuple[Array, Array]:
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
