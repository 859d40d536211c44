"""Products and symmetric eigenproblems, which run on the engine's threads if they are large.

BLAS and LAPACK have only one thread during a fit.
"""

from typing import Any

import numpy as np
import scipy.linalg

from nearwise._engine import current_engine
from nearwise._typing import Array

#: A product with fewer rows, or a right factor with fewer entries, is left to numpy.
_MIN_ROWS, _MIN_ENTRIES = 64, 128 * 128
#: LAPACK solves a smaller problem as fast on one thread.
_MIN_SIZE = 128


def _as_factor(matrix: Array) -> tuple[Array, bool]:
    """A C-ordered array, and whether the matrix is its transpose."""
    is_transposed = abs(matrix.strides[0]) < abs(matrix.strides[1])
    return np.ascontiguousarray(matrix.T if is_transposed else matrix, np.float64), is_transposed


def matmul(a: Any, b: Any) -> Any:
    """a @ b. From `_MIN_ROWS` rows on, the way it is computed does not depend on their number."""
    are_dense = all(isinstance(m, np.ndarray) and m.ndim == 2 for m in (a, b))
    is_large = are_dense and len(a) >= _MIN_ROWS and b.size >= _MIN_ENTRIES
    engine = current_engine()
    if not is_large or engine.backend == "numpy" or np.result_type(a, b) != np.float64:
        return a @ b
    return engine.core.matmul(*_as_factor(a), *_as_factor(b), engine.threads)


def congruent(A: Array, matrix: Array) -> Array:
    """A matrix Aᵀ: what a map makes of a covariance."""
    return np.asarray(matmul(matmul(A, matrix), A.T))


def descending_eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, largest first, and the eigenvectors as rows."""
    matrix, engine = np.ascontiguousarray(matrix, np.float64), current_engine()
    if len(matrix) < _MIN_SIZE:
        values, vectors = np.linalg.eigh(matrix)
        return values[::-1], vectors.T[::-1]
    return engine.core.descending_eigh(matrix, engine.threads)


def generalized_eigh(matrix: Array, metric: Array) -> tuple[Array, Array]:
    """The same for matrix v = λ metric v, with vᵀ metric v = 1. The metric must be positive."""
    if len(matrix) < _MIN_SIZE:
        values, vectors = scipy.linalg.eigh(matrix, metric)
        return values[::-1], vectors.T[::-1]
    # LAPACK's upper factor of the transpose is the lower one in C order, with no copies to turn it.
    engine, root = current_engine(), scipy.linalg.cholesky(metric.T, check_finite=False).T

    def solved(rows: Array, transposes: bool) -> Array:
        engine.core.solve_triangular(root, transposes, rows, engine.threads)
        return rows

    values, vectors = descending_eigh(solved(solved(matrix.copy(), False).T.copy(), False))
    return values, solved(vectors, True)


def whiten(scatter: Array, ridge: float) -> Array:
    """The map that whitens a scatter, least variance first. The ridge is relative to the mean."""
    variances, directions = descending_eigh(scatter)
    variances = np.maximum(variances, 0) + ridge * max(variances.mean(), 1e-9)
    return np.asarray(directions / np.sqrt(variances)[:, None])[::-1]


def in_coordinates(A: Array, preconditioner: Array) -> Array:
    """A map of u, as a map of preconditioner @ u."""
    return np.ascontiguousarray(np.linalg.solve(preconditioner.T, A.T).T)
