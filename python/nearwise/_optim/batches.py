"""The schedule of a descent on one sample of the rows after another."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nearwise._optim.stopping import Result, Stop, Stopping
from nearwise._typing import Array

#: A batch is held for several steps, since a line search needs a fixed loss.
_STEPS_PER_BATCH = 6
#: Batches whose moves have this mean cosine are still drifting more than they are scattering.
_MAX_COSINE = 0.5


class BatchSchedule:
    """Yields each batch's start and stopping rule, and is given its result by `record`.

    A single batch gets all the steps. Of several, the later half are averaged (Polyak averaging),
    which cancels what each has overfitted. `result` goes on from the one given.
    """

    def __init__(self, n_batches: int, result: Result, stopping: Stopping) -> None:
        self._n_batches, self.result, self._stopping = n_batches, result, stopping
        self._n_done = 0
        #: The last averaged move as a unit vector, and the cosines between successive ones.
        self._direction: Array | None = None
        self._cosines: list[float] = []

    def __iter__(self) -> Iterator[tuple[Array, Stopping]]:
        for _ in range(self._n_batches):
            steps = self._stopping.max_iter - self.result.n_iter
            if (stop := self.result.stop & Stop.CALLBACK) or steps == 0:
                self.result = self.result._replace(stop=stop or Stop.MAX_ITER)
                return
            steps = steps if self._n_batches == 1 else min(steps, _STEPS_PER_BATCH)
            yield self.result.x, replace(self._stopping, max_iter=steps)

    def record(self, found: Result) -> None:
        if self._n_batches > 1:
            move, self._n_done = found.x - self.result.x, self._n_done + 1
            # From halfway on, x is the running mean of where the batches have ended.
            n_averaged = self._n_done - self._n_batches // 2
            found = found._replace(x=self.result.x + move / max(1, n_averaged))
            if n_averaged > 0:
                self._track(move / (np.linalg.norm(move) or 1))
            if self._n_done == self._n_batches and found.stop is Stop.MAX_ITER:
                is_done = self._is_stationary(found)
                found = found._replace(stop=Stop.CONVERGED if is_done else Stop.MAX_BATCHES)
        curve = self.result.curve or found.curve[:1]
        self.result = found._replace(curve=[*curve, *found.curve[1:]])

    def _track(self, direction: Array) -> None:
        if self._direction is not None:
            self._cosines.append(float(np.vdot(self._direction, direction)))
        self._direction = direction

    def _is_stationary(self, last: Result) -> bool:
        """Near an optimum only the samples' noise moves x, so successive moves do not line up."""
        # Few parameters line up by chance, so the limit is at least four standard errors.
        limit = max(_MAX_COSINE, 4 / np.sqrt(len(self._cosines) * last.x.size))
        is_flat = self._stopping.is_negligible(last.curve[0] - last.curve[-1], last.curve[-1])
        return is_flat or bool(np.mean(self._cosines) < limit)
