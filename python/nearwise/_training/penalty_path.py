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
_MIN_ROWS, _MAX_ROWS = 60, 6000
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


def _follow(
    path: Sequence[Penalty], loss: NCALoss, start: Array, context: FitContext
) -> list[Array]:
    """The optimum under each penalty. Each fit starts where the last one ended."""
    n_seen, found = len(loss.labels), [start]
    stopping = Stopping(context.stopping.max_iter, _TOL, loss_floor=1, patience=2)
    optimiser = QuasiNewton(start.size, nonsmooth=False)
    for penalty in path:
        objective = PenalizedMean(loss, n_seen, penalty.times(n_seen / len(context.labels)))
        found.append(minimize(objective, found[-1], stopping, optimiser).x)
    return found[1:]


def validate_path(
    context: FitContext,
    labels: Labels,
    coordinates_of: Callable[[Array], Coordinates],
    log_floor: float,
    path: Sequence[Penalty],
    start: Array,
) -> int:
    """Return a position in `path`, whose first penalty is the default.

    Another must beat the best so far by a standard error. `coordinates_of` takes row numbers.
    """
    if len(path) == 1 or not can_validate(context, labels):
        return 0
    is_unseen = labels.folds(_N_FOLDS, context.random) == 0
    seen, unseen = np.flatnonzero(~is_unseen), np.flatnonzero(is_unseen)
    loss = NCALoss(coordinates_of(seen), None, labels.subset(seen).codes, log_floor, _TOL)
    optima = _follow(path, loss, start, context)
    del loss

    everything, best, tried = coordinates_of(np.arange(len(labels))), 0, []
    for at, theta in enumerate(optima):
        Z = everything.project(theta)
        found = nearest(Z, Z[unseen], Neighborhoods.SIZE, everything.engine)
        tried.append(Neighborhoods(unseen, found, labels.codes))
        best = at if tried[at].lead_over(tried[best]) > 1 else best
    return best
