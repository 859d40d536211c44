"""Two stochastic optimisers, each with an average of its points as the result."""

import numpy as np

from nearwise._engine import Engine
from nearwise._typing import Array

_BETAS = 0.9, 0.95
_WARM_UP_STEPS = 5
_MOMENTUM = 0.9
#: Step t is min(1 + t / the first, the second) times the base length. Early stopping then has short
#: steps to choose among, and a long descent gets far.
_GROWTH_STEPS, _MAX_GROWTH = 16, 4


class AveragedAdam:
    """AdamW with one second moment for each tensor, so that a feature of pure noise moves slowly.

    It steps several models at once, each a row of `parameters`, whose tensors stop at `ends`.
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
    """Momentum, divided by the root mean square of all the gradients so far.

    Adam's second moment for each parameter would enlarge the steps along which the gradient is
    mostly noise, and depend on the basis. The average leans to the later points (Shamir and Zhang,
    2013).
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
        length = self._step_length * min(1 + t / _GROWTH_STEPS, _MAX_GROWTH)
        self.x -= length * (1 - _MOMENTUM) / (1 - _MOMENTUM**t) / size * self._velocity
        # A new array, since the caller may have kept the last.
        self.average = self.average + 2 / (t + 2) * (self.x - self.average)
