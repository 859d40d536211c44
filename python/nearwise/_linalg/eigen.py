"""Symmetric eigenproblems, and the changes of coordinates that they give."""

import numpy as np
import scipy.linalg

from nearwise._engine import NUMPY, current_engine
from nearwise._typing import Array

#: LAPACK solves a smaller problem as fast on one thread.
_MIN_SIZE = 128


def descending_eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, largest first, and the eigenvectors as rows."""
    engine = current_engine() if len(matrix) >= _MIN_SIZE else NUMPY
    return engine.core.descending_eigh(np.ascontiguousarray(matrix, np.float64), engine.threads)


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
