"""A similarity as a value: all that search, linkage and votes need of a metric."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy.sparse import issparse

from nearwise._base.arrays import check_points, row_blocks, widened
from nearwise._base.blocks import LARGE_BLOCK, TILE, in_blocks, tiled_blocks
from nearwise._linalg.coordinates import apply_map, empty_coordinates
from nearwise._typing import Array, Points, Table

#: Gives checked rows their coordinates, in a given precision. It need not be linear.
Map: TypeAlias = Callable[[Points, Any], Array]
#: Points z, signs and offsets o, such that −similarity = Σ signs (z − z′)² + o + o′.
SymmetricForm: TypeAlias = tuple[Array, Array, Array]
#: Lines up a value for each query with a row of results for each.
BY_ROW = np.s_[:, None]


def linear_map(centre: Array, L: Any) -> Map:
    return lambda X, dtype: apply_map(X, centre, L, dtype)


def map_in_tiles(map_: Map, X: Points, dtype: Any) -> Array:
    """A new array in which equal rows have equal coordinates, whatever batch they came in."""
    if issparse(X):
        return map_(X, dtype)
    step = row_blocks(*X.shape)[0].stop // TILE * TILE
    for start in range(0, len(X), step):
        block = X[start : start + step]
        if len(block) % TILE > 0:
            block = block.take(np.arange(len(block) + -len(block) % TILE), axis=0, mode="clip")
        mapped = map_(block, dtype)[: len(X) - start]
        if start == 0:
            result = empty_coordinates((len(X), mapped.shape[1]), dtype)
        result[start : start + step] = mapped
    return result


@dataclass(frozen=True)
class Similarity:
    """offset(q) − ‖q − z‖², where q = query_map(query) and z = item_map(item).

    The defaults give Euclidean distance.
    """

    query_map: Map = np.asarray
    item_map: Map = np.asarray
    offset: Callable[[Array], Array] = lambda queries: np.zeros(len(queries))
    #: Takes a user's table and its name, and returns rows that the maps can take.
    check: Callable[[Table, str], Points] = check_points
    #: The maps' output dimension, or None if it is the input's.
    n_components: int | None = None
    #: From the queries' coordinates. Only a similarity with two maps needs one.
    to_symmetric: Callable[[Array], SymmetricForm] | None = None

    #: What linkage subtracts similarities from, to give heights.
    top: ClassVar[float] = 0

    @property
    def is_distance(self) -> bool:
        return self.query_map is self.item_map

    @property
    def is_symmetric(self) -> bool:
        return self.is_distance

    def has_self_join(self, dtype: Any) -> bool:
        """Whether rows stored so are their own queries, and so each pair need be visited once."""
        return self.is_symmetric

    @property
    def stored_maps(self) -> list[Map]:
        """Those whose coordinates an index keeps. `as_queries` takes the last one's."""
        return [self.item_map] if self.is_distance else [self.item_map, self.query_map]

    def as_queries(self, stored: Array) -> Array:
        return widened(stored)

    def width(self, n_features: int) -> int:
        """The number of coordinates."""
        return self.n_components or n_features

    def tied_queries(self, queries: Array) -> Array:
        """The numbers of those to which every item is equally similar, whatever its distance."""
        return np.empty(0, np.intp)

    def from_distances(self, queries: Array, distances: Array, owners: Any = BY_ROW) -> Array:
        """From the queries' coordinates, and squared distances that belong to queries[owners]."""
        # Straight into the queries' precision, with no float64 copy of a large result.
        result = np.empty(distances.shape, queries.dtype)
        return np.asarray(np.subtract(self.offset(queries)[owners], distances, out=result))

    def threshold_fault(self, threshold: float) -> str | None:
        """Why no similarity can reach it, if so."""
        if not (threshold > 0 and self.is_distance):
            return None
        return (
            "threshold is a similarity, which for this metric is minus the squared distance. "
            "To go up to a distance r, pass threshold=-r**2."
        )

    def radii_sq(self, queries: Array, thresholds: Array) -> Array:
        """The inverse of `from_distances`, for a threshold each, with room for its rounding."""
        offsets, rounding = self.offset(queries), np.finfo(queries.dtype)
        slack = 2 * float(rounding.eps) * (abs(thresholds) + abs(offsets)) + float(rounding.tiny)
        return np.asarray(offsets - thresholds + slack)

    def plain_distances(self, queries: Array, distances: Array) -> Array:
        """What scikit-learn would call the distances, from a row of squared ones for each query."""
        return np.sqrt(distances)

    def embed(self, X: Points, side: str, space: str) -> Array:
        width = self.width(X.shape[1])
        return np.asarray(in_blocks(lambda rows: self._embedded(rows, side, space), X, width))

    def _embedded(self, X: Points, side: str, space: str) -> Array:
        Z = (self.query_map if side == "query" else self.item_map)(X, X.dtype)
        if space == "euclidean":
            return Z
        # (2q, 1)·(z, −‖z‖²) is −‖q − z‖², but for a term that is the same for every item.
        if side == "query":
            return np.column_stack([2 * Z, np.ones(len(Z), Z.dtype)])
        return np.column_stack([Z, -np.einsum("ij,ij->i", Z, Z)])

    def matrix(self, X: Points, Y: Points) -> Array:
        """Every row of X against every row of Y."""
        result = np.empty((X.shape[0], Y.shape[0]), np.result_type(X.dtype, Y.dtype))
        for columns in tiled_blocks(Y.shape[0], max(self._held(Y), TILE), LARGE_BLOCK):
            self._fill(result[:, columns], X, self.item_map(Y[columns], np.float64))
        return result

    def _held(self, X: Points) -> int:
        """The values that it takes to map a row."""
        return int(max(self.width(X.shape[1]), 0 if issparse(X) else X.shape[1]))

    def _fill(self, result: Array, X: Points, items: Array) -> None:
        item_norms = np.einsum("ij,ij->i", items, items)
        for rows in row_blocks(X.shape[0], max(len(items), self._held(X))):
            queries = self.query_map(X[rows], np.float64)
            norms = np.einsum("ij,ij->i", queries, queries)[:, None] + item_norms
            distances = norms - 2 * queries @ items.T
            # Where that has cancelled most digits, the differences are taken instead.
            for row in np.flatnonzero((lost := distances < 1e-6 * norms).any(axis=1)):
                distances[row, lost[row]] = ((queries[row] - items[lost[row]]) ** 2).sum(axis=1)
            result[rows] = self.from_distances(queries, distances)

    def paired(self, X: Points, Y: Points) -> Array:
        """Each row of X against the same row of Y."""
        result = np.empty(X.shape[0], np.result_type(X.dtype, Y.dtype))
        for rows in tiled_blocks(X.shape[0], max(self._held(X), self._held(Y))):
            queries = self.query_map(X[rows], np.float64)
            differences = queries - self.item_map(Y[rows], np.float64)
            result[rows] = self.from_distances(queries, (differences**2).sum(axis=1), np.s_[:])
        return result

    def symmetric_form(self, X: Points) -> SymmetricForm:
        Z = map_in_tiles(self.query_map, X, np.float64)
        if self.to_symmetric is None:
            return Z, np.ones(Z.shape[1]), np.zeros(len(Z))
        return self.to_symmetric(Z)
