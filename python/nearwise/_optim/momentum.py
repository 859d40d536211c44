"""Stochastic descent with momentum, whose result is an average of its points."""

import numpy as np

from nearwise._typing import Array

_MOMENTUM = 0.9
#: A step grows by its first length in so many steps, up to this factor. A descent that is stopped
#: early then has short steps to choose among, and a long one gets far.
_RAMP, _MAX_GROWTH = 16, 4


class AveragedMomentum:
    """Adam with one second moment for all the parameters, as in NovoGrad (Ginsburg et al., 2019).

    One for each would enlarge the steps along which the gradient is mostly noise, and would make
    the result depend on the basis. The average leans to the later points (Shamir and Zhang, 2013).
    """

    def __init__(self, start: Array, step_length: float) -> None:
        self.x, self.average = start.copy(), start.copy()
        self._step_length, self._velocity = step_length, np.zeros_like(start)
        self._n_steps, self._squares = 0, 0.0

    def step(self, gradient: Array) -> None:
        self._n_steps = t = self._n_steps + 1
        self._squares += float(np.vdot(gradient, gradient))
        self._velocity *= _MOMENTUM
        self._velocity += gradient
        # The floor keeps the rounding errors of a gradient that is all but 0 from being followed.
        size = (self._squares / t) ** 0.5 + 1e-8
        length = self._step_length * min(1 + t / _RAMP, _MAX_GROWTH)
        self.x -= length * (1 - _MOMENTUM) / (1 - _MOMENTUM**t) / size * self._velocity
        # A new array, since the caller may have kept the last.
        self.average = self.average + 2 / (t + 2) * (self.x - self.average)
