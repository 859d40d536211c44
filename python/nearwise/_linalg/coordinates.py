"""Linear maps of rows, and X as one linear operator, which is all that a loss sees of it."""

from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array, issparse

from nearwise._base.arrays import check_span, row_blocks
from nearwise._base.blocks import LazyPoints, in_blocks, tiled_blocks
from nearwise._base.memory import check_memory
from nearwise._engine import Engine
from nearwise._linalg.algebra import descending_eigh
from nearwise._linalg.points import (
    centred,
    gram,
    is_wide,
    quadratic_forms,
    reciprocal,
    scaled,
    times_transposed,
)
from nearwise._typing import Array, Points

#: With fewer features or rows, the product is not what takes the time.
_MIN_FEATURES, _MIN_ROWS = 64, 64
#: Magnitudes within this factor of 1 are far from float32's limits.
_RANGE = 1e18


class Coordinates(Protocol):
    """Points seen through the parameters theta of a map. Arrays returned are reused."""

    engine: Engine

    def project(self, theta: Array) -> Array:
        """Return the embedding Z."""

    def backproject(self, gradient: Array) -> Array:
        """Turn a gradient in Z into one in theta."""


def coordinates(X: Points, centre: Array, basis: Any, dtype: Any, engine: Engine) -> Coordinates:
    """The points (X − centre) basisᵀ, where X may be sparse and the basis is as in `apply_map`.

    A vector as the basis scales the features, and the parameters are then a vector too.
    """
    if len(getattr(basis, "shape", ())) != 1:
        return DenseCoordinates(apply_map(X, centre, basis, dtype), engine)
    if issparse(X) and is_wide(*X.shape):
        return _GramCoordinates(scaled(centred(X, centre), basis), dtype, engine)
    check_memory("The weighted rows", X.shape, 6 * np.dtype(dtype).itemsize, "Set batch_size.")
    return _DiagonalCoordinates(apply_map(X, centre, diagonal_map(basis), dtype), engine)


class DenseCoordinates:
    """Z = X @ theta.T, for rows that are already centred."""

    def __init__(self, X: Array, engine: Engine) -> None:
        self.X, self.engine = X, engine
        self._embedding: Array = np.empty((0, 0))

    def __copy__(self) -> "DenseCoordinates":
        """The same rows, with an embedding of its own."""
        return DenseCoordinates(self.X, self.engine)

    def project(self, theta: Array) -> Array:
        if self._embedding.shape != (len(self.X), len(theta)):
            self._embedding = np.empty((len(self.X), len(theta)), self.X.dtype)
        map_ = np.ascontiguousarray(theta, self.X.dtype)
        self.engine.core.project(self.X, map_, self._embedding, self.engine.threads)
        return self._embedding

    def backproject(self, gradient: Array) -> Array:
        return self.engine.core.backproject(gradient, self.X, self.engine.threads)


class _DiagonalCoordinates:
    """Z = X diag(theta), for a vector theta and rows that are already centred."""

    def __init__(self, X: Array, engine: Engine) -> None:
        self._X, self.engine, self._embedding = X, engine, np.empty_like(X)

    def project(self, theta: Array) -> Array:
        np.multiply(self._X, theta.astype(self._X.dtype), out=self._embedding)
        return self._embedding

    def backproject(self, gradient: Array) -> Array:
        return np.asarray(np.einsum("ij,ij->j", gradient, self._X, dtype=np.float64))


class _GramCoordinates:
    """The same for wide sparse rows. Z is a root of their Gram matrix, with the same distances."""

    def __init__(self, X: Points, dtype: Any, engine: Engine) -> None:
        check_span(X.shape[0])
        self._X, self._dtype, self.engine = X, dtype, engine

    def project(self, theta: Array) -> Array:
        squares, directions = descending_eigh(gram(self._X, theta))
        lengths = np.sqrt(np.where(squares > 1e-12 * squares[0], squares, 0))
        self._weights, self._inverse = theta, directions * reciprocal(lengths)[:, None]
        return np.ascontiguousarray(directions.T * lengths, self._dtype)

    def backproject(self, gradient: Array) -> Array:
        return np.asarray(self._weights * quadratic_forms(gradient @ self._inverse, self._X))


