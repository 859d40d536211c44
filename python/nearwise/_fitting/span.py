"""Coordinates for the directions in which the data vary.

Learners solve their problems there. Constant and dependent columns, wide data and the features'
units are thus dealt with once.
"""

import numpy as np

from nearwise._fitting.moments import Moments
from nearwise._typing import Array

#: Directions with less than this share of the strongest one's variance hold only rounding error.
_RANK_TOLERANCE = 1e-12


def descending_eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, largest first, and the eigenvectors as rows."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors.T[::-1]


def feature_spread(variances: Array, mean: Array) -> Array:
    """The standard deviations, with 0 for features that vary by no more than their rounding."""
    spread = np.sqrt(np.maximum(variances, 0))
    spread[spread <= np.maximum(4 * np.finfo(float).eps * np.abs(mean), 1e-140)] = 0
    if not spread.any():
        raise ValueError("The rows of X that are learned from are all the same point.")
    return np.asarray(spread)


def reciprocal(values: Array) -> Array:
    """1 / values, and 0 for 0."""
    return np.asarray((values != 0) / np.where(values != 0, values, 1))


class Span:
    """The points as x = mean + axes @ u, where u has the identity as its covariance.

    A map A of u is a map L = A @ whitening of x.
    """

    def __init__(self, moments: Moments) -> None:
        self.mean = moments.mean
        total = moments.total
        #: Each feature's standard deviation, and its inverse; both 0 for a constant.
        self.spread = feature_spread(moments.diagonal(total), self.mean)
        self.inverse_spread = reciprocal(self.spread)

        if moments.basis is None:
            variances, directions = descending_eigh(
                total * np.outer(self.inverse_spread, self.inverse_spread)
            )
        else:
            frame, factor = np.linalg.qr((moments.basis * self.inverse_spread).T)
            variances, directions = descending_eigh(factor @ total @ factor.T)
            directions = directions @ frame.T
        self.rank = int((variances > _RANK_TOLERANCE * variances[0]).sum())
        self.is_full = self.rank == np.count_nonzero(self.spread)
        deviations = np.sqrt(variances[: self.rank, None])
        self.axes: Array = (directions[: self.rank] * deviations * self.spread).T
        self.whitening: Array = directions[: self.rank] / deviations * self.inverse_spread

    def whitened(self, matrix: Array, basis: Array | None = None) -> Array:
        """A covariance of x, given in `basis` if any, as one of u."""
        change = self.whitening if basis is None else self.whitening @ basis.T
        return np.asarray(change @ matrix @ change.T)

    def principal_map(self, scale: Array) -> Array:
        """The map of u that gives the principal components of x × scale, strongest first."""
        _, lengths, directions = np.linalg.svd(self.axes * scale[:, None], full_matrices=False)
        return np.asarray(np.maximum(lengths, 1e-14 * lengths[0])[:, None] * directions)

    def to_features(self, A: Array, scale: Array | None = None) -> Array:
        """Return L. What lies off the span, at right angles after `scale`, is ignored."""
        if self.is_full or scale is None:
            return np.asarray(A @ self.whitening)
        frame, factor = np.linalg.qr(self.axes * scale[:, None])
        return np.asarray(A @ np.linalg.solve(factor, frame.T) * scale)

    def default_components(self, n_rows: int) -> int:
        """All the features, or the span where they outnumber the rows."""
        return self.rank if len(self.mean) > n_rows else len(self.mean)

    def finish(self, L: Array, n_components: int) -> Array:
        """Fix the signs of L's rows, and add rows of zeros for axes that the data do not have."""
        weights = L * self.spread
        leading = weights[np.arange(len(L)), np.abs(weights).argmax(axis=1)]
        components = np.zeros((n_components, L.shape[1]))
        components[: len(L)] = np.where(leading[:, None] < 0, -L, L)
        return components

    def strongest_first(self, L: Array) -> Array:
        """Rotate L, keeping its metric, so that the embedding's variances descend."""
        spreads = L @ self.axes
        return np.asarray(descending_eigh(spreads @ spreads.T)[1] @ L)
