"""Minus NCA's objective: −Σ p or −Σ log p, where p is the chance of a neighbour of one's class."""

import math
from dataclasses import dataclass, field

import numpy as np

from nearwise._linalg.coordinates import Coordinates
from nearwise._losses.common import Scratch
from nearwise._typing import Array, Indices

#: What each loss adds to p before taking its logarithm; 0 where it takes none.
LOG_FLOORS = {"accuracy": 0.0, "log": 1e-10}


def softmax_cutoff(Z: Array, tol: float = 0) -> float:
    """How much farther than the nearest a neighbour can be, squared, and still count.

    By default, until its relative probability is below the precision's epsilon. A float32 fit of
    many rows spends most of its time on the far ones, and drops those under a fiftieth of `tol`.
    """
    if Z.dtype == np.float64:
        return 37.0
    return 16.0 if tol == 0 or len(Z) <= 2048 else min(max(math.log(50 / tol), 10), 16)


@dataclass
class NCALoss:
    coordinates: Coordinates
    anchors: Indices | None
    labels: Indices
    log_floor: float
    tol: float = 0
    _scratch: Scratch = field(default_factory=Scratch)

    def __call__(self, theta: Array) -> tuple[float, Array]:
        engine, Z = self.coordinates.engine, self.coordinates.project(theta)
        cutoff, gradient = softmax_cutoff(Z, self.tol), self._scratch.like(Z)
        value = engine.core.softmax_sweep(
            Z, self.labels, self.anchors, self.log_floor, cutoff, gradient, engine.threads
        )
        return -value, -self.coordinates.backproject(gradient)
