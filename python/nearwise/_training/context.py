"""What a fit is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearwise._optim.monitor import Monitor
from nearwise._optim.stopping import Stopping
from nearwise._supervision.labels import Labels
from nearwise._supervision.sampling import Sampler
from nearwise._training.rows import Rows
from nearwise._typing import Array


@dataclass(frozen=True)
class FitContext:
    """A checked call of `fit`, for a learner that descends on labelled rows."""

    rows: Rows
    labels: Labels
    n_components: int | None
    #: The name of a start, or components to be used as they are, and what errors call those.
    init: str | Array
    init_name: str
    dtype: np.dtype[Any]
    random: np.random.Generator
    sampler: Sampler
    stopping: Stopping
    monitor: Monitor

    def stopping_rule(self, to_components: Callable[[Array], Any], **changes: Any) -> Stopping:
        """The user's `max_iter` and `tol`, with each step shown to the bar and the callback."""
        return replace(self.stopping, on_step=self.monitor.observer(to_components), **changes)


class LearnedMap(NamedTuple):
    components: Any
    #: What `embed` subtracts from the rows, and each feature's standard deviation.
    centre: Array
    std: Array
