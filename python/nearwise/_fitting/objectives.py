"""NCA's and MMC's losses as functions of a map's parameters, put together from kernels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearwise._fitting.data import Data
from nearwise._typing import Array, Rows
from nearwise.reference._nca import LOG_FLOORS


@dataclass(frozen=True)
class Scoring:
    """What turns a sum over points into the quantity minimised: (sum + penalty) / count.

    With B the parameters less `rest`, the penalty is the trace of B P Bᵀ, for a number or matrix P.
    """

    count: float = 1
    penalty: Array | float = 0
    rest: Array | float = 0

    def __call__(self, A: Array, value: float, gradient: Array) -> tuple[float, Array]:
        if isinstance(self.penalty, np.ndarray) or self.penalty != 0:
            offset = A - self.rest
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


def softmax_cut(Z: Array, tol: float = 0) -> float:
    """How much farther than the nearest a neighbour can be and still count.

    By default, until its share is below the precision's epsilon. A float32 fit of many rows spends
    most of its time on the far ones, and drops those with a share under a fiftieth of `tol`.
    """
    if Z.dtype == np.float64:
        return 37.0
    return 16.0 if tol == 0 or len(Z) <= 2048 else min(max(math.log(50 / tol), 10), 16)


class SoftmaxLoss:
    """Minus NCA's objective."""

    def __init__(
        self,
        data: Data,
        labels: Rows,
        loss: str,
        scoring: Scoring,
        anchors: Rows | None = None,
        tol: float = 0,
    ) -> None:
        self._data, self._labels, self._scoring, self._anchors = data, labels, scoring, anchors
        self._log_floor = LOG_FLOORS[loss]
        self._tol = tol
        self._scratch = Scratch()

    def __call__(self, A: Array) -> tuple[float, Array]:
        core, threads = self._data.engine
        Z = self._data.project(A)
        gradient = self._scratch.like(Z)
        value = core.softmax_sweep(
            Z,
            self._labels,
            self._anchors,
            self._log_floor,
            softmax_cut(Z, self._tol),
            gradient,
            threads,
        )
        return self._scoring(A, -value, -self._data.backproject(gradient))


class SpreadLoss:
    """Minus MMC's objective: the mean length of the mapped differences, over the map's norm.

    For a diagonal map, `differences` is a table of their squares, dense or sparse.
    """

    def __init__(self, differences: Any, weights: Array) -> None:
        self._differences, self._weights = differences, weights / weights.sum()

    def __call__(self, A: Array) -> tuple[float, Array]:
        is_diagonal = A.ndim == 1
        if is_diagonal:
            lengths = np.sqrt(self._differences @ A**2)
        else:
            Z = self._differences.project(A)
            lengths = np.sqrt(np.einsum("ij,ij->i", Z, Z))
        pulls = self._weights / np.maximum(lengths, 1e-150)
        if is_diagonal:
            gradient = A * (pulls @ self._differences)
        else:
            gradient = self._differences.backproject(np.multiply(Z, pulls[:, None], out=Z))
        mean, norm = float(self._weights @ lengths), float(np.linalg.norm(A))
        return -mean / norm, (A * (mean / norm**2) - gradient) / norm
