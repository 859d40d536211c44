"""ITML's loss on the distances, once each slack variable has been set to its best value."""

from dataclasses import dataclass

import numpy as np

from nearwise._linalg.points import reciprocal
from nearwise._losses.common import Derivatives
from nearwise._typing import Array


@dataclass(frozen=True)
class ITMLLoss:
    """Σ weight × (r − log r − 1) over the pairs on the wrong side, with r = distance / bound."""

    is_similar: Array
    bounds: Array
    weights: Array

    def _ratios(self, distances: Array) -> Array:
        """With 1 for a pair that keeps to its bound."""
        ratios = distances / self.bounds
        return np.where((ratios > 1) == self.is_similar, ratios, 1).clip(1e-150)

    def __call__(self, distances: Array) -> float:
        ratios = self._ratios(distances)
        return float(self.weights @ (ratios - 1 - np.log(ratios)))

    def derivatives(self, distances: Array) -> Derivatives:
        weights, inverse = self.weights * (self._ratios(distances) != 1), reciprocal(distances)
        slopes, stiffness = weights * (1 / self.bounds - inverse), weights * inverse
        return Derivatives(slopes, stiffness, lambda change: stiffness * (change * inverse))
