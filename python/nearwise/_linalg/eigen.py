"""Symmetric eigenproblems, and the changes of coordinates that they give."""

import numpy as np

from nearwise._typing import Array


def descending_eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, largest first, and the eigenvectors as rows."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors.T[::-1]


def whiten(scatter: Array, ridge: float) -> Array:
    """The map that whitens a scatter, least variance first. The ridge is relative to the mean."""
    variances, directions = descending_eigh(scatter)
    variances = np.maximum(variances, 0) + ridge * max(variances.mean(), 1e-9)
    return np.asarray(directions / np.sqrt(variances)[:, None])[::-1]


def in_coordinates(A: Array, preconditioner: Array) -> Array:
    """A map of u, as a map of preconditioner @ u."""
    return np.ascontiguousarray(np.linalg.solve(preconditioner.T, A.T).T)
