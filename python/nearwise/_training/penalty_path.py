"""Chooses NCA's penalty by how the neighbourhoods of held-out rows fare under each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nearwise._linalg.coordinates import Coordinates
from nearwise._losses.common import PenalizedMean, Penalty
from nearwise._losses.nca import NCALoss
from nearwise._optim.descent import minimize
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Stopping
from nearwise._search.neighbors import Neighborhoods, nearest
from nearwise._supervision.labels import Labels
from nearwise._training.context import FitContext
from nearwise._typing import Array

#: Fewer rows cannot tell the penalties apart. With more, the error hardly depends on them.
_MIN_ROWS, _MAX_ROWS = 60, 8000
#: One of this many folds is held out.
_N_FOLDS = 3
#: A rough optimum ranks the penalties as the exact one does.
_TOL = 5e-3


class Step(NamedTuple):
    """A penalty of `alpha` times the map's squared distance from `keep` times the prior."""

    alpha: float
    keep: float


def scale_path(
    path: Sequence[Step], labels: Labels, near: Neighborhoods, stiffness: float, alpha: float | None
) -> list[Step]:
    """Suit a path to the data, whose neighbourhoods under the prior are `near`.

    An `alpha` that is given is the whole path, and draws the map to 0.
    """
    if alpha is not None:
        return [Step(alpha, 0)]
    # A penalty must match the gradient's noise: the root of the wrong neighbours in a class.
    noise = (max(1.0, (1 - near.purity) * len(labels)) / labels.n_classes) ** 0.5
    return [Step(float(a * noise * stiffness), 1 - (1 - keep) / stiffness) for a, keep in path]


def can_validate(context: FitContext, labels: Labels) -> bool:
    sizes = np.bincount(labels.codes)
    is_affordable = len(labels) <= _MAX_ROWS and context.sampler.batch_size is None
    return is_affordable and bool(sizes[sizes >= _N_FOLDS].sum() >= _MIN_ROWS)


def validate_path(
    context: FitContext,
    labels: Labels,
    coordinates_of: Callable[[Array], Coordinates],
    log_floor: float,
    path: Sequence[Penalty],
    start: Array,
) -> int:
    """Return a position in `path`, whose first penalty is the default.

    Each fit starts where the last one ended, and must beat the best so far by a standard error.
    `coordinates_of` takes row numbers.
    """
    if len(path) == 1 or not can_validate(context, labels):
        return 0
    n_rows, is_unseen = len(labels), labels.folds(_N_FOLDS, context.random) == 0
    seen, unseen = np.flatnonzero(~is_unseen), np.flatnonzero(is_unseen)
    loss = NCALoss(coordinates_of(seen), None, labels.subset(seen).codes, log_floor, _TOL)
    everything = coordinates_of(np.arange(n_rows))
    stopping = Stopping(context.stopping.max_iter, _TOL, loss_floor=1, patience=2)

    theta, optimiser = start, QuasiNewton(start.size, nonsmooth=False)
    best, tried = 0, []
    for at, penalty in enumerate(path):
        objective = PenalizedMean(loss, len(seen), penalty.times(len(seen) / n_rows))
        theta = minimize(objective, theta, stopping, optimiser).x
        Z = everything.project(theta)
        found = nearest(Z, Z[unseen], Neighborhoods.SIZE, everything.engine)
        tried.append(Neighborhoods(unseen, found, labels.codes))
        best = at if tried[at].lead_over(tried[best]) > 1 else best
    return best
