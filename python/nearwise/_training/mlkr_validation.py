"""Tells from held-out rows whether MLKR's map memorises, and should rather stay at its prior.

With few rows for each feature a map can place the rows that it has seen exactly by their targets.
New rows then land between them, where a plain metric might have found their own cluster.
"""

import numpy as np

from nearwise._linalg.coordinates import DenseCoordinates
from nearwise._losses.common import PenalizedMean, Penalty
from nearwise._losses.mlkr import MLKRLoss
from nearwise._optim.descent import minimize
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Stopping
from nearwise._search.neighbors import nearest
from nearwise._training.mlkr_prior import LOSS_FLOOR
from nearwise._training.rows import Rows
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array

#: With more rows for each feature than this, the usual penalty is safe.
_SAFE_ROWS_PER_FEATURE = 10
#: Folds are held out in turn until this many rows have been.
_N_FOLDS, _ENOUGH_HELD_OUT = 3, 200
#: Fewer rows cannot tell two maps apart, and their penalty is stiff already.
_MIN_ROWS = 30
_ROUGHLY = Stopping(max_iter=20, tol=5e-3, loss_floor=LOSS_FLOOR, patience=2)
#: A map is judged by a vote of so many neighbours, at the best of these temperatures.
_VOTERS, _TEMPERATURES = 20, np.geomspace(1 / 16, 4, 4)


def may_memorise(data: TrainingSet) -> bool:
    return len(data.labels) >= _MIN_ROWS and data.rows_per_feature < _SAFE_ROWS_PER_FEATURE


def is_worse_than_prior(
    data: TrainingSet, rows: Rows, targets: Array, penalty: Penalty, prior: Array
) -> bool:
    """Whether a fit under the penalty errs more than the prior does, by a standard error.

    `rows` are all the rows, in the coordinates that `prior` maps.
    """
    folds = data.labels.folds(_N_FOLDS, data.context.random)
    everything = DenseCoordinates(np.asarray(rows.take(slice(None))), rows.engine)
    excess = np.empty(0)
    for fold in range(_N_FOLDS):
        if len(excess) >= _ENOUGH_HELD_OUT:
            break
        seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        loss = rows[seen].loss(MLKRLoss, None, targets[seen], _ROUGHLY.tol)
        objective = PenalizedMean(loss, len(seen), penalty.times(len(seen) / len(targets)))
        fitted = minimize(objective, prior, _ROUGHLY, QuasiNewton(prior.size, nonsmooth=False)).x
        ours, plain = (_errors(everything, A, targets, seen, unseen) for A in (fitted, prior))
        excess = np.append(excess, ours - plain)
    return bool(excess.sum() > np.linalg.norm(excess))


def _errors(
    rows: DenseCoordinates, theta: Array, targets: Array, seen: Array, unseen: Array
) -> Array:
    """Each unseen row's squared error, in a soft vote among the seen ones."""
    Z = rows.project(theta)
    distances, voters = nearest(Z[seen], Z[unseen], _VOTERS, rows.engine)
    weights = np.exp((distances[:, :1] - distances) / _TEMPERATURES[:, None, None])
    votes = (weights * targets[seen][voters]).sum(axis=2) / weights.sum(axis=2)
    errors = (votes - targets[unseen]) ** 2
    return np.asarray(errors[errors.sum(axis=1).argmin()])
