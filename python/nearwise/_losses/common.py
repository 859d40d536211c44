"""What the losses share.

A loss over pairs is made as `Loss(coordinates, anchors, ...)`, and maps parameters to a value and
a gradient. It sums over its anchors, or all rows if None, so a cluster can share them out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearwise._typing import Array


@dataclass(frozen=True)
class PenalizedMean:
    """What a fit minimises: (loss + penalty) / count.

    With B the parameters less `prior`, the penalty is tr(B P Bᵀ), for a number or matrix P.
    """

    loss: Callable[..., tuple[float, Array]]
    count: float
    penalty: Array | float
    prior: Array | float = 0

    def __call__(self, theta: Array, **options: Any) -> tuple[float, Array]:
        value, gradient = self.loss(theta, **options)
        if isinstance(self.penalty, np.ndarray) or self.penalty != 0:
            offset = theta - self.prior
            weighted = np.dot(offset, self.penalty)
            value, gradient = value + float(np.vdot(weighted, offset)), gradient + 2 * weighted
        return value / self.count, gradient / self.count


class Scratch:
    """A gradient array that lasts for the fit: a fresh one would cost its page faults each time."""

    def __init__(self) -> None:
        self._array: Array = np.empty(0)

    def like(self, Z: Array) -> Array:
        if self._array.shape != Z.shape:
            self._array = np.empty_like(Z)
        return self._array
