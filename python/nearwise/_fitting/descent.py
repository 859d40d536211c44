"""The loops that drive the optimiser: one for a fixed objective, and one for working sets."""

from typing import Protocol

from nearwise._fitting.monitor import Monitor
from nearwise._fitting.quasi_newton import Objective, Point, QuasiNewton, evaluate
from nearwise._typing import Array


def _descend(
    optimiser: QuasiNewton, objective: Objective, here: Point, steps: int, monitor: Monitor
) -> tuple[Point, list[float], bool]:
    """Return the last point, each step's loss, and whether the loss has stopped falling."""
    losses = [here.value]
    while len(losses) <= steps and monitor.may_continue:
        there = optimiser.step(objective, here)
        here = there or here
        losses.append(here.value)
        monitor.count(here.x, here.value)
        if there is None or monitor.has_settled(losses):
            return here, losses[1:], True
    return here, losses[1:], False


def minimize(
    objective: Objective,
    start: Array,
    monitor: Monitor,
    optimiser: QuasiNewton | None = None,
    most_steps: int | None = None,
) -> Array:
    optimiser = optimiser or QuasiNewton(start.size, has_kinks=False)
    here = evaluate(objective, start)
    monitor.begin(here.value)
    here, losses, monitor.converged = _descend(
        optimiser, objective, here, most_steps or monitor.max_iter, monitor
    )
    monitor.curve += losses
    return here.x


class Relaxation(Protocol):
    """A cheap lower bound on a loss, which is tight at and near the points it was made for."""

    #: Whether it is the loss itself, everywhere.
    is_exact: bool

    def __call__(self, x: Array, /) -> tuple[float, Array]: ...

    def at(self, x: Array) -> "Relaxation":
        """Make one for `x`. This is the costly step."""

    def near(self, x: Array) -> "Relaxation | None":
        """The same, but given up early if `x` has strayed so far that it would be much larger."""

    def joined(self, other: "Relaxation") -> "Relaxation":
        """Make one that is tight wherever either is."""


_FIRST_ROUND = 3
_MOST_RETREATS = 2


def _check(relaxation: Relaxation, best: Point, hoped: Point) -> tuple[Relaxation, Point]:
    """Return a relaxation for the end of a round, and that end, drawn back if it overshot."""
    end = hoped
    for retreats in range(1 + _MOST_RETREATS):
        if retreats > 0:
            end = evaluate(relaxation, (best.x + end.x) / 2)
        if (fresh := relaxation.near(end.x)) is not None:
            return fresh, end
    return relaxation.at(hoped.x), hoped


def minimize_in_rounds(
    relaxation: Relaxation,
    start: Array,
    monitor: Monitor,
    optimiser: QuasiNewton | None = None,
    most_steps: int | None = None,
) -> Array:
    """Descend on a relaxation made for `start`, checking the true loss after each round.

    Rounds lengthen while the gains prove real. Where they do not, the relaxation is tightened,
    and a round that raised the true loss is halved or undone. The curve holds true losses only.
    """
    optimiser = optimiser or QuasiNewton(start.size, has_kinks=True)
    best = evaluate(relaxation, start)
    monitor.begin(best.value)
    steps, end = _FIRST_ROUND, monitor.n_iter + (most_steps or monitor.max_iter)
    while monitor.may_continue and monitor.n_iter < end and not monitor.converged:
        steps = min(steps, end - monitor.n_iter)
        hoped, losses, has_settled = _descend(optimiser, relaxation, best, steps, monitor)
        if relaxation.is_exact:
            monitor.curve += losses
            best, monitor.converged, steps = hoped, has_settled, 2 * steps
            if monitor.may_continue and not has_settled:
                relaxation = relaxation.at(best.x)
            continue

        fresh, kept = _check(relaxation, best, hoped)
        actual = evaluate(fresh, kept.x)
        shortfall = actual.value - kept.value
        if shortfall <= (best.value - kept.value) / 2:
            relaxation, steps = fresh, 2 * steps if kept is hoped else steps
        else:
            relaxation = relaxation.joined(fresh)
        monitor.curve += [best.value] * (len(losses) - 1)
        best = actual if actual.value < best.value else best
        monitor.curve.append(best.value)
        is_confirmed = kept is hoped and monitor.is_negligible(shortfall, actual.value)
        monitor.converged = has_settled and is_confirmed
    return best.x
