"""Cosine similarity, plain or after a linear map, as a distance between unit vectors."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import issparse

from nearwise._base.arrays import check_points, widened
from nearwise._base.blocks import tiled_blocks
from nearwise._engine import current_engine
from nearwise._index.similarity import BY_ROW, Map, Similarity, SymmetricForm, map_in_tiles
from nearwise._linalg.coordinates import apply_map, empty_coordinates
from nearwise._linalg.points import dense
from nearwise._typing import Array, Points


def unit_rows(X: Points, L: Any, dtype: Any, spare_columns: int = 0) -> Array:
    """X Lᵀ with each row at unit length, or at 0 if it was. L is as in `apply_map`."""
    width = X.shape[1] if L is None else L.shape[0]
    result = empty_coordinates((X.shape[0], width + spare_columns), dtype)
    engine = current_engine()
    for rows in tiled_blocks(X.shape[0], width if issparse(X) else X.shape[1]):
        Z = dense(X[rows]) if L is None else apply_map(X[rows], None, L, np.float64)
        Z = np.ascontiguousarray(Z, np.promote_types(Z.dtype, np.float32))
        # The core cannot write float16, and to go through float32 would round twice.
        units = np.empty(result[rows].shape) if result.itemsize == 2 else result[rows]
        engine.core.unit_rows(Z, units, engine.threads)
        if result.itemsize == 2:
            result[rows] = units
    return result


def _equal_unit_rows(X: Points, L: Any) -> Array:
    """In float64, and the same for equal rows, which only a map's BLAS could round apart."""
    if L is None:
        return unit_rows(X, None, np.float64)
    return map_in_tiles(lambda rows, dtype: unit_rows(rows, L, dtype), X, np.float64)


def _are_zero(Z: Array) -> Array:
    # The first column rules out nearly every dense row.
    is_zero: Array = Z[:, 0] == 0
    if np.count_nonzero(is_zero):
        is_zero[is_zero] = ~Z[is_zero].any(axis=1)
    return is_zero


def _query_map(L: Any) -> Map:
    return lambda X, dtype: unit_rows(X, L, dtype, 1)


def _item_map(L: Any) -> Map:
    def map_(X: Points, dtype: Any) -> Array:
        Z = unit_rows(X, L, dtype, 1)
        Z[:, -1] = _are_zero(Z)
        return Z

    return map_


@dataclass(frozen=True, eq=False)
class Cosine(Similarity):
    """1 − ‖q − z‖² / 2, for q and z of unit length. A row of zeros scores 0 against every row.

    At the origin, an item of zeros would be nearer to a query than most true matches are. So the
    coordinates have one more axis, on which such items lie, at right angles to every query.
    """

    query_components: Any = None
    item_components: Any = None
    top: ClassVar[float] = 1

    @property
    def stored_maps(self) -> list[Map]:
        return [self.item_map]

    @property
    def is_symmetric(self) -> bool:
        return self.item_components is self.query_components

    def has_self_join(self, dtype: Any) -> bool:
        # A float16 row is too far from unit length to score 0 against a row of zeros.
        return self.is_symmetric and dtype != np.float16

    def as_queries(self, stored: Array) -> Array:
        if not self.has_self_join(stored.dtype):
            L, rows = None if self.is_symmetric else self.query_components, widened(stored)
            return unit_rows(rows[:, :-1], L, rows.dtype, 1)
        return np.where(stored[:, -1:], 0, stored) if stored[:, -1].any() else stored

    def width(self, n_features: int) -> int:
        return super().width(n_features) + 1

    def tied_queries(self, queries: Array) -> Array:
        return np.flatnonzero(_are_zero(queries))

    def from_distances(self, queries: Array, distances: Array, owners: Any = BY_ROW) -> Array:
        cosines = np.maximum(1 - distances / 2, -1).astype(queries.dtype)
        is_zero = (abs(cosines) < _rounding(queries)) | _are_zero(queries)[owners]
        cosines[is_zero] = 0
        cosines[distances == np.inf] = -np.inf
        return np.asarray(cosines)

    def threshold_fault(self, threshold: float) -> str | None:
        return "threshold is a cosine, and none is above 1." if threshold > 1 else None

    def radii_sq(self, queries: Array, thresholds: Array) -> Array:
        radii_sq = 2 * (1 - thresholds) + 4 * _rounding(queries)
        # Rows rounded to float16 can be a little more than opposite.
        radii_sq = np.where(thresholds <= -1, np.inf, radii_sq)
        return np.where(_are_zero(queries), np.where(thresholds > 0, 0, np.inf), radii_sq)

    def plain_distances(self, queries: Array, distances: Array) -> Array:
        return np.where(_are_zero(queries)[BY_ROW], 1, distances / 2)

    def embed(self, X: Points, side: str, space: str) -> Array:
        Z = unit_rows(X, self.item_components if side == "item" else self.query_components, X.dtype)
        if (side, space) == ("item", "euclidean") and (is_zero := _are_zero(Z)).any():
            raise ValueError(
                f"Row {is_zero.argmax()} of X maps to all zeros, which has no direction. Euclidean "
                "search would rank it as a cosine of 0.5, above most true matches. Drop such rows, "
                "or use space='inner_product', in which they score 0."
            )
        return Z

    def symmetric_form(self, X: Points) -> SymmetricForm:
        q = _equal_unit_rows(X, self.query_components)
        if self.is_symmetric:
            # These offsets are exact, so that equal rows have a cosine of exactly 1.
            q *= np.sqrt(0.5)
            return q, np.ones(q.shape[1]), np.where(_are_zero(q), 0, -0.5)
        # The mean of both directions: with a = q + z and b = q − z, it is (a·a′ − b·b′) / 4.
        z = _equal_unit_rows(X, self.item_components)
        points, signs = np.hstack([q + z, q - z]) / np.sqrt(8), np.repeat([1.0, -1], z.shape[1])
        return points, signs, -np.einsum("ij,ij,j->i", points, points, signs)


def _rounding(queries: Array) -> float:
    """A cosine that is nearer to 0 than this cannot be told from it."""
    return max(2 * float(np.finfo(queries.dtype).eps), 1e-14)


def cosine_similarity(L: Any = None, maps_items: bool = True, check: Any = check_points) -> Cosine:
    """That of the queries under L, and the items under L or as they are."""
    for_items = L if maps_items else None
    return Cosine(
        _query_map(L),
        _item_map(for_items),
        check=check,
        n_components=None if L is None else L.shape[0],
        query_components=L,
        item_components=for_items,
    )
