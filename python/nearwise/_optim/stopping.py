"""When a descent stops, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple

from nearwise._typing import Array


class Stop(Flag):
    """Why a descent ended. `CALLBACK` can come with another reason, from the same step."""

    NOT_YET = 0
    CONVERGED = auto()
    MAX_ITER = auto()
    CALLBACK = auto()
    #: The line search found no lower point, although the slope stayed downhill.
    LINE_SEARCH = auto()
    #: A sampled fit's batches ran out while they were still moving the same way.
    MAX_BATCHES = auto()


class Result(NamedTuple):
    x: Array
    #: The loss at the start, and after each step. `Result(start)` is a descent not yet begun.
    curve: Sequence[float] = ()
    stop: Stop = Stop.NOT_YET

    @property
    def n_iter(self) -> int:
        return len(self.curve[1:])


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


def patience_for(n_rows: int, longest: int) -> int:
    """A loss over few rows is rough, and a descent on it can stall for longer before it goes on."""
    return min(max(3, 1500 // n_rows), longest)
