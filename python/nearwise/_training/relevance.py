"""Weighs the features by a rough diagonal NCA, so that a full map starts from the useful ones."""

import numpy as np

from nearwise._linalg.coordinates import coordinates
from nearwise._losses.common import PenalizedMean, Penalty
from nearwise._losses.nca import NCALoss
from nearwise._optim.descent import minimize
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Stopping
from nearwise._search.neighbors import Neighborhoods
from nearwise._training.penalty_path import Step, scale_path
from nearwise._training.prior import diagonal_scarcity, start_size
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array

_PENALTY = Step(0.2, 0.0)
_STOPPING = Stopping(max_iter=15, tol=5e-3, loss_floor=1, patience=2)
#: Each weight gains this fraction of the largest, since a feature may matter only with others.
_FLOOR = 0.03


def relevance_scale(
    data: TrainingSet, scale: Array, near: Neighborhoods, log_floor: float
) -> Array:
    """Return the geometric mean of the standardising scale and one learned from `scale` on.

    `near` are the neighbourhoods under `scale`.
    """
    labels, basis, ones = data.labels, data.basis, (scale > 0) * 1.0
    prior = scale * start_size(near, len(scale))
    X = data.rows.take(np.arange(len(labels)))
    rows = coordinates(X, data.centre, prior, data.context.dtype, data.rows.engine)
    (step,) = scale_path([_PENALTY], labels, near, diagonal_scarcity(labels, basis.std), None)
    loss = NCALoss(rows, None, labels.codes, log_floor, _STOPPING.tol)
    objective = PenalizedMean(loss, len(labels), Penalty(step.alpha, step.keep * ones))
    found = minimize(objective, ones, _STOPPING, QuasiNewton(len(ones), nonsmooth=False))
    weights = abs(found.x) * prior * basis.std
    return np.asarray(np.sqrt(weights / (weights.max() or 1) + _FLOOR) * basis.inverse_std)
