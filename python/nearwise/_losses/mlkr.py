"""MLKR's loss: Σ (y − ŷ)², where ŷ is the soft vote of the other rows' targets."""

from dataclasses import dataclass, field

from nearwise._linalg.coordinates import Coordinates
from nearwise._losses.common import Scratch
from nearwise._losses.nca import softmax_cutoff
from nearwise._typing import Array, Indices


@dataclass
class MLKRLoss:
    coordinates: Coordinates
    anchors: Indices | None
    targets: Array
    tol: float = 0
    _scratch: Scratch = field(default_factory=Scratch)

    def __call__(self, theta: Array) -> tuple[float, Array]:
        engine, Z = self.coordinates.engine, self.coordinates.project(theta)
        cutoff, gradient = softmax_cutoff(Z, self.tol), self._scratch.like(Z)
        targets = self.targets.astype(Z.dtype, copy=False)
        value = engine.core.regression_sweep(
            Z, targets, self.anchors, cutoff, gradient, engine.threads
        )
        return value, self.coordinates.backproject(gradient)
