"""Counts a fit's iterations, reports them, and says when to stop."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tqdm import tqdm

from nearwise._typing import Array


class Progress:
    """What a callback is given after each iteration. It can return True to end the fit there.

    Attributes
    ----------
    iteration : int
        The iterations done so far, from 1.
    loss : float
        What is being minimised, per point.
    components : ndarray of shape (n_components, n_features)
        The current map. It is worked out only if it is read.
    """

    def __init__(self, iteration: int, loss: float, components: Callable[[], Array]) -> None:
        self.iteration, self.loss, self._components = iteration, loss, components

    @cached_property
    def components(self) -> Array:
        return self._components()


Callback = Callable[[Progress], object]


class Monitor:
    def __init__(
        self, name: str, max_iter: int, tol: float, callback: Callback | None, verbose: bool
    ) -> None:
        self.max_iter, self.tol = max_iter, tol
        #: `tol` is relative to the loss, or to this if that is larger.
        self.unit = 0.0
        #: Progress is judged over this many iterations, since a single one is often poor.
        self.patience = 5
        self.n_iter = 0
        self.converged = False
        self.was_stopped = False
        self.curve: list[float] = []
        #: Turns the optimiser's parameters into components, for the callback.
        self.to_components: Callable[[Array], Array] = lambda parameters: parameters
        self._callback = callback
        self._bar: Any = tqdm(desc=name, total=max_iter) if verbose else None

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *exception: object) -> None:
        # It refers to the fit, which refers to this: the data would wait for the cycle collector.
        del self.to_components
        if self._bar is not None:
            self._bar.total = self.n_iter if self.converged else self.max_iter
            self._bar.close()

    @property
    def may_continue(self) -> bool:
        return self.n_iter < self.max_iter and not self.was_stopped

    def be_patient_for(self, n_rows: int, longest: int) -> None:
        """The fewer the rows, the rougher a loss, and the longer a descent on it can stall."""
        self.patience = min(max(3, 1500 // n_rows), longest)

    def begin(self, loss: float) -> None:
        """Note that a descent begins. A fit may have several, and its curve has only one start."""
        self.converged = False
        self.curve = self.curve or [loss]

    def count(self, parameters: Array, loss: float) -> None:
        self.n_iter += 1
        if self._bar is not None:
            self._bar.set_postfix(loss=f"{loss:.5g}", refresh=False)
            self._bar.update()
        if self._callback is not None:
            convert = self.to_components
            progress = Progress(self.n_iter, loss, lambda: convert(parameters))
            self.was_stopped = bool(self._callback(progress))

    def is_negligible(self, change: float, loss: float) -> bool:
        return change <= self.tol * max(abs(loss), self.unit)

    def has_settled(self, losses: Sequence[float]) -> bool:
        if len(losses) <= self.patience:
            return False
        return self.is_negligible(losses[-1 - self.patience] - losses[-1], losses[-1])
