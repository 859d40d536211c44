"""AdamW with one second moment for each tensor, and a running average of the parameters."""

import numpy as np

from nearwise._engine import Engine
from nearwise._typing import Array

_BETAS = 0.9, 0.95
_WARM_UP_STEPS = 5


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
