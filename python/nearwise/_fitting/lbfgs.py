"""L-BFGS, a step at a time.

SciPy's cannot serve: LMNN changes the objective between steps and must keep the curvature learned
so far, and its kinks defeat a strong Wolfe search but not the weak one used here.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, ddot

from nearwise._typing import Array

Objective = Callable[[Array], tuple[float, Array]]

_MEMORY = 10
_SUFFICIENT_DECREASE = 1e-4
_SUFFICIENT_FLATTENING = 0.9
_MOST_TRIALS = 12
#: With no curvature to go by, a step changes the parameters by this share of their length.
_FIRST_STEP = 0.2


class Point(NamedTuple):
    x: Array
    value: float
    gradient: Array


def evaluate(objective: Objective, x: Array) -> Point:
    return Point(x, *objective(x))


class LBFGS:
    def __init__(self) -> None:
        self._history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)

    def step(self, objective: Objective, here: Point) -> Point | None:
        """Return a point with a lower value, or None if none can be found."""
        there = self._search(objective, here)
        if there is None and self._history:
            self._history.clear()
            there = self._search(objective, here)
        if there is not None:
            move, change = (there.x - here.x).ravel(), (there.gradient - here.gradient).ravel()
            curvature = ddot(move, change)
            if curvature > 1e-10 * math.sqrt(ddot(move, move) * ddot(change, change)) > 0:
                self._history.append((move, change, curvature))
        return there

    def _direction(self, here: Point) -> Array:
        direction = -here.gradient.ravel()
        if not self._history:
            steepness = np.linalg.norm(direction)
            length = _FIRST_STEP * np.linalg.norm(here.x)
            return np.asarray(direction * (length / steepness if steepness > 1e-100 else 0))

        shares = []
        for move, change, curvature in reversed(self._history):
            shares.append(ddot(move, direction) / curvature)
            direction = daxpy(change, direction, a=-shares[-1])
        _, change, curvature = self._history[-1]
        direction *= curvature / ddot(change, change)
        for move, change, curvature in self._history:
            direction = daxpy(move, direction, a=shares.pop() - ddot(change, direction) / curvature)
        return np.asarray(direction)

    def _search(self, objective: Objective, here: Point) -> Point | None:
        direction = self._direction(here).reshape(here.x.shape)
        slope = float(np.vdot(here.gradient, direction))
        if not slope < 0:
            return None
        # A flat stretch can suggest a leap that would leave the range of float32.
        longest = 10 * math.sqrt(np.vdot(here.x, here.x) / np.vdot(direction, direction))
        size, best, has_shrunk = min(1.0, longest), None, False
        for _ in range(_MOST_TRIALS):
            trial = evaluate(objective, here.x + size * direction)
            rise = trial.value - here.value
            if rise <= _SUFFICIENT_DECREASE * size * slope and (
                best is None or trial.value < best.value
            ):
                best = trial
                is_flatter = np.vdot(trial.gradient, direction) >= _SUFFICIENT_FLATTENING * slope
                if is_flatter or has_shrunk or size >= longest:
                    break
                size = min(3 * size, longest)
            elif best is not None:
                break
            else:
                vertex = -slope * size / (2 * (rise - slope * size)) if math.isfinite(rise) else 0
                size, has_shrunk = size * min(max(vertex, 0.1), 0.5), True
        return best
