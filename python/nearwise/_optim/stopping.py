"""When a descent stops, what it returns, and its progress bar and callback."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from nearwise._typing import Array

_State = TypeVar("_State")
#: A smaller relative gain in a held-out loss is within its noise.
_HELD_OUT_TOL = 2e-3


class Stop(Flag):
    """Why a descent ended. `CALLBACK` can come with another reason, from the same step."""

    NOT_YET = 0
    CONVERGED = auto()
    MAX_ITER = auto()
    CALLBACK = auto()
    #: The line search found no lower point, although the slope stayed downhill.
    LINE_SEARCH = auto()
    #: A network's rounds ran out. That gives no warning.
    BUDGET = auto()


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
    """3 steps, or more below 500 rows: there the loss is rough, and a descent can stall a while."""
    return min(max(3, 1500 // n_rows), longest)


class EarlyStopping(Generic[_State]):
    """Keeps the state with the least held-out loss, and tells when that loss has ceased to fall."""

    def __init__(
        self, loss: float, state: _State, loss_floor: float, tol: float = _HELD_OUT_TOL
    ) -> None:
        self.best, self._least, self._loss_floor, self._tol = state, [loss], loss_floor, tol

    def has_stalled(self, loss: float, state: _State, patience: int) -> bool:
        """Record a check. Return whether the last `patience` checks gained too little in all."""
        self.best = state if loss < self._least[-1] else self.best
        self._least.append(min(loss, self._least[-1]))
        return Stopping(0, self._tol, self._loss_floor, patience).has_converged(self._least)


class Progress:
    """What a learner's `callback` is given after each iteration.

    If the callback returns True, and no other value, the fit ends there and its result is kept.

    Parameters
    ----------
    iteration, loss, components
        The fit supplies these, the last as a function that computes the map.

    Attributes
    ----------
    iteration : int
        The iterations done so far, from 1.
    loss : float
        What is being minimised, per point.
    components : ndarray of shape (n_components, n_features)
        The current map. It is worked out only if it is read. `NonlinearNCA` has none.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> def stop_at_three(progress):
    ...     print(progress.iteration, progress.components.shape)
    ...     return progress.iteration == 3
    >>> nca = nw.NCA(2, callback=stop_at_three).fit(X, y)
    1 (2, 13)
    2 (2, 13)
    3 (2, 13)
    """

    def __init__(self, iteration: int, loss: float, components: Callable[[], Array]) -> None:
        self.iteration, self.loss, self._components = iteration, loss, components

    @cached_property
    def components(self) -> Array:
        """The current map."""
        return self._components()


Callback = Callable[[Progress], object]


class Monitor:
    def __init__(self, callback: Callback | None = None, **bar: Any) -> None:
        """There is a bar if any of tqdm's options are given."""
        self._callback, self._bar, self._n_steps = callback, tqdm(**bar) if bar else None, 0
        self._was_stopped = False

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, error: object, *details: object) -> None:
        if self._bar is not None:
            # A fit that has ended by itself shows as complete.
            self._bar.total = self._bar.total if error or self._was_stopped else self._n_steps
            self._bar.close()

    def observer(self, to_components: Callable[[Any], Any]) -> Callable[[Any, float], bool]:
        """A function for `Stopping.on_step`, given what turns the parameters into components."""

        def on_step(x: Any, loss: float) -> bool:
            self._n_steps += 1
            if self._bar is not None:
                self._bar.set_postfix(loss=f"{loss:.5g}", refresh=False)
                self._bar.update()
            if self._callback is not None:
                progress = Progress(self._n_steps, loss, partial(to_components, x))
                # Not any true value: a callback may pass on what `file.write` returned.
                answer = self._callback(progress)
                self._was_stopped = answer is True or answer is np.True_
            return self._was_stopped

        return on_step
