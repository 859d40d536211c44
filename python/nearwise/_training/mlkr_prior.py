"""MLKR's prior metric, and how strongly the map is drawn to it."""

from dataclasses import replace

import numpy as np

from nearwise._linalg.coordinates import Coordinates
from nearwise._linalg.points import evenly_spaced
from nearwise._losses.mlkr import MLKRLoss
from nearwise._optim.quasi_newton import Objective
from nearwise._search.neighbors import Neighborhoods
from nearwise._training.penalty_path import Step
from nearwise._training.prior import (
    ENOUGH_ROWS_PER_FEATURE,
    Candidate,
    diagonal_scarcity,
    scarcity,
    start_size,
)
from nearwise._training.relevance import ROUGHLY, learn_scale
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array

#: A smaller error, as a fraction of the target's variance, counts as this one in relative terms.
LOSS_FLOOR = 0.01
#: The penalties on the full map and on the features' weights. Held-out error moves by a few
#: percent from a third to three times these, so there is no path of them as for NCA.
_FULL, _DIAGONAL = Step(1.0, 0.15), Step(0.2, 0.0)
#: Few rows for each feature add up to this much to the noise, since a map can fit them by chance.
_CHANCE_FIT = 0.3
#: The features are weighed on at most this many rows.
_WEIGHING_ROWS = 3000


def standardised_metric(data: TrainingSet) -> Candidate:
    return Candidate.tried(data.basis.principal_map(data.basis.inverse_std), data)


def weighted_metric(data: TrainingSet, targets: Array, plain: Candidate) -> Candidate:
    """The standardised metric `plain`, with more weight on the features that predict the target."""
    scale = data.basis.inverse_std
    if len(scale) >= len(targets):
        return plain  # a weight for each feature could memorise the rows
    some = np.setdiff1d(evenly_spaced(len(targets), _WEIGHING_ROWS), data.outliers)
    stiffness = diagonal_scarcity(data.labels, data.basis.std)
    step = _suited(_DIAGONAL, _noise(plain.near, targets[data.pilot.rows]), len(some), stiffness)

    def loss_on(rows: Coordinates) -> Objective:
        return MLKRLoss(rows, None, targets[some], ROUGHLY.tol)

    start = scale * start_size(plain.near, len(scale))
    learned = learn_scale(data, some, start, loss_on, step, replace(ROUGHLY, loss_floor=LOSS_FLOOR))
    return Candidate.tried(data.basis.principal_map(learned), data)


def auto_penalty(data: TrainingSet, targets: Array, prior: Candidate) -> Step:
    noise = _noise(prior.near, targets[data.pilot.rows])
    noise += _CHANCE_FIT * min(1, ENOUGH_ROWS_PER_FEATURE / data.rows_per_feature)
    return _suited(_FULL, noise, len(targets), scarcity(data.labels))


def _noise(near: Neighborhoods, targets: Array) -> float:
    """The variance that neighbours do not explain: half their targets' mean squared difference."""
    first, second = near.pairs
    return max(float(np.mean((targets[first] - targets[second]) ** 2)) / 2, LOSS_FLOOR)


def _suited(step: Step, noise: float, n_rows: int, stiffness: float) -> Step:
    """A penalty must match the gradient's noise, which grows as the root of the rows."""
    return Step(step.alpha * noise * n_rows**0.5 * stiffness, 1 - (1 - step.keep) / stiffness)
