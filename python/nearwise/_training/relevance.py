"""Weighs the features by a rough diagonal fit, so that a full map starts from the useful ones."""

from collections.abc import Callable

import numpy as np

from nearwise._linalg.coordinates import Coordinates, coordinates
from nearwise._losses.common import PenalizedMean, Penalty
from nearwise._losses.nca import NCALoss
from nearwise._optim.descent import minimize
from nearwise._optim.quasi_newton import Objective, QuasiNewton
from nearwise._optim.stopping import Stopping
from nearwise._search.neighbors import Neighborhoods
from nearwise._training.penalty_path import Step, scale_path
from nearwise._training.prior import diagonal_scarcity, start_size
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array

_PENALTY = Step(0.2, 0.0)
ROUGHLY = Stopping(max_iter=15, tol=5e-3, loss_floor=1, patience=2)
#: Each weight gains this fraction of the largest, since a feature may matter only with others.
_FLOOR = 0.03


def relevance_scale(
    data: TrainingSet, scale: Array, near: Neighborhoods, log_floor: float
) -> Array:
    """`learn_scale` with NCA's loss, from `scale` on. `near` are the neighbourhoods under it."""
    labels = data.labels
    (step,) = scale_path([_PENALTY], labels, near, diagonal_scarcity(labels, data.basis.std), None)

    def loss_on(rows: Coordinates) -> Objective:
        return NCALoss(rows, None, labels.codes, log_floor, ROUGHLY.tol)

    prior = scale * start_size(near, len(scale))
    return learn_scale(data, np.arange(len(labels)), prior, loss_on, step, ROUGHLY)


def learn_scale(
    data: TrainingSet,
    some: Array,
    prior: Array,
    loss_on: Callable[[Coordinates], Objective],
    step: Step,
    stopping: Stopping,
) -> Array:
    """Return the geometric mean of the standardising scale and one learned on some of the rows."""
    basis, ones = data.basis, (prior > 0) * 1.0
    X = data.rows.take(some)
    rows = coordinates(X, data.centre, prior, data.context.dtype, data.rows.engine)
    objective = PenalizedMean(loss_on(rows), len(some), Penalty(step.alpha, step.keep * ones))
    found = minimize(objective, ones, stopping, QuasiNewton(len(ones), nonsmooth=False))
    weights = abs(found.x) * prior * basis.std
    return np.asarray(np.sqrt(weights / (weights.max() or 1) + _FLOOR) * basis.inverse_std)
