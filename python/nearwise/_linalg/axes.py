"""Coordinates along the leading principal axes of some rows, about the origin."""

from dataclasses import dataclass

import numpy as np

from nearwise._linalg.eigen import descending_eigh
from nearwise._linalg.products import matmul
from nearwise._typing import Array
from nearwise._validation.arrays import row_blocks


def principal_axes(sample: Array, count: int, random: np.random.Generator) -> Array:
    """Orthonormal rows, by descending mean square. There are `count`, whatever the sample's rank.

    Fewer than all are found by subspace iteration (Halko, Martinsson and Tropp, 2011).
    """
    X = sample.astype(np.float64)
    if count == X.shape[1]:
        return descending_eigh(matmul(X.T, X))[1]
    basis = random.normal(size=(X.shape[1], count))
    for _ in range(2):
        basis = np.linalg.qr(matmul(X.T, matmul(X, basis)))[0]
    Z = matmul(X, basis)
    return np.asarray(matmul(descending_eigh(matmul(Z.T, Z))[1], basis.T))


@dataclass(frozen=True)
class PrincipalFrame:
    """A row's coordinates along the axes, followed, if `keeps_rest`, by what those leave of it."""

    axes: Array
    keeps_rest: bool

    def coordinates(self, X: Array) -> Array:
        """In float32. X is overwritten if they fit in it."""
        count, n_features = self.axes.shape
        width = count + self.keeps_rest * n_features
        result = X if width == n_features else np.empty((len(X), width), np.float32)
        for rows in row_blocks(*X.shape):
            block = X[rows].astype(np.float64)
            result[rows, :count] = along = matmul(block, self.axes.T)
            if self.keeps_rest:
                result[rows, count:] = block - matmul(along, self.axes)
        return result

    def in_features(self, matrix: Array, rest: float) -> Array:
        """The square map that applies `matrix` along the axes, and scales the rest by a factor."""
        along = matrix.astype(np.float64) - rest * np.eye(len(matrix))
        L: Array = matmul(self.axes.T, matmul(along, self.axes))
        L[np.diag_indices_from(L)] += rest
        return L
