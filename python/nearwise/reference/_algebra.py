"""Dense algebra, as numpy and SciPy do it."""

import numpy as np
import scipy.linalg

from nearwise._typing import Array


def matmul(
    first: Array, transposes_first: bool, second: Array, transposes_second: bool, threads: int = 1
) -> Array:
    a, b = first.T if transposes_first else first, second.T if transposes_second else second
    return np.asarray(a @ b)


def project(points: Array, map: Array, embedding: Array, threads: int = 1) -> None:
    np.matmul(points, map.T, out=embedding)


def backproject(gradient: Array, points: Array, threads: int = 1) -> Array:
    return np.asarray(gradient.T.astype(np.float64) @ points)


def affine_map(points: Array, centre: Array, map: Array, offset: Array, threads: int = 1) -> Array:
    """(points − centre) mapᵀ + offset."""
    return np.asarray((points - centre) @ map.T + offset)


def descending_eigh(matrix: Array, threads: int = 1) -> tuple[Array, Array]:
    """From the lower triangle, in float64: the eigenvalues, and the eigenvectors as rows."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors.T[::-1]


def solve_triangular(lower: Array, transposes: bool, rows: Array, threads: int = 1) -> None:
    """Replace each row b with the x of L x = b, or of Lᵀ x = b, in float64."""
    rows[:] = scipy.linalg.solve_triangular(lower, rows.T, int(transposes), lower=True).T
