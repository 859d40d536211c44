"""A quasi-Newton optimiser that goes a step at a time.

SciPy's cannot serve: LMNN changes the objective between steps and must keep the curvature learned
so far, and its nonsmooth loss defeats a strong Wolfe search but not the weak one used here.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, ddot, dsymv, dsyr2

from nearwise._optim.stopping import Stop
from nearwise._typing import Array

Objective = Callable[[Array], tuple[float, Array]]

_MEMORY = 10
#: The constants of the two Wolfe conditions.
_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
#: The second, for full BFGS on a nonsmooth loss. A step that ends just past a kink shrinks the
#: estimate, and later steps crawl. Of 0.1 to 0.9, this left the fewest small LMNN fits 0.1% high.
_CURVATURE_AT_KINKS = 0.5
_MAX_TRIALS = 20
#: Up to this many parameters the whole inverse Hessian is cheap, and suits a nonsmooth loss better.
_FULL_MEMORY_SIZE = 512
#: A smaller relative change in the loss cannot be told from float32's rounding.
_RESOLUTION = 1e-9
#: A smaller relative slope is only float64's rounding of a gradient that is 0.
_ROUNDING = 1e-14
#: With no curvature to go by, a step changes the parameters by this fraction of their length.
_FIRST_STEP = 0.2


class Point(NamedTuple):
    x: Array
    value: float
    gradient: Array


def evaluate(objective: Objective, x: Array) -> Point:
    return Point(x, *objective(x))


def _curvature(s: Array, y: Array) -> float:
    """s·y, or 0 if that is not clearly positive."""
    curvature = float(ddot(s, y))
    return curvature if curvature > 1e-10 * math.sqrt(ddot(s, s) * ddot(y, y)) > 0 else 0


class _FullMemory:
    """BFGS's estimate of the inverse Hessian, from steps s and the gradient's changes y."""

    def __init__(self) -> None:
        self._inverse: Array | None = None

    def __bool__(self) -> bool:
        return self._inverse is not None

    def update(self, s: Array, y: Array, curvature: float) -> None:
        if self._inverse is None:
            self._inverse = np.eye(len(s), order="F") * (curvature / ddot(y, y))
        image = self.times(y)
        correction = (0.5 + 0.5 * ddot(y, image) / curvature) * s - image
        self._inverse = dsyr2(1 / curvature, s, correction, a=self._inverse, overwrite_a=True)

    def times(self, vector: Array) -> Array:
        return np.asarray(dsymv(1.0, self._inverse, vector))


class _LimitedMemory:
    """The same from the last few steps only, as in L-BFGS. Those may lack their trailing zeros."""

    def __init__(self) -> None:
        self._history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)

    def __bool__(self) -> bool:
        return bool(self._history)

    def update(self, s: Array, y: Array, curvature: float) -> None:
        size = len(self._history[-1][0]) if self._history else len(s)
        if size < len(s) and not (s[size:].any() or y[size:].any()):
            s, y = s[:size].copy(), y[:size].copy()
        self._history.append((s, y, curvature))

    def transform(self, change: Callable[[Array], Array]) -> None:
        pairs = [(change(s), change(y)) for s, y, _ in self._history]
        self._history.clear()
        self._history.extend((s, y, c) for s, y in pairs if (c := _curvature(s, y)) > 0)

    def times(self, vector: Array) -> Array:
        result, coefficients = vector.copy(), []
        for s, y, curvature in reversed(self._history):
            coefficients.append(ddot(s, result) / curvature)
            result = daxpy(y, result, a=-coefficients[-1])
        _, y, curvature = self._history[-1]
        result *= curvature / ddot(y, y)
        for s, y, curvature in self._history:
            result = daxpy(s, result, a=coefficients.pop() - ddot(y, result) / curvature)
        return np.asarray(result)


def _search_line(
    objective: Objective, here: Point, direction: Array, curvature: float
) -> tuple[Point | Stop, Point | None]:
    """Return a point of sufficient decrease, which meets the curvature condition too if one can.

    If there is none, return why. A slope that flattened on the way shows a minimum too near to
    resolve, which for a nonsmooth loss is how descents end. One that stayed steep shows a stall.
    Also return the last trial at which the slope had flattened, if any.
    """
    slope = float(np.vdot(here.gradient, direction))
    if not slope < 0:
        return Stop.CONVERGED if slope >= 0 else Stop.LINE_SEARCH, None
    # Where the loss is nearly flat, a full step could overflow float32.
    longest = 10 * math.sqrt(np.vdot(here.x, here.x) / np.vdot(direction, direction))
    size, low, high, best, flatter = min(1.0, longest), 0.0, math.inf, None, None
    for _ in range(_MAX_TRIALS):
        trial = evaluate(objective, here.x + size * direction)
        rise = trial.value - here.value
        new_slope = np.vdot(trial.gradient, direction)
        flatter = trial if new_slope >= _CURVATURE * slope else flatter
        if rise <= _SUFFICIENT_DECREASE * size * slope:
            best, low = trial, size
            if new_slope >= curvature * slope or size >= longest:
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
    has_flattened = flatter is not None or -slope < _ROUNDING * abs(here.value)
    return best or (Stop.CONVERGED if has_flattened else Stop.LINE_SEARCH), flatter


class QuasiNewton:
    def __init__(self, n_parameters: int, *, nonsmooth: bool) -> None:
        is_full = nonsmooth and n_parameters <= _FULL_MEMORY_SIZE
        self._memory = _FullMemory() if is_full else _LimitedMemory()
        self._curvature = _CURVATURE_AT_KINKS if is_full else _CURVATURE

    def step(self, objective: Objective, here: Point) -> Point | Stop:
        """Return a point with a lower value, or why none can be found."""
        there, flatter = self._search(objective, here)
        # A null step, as in bundle methods: the gradient past a kink turns the next try along it.
        is_full = isinstance(self._memory, _FullMemory) and bool(self._memory)
        if isinstance(there, Stop) and flatter is not None and is_full:
            self._learn(here, flatter)
            there = self._search(objective, here)[0]
        if isinstance(there, Stop) and self._memory:
            self._memory = type(self._memory)()
            there = self._search(objective, here)[0]
        if isinstance(there, Point):
            self._learn(here, there)
        return there

    def _search(self, objective: Objective, here: Point) -> tuple[Point | Stop, Point | None]:
        return _search_line(objective, here, self._direction(here), self._curvature)

    def _learn(self, here: Point, there: Point) -> None:
        s, y = (there.x - here.x).ravel(), (there.gradient - here.gradient).ravel()
        if (curvature := _curvature(s, y)) > 0:
            self._memory.update(s, y, curvature)

    def transform(self, change: Callable[[Array], Array]) -> None:
        """Carry what has been learned through a rotation or projection of the flat parameters.

        `change` may leave trailing zeros off what it returns, and must take such vectors too.
        """
        if isinstance(self._memory, _LimitedMemory):
            self._memory.transform(change)
        else:
            self._memory = _FullMemory()

    def _direction(self, here: Point) -> Array:
        if self._memory:
            return -self._memory.times(here.gradient.ravel()).reshape(here.x.shape)
        steepness = np.linalg.norm(here.gradient)
        length = _FIRST_STEP * np.linalg.norm(here.x)
        return here.gradient * (-length / steepness if steepness > 1e-100 else 0)
