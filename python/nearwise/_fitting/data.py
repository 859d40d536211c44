"""The training points as a linear operator, which is all that an objective sees of them."""

from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array

from nearwise._engine import Engine
from nearwise._typing import Array
from nearwise._validation.arrays import row_blocks

_SAMPLE_ROWS = 255


def sample_rows(X: Array, count: int = _SAMPLE_ROWS) -> Array:
    """Evenly spaced rows, in float64."""
    return np.asarray(X[:: -(-len(X) // count)], np.float64)


def sampled_median(X: Array) -> Array:
    """A centre that no outlier can move, and that equals a constant column exactly."""
    sample = np.sort(sample_rows(X), axis=0)
    return np.array(sample[len(sample) // 2])


def apply_map(X: Array, centre: Array | None, L: Any, dtype: Any) -> Array:
    """Return (X − centre) Lᵀ, computed in float64 a block at a time. L may be None or sparse."""
    result = np.empty((len(X), X.shape[1] if L is None else L.shape[0]), dtype)
    for rows in row_blocks(*X.shape):
        block = X[rows] if centre is None else X[rows] - centre
        result[rows] = block if L is None else block @ L.T
    return result


class Data(Protocol):
    """Points X, seen through the parameters A of a map. Arrays returned are reused."""

    engine: Engine

    def project(self, A: Array) -> Array:
        """Return the embedding Z."""

    def backproject(self, gradient: Array) -> Array:
        """Turn a gradient in Z into one in A."""


class DenseData:
    """Z = X Aᵀ, for rows that are already centred."""

    def __init__(self, rows: Array, engine: Engine) -> None:
        self.rows, self.engine = rows, engine
        self._embedding: Array = np.empty((0, 0))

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
        self.rows, self.engine = rows, engine
        self._embedding = np.empty_like(rows)

    def project(self, A: Array) -> Array:
        np.multiply(self.rows, A.astype(self.rows.dtype), out=self._embedding)
        return self._embedding

    def backproject(self, gradient: Array) -> Array:
        return np.asarray(np.einsum("ij,ij->j", gradient, self.rows, dtype=np.float64))


def diagonal_components(weights: Array, spread: Array, n_components: int | None) -> Any:
    """A sparse map that weighs every feature in order, or keeps the strongest, in that order."""
    features = np.arange(len(weights))
    if n_components is not None and n_components < len(weights):
        features = np.argsort(-weights * spread, kind="stable")[:n_components]
    starts = np.arange(len(features) + 1)
    return csr_array((weights[features], features, starts), (len(features), len(weights)))
