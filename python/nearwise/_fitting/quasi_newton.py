"""A quasi-Newton optimiser that goes a step at a time.

SciPy's cannot serve: LMNN changes the objective between steps and must keep the curvature learned
so far, and its kinks defeat a strong Wolfe search but not the weak one used here.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, ddot, dsymv, dsyr2

from nearwise._typing import Array

Objective = Callable[[Array], tuple[float, Array]]

_MEMORY = 10
_SUFFICIENT_DECREASE = 1e-4
_SUFFICIENT_FLATTENING = 0.9
_MOST_TRIALS = 20
#: Up to this many parameters the whole inverse Hessian is cheap, and copes far better with kinks.
_FULL_MEMORY_SIZE = 512
#: A smaller relative change in the loss cannot be told from float32's rounding.
_RESOLUTION = 1e-9
#: With no curvature to go by, a step changes the parameters by this share of their length.
_FIRST_STEP = 0.2


class Point(NamedTuple):
    x: Array
    value: float
    gradient: Array


def evaluate(objective: Objective, x: Array) -> Point:
    return Point(x, *objective(x))


class _FullMemory:
    """BFGS's estimate of the inverse Hessian."""

    def __init__(self) -> None:
        self._inverse: Array | None = None

    def __bool__(self) -> bool:
        return self._inverse is not None

    def learn(self, move: Array, change: Array, curvature: float) -> None:
        if self._inverse is None:
            self._inverse = np.eye(len(move), order="F") * (curvature / ddot(change, change))
        image = self.times(change)
        correction = (0.5 + 0.5 * ddot(change, image) / curvature) * move - image
        self._inverse = dsyr2(1 / curvature, move, correction, a=self._inverse, overwrite_a=True)

    def times(self, vector: Array) -> Array:
        return np.asarray(dsymv(1.0, self._inverse, vector))


class _LimitedMemory:
    """The same from the last few steps only, as in L-BFGS."""

    def __init__(self) -> None:
        self._history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)

    def __bool__(self) -> bool:
        return bool(self._history)

    def learn(self, move: Array, change: Array, curvature: float) -> None:
        self._history.append((move, change, curvature))

    def times(self, vector: Array) -> Array:
        result, shares = vector.copy(), []
        for move, change, curvature in reversed(self._history):
            shares.append(ddot(move, result) / curvature)
            result = daxpy(change, result, a=-shares[-1])
        _, change, curvature = self._history[-1]
        result *= curvature / ddot(change, change)
        for move, change, curvature in self._history:
            result = daxpy(move, result, a=shares.pop() - ddot(change, result) / curvature)
        return np.asarray(result)


def _search_line(objective: Objective, here: Point, direction: Array) -> Point | None:
    """Return a lower point along the direction, where the slope is flatter if one can be found."""
    slope = float(np.vdot(here.gradient, direction))
    if not slope < 0:
        return None
    # A flat stretch can suggest a leap that would leave the range of float32.
    longest = 10 * math.sqrt(np.vdot(here.x, here.x) / np.vdot(direction, direction))
    size, low, high, best = min(1.0, longest), 0.0, math.inf, None
    for _ in range(_MOST_TRIALS):
        trial = evaluate(objective, here.x + size * direction)
        rise = trial.value - here.value
        if rise <= _SUFFICIENT_DECREASE * size * slope:
            best, low = trial, size
            is_flatter = np.vdot(trial.gradient, direction) >= _SUFFICIENT_FLATTENING * slope
            if is_flatter or size >= longest:
                break
        else:
            high = size
        if best is not None:
            size = min((low + high) / 2, 3 * size, longest)
        else:
            vertex = -slope * size / (2 * (rise - slope * size)) if math.isfinite(rise) else 0
            size *= min(max(vertex, 0.1), 0.5)
        if -slope * (size - low) < _RESOLUTION * abs(here.value):
            break
    return best


class QuasiNewton:
    def __init__(self, n_parameters: int, *, has_kinks: bool) -> None:
        is_full = has_kinks and n_parameters <= _FULL_MEMORY_SIZE
        self._memory = _FullMemory() if is_full else _LimitedMemory()

    def forget(self) -> None:
        self._memory = type(self._memory)()

    def step(self, objective: Objective, here: Point) -> Point | None:
        """Return a point with a lower value, or None if none can be found."""
        there = _search_line(objective, here, self._direction(here))
        if there is None and self._memory:
            self.forget()
            there = _search_line(objective, here, self._direction(here))
        if there is not None:
            move, change = (there.x - here.x).ravel(), (there.gradient - here.gradient).ravel()
            curvature = ddot(move, change)
            if curvature > 1e-10 * math.sqrt(ddot(move, move) * ddot(change, change)) > 0:
                self._memory.learn(move, change, curvature)
        return there

    def _direction(self, here: Point) -> Array:
        if self._memory:
            return -self._memory.times(here.gradient.ravel()).reshape(here.x.shape)
        steepness = np.linalg.norm(here.gradient)
        length = _FIRST_STEP * np.linalg.norm(here.x)
        return here.gradient * (-length / steepness if steepness > 1e-100 else 0)
