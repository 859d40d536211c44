"""Coordinates for the directions in which the data vary.

Learners solve their problems there. Constant and dependent columns, wide data and the features'
units are thus dealt with once.
"""

from typing import Any

import numpy as np

from nearwise._fitting.moments import Moments
from nearwise._fitting.points import dense, gram, product, scaled, stack, times_transposed
from nearwise._typing import Array, Points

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
    """The points as x = mean + u @ axes, where u has the identity as its covariance.

    A map A of u is a map L = A @ whitening of x. For wide data the axes are mixtures of the rows,
    found from the rows' inner products, and for sparse data they are never multiplied out.
    """

    def __init__(self, moments: Moments) -> None:
        self.mean, self._basis = moments.mean, moments.basis
        total = moments.total
        #: Each feature's standard deviation, and its inverse; both 0 for a constant.
        self.spread = feature_spread(moments.diagonal(total), self.mean)
        inverse = self.inverse_spread = reciprocal(self.spread)

        if self._basis is None:
            variances, directions = descending_eigh(total * np.outer(inverse, inverse))
        else:
            weights, root = descending_eigh(total)
            root = root * np.sqrt(weights.clip(0))[:, None]
            variances, directions = descending_eigh(root @ gram(self._basis, inverse) @ root.T)
            directions = directions @ root
        self.rank = int((variances > _RANK_TOLERANCE * variances[0]).sum())
        self.is_full = self.rank == np.count_nonzero(self.spread)
        #: The variance of the standardised features along each axis.
        self.variances = variances[: self.rank]
        directions, column = directions[: self.rank], self.variances[:, None]

        if self._basis is None:
            self._axes: Any = directions * np.sqrt(column) * self.spread
            self.whitening: Any = directions / np.sqrt(column) * inverse
        else:
            self._mixtures = directions
            self._axes = product(directions, self._basis)
            self.whitening = product(directions / column, self._twice_scaled(inverse))

    def _twice_scaled(self, scale: Array) -> Points:
        return scaled(scaled(self._basis, scale), scale)

    def _axis_products(self, scale: Array) -> tuple[Array, Array]:
        return descending_eigh(self._mixtures @ gram(self._basis, scale) @ self._mixtures.T)

    def whitened(self, matrix: Array, basis: Points | None = None) -> Array:
        """A covariance of x, given over `basis` if any, as one of u."""
        change = (
            dense(self.whitening).T if basis is None else times_transposed(basis, self.whitening)
        )
        return np.asarray(change.T @ matrix @ change)

    def principal_map(self, scale: Array) -> Array:
        """The map of u that gives the principal components of x × scale, strongest first."""
        if self._basis is None:
            _, lengths, directions = np.linalg.svd((self._axes * scale).T, full_matrices=False)
            return np.asarray(np.maximum(lengths, 1e-14 * lengths[0])[:, None] * directions)
        squares, directions = self._axis_products(scale)
        return np.asarray(np.sqrt(np.maximum(squares, 1e-14 * squares[0]))[:, None] * directions)

    def from_features(self, L: Array) -> Array:
        """Return A."""
        return times_transposed(L, self._axes)

    def to_features(self, A: Array, scale: Array | None = None) -> Array:
        """Return L. What lies off the span, at right angles after `scale`, is ignored."""
        return dense(self.feature_map(A, scale))

    def feature_map(self, A: Array, scale: Array | None) -> Any:
        """The same, left as a `Product` if the data are sparse and wide."""
        if self.is_full or scale is None:
            return A @ self.whitening
        if self._basis is None:
            frame, factor = np.linalg.qr((self._axes * scale).T)
            return A @ np.linalg.solve(factor, frame.T) * scale
        # Directions that the scale all but hides are taken from the standardised features.
        squares, directions = self._axis_products(scale)
        is_clear = squares > 1e-8 * squares[0]
        clear, hidden = directions[is_clear], directions[~is_clear]
        shares = [A @ (clear.T / squares[is_clear]) @ clear, A @ hidden.T @ hidden / self.variances]
        rows = stack([self._twice_scaled(scale), self._twice_scaled(self.inverse_spread)])
        return product(np.hstack([share @ self._mixtures for share in shares]), rows)

    def default_components(self, n_rows: int) -> int:
        """All the features, or the span where they outnumber the rows."""
        return self.rank if len(self.mean) > n_rows else len(self.mean)

    def finish(self, L: Array, n_components: int) -> Array:
        """Fix the signs of L's rows, and add rows of zeros for axes that the data do not have."""
        weights = L * self.spread
        # The first of the heaviest features decides, so that rounding cannot choose among equals.
        sizes = np.abs(weights)
        first = (sizes >= (1 - 1e-6) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
        leading = weights[np.arange(len(L)), first]
        components = np.zeros((n_components, L.shape[1]))
        components[: len(L)] = np.where(leading[:, None] < 0, -L, L)
        return components

    def strongest_first(self, L: Array) -> Array:
        """Rotate L, keeping its metric, so that the embedding's variances descend."""
        spreads = self.from_features(L)
        return np.asarray(descending_eigh(spreads @ spreads.T)[1] @ L)
