"""What the learners that optimise step by step share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from nearwise._fitting.monitor import Callback, Monitor
from nearwise._learners.base import Estimator
from nearwise._typing import Array
from nearwise._validation.arrays import warn
from nearwise._validation.parameters import check_flag, check_integer, check_real


class Iterative(Estimator):
    _report: ClassVar[tuple[str, ...]] = ("n_iter_", "converged_", "loss_curve_")
    max_iter: int
    tol: float
    warm_start: bool
    callback: Callback | None
    verbose: bool | int

    def _previous_components(self) -> Any:
        """The last fit's components if this fit is to start from them, else None."""
        is_warm = check_flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        return self.components_ if is_warm else None

    @contextmanager
    def _monitored(self) -> Iterator[Monitor]:
        """Watch a fit, and record how it went."""
        max_iter = check_integer("max_iter", self.max_iter, 1)
        tol = check_real("tol", self.tol)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function or None, not {self.callback!r}.")
        name = type(self).__name__
        with Monitor(name, max_iter, tol, self.callback, bool(self.verbose)) as monitor:
            yield monitor

        self.n_iter_ = monitor.n_iter
        self.converged_ = monitor.converged
        self.loss_curve_: Array = np.array(monitor.curve)
        if not (monitor.converged or monitor.was_stopped):
            message = f"{name} had not converged after max_iter={max_iter}. Raise max_iter or tol."
            warn(message, ConvergenceWarning)
