"""SCML's loss on the weights of its basis, which are squares so that none can be negative."""

from dataclasses import dataclass

import numpy as np

from nearwise._engine import Engine
from nearwise._linalg.differences import Differences
from nearwise._supervision.comparisons import Comparisons
from nearwise._typing import Array


@dataclass(frozen=True)
class SCMLLoss:
    """Σ weight × [1 + near − far]₊ + Σ cost × w, under M = Σ w bbᵀ with w = theta²."""

    differences: Differences
    comparisons: Comparisons
    #: The directions b as rows, and the cost of a unit of each.
    basis: Differences
    costs: Array
    engine: Engine

    def _hinge(self, theta: Array, smoothing: float) -> tuple[float, float, Array]:
        distances = self.differences.forms(self.basis.scatter(theta**2))
        return self.engine.core.comparison_hinge(distances, *self.comparisons[1:], smoothing)

    def __call__(self, theta: Array, smoothing: float) -> tuple[float, Array]:
        """With the hinge's corner rounded off from above, over ±smoothing."""
        value, _, slopes = self._hinge(theta, smoothing)
        gradient = self.basis.forms(self.differences.scatter(slopes)) + self.costs
        return value + float(self.costs @ theta**2), np.asarray(2 * theta * gradient)

    def exact(self, theta: Array) -> float:
        return self._hinge(theta, 1)[1] + float(self.costs @ theta**2)
