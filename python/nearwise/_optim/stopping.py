"""When a descent stops, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from nearwise._typing import Array


class Stop(Enum):
    CONVERGED = auto()
    MAX_ITER = auto()
    CALLBACK = auto()
    #: The line search found no lower point, although the slope stayed downhill.
    LINE_SEARCH = auto()
    #: A sampled fit's rounds ran out while they were still moving the same way.
    MAX_ROUNDS = auto()


class Result(NamedTuple):
    x: Array
    #: The loss at the start, and after each step. It is empty before any descent.
    curve: Sequence[float] = ()
    stop: Stop = Stop.MAX_ITER

    @property
    def n_iter(self) -> int:
        return len(self.curve[1:])

    def then(self, later: "Result") -> "Result":
        """This descent and one that went on from it, as one."""
        return later._replace(curve=[*(self.curve or later.curve[:1]), *later.curve[1:]])


@dataclass(frozen=True)
class Stopping:
    max_iter: int
    tol: float
    #: `tol` is relative to the loss, or to this if that is larger.
    loss_floor: float = 0
    #: Progress is judged over this many steps, since a single one is often poor.
    patience: int = 5
    #: Is given the point and the loss after each step, and returns whether to stop.
    on_step: Callable[[Array, float], bool] = lambda x, loss: False

    def is_negligible(self, gain: float, loss: float) -> bool:
        return gain <= self.tol * max(abs(loss), self.loss_floor)

    def has_converged(self, curve: Sequence[float]) -> bool:
        if len(curve) <= self.patience:
            return False
        return self.is_negligible(curve[-1 - self.patience] - curve[-1], curve[-1])

    def after(self, result: Result) -> "Stopping | Stop":
        """The rule for a descent that goes on from this one, or the reason why none may."""
        if result.stop is Stop.CALLBACK:
            return Stop.CALLBACK
        steps_left = self.max_iter - result.n_iter
        return replace(self, max_iter=steps_left) if steps_left > 0 else Stop.MAX_ITER


def patience_for(n_rows: int, longest: int) -> int:
    """A loss over few rows is rough, and a descent on it can stall for longer before it goes on."""
    return min(max(3, 1500 // n_rows), longest)
