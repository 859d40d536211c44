"""Where LMNN finds its targets, what its penalty draws it to, and where its descent starts."""

from typing import NamedTuple

import numpy as np

from nearwise._data.rows import Rows
from nearwise._data.sampling import Sample
from nearwise._linalg.algebra import in_coordinates, whiten
from nearwise._linalg.points import evenly_spaced, scaled
from nearwise._linear.lmnn.loss import LMNNLoss
from nearwise._linear.training_set import (
    ENOUGH_ROWS_PER_FEATURE,
    TrainingSet,
    aligned,
    is_clearly_purer,
    leading_axes,
    plain_metrics,
    precondition,
    scarcity,
)
from nearwise._optim.descent import Penalty
from nearwise._typing import Array

#: The mean squared distance to a target at the start: about where fits end up.
_START_DISTANCE = 3.0
#: Starts are compared by their loss on about this many anchors.
_TRIAL_ANCHORS = 256
#: Keeps the preconditioner finite where the targets' differences are singular.
_WHITENING_RIDGE = 1e-3
#: With hardly any rows, the pull to the prior is this many times as stiff as that on the targets.
_STRONGEST_PULL = 5
#: A feature with this many times the median one's deviation can drown the others.
_LOUD = 30
#: Raw neighbours are noise if they keep under this share of standardised ones' lead over chance.
_DROWNED = 0.25


class Setup(NamedTuple):
    preconditioner: Array
    #: The pilot rows, the penalty and the start, all in the preconditioner's coordinates.
    rows: Rows
    penalty: Penalty
    start: Array
    alpha: float


def pull_for(data: TrainingSet) -> float:
    """How stiff the pull of `alpha="auto"` is. It is 0 where the paper's problem is determined."""
    lack = max(0, 1 - data.rows_per_feature / ENOUGH_ROWS_PER_FEATURE)
    return _STRONGEST_PULL * lack * scarcity(data.labels)


def choose_scale(data: TrainingSet) -> Array:
    """The features' scale under `alpha="auto"`: raw as in the paper, unless that would ruin it."""
    std, has_pull = data.basis.std, pull_for(data) > 0
    if not has_pull and std.max() < _LOUD * np.median(std[std > 0]):
        return data.raw_scale
    raw, standardised = (candidate.near for candidate in plain_metrics(data))
    chance = np.square(np.bincount(data.pilot_labels.codes) / len(data.pilot_labels)).sum()
    is_drowned = raw.purity - chance < _DROWNED * (standardised.purity - chance)
    is_needed = (has_pull or is_drowned) and is_clearly_purer(standardised, raw)
    return data.basis.inverse_std if is_needed else data.raw_scale


def target_space(data: TrainingSet, sample: Sample, scale: Array) -> Rows:
    """A sample's rows, with distances in proportion to those between the features times `scale`."""
    rows = data.rows[sample.rows]
    # At an ordinary size no square overflows float32, and X need not be copied.
    if scale is data.raw_scale and 1e-9 < data.basis.std.max() < 1e9:
        return rows
    return rows.map(lambda block: scaled(block.X, scale), len(scale))


def near_prior(data: TrainingSet, targets: Array, scale: Array) -> Setup:
    """The penalty is the squared distance from the plain metric, as a map of that one's space."""
    scatter, n_pairs = _target_scatter(data, targets)
    prior, init = data.basis.principal_map(scale), data.context.init
    # Where every target is a copy of its row, the rows' own spread gives the size.
    size = max(np.vdot(prior @ scatter, prior), 1e-6 * np.vdot(prior, prior))
    prior *= np.sqrt(_START_DISTANCE / size)
    weight = pull_for(data) * _START_DISTANCE / len(prior)
    P, norm = precondition(prior, scatter, weight, _WHITENING_RIDGE)
    if not isinstance(init, str):
        start = data.basis.from_features(init)
    elif init == "auto":
        start = leading_axes(prior, data.rank)
    else:
        start = data.named_start(init)
        start *= np.linalg.norm(prior) / np.linalg.norm(start)
    penalty = Penalty(weight * n_pairs * norm, in_coordinates(aligned(prior, start), P))
    rows = data.preconditioned(P, data.pilot)
    return Setup(P, rows, penalty, in_coordinates(start, P), weight * n_pairs)


def with_weight_decay(data: TrainingSet, targets: Array, alpha: float) -> Setup:
    """The penalty is `alpha` times the squared norm of the map of the standardised features."""
    scatter, n_pairs = _target_scatter(data, targets)
    on_u = np.diag(alpha / data.basis.variances)
    # Whitening the differences to the targets makes the pull term's Hessian the identity.
    P = whiten(scatter + on_u / n_pairs, _WHITENING_RIDGE)
    rows = data.preconditioned(P, data.pilot)
    penalty = Penalty(P @ on_u @ P.T if alpha else 0)
    return Setup(P, rows, penalty, _choose_start(data, P, rows, targets), alpha)


def _target_scatter(data: TrainingSet, targets: Array) -> tuple[Array, int]:
    first, column = np.nonzero(targets >= 0)
    return data.pair_scatter(first, targets[first, column]), max(len(first), 1)


def _choose_start(data: TrainingSet, P: Array, rows: Rows, targets: Array) -> Array:
    """For "auto" it is the principal axes or the preconditioner's, whichever has the lower loss."""
    if not isinstance(init := data.context.init, str):
        return in_coordinates(data.basis.from_features(init), P)
    starts = [in_coordinates(data.named_start("pca" if init == "auto" else init), P)]
    if init == "auto":
        starts.append(np.eye(data.rank, len(P)))
    starts = [start * (np.sqrt(_START_DISTANCE) / np.linalg.norm(start)) for start in starts]
    if len(starts) == 1:
        return np.asarray(starts[0])
    # The plain loss on a few anchors shows how many impostors, and so how much work, each has.
    anchors = evenly_spaced(len(targets), _TRIAL_ANCHORS).astype(np.int32)
    loss = rows.loss(LMNNLoss, anchors, data.pilot_labels.codes, targets)
    return np.asarray(min(starts, key=lambda start: loss(start)[0]))
