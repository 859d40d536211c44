"""Operations on a table of rows, dense or sparse. None of them makes a sparse table dense."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array, issparse

from nearwise._base.arrays import row_blocks
from nearwise._linalg.algebra import matmul
from nearwise._typing import Array, Points

_SAMPLE_ROWS = 255
#: Up to this width a D×D matrix costs too little to avoid.
_NARROW = 256


def is_wide(n_rows: int, n_features: int) -> bool:
    return n_features > max(n_rows, _NARROW)


@dataclass(frozen=True)
class Product:
    """The matrix left @ right, kept as its factors because `right` is sparse and wide."""

    left: Array
    right: Any
    __array_ufunc__ = None  # makes numpy leave `array @ product` to __rmatmul__

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), self.right.shape[1]

    def __rmatmul__(self, other: Array) -> "Product":
        return Product(matmul(other, self.left), self.right)

    def toarray(self) -> Array:
        return np.asarray(self.left @ self.right)


def product(left: Array, right: Points) -> Any:
    return Product(left, right) if issparse(right) else matmul(left, right)


def dense(matrix: Any) -> Array:
    """A sparse matrix or a `Product` multiplied out, and anything else as it is."""
    return cast(Array, matrix.toarray() if hasattr(matrix, "toarray") else matrix)


def _is_filled(X: Points) -> Array:
    """Which columns of a sparse table BLAS multiplies faster, as it does a loaded factor's."""
    return np.asarray(8 * np.bincount(csr_array(X).indices, minlength=X.shape[1]) > X.shape[0])


def _inner_products(A: Points, B: Points) -> Array:
    if not (issparse(A) and issparse(B) and (is_filled := _is_filled(A) & _is_filled(B)).any()):
        return dense(matmul(A, B.T))
    filled, others = np.flatnonzero(is_filled), np.flatnonzero(~is_filled)
    products = matmul(dense(A[:, filled]), dense(B[:, filled]).T)
    return np.asarray(products + dense(A[:, others] @ B[:, others].T))


def times_transposed(X: Points, L: Any) -> Array:
    """X Lᵀ, where L may also be a `Product`."""
    if isinstance(L, Product):
        return np.asarray(matmul(_inner_products(X, L.right), L.left.T))
    return dense(matmul(X, L.T))


def row_dots(X: Points, direction: Array) -> Array:
    """X @ direction, with one result for equal rows. BLAS rounds a row by where it stands."""
    return np.asarray(X @ direction if issparse(X) else np.einsum("ij,j->i", X, direction))


def stack(parts: list[Points]) -> Points:
    if any(map(issparse, parts)):
        return csr_array(scipy.sparse.vstack([csr_array(part) for part in parts]))
    return np.vstack(parts)


def in_one_precision(tables: list[Points]) -> list[Points]:
    return [X.astype(np.result_type(*(X.dtype for X in tables)), copy=False) for X in tables]


def scaled(X: Points, scale: Array) -> Points:
    """Each column times its scale."""
    if issparse(X):
        return csr_array((X.data * scale[X.indices], X.indices, X.indptr), X.shape)
    return X * scale


def reciprocal(values: Array) -> Array:
    """1 / values, and 0 for 0."""
    return np.asarray((values != 0) / np.where(values != 0, values, 1))


@lru_cache(maxsize=16)
def sample_rows(n_rows: int, size: int = _SAMPLE_ROWS) -> Array:
    """A stratified sample: a row from each of `size` equal stretches, and the same each time.

    Its place in its stretch is random, since a fixed step can fall in with a period of the rows.
    """
    size = min(size, n_rows)
    bounds = np.arange(size + 1) * n_rows // max(size, 1)
    rows = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
    rows.flags.writeable = False
    return rows


def ranks_in_runs(lengths: Array) -> Array:
    """0, 1, … for each of some runs of these lengths, laid end to end."""
    return np.asarray(np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths))


def sampled_median(X: Points) -> Array:
    """A centre that no outlier can move, and that equals a constant column exactly."""
    sample = X[sample_rows(X.shape[0])].astype(np.float64)
    if not issparse(sample):
        return np.array(np.sort(sample, axis=0)[len(sample) // 2])
    centre = np.zeros(X.shape[1])
    filled = np.flatnonzero(2 * np.bincount(sample.indices) >= sample.shape[0])
    centre[filled] = sampled_median(sample[:, filled].toarray())
    return centre


def centred(X: Points, median: Array) -> Points:
    """X − median. A median is 0 in every column that is mostly 0, so sparse X stays sparse."""
    if issparse(X):
        return X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(median[None])
    return X - median


def gram(X: Points, scale: Array) -> Array:
    """The inner products of the scaled rows."""
    rows = scaled(X, scale)
    return _inner_products(rows, rows)


def quadratic_forms(matrix: Array, X: Points) -> Array:
    """The diagonal of Xᵀ matrix X."""
    if issparse(X) and (is_filled := _is_filled(X)).any():
        forms = np.empty(X.shape[1])
        forms[is_filled] = quadratic_forms(matrix, dense(X[:, np.flatnonzero(is_filled)]))
        if not is_filled.all():
            forms[~is_filled] = quadratic_forms(matrix, X[:, np.flatnonzero(~is_filled)])
        return forms
    columns = X.T.tocsr() if issparse(X) else X.T
    blocks = (columns[some] for some in row_blocks(*columns.shape))
    return np.concatenate([(block * matmul(block, matrix)).sum(axis=1) for block in blocks])
