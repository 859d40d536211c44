"""Mixes FLD's metric into MMC's, which has a low rank however little the pairs say."""

import numpy as np

from nearwise._linalg.eigen import descending_eigh
from nearwise._stats.discriminant import Discriminant
from nearwise._stats.shrinkage import full_rank_share
from nearwise._typing import Array


def _root(metric: Array, n_axes: int) -> Array:
    squares, directions = descending_eigh(metric)
    return np.asarray(directions * np.sqrt(squares.clip(0))[:, None])[:n_axes]


class AxisFloor:
    """The least weight of each of Fisher's axes, in coordinates that whiten the similar pairs."""

    def __init__(self, solution: Discriminant, dof: float) -> None:
        self._n_axes = solution.n_components
        self._share = full_rank_share(solution.shrinkage.n_features, dof)
        unseen, eigenvalues = solution.unseen_axes()
        weights = solution.floored(1 - np.append(solution.eigenvalues, eigenvalues))
        self._weights, missed = np.split(
            self._share * weights / weights.max(), [solution.basis.rank]
        )
        #: The map's rows for the directions that no pair reaches, over the features.
        self.unseen = unseen * np.sqrt(missed / eigenvalues)[:, None]

    def added_to(self, theta: Array) -> Array:
        own = (1 - self._share) * theta.T @ theta / np.vdot(theta, theta)
        return _root(own + np.diag(self._weights), self._n_axes)

    def taken_from(self, theta: Array) -> Array:
        """The inverse, up to scale, if no axis was cut."""
        size = (1 - self._share + self._weights.sum()) / (np.vdot(theta, theta) or 1)
        return _root(size * theta.T @ theta - np.diag(self._weights), self._n_axes)
