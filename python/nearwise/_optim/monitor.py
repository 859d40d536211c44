"""A fit's progress bar and callback."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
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
