"""The loops that drive the optimiser: on a fixed objective, on working sets, and on samples."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from nearwise._optim.quasi_newton import Objective, Point, QuasiNewton, evaluate
from nearwise._optim.stopping import Result, Stop, Stopping
from nearwise._typing import Array

#: The steps on the first working set, and how often a move that overshoots is halved.
_FIRST_ROUND = 3
_MAX_HALVINGS = 2
_STEPS_PER_SAMPLE = 6
#: Rounds whose moves have this mean cosine are still drifting more than they are scattering.
_MAX_COSINE = 0.5


def _take_steps(
    objective: Objective, here: Point, stopping: Stopping, optimiser: QuasiNewton
) -> tuple[Point, list[float], Stop]:
    """Return the last point, the curve from `here` on, and why it ended."""
    curve = [here.value]
    for _ in range(stopping.max_iter):
        there = optimiser.step(objective, here)
        here = there if isinstance(there, Point) else here
        curve.append(here.value)
        if stopping.on_step(here.x, here.value):
            return here, curve, Stop.CALLBACK
        if isinstance(there, Stop):
            return here, curve, there
        if stopping.has_converged(curve):
            return here, curve, Stop.CONVERGED
    return here, curve, Stop.MAX_ITER


def minimize(
    objective: Objective, start: Array, stopping: Stopping, optimiser: QuasiNewton
) -> Result:
    end, curve, stop = _take_steps(objective, evaluate(objective, start), stopping, optimiser)
    return Result(end.x, curve, stop)


class Overshoot(Exception):
    """A working set would be so much larger than the last that the search for it was given up."""


class WorkingSets(Protocol):
    """Lists the few terms of a loss that are active near a point. None stands for all the terms.

    The sum over a working set is a lower bound on the loss, and is tight where the set was made.
    """

    def working_set(self, x: Array, /, previous: Any = None) -> Any:
        """This is the costly step. Given the `previous` set, it may raise `Overshoot`."""

    def union(self, first: Any, second: Any) -> Any: ...


def _end_round(
    relaxed: Objective, sets: WorkingSets, active: Any, best: Point, proposed: Point
) -> tuple[Any, Point]:
    """Return a working set for the end of a round, and that end, drawn back if it overshot."""
    end = proposed
    for halvings in range(1 + _MAX_HALVINGS):
        if halvings > 0:
            end = evaluate(relaxed, (best.x + end.x) / 2)
        with suppress(Overshoot):
            return sets.working_set(end.x, active), end
    return sets.working_set(proposed.x), proposed


def minimize_on_working_sets(
    objective: Callable[..., tuple[float, Array]],
    sets: WorkingSets,
    start: Array,
    stopping: Stopping,
    optimiser: QuasiNewton,
) -> Result:
    """Descend on `objective(x, working_set=...)` in rounds, checking the true loss after each.

    Rounds double in length while half of the predicted gain is real. Otherwise the working set
    grows, and a round that raised the true loss is undone. The curve holds true losses only.
    """
    active = sets.working_set(start)
    best = evaluate(partial(objective, working_set=active), start)
    curve, steps, stop = [best.value], _FIRST_ROUND, Stop.MAX_ITER
    while stop is Stop.MAX_ITER and len(curve) <= stopping.max_iter:
        steps = min(steps, stopping.max_iter + 1 - len(curve))
        relaxed, rule = partial(objective, working_set=active), replace(stopping, max_iter=steps)
        proposed, losses, stop = _take_steps(relaxed, best, rule, optimiser)
        if active is None:
            best, curve, steps = proposed, curve + losses[1:], 2 * steps
            if stop is Stop.MAX_ITER and len(curve) <= stopping.max_iter:
                active = sets.working_set(best.x)
            continue

        fresh, predicted = _end_round(relaxed, sets, active, best, proposed)
        actual = evaluate(partial(objective, working_set=fresh), predicted.x)
        error = actual.value - predicted.value
        if error <= (best.value - predicted.value) / 2:
            active, steps = fresh, 2 * steps if predicted is proposed else steps
        else:
            active = sets.union(active, fresh)
        curve += [best.value] * (len(losses) - 2)
        best = actual if actual.value < best.value else best
        curve.append(best.value)
        # The end of a descent on a lower bound counts only if the bound is tight there.
        is_tight = predicted is proposed and stopping.is_negligible(error, actual.value)
        stop = stop if is_tight or stop is Stop.CALLBACK else Stop.MAX_ITER
    return Result(best.x, curve, stop)


class Samples(Protocol):
    n_rounds: int

    def draw(self) -> Any: ...


def minimize_on_samples(
    descend: Callable[[Any, Array, Stopping], Result],
    samples: Samples,
    start: Array,
    stopping: Stopping,
) -> Result:
    """`descend` for a few steps on each sample, or to the end if there is only one round.

    A sample is held for a round, since a line search needs a fixed loss. The results of the later
    half of the rounds are averaged (Polyak averaging), which cancels what each has overfitted.
    """
    if (n_rounds := samples.n_rounds) == 1:
        return descend(samples.draw(), start, stopping)
    result, moves = Result(start), []
    for done in range(n_rounds):
        if isinstance(rule := stopping.after(result), Stop):
            return result._replace(stop=rule)
        x, steps = result.x, min(rule.max_iter, _STEPS_PER_SAMPLE)
        found = descend(samples.draw(), x, replace(rule, max_iter=steps))
        moves.append(found.x - x)
        result = result.then(found._replace(x=x + moves[-1] / max(1, 1 + done - n_rounds // 2)))
    if result.stop is not Stop.MAX_ITER:
        return result
    # Near an optimum only the samples' noise moves it, so successive moves do not line up.
    later = [move / (np.linalg.norm(move) or 1) for move in moves[n_rounds // 2 :]]
    cosine = np.mean([np.vdot(*both) for both in pairwise(later)])
    is_flat = stopping.is_negligible(found.curve[0] - found.curve[-1], found.curve[-1])
    is_stationary = is_flat or cosine < _MAX_COSINE
    return result._replace(stop=Stop.CONVERGED if is_stationary else Stop.MAX_ROUNDS)
