"""The loops that drive an optimiser: on a fixed objective, on working sets, and on batches."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from nearwise._optim.quasi_newton import Objective, Point, QuasiNewton, evaluate
from nearwise._optim.stopping import Result, Stop, Stopping
from nearwise._typing import Array

#: The steps on the first working set, and how often a move that overshoots is halved.
_FIRST_ROUND = 3
_MAX_HALVINGS = 2
#: May replace a round's two ends with points that cost less to go on from, and are no higher.
Simplify = Callable[[Objective, Point, Point, QuasiNewton], tuple[Point, Point]]
#: A batch is held for several steps, since a line search needs a fixed loss.
_STEPS_PER_BATCH = 6
#: Batches whose moves have this mean cosine are still drifting more than they are scattering.
_MAX_COSINE = 0.5


class Penalty(NamedTuple):
    """With B the parameters less `centre`, it is tr(B W Bᵀ).

    `weight` is W, its diagonal, or a number.
    """

    weight: Array | float = 0
    centre: Array | float = 0

    def times(self, factor: float) -> "Penalty":
        return self._replace(weight=factor * self.weight)

    def __call__(self, theta: Array) -> tuple[float, Array]:
        offset = theta - self.centre
        weighted = offset @ self.weight if np.ndim(self.weight) == 2 else offset * self.weight
        return float(np.vdot(weighted, offset)), 2 * weighted


@dataclass(frozen=True)
class PenalizedMean:
    """What a fit minimises: (loss + penalty) / count."""

    loss: Callable[..., tuple[float, Array]]
    count: float
    penalty: Penalty

    def __call__(self, theta: Array, **options: Any) -> tuple[float, Array]:
        value, gradient = self.loss(theta, **options)
        if isinstance(self.penalty.weight, np.ndarray) or self.penalty.weight != 0:
            extra, slope = self.penalty(theta)
            value, gradient = value + extra, gradient + slope
        return value / self.count, gradient / self.count


def _take_steps(
    objective: Objective, here: Point, steps: int, stopping: Stopping, optimiser: QuasiNewton
) -> tuple[Point, list[float], Stop]:
    """Return the last point, the curve from `here` on, and any reason not to take more steps."""
    curve = [here.value]
    for _ in range(steps):
        there = optimiser.step(objective, here)
        here = there if isinstance(there, Point) else here
        curve.append(here.value)
        stop = Stop.CALLBACK if stopping.on_step(here.x, here.value) else Stop.NOT_YET
        if isinstance(there, Stop):
            stop |= there
        elif stopping.has_converged(curve):
            stop |= Stop.CONVERGED
        if stop:
            return here, curve, stop
    return here, curve, Stop.NOT_YET


def minimize(
    objective: Objective, start: Array, stopping: Stopping, optimiser: QuasiNewton
) -> Result:
    here = evaluate(objective, start)
    here, curve, stop = _take_steps(objective, here, stopping.max_iter, stopping, optimiser)
    return Result(here.x, curve, stop or Stop.MAX_ITER)


def follow(steps: Iterator[tuple[Array, float]], stopping: Stopping) -> Result:
    """Drive a method that yields its start, and then lower points until it finds none."""
    x, value = next(steps)
    curve, stop = [value], Stop.NOT_YET
    while not stop and len(curve) <= stopping.max_iter:
        x, value = there = next(steps, (x, value))
        curve.append(value)
        stop = Stop.CALLBACK if stopping.on_step(*there) else Stop.NOT_YET
        if value == curve[-2] or stopping.has_converged(curve):
            stop |= Stop.CONVERGED
    return Result(x, curve, stop or Stop.MAX_ITER)


class Overshoot(Exception):
    """A working set would be so much larger than the last that the search for it was given up."""


class WorkingSets(Protocol):
    """Lists the few terms of a loss that are active near a point. None stands for all the terms.

    The sum over a working set is a lower bound on the loss, and is tight where the set was made.
    """

    def working_set(self, x: Array, /, previous: Any = None) -> Any:
        """This is the costly step. Given the `previous` set, it may raise `Overshoot`."""

    def union(self, first: Any, second: Any) -> Any: ...


def minimize_on_working_sets(
    objective: Callable[..., tuple[float, Array]],
    sets: WorkingSets,
    start: Array,
    stopping: Stopping,
    optimiser: QuasiNewton,
    simplify: Simplify | None = None,
) -> Result:
    """Descend on `objective(x, working_set=...)` in rounds, checking the true loss after each.

    Rounds double in length while half of the predicted gain is real. Otherwise the working set
    grows, and a round that raised the true loss is undone. The curve holds true losses only.
    """
    active = sets.working_set(start)
    best = evaluate(partial(objective, working_set=active), start)
    curve, steps, stop = [best.value], _FIRST_ROUND, Stop.NOT_YET
    while not stop and len(curve) <= stopping.max_iter:
        steps = min(steps, stopping.max_iter + 1 - len(curve))
        bound = partial(objective, working_set=active)
        end, losses, stop = _take_steps(bound, best, steps, stopping, optimiser)
        if active is None:
            # The round was on all the terms, so there is nothing to check.
            best, curve, steps = end, curve + losses[1:], 2 * steps
            if not stop and len(curve) <= stopping.max_iter:
                active = sets.working_set(best.x)
            continue

        if simplify is not None and not stop:
            best, end = simplify(bound, best, end, optimiser)
        fresh, end, was_halved = _next_working_set(bound, sets, active, best, end)
        checked = evaluate(partial(objective, working_set=fresh), end.x)
        predicted_gain, error = best.value - end.value, checked.value - end.value
        if error <= predicted_gain / 2:
            active, steps = fresh, steps if was_halved else 2 * steps
        else:
            active = sets.union(active, fresh)
        curve += [best.value] * (len(losses) - 2)
        best = checked if checked.value < best.value else best
        curve.append(best.value)
        # A descent that has ended on the lower bound must go on, unless the bound is tight there.
        is_tight = not was_halved and stopping.is_negligible(error, checked.value)
        stop = stop if is_tight else stop & Stop.CALLBACK
    return Result(best.x, curve, stop or Stop.MAX_ITER)


def _next_working_set(
    bound: Objective, sets: WorkingSets, active: Any, best: Point, end: Point
) -> tuple[Any, Point, bool]:
    """Return one for a round's end, that end, and whether the move was halved for overshooting."""
    trial = end
    for halvings in range(1 + _MAX_HALVINGS):
        if halvings > 0:
            trial = evaluate(bound, (best.x + trial.x) / 2)
        with suppress(Overshoot):
            return sets.working_set(trial.x, active), trial, halvings > 0
    return sets.working_set(end.x), end, False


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
                found = found._replace(stop=Stop.CONVERGED if is_done else Stop.BUDGET)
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
