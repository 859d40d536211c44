"""A whitened basis of the directions in which the data vary.

Learners solve their problems there. Constant and dependent columns, wide data and the features'
units are thus dealt with once.
"""

from typing import Any

import numpy as np

from nearwise._base.memory import check_memory
from nearwise._linalg.algebra import congruent, descending_eigh, matmul
from nearwise._linalg.points import (
    dense,
    gram,
    product,
    reciprocal,
    scaled,
    stack,
    times_transposed,
)
from nearwise._typing import Array, Points

#: Directions with less than this fraction of the largest variance hold only rounding error.
_RANK_TOLERANCE = 1e-12


def feature_std(variances: Array, mean: Array) -> Array:
    """The standard deviations, with 0 for features that vary by no more than their rounding."""
    std = np.sqrt(np.maximum(variances, 0))
    std[std <= np.maximum(4 * np.finfo(float).eps * np.abs(mean), 1e-140)] = 0
    if not std.any():
        raise ValueError("The rows of X that are learned from are all the same point.")
    return np.asarray(std)


class WhitenedBasis:
    """The points as x = mean + u @ axes, where u has the identity as its covariance.

    A map A of u is a map L = A @ whitening of x. For wide data the covariance is given as the M of
    dual_basisᵀ M dual_basis, and the axes come from the Gram matrix of those rows, as in kernel
    PCA. For sparse data they are never multiplied out.
    """

    def __init__(self, mean: Array, std: Array, covariance: Array, dual_basis: Points) -> None:
        self.mean, self._dual_basis = mean, dual_basis
        #: Each feature's standard deviation, and its inverse; both 0 for a constant.
        self.std = std
        inverse = self.inverse_std = reciprocal(std)

        if dual_basis is None:
            variances, directions = descending_eigh(covariance * np.outer(inverse, inverse))
        else:
            weights, root = descending_eigh(covariance)
            root = root * np.sqrt(weights.clip(0))[:, None]
            variances, directions = descending_eigh(congruent(root, gram(dual_basis, inverse)))
            directions = matmul(directions, root)
        self.rank = int((variances > _RANK_TOLERANCE * variances[0]).sum())
        #: The variance of the standardised features along each axis.
        self.variances = variances[: self.rank]
        directions, column = directions[: self.rank], self.variances[:, None]

        if dual_basis is None:
            self._axes: Any = directions * np.sqrt(column) * std
            self.whitening: Any = directions / np.sqrt(column) * inverse
        else:
            self._dual_axes = directions
            self._axes = product(directions, dual_basis)
            self.whitening = product(directions / column, self._twice_scaled(inverse))

    def _twice_scaled(self, scale: Array) -> Points:
        return scaled(scaled(self._dual_basis, scale), scale)

    def _axis_products(self, scale: Array) -> tuple[Array, Array]:
        return descending_eigh(congruent(self._dual_axes, gram(self._dual_basis, scale)))

    def whitened(self, matrix: Array, dual_basis: Points | None = None) -> Array:
        """A covariance of x, given over `dual_basis` if any, as one of u."""
        W = self.whitening
        factor = dense(W).T if dual_basis is None else times_transposed(dual_basis, W)
        return congruent(factor.T, matrix)

    def principal_map(self, scale: Array) -> Array:
        """The map of u that gives the principal components of x × scale, largest first."""
        if self._dual_basis is None:
            _, lengths, directions = np.linalg.svd((self._axes * scale).T, full_matrices=False)
            return np.asarray(np.maximum(lengths, 1e-14 * lengths[0])[:, None] * directions)
        squares, directions = self._axis_products(scale)
        return np.asarray(np.sqrt(np.maximum(squares, 1e-14 * squares[0]))[:, None] * directions)

    def orthonormal_map(self, scale: Array) -> Array:
        """The same up to a rotation, for less work."""
        if self._dual_basis is None:
            return np.asarray(np.linalg.qr((self._axes * scale).T, mode="r"))
        return self.principal_map(scale)

    def complement(self, scale: Array) -> Array:
        """An orthonormal basis of what `to_features` ignores in x × scale, as maps of x."""
        varying = np.flatnonzero(self.std)
        check_memory("The axes", (len(varying), len(scale)), 56, "Set a lower n_components.")
        span = dense(self._axes)[:, varying] * scale[varying]
        rows = np.zeros((len(varying) - self.rank, len(scale)))
        rows[:, varying] = np.linalg.qr(span.T, mode="complete")[0].T[self.rank :]
        return rows * scale

    def from_features(self, L: Array) -> Array:
        """Return A."""
        return times_transposed(L, self._axes)

    def to_features(self, A: Array, scale: Array) -> Any:
        """Return L, as a `Product` if the data are sparse and wide.

        L ignores what is orthogonal to the data's span once the features are times `scale`.
        """
        if self.rank == np.count_nonzero(self.std):
            return matmul(A, self.whitening)
        if self._dual_basis is None:
            Q, R = np.linalg.qr((self._axes * scale).T)
            return matmul(A, np.linalg.solve(R, Q.T)) * scale
        # Directions that are ill-conditioned under this scale use the standardised features'.
        squares, directions = self._axis_products(scale)
        is_large = squares > 1e-8 * squares[0]
        large, small = directions[is_large], directions[~is_large]
        parts = [
            matmul(matmul(A, large.T / squares[is_large]), large),
            matmul(matmul(A, small.T), small) / self.variances,
        ]
        rows = stack([self._twice_scaled(scale), self._twice_scaled(self.inverse_std)])
        return product(np.hstack([matmul(part, self._dual_axes) for part in parts]), rows)

    def default_components(self, n_rows: int) -> int:
        """All the features, or the rank where they outnumber the rows."""
        return self.rank if len(self.mean) > n_rows else len(self.mean)

    def fix_signs(self, L: Array, n_components: int) -> Array:
        """Fix the signs of L's rows, and add rows of zeros for axes that the data do not have."""
        weights = L * self.std
        # The first of the heaviest features decides, so that rounding cannot choose among equals.
        sizes = np.abs(weights)
        first = (sizes >= (1 - 1e-6) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
        leading = weights[np.arange(len(L)), first]
        components = np.zeros((n_components, L.shape[1]))
        components[: len(L)] = np.where(leading[:, None] < 0, -L, L)
        return components

    def canonical(self, L: Any, n_components: int) -> Array:
        """L with the same metric, rotated so that the output's variances descend, and signed."""
        A = self.from_features(L := dense(L))
        return self.fix_signs(matmul(descending_eigh(matmul(A, A.T))[1], L), n_components)
