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


def _lengths(rows: Array) -> Array:
    """Summed in 16 parts, as the core does, so that both have the same bits."""
    squares = np.zeros((len(rows), -(-rows.shape[1] // 16), 16))
    np.square(rows, out=squares.reshape(len(rows), 16 * squares.shape[1])[:, : rows.shape[1]])
    return np.asarray(np.sqrt(squares.sum(axis=1).cumsum(axis=1)[:, -1]))


def unit_rows(points: Array, units: Array, threads: int = 1) -> None:
    """Write each row at unit length, or at 0 if it was, and then zeros in any columns left."""
    lengths = _lengths(rows := points.astype(np.float64))
    if (is_short := lengths < 1e-140).any():  # their squares could underflow
        rows[is_short] *= 1e170
        lengths[is_short] = _lengths(rows[is_short])
        lengths[lengths == 0] = 1
    units[:, : rows.shape[1]] = np.divide(rows, lengths[:, None], out=rows)
    units[:, rows.shape[1] :] = 0
