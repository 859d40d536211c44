"""Two forms of Adam, each with an average of its points as the result."""

import numpy as np

from nearwise._engine import Engine
from nearwise._typing import Array

_BETAS = 0.9, 0.95
_WARM_UP_STEPS = 5
_MOMENTUM = 0.9
#: A step grows by its first length in so many steps, up to this factor. A descent that is stopped
#: early then has short steps to choose among, and a long one gets far.
_RAMP, _MAX_GROWTH = 16, 4


class AveragedAdam:
    """Steps several models at once, each a row of `parameters`, whose tensors stop at `ends`.

    With a second moment for each entry, a feature that is pure noise would move as fast as any.
    """

    def __init__(
        self, parameters: Array, ends: Array, rates: Array, decays: Array, memory: int
    ) -> None:
        """`rates` and `decays` are per step and tensor. The average spans about `memory` steps."""
        self.parameters, self.average = parameters.copy(), parameters.copy()
        self._momentum = np.zeros_like(parameters)
        self._second_moments = np.zeros((len(parameters), len(ends)))
        self._ends, self._n_steps = ends, 0
        self._rates = np.column_stack([rates, decays, np.empty((len(ends), 3))])
        self._rates[:, 4] = 1 / memory

    def step(self, gradient: Array, engine: Engine) -> None:
        self._n_steps += 1
        rates = self._rates.copy()
        rates[:, :2] *= min(1, self._n_steps / _WARM_UP_STEPS)
        # These shares keep each moment unbiased from the first step.
        rates[:, 2:4] = [(1 - beta) / (1 - beta**self._n_steps) for beta in _BETAS]
        state = self.parameters, self._momentum, self._second_moments, self.average
        engine.core.adam_step(*state, gradient, self._ends, rates, engine.threads)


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
