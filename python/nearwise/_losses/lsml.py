"""LSML's loss on the distances: the squared residual of each comparison that comes out wrong."""

from dataclasses import dataclass

import numpy as np

from nearwise._losses.common import Derivatives
from nearwise._supervision.comparisons import Comparisons
from nearwise._typing import Array


@dataclass(frozen=True)
class LSMLLoss:
    """Σ weight × [√near − √far]₊²."""

    comparisons: Comparisons

    def __call__(self, distances: Array) -> float:
        (_, near, far, weights), lengths = self.comparisons, np.sqrt(distances)
        return float(weights @ (lengths[near] - lengths[far]).clip(0) ** 2)

    def derivatives(self, distances: Array) -> Derivatives:
        _, near, far, weights = self.comparisons
        wrong = np.flatnonzero(distances[near] > distances[far])
        near, far, weights = near[wrong], far[wrong], weights[wrong]
        # A far pair of equal points stays so under any map, and its slope multiplies a δ of 0.
        a = distances[near]
        b = np.where(distances[far] > 0, distances[far], a)
        ratios = np.sqrt(distances[far] / a)

        def by_pair(of_near: Array, of_far: Array) -> Array:
            sums = np.bincount(near, of_near, len(distances))
            return np.add(sums, np.bincount(far, of_far, len(distances)), dtype=float)

        # Each term's Hessian has rank one: it resists a change in the ratio of the two distances.
        stiffness = weights * a * ratios / 2

        def times(change: Array) -> Array:
            force = stiffness * (change[near] / a - change[far] / b)
            return by_pair(force / a, -force / b)

        slopes = by_pair(weights * (1 - ratios), weights * (1 - np.sqrt(a / b)))
        return Derivatives(slopes, by_pair(stiffness / a, stiffness / b), times)
