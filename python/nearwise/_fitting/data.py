"""The training points as a linear operator, which is all that an objective sees of them."""

from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array, issparse

from nearwise._engine import Engine
from nearwise._fitting.moments import is_wide
from nearwise._fitting.points import apply_map, centred, column_forms, gram, scaled
from nearwise._typing import Array, Points
from nearwise._validation.arrays import check_span


class Data(Protocol):
    """Points X, seen through the parameters A of a map. Arrays returned are reused."""

    engine: Engine
    dtype: np.dtype[np.floating]

    def project(self, A: Array) -> Array:
        """Return the embedding Z."""

    def backproject(self, gradient: Array) -> Array:
        """Turn a gradient in Z into one in A."""


class DenseData:
    """Z = X Aᵀ, for rows that are already centred."""

    def __init__(self, rows: Array, engine: Engine) -> None:
        self.rows, self.dtype, self.engine = rows, rows.dtype, engine
        self._embedding: Array = np.empty((0, 0))

    def __copy__(self) -> "DenseData":
        """The same rows, with an embedding of its own."""
        return DenseData(self.rows, self.engine)

    def project(self, A: Array) -> Array:
        if self._embedding.shape != (len(self.rows), len(A)):
            self._embedding = np.empty((len(self.rows), len(A)), self.rows.dtype)
        map_ = np.ascontiguousarray(A, self.rows.dtype)
        self.engine.core.project(self.rows, map_, self._embedding, self.engine.threads)
        return self._embedding

    def backproject(self, gradient: Array) -> Array:
        return self.engine.core.backproject(gradient, self.rows, self.engine.threads)


class DiagonalData:
    """Z = X diag(A), for a vector A and rows that are already centred."""

    def __init__(self, rows: Array, engine: Engine) -> None:
        self.rows, self.dtype, self.engine = rows, rows.dtype, engine
        self._embedding = np.empty_like(rows)

    def project(self, A: Array) -> Array:
        np.multiply(self.rows, A.astype(self.rows.dtype), out=self._embedding)
        return self._embedding

    def backproject(self, gradient: Array) -> Array:
        return np.asarray(np.einsum("ij,ij->j", gradient, self.rows, dtype=np.float64))


class SparseDiagonalData:
    """The same for wide sparse rows, but turned into as many axes as there are rows."""

    def __init__(self, rows: Points, dtype: np.dtype[np.floating], engine: Engine) -> None:
        check_span(rows.shape[0])
        self._rows, self.dtype, self.engine = rows, dtype, engine

    def project(self, A: Array) -> Array:
        squares, vectors = np.linalg.eigh(gram(self._rows, A))
        lengths = np.sqrt(np.where(squares > 1e-12 * squares[-1], squares, 0))
        self._weights, self._inverse = A, (vectors / np.where(lengths > 0, lengths, np.inf)).T
        return np.ascontiguousarray(vectors * lengths, self.dtype)

    def backproject(self, gradient: Array) -> Array:
        return np.asarray(self._weights * column_forms(gradient @ self._inverse, self._rows))


def diagonal_data(X: Points, centre: Array, scale: Array, dtype: Any, engine: Engine) -> Data:
    """The centred and scaled rows, to be seen through a vector of weights."""
    if issparse(X) and is_wide(*X.shape):
        return SparseDiagonalData(scaled(centred(X, centre), scale), dtype, engine)
    stretch = diagonal_components(scale, scale, None)
    return DiagonalData(apply_map(X, centre, stretch, dtype), engine)


def diagonal_components(weights: Array, spread: Array, n_components: int | None) -> Any:
    """A sparse map that weighs every feature in order, or keeps the strongest, in that order."""
    features = np.arange(len(weights))
    if n_components is not None and n_components < len(weights):
        features = np.argsort(-weights * spread, kind="stable")[:n_components]
    starts = np.arange(len(features) + 1)
    return csr_array((weights[features], features, starts), (len(features), len(weights)))
