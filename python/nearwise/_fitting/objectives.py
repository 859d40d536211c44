"""The learners' losses as functions of a map's parameters, put together from kernels."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from nearwise._engine import Engine
from nearwise._engine.protocol import Pairs
from nearwise._fitting.data import Data
from nearwise._fitting.descent import Relaxation
from nearwise._typing import Array, Rows
from nearwise.reference._nca import LOG_FLOORS


@dataclass(frozen=True)
class Scoring:
    """What turns a sum over points into the quantity minimised: (sum + penalty) / count.

    The penalty is the sum of squares of A's columns, each with its own weight.
    """

    count: float = 1
    penalty: Array | float = 0

    def __call__(self, A: Array, value: float, gradient: Array) -> tuple[float, Array]:
        weighted = A * self.penalty
        value += float(np.vdot(weighted, A))
        return value / self.count, (gradient + 2 * weighted) / self.count


class _Scratch:
    """A gradient array that lasts for the fit: a fresh one would cost its page faults each time."""

    def __init__(self) -> None:
        self._array: Array = np.empty(0)

    def like(self, Z: Array) -> Array:
        if self._array.shape != Z.shape:
            self._array = np.empty_like(Z)
        return self._array


class SoftmaxLoss:
    """Minus NCA's objective."""

    def __init__(self, data: Data, labels: Rows, loss: str, scoring: Scoring) -> None:
        self._data, self._labels, self._scoring = data, labels, scoring
        self._log_floor = LOG_FLOORS[loss]
        self._scratch = _Scratch()

    def __call__(self, A: Array) -> tuple[float, Array]:
        core, threads = self._data.engine
        Z = self._data.project(A)
        gradient = self._scratch.like(Z)
        value = core.softmax_sweep(Z, self._labels, None, self._log_floor, gradient, threads)
        return self._scoring(A, -value, -self._data.backproject(gradient))


class SpreadLoss:
    """Minus MMC's objective: the mean length of the mapped differences, over the map's norm."""

    def __init__(self, differences: Data, weights: Array) -> None:
        self._data, self._weights = differences, weights / weights.sum()

    def __call__(self, A: Array) -> tuple[float, Array]:
        Z = self._data.project(A)
        lengths = np.sqrt(np.einsum("ij,ij->i", Z, Z))
        mean, norm = float(self._weights @ lengths), float(np.linalg.norm(A))
        Z *= (self._weights / np.maximum(lengths, 1e-150))[:, None]
        return -mean / norm, (A * (mean / norm**2) - self._data.backproject(Z)) / norm


class Targets:
    """Each row's target neighbours. A missing one is a pair of the row with itself."""

    def __init__(self, targets: Array, dtype: np.dtype[np.floating], engine: Engine) -> None:
        n_rows, k = targets.shape
        rows = np.arange(n_rows, dtype=np.int32)
        items = np.where(targets >= 0, targets, rows[:, None]).astype(np.int32).ravel()
        self.pairs = engine.core.PairGraph(n_rows, rows.repeat(k), items)
        self._unit_margins = np.where(targets >= 0, 1, -np.inf).astype(dtype)
        self._threads = engine.threads

    def measure(self, Z: Array) -> tuple[float, Array]:
        """Return the sum of the distances to the targets, and the margins: 1 + each distance."""
        distances = self.pairs.distances(Z, self._threads).reshape(self._unit_margins.shape)
        return float(distances.sum(dtype=np.float64)), distances + self._unit_margins


#: Radii are padded by the first of these that keeps the working set within its cap.
_PADDINGS = (1.2, 1.0)
#: The cap, in pairs for each row. A listed pair takes 16 bytes, and twice that while listed.
PAIRS_PER_ROW = 192
#: A listed pair costs what this many do in a sweep, so a fuller list would be no faster.
_SWEEP_ADVANTAGE = 12


class MarginLoss:
    """LMNN's loss. Called, it sweeps all pairs; `at` gives a cheaper relaxation."""

    is_exact = True

    def __init__(
        self, data: Data, labels: Rows, targets: Targets, push_weight: float, scoring: Scoring
    ) -> None:
        self._data, self._labels, self._targets = data, labels, targets
        self._push_weight, self._scoring = push_weight, scoring
        self._scratch = _Scratch()
        n_rows = len(labels)
        self.cap = n_rows * min(PAIRS_PER_ROW, n_rows // _SWEEP_ADVANTAGE)
        self.threads = data.engine.threads

    def __call__(self, A: Array, working_set: Pairs | None = None) -> tuple[float, Array]:
        core, threads = self._data.engine
        Z = self._data.project(A)
        gradient = self._scratch.like(Z)
        pull, margins = self._targets.measure(Z)
        if working_set is None:
            push, slopes = core.hinge_sweep(
                Z, self._labels, None, None, margins, self._push_weight, gradient, threads
            )
        else:
            gradient.fill(0)
            push, slopes = working_set.hinge(
                Z, margins, self._push_weight, len(Z), gradient, threads
            )
        self._targets.pairs.add_gradient(Z, (1 + slopes).ravel(), gradient, threads)
        return self._scoring(A, pull + push, self._data.backproject(gradient))

    def impostors(self, A: Array, padding: float, limit: int) -> Pairs | None:
        core, threads = self._data.engine
        Z = self._data.project(A)
        radii = self._targets.measure(Z)[1].max(axis=1) * Z.dtype.type(padding)
        return core.find_impostors(Z, self._labels, None, None, radii, len(Z), limit, threads)

    def at(self, x: Array) -> Relaxation:
        for padding in _PADDINGS:
            if (pairs := self.impostors(x, padding, self.cap)) is not None:
                return _WorkingSetLoss(self, pairs)
        return self

    def joined(self, other: Relaxation) -> Relaxation:
        return self


class _WorkingSetLoss:
    """LMNN's loss over listed pairs only. It is the true loss while they include every impostor."""

    is_exact = False

    def __init__(self, loss: MarginLoss, pairs: Pairs) -> None:
        self._loss, self._pairs = loss, pairs

    def __call__(self, x: Array) -> tuple[float, Array]:
        return self._loss(x, self._pairs)

    def at(self, x: Array) -> Relaxation:
        return self._loss.at(x)

    def joined(self, other: Relaxation) -> Relaxation:
        if other.is_exact:
            return other
        pairs = self._pairs.merged(cast(_WorkingSetLoss, other)._pairs, self._loss.threads)
        return self._loss if len(pairs) > self._loss.cap else _WorkingSetLoss(self._loss, pairs)
