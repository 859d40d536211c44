"""What the losses share.

A loss over pairs is made as `Loss(coordinates, anchors, ...)`, and maps parameters to a value and
a gradient. It sums over its anchors, or all rows if None, so a cluster can share them out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from nearwise._typing import Array


class Penalty(NamedTuple):
    """With B the parameters less `centre`, it is tr(B W Bᵀ).

    `weight` is W, its diagonal, or a number.
    """

    weight: Array | float = 0
    centre: Array | float = 0

    def times(self, factor: float) -> "Penalty":
        return self._replace(weight=factor * self.weight)

    def __call__(self, theta: Array) -> tuple[float, Array]:
        offset = theta - self.centre
        weighted = offset @ self.weight if np.ndim(self.weight) == 2 else offset * self.weight
        return float(np.vdot(weighted, offset)), 2 * weighted


@dataclass(frozen=True)
class PenalizedMean:
    """What a fit minimises: (loss + penalty) / count."""

    loss: Callable[..., tuple[float, Array]]
    count: float
    penalty: Penalty

    def __call__(self, theta: Array, **options: Any) -> tuple[float, Array]:
        value, gradient = self.loss(theta, **options)
        if isinstance(self.penalty.weight, np.ndarray) or self.penalty.weight != 0:
            extra, slope = self.penalty(theta)
            value, gradient = value + extra, gradient + slope
        return value / self.count, gradient / self.count


class Derivatives(NamedTuple):
    """A loss's, in the distances. The Hessian is never formed, as its entries could overflow."""

    slopes: Array
    #: The Hessian's diagonal times the distances, and its product with a change in them.
    stiffness: Array
    times: Callable[[Array], Array]


class DistanceLoss(Protocol):
    """A convex loss of the squared distances of listed pairs."""

    def __call__(self, distances: Array) -> float: ...

    def derivatives(self, distances: Array) -> Derivatives: ...


class Scratch:
    """A gradient array that lasts for the fit: a fresh one would cost its page faults each time."""

    def __init__(self) -> None:
        self._array: Array = np.empty(0)

    def like(self, Z: Array) -> Array:
        if self._array.shape != Z.shape:
            self._array = np.empty_like(Z)
        return self._array