def diagonal_map(weights: Array, std: Array | float = 1, n_components: int | None = None) -> Any:
    """A sparse map that weighs every feature in order, or keeps those of largest weight × std."""
    features = np.arange(len(weights))
    if n_components is not None and n_components < len(weights):
        features = np.argsort(-weights * std, kind="stable")[:n_components]
    starts = np.arange(len(features) + 1)
    return csr_array((weights[features], features, starts), (len(features), len(weights)))


def apply_map(X: Points, centre: Array | None, L: Any, dtype: Any) -> Array:
    """Return (X − centre) Lᵀ, computed in float64 a block at a time.

    L may be an array, a sparse array, a `Product`, or None for the identity.
    """
    shape = X.shape[0], (X.shape[1] if L is None else L.shape[0])
    result = empty_coordinates(shape, dtype)
    if issparse(X):
        shift = 0 if centre is None else times_transposed(centre[None], L)
        if isinstance(L, np.ndarray):
            X, L = _on_used_columns(X, L)
        for rows in row_blocks(*shape):
            result[rows] = times_transposed(X[rows], L) - shift
        return result

    for rows in tiled_blocks(*X.shape):
        block = X[rows] if centre is None else X[rows] - centre
        result[rows] = block if L is None else times_transposed(block, L)
    return result


def empty_coordinates(shape: tuple[int, int], dtype: Any) -> Array:
    check_memory("The mapped rows", shape, np.dtype(dtype).itemsize, "Use fewer n_components.")
    return np.empty(shape, dtype)


def _on_used_columns(X: Points, L: Array) -> tuple[Points, Array]:
    """SciPy would copy a C-ordered map for every block. A few rows need only a few columns."""
    if X.nnz >= X.shape[1]:
        return X, np.asfortranarray(L)
    used, columns = np.unique(X.indices, return_inverse=True)
    X = csr_array((X.data, columns, X.indptr), (X.shape[0], len(used)))
    return X, np.asfortranarray(L[:, used])


def suits_float32(X: Points, centre: Array, L: Any) -> bool:
    if issparse(X) or not (isinstance(L, np.ndarray) and X.dtype == np.float32):
        return False
    if len(X) < _MIN_ROWS or X.shape[1] < _MIN_FEATURES:
        return False
    weights = np.maximum(L.max(axis=0), -L.min(axis=0))
    is_in_range = (weights == 0) | ((weights > 1 / _RANGE) & (weights < _RANGE))
    return bool(is_in_range.all() and abs(centre).max() < _RANGE)


def map_in_float32(
    X: Points, origin: Array | None, centre: Array, L: Array, engine: Engine
) -> Array:
    """(X − origin) Lᵀ. It is summed about a centre near the rows, so no offset costs digits."""
    near = centre.astype(np.float32)
    offset = (L @ (near if origin is None else near - origin)).astype(np.float32)
    map_ = np.ascontiguousarray(L, np.float32)
    check_memory("The mapped rows", (len(X), len(L)), 4, "Use fewer n_components.")

    def mapped(rows: Points) -> Array:
        return engine.core.affine_map(np.asarray(rows), near, map_, offset, engine.threads)

    return in_blocks(mapped, X, len(L)) if isinstance(X, LazyPoints) else mapped(X)


class Scratch:
    """A gradient array that lasts for the fit: a fresh one would cost its page faults each time."""

    def __init__(self) -> None:
        self._array: Array = np.empty(0)

    def like(self, Z: Array) -> Array:
        if self._array.shape != Z.shape:
            self._array = np.empty_like(Z)
        return self._array
