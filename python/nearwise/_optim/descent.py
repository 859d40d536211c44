"""The loops that drive an optimiser: on a fixed objective, and on working sets."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from nearwise._optim.quasi_newton import Objective, Point, QuasiNewton, evaluate
from nearwise._optim.stopping import Result, Stop, Stopping
from nearwise._typing import Array

#: How often a move that overshoots is halved.
_MAX_HALVINGS = 2
#: May replace a round's two ends with points that cost less to go on from, and are no higher.
Simplify = Callable[[Objective, Point, Point, QuasiNewton], tuple[Point, Point]]
#: A set's error is taken to be at least this share of the gain on it, since errors can cancel.
_MIN_ERROR_SHARE = 0.05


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
    """Lists the few terms of a loss that matter near a point. None stands for all the terms.

    For an exact descent the sum over a working set is a lower bound on the loss, and is tight where
    the set was made. For an approximate one it is an estimate there.
    """

    def working_set(self, x: Array, /, previous: Any = None, draw: int = 0) -> Any:
        """This is the costly step. Given the `previous` set, it may raise `Overshoot`.

        Where a set is a sample, each `draw` gives another.
        """

    def union(self, first: Any, second: Any) -> Any: ...


class Approximation(NamedTuple):
    #: The error allowed a working set, as a fraction of the loss or, if less, of the gain so far.
    accuracy: float
    #: A tighter `tol` would only fit that error.
    min_tol: float
    #: The steps before the first check.
    first_round: int


EXACT = Approximation(0, 0, 3)


def minimize_on_working_sets(
    objective: Callable[..., tuple[float, Array]],
    sets: WorkingSets,
    start: Array,
    stopping: Stopping,
    optimiser: QuasiNewton,
    approximation: Approximation = EXACT,
    simplify: Simplify | None = None,
) -> Result:
    """Descend on `objective(x, working_set=...)` in rounds, and check the true loss on fresh sets.

    Rounds double in length while half of the predicted gain is real. Otherwise the working set
    grows, and a round that raised the true loss is undone.

    An exact descent checks every round, and its curve holds true losses only. An approximate one
    keeps a set while the last check foretells an error within its slack, and also ends once two
    checks have gained no more than that.
    """
    accuracy, min_tol, steps = approximation
    stopping = replace(stopping, tol=max(stopping.tol, min_tol))
    active = sets.working_set(start)
    best = evaluate(partial(objective, working_set=active), start)
    curve, checks, stop = [best.value], [best.value], Stop.NOT_YET
    # A set's error grows with the distance from where it was made, and the gain with its square.
    listed_loss, gain_per_squared_error = best.value, 0.0
    while not stop and len(curve) <= stopping.max_iter:
        steps = min(steps, stopping.max_iter + 1 - len(curve))
        bound = partial(objective, working_set=active)
        end, losses, stop = _take_steps(bound, best, steps, stopping, optimiser)
        slack = accuracy * min(abs(end.value), max(curve[0] - end.value, 0))
        if active is None or listed_loss - end.value < gain_per_squared_error * slack**2:
            best, curve, steps = end, curve + losses[1:], 2 * steps
            if active is None and not stop and len(curve) <= stopping.max_iter:
                active, listed_loss = sets.working_set(best.x), best.value
            continue

        if simplify is not None and not stop:
            best, end = simplify(bound, best, end, optimiser)
        # Joining two samples would not keep the next round from going too far again.
        ceiling = checks[-1] + accuracy * abs(checks[-1]) if accuracy else np.inf
        fresh, end, checked, was_halved = _check_round(
            objective, sets, active, best, end, ceiling, len(checks)
        )
        gain, error = listed_loss - end.value, checked.value - end.value
        curve += [best.value] * (len(losses) - 2)
        best = checked if checked.value < (checks[-1] + slack if accuracy else best.value) else best
        if error <= max(gain / 2, slack):
            active, steps = fresh, steps if was_halved else 2 * steps
        else:
            active = sets.union(active, fresh)
            best = evaluate(partial(objective, working_set=active), best.x) if accuracy else best
        gain_per_squared_error = gain / max(error**2, (_MIN_ERROR_SHARE * gain) ** 2, 1e-300)
        curve.append(listed_loss := best.value)
        checks.append(min(checks[-1], checked.value))
        # A descent that has ended on its set must go on, unless the set was right there.
        is_right = stopping.is_negligible(abs(error) if accuracy else error, checked.value)
        stop = stop if (is_right or abs(error) < slack) and not was_halved else stop & Stop.CALLBACK
        if accuracy and len(checks) > 2 and checks[-3] - checks[-1] <= slack:
            stop |= Stop.CONVERGED
    return Result(best.x, curve, stop or Stop.MAX_ITER)


def _check_round(
    objective: Callable[..., tuple[float, Array]],
    sets: WorkingSets,
    active: Any,
    best: Point,
    end: Point,
    ceiling: float,
    draw: int,
) -> tuple[Any, Point, Point, bool]:
    """Return a fresh set, the round's end on the old set and on that, and whether it was moved.

    The round's move is halved if it overshoots, or takes the true loss above `ceiling`.
    """
    trial = end
    for halvings in range(1 + _MAX_HALVINGS):
        if halvings > 0:
            trial = evaluate(partial(objective, working_set=active), (best.x + trial.x) / 2)
        with suppress(Overshoot):
            fresh = sets.working_set(trial.x, active, draw)
            checked = evaluate(partial(objective, working_set=fresh), trial.x)
            if not checked.value > ceiling or halvings == _MAX_HALVINGS:
                return fresh, trial, checked, halvings > 0
    fresh = sets.working_set(end.x, None, draw)
    return fresh, end, evaluate(partial(objective, working_set=fresh), end.x), False
