"""Products of large matrices on the running engine's threads, since BLAS then has only one."""

from typing import Any

import numpy as np

from nearwise._engine import current_engine
from nearwise._typing import Array

#: A product with fewer rows, or a right factor with fewer entries, is left to numpy.
_MIN_ROWS, _MIN_ENTRIES = 64, 128 * 128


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
