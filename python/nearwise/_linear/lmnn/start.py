"""Where LMNN finds its targets, what its penalty draws it to, and where its descent starts."""

from typing import NamedTuple

import numpy as np

from nearwise._data.rows import Rows
from nearwise._data.scales import share_a_unit
from nearwise._linalg.algebra import in_coordinates, whiten
from nearwise._linalg.points import sample_rows, scaled
from nearwise._linear.lmnn.loss import LMNNLoss
from nearwise._linear.training_set import (
    ENOUGH_ROWS_PER_FEATURE,
    TrainingSet,
    aligned,
    leading_axes,
    precondition,
    small_sample_factor,
)
from nearwise._optim.descent import Penalty
from nearwise._selection.priors import choose_prior
from nearwise._typing import Array

#: The mean squared distance to a target at the start: about where fits end up.
_START_DISTANCE = 3.0
#: Starts are compared by their loss on about this many anchors, and unless the fit is exact, among
#: about this many rows.
_TRIAL_ANCHORS, _TRIAL_ITEMS = 256, 4096
#: Keeps the preconditioner finite where the targets' differences are singular.
_WHITENING_RIDGE = 1e-3
#: With hardly any rows, the penalty is this many times as strong as the pull on the targets.
_MAX_AUTO_PENALTY = 5


#: Raw features are replaced if their purity's lead over chance is under this share of the
#: standardised ones'.
_MIN_RAW_LEAD = 0.25


class Setup(NamedTuple):
    preconditioner: Array
    #: The rows, the penalty and the start, all in the preconditioner's coordinates.
    rows: Rows
    penalty: Penalty
    start: Array
    alpha: float


def auto_penalty(data: TrainingSet) -> float:
    """The strength of `alpha="auto"`. It is 0 where the rows determine the paper's problem."""
    lack = max(0, 1 - data.rows_per_feature / ENOUGH_ROWS_PER_FEATURE)
    return _MAX_AUTO_PENALTY * lack * small_sample_factor(data.labels)


def choose_scale(data: TrainingSet) -> Array:
    """The features' scale under `alpha="auto"`: raw as in the paper, unless that would ruin it."""
    has_penalty = auto_penalty(data) > 0
    if not has_penalty and share_a_unit(data.basis.std):
        return data.raw_scale
    candidates = data.plain_priors()
    chosen = choose_prior(data.neighborhoods, candidates)
    chance = np.square(np.bincount(data.labels.codes) / len(data.labels)).sum()
    raw_lead, standardised_lead = (each.neighborhoods.purity - chance for each in candidates)
    is_needed = has_penalty or raw_lead < _MIN_RAW_LEAD * standardised_lead
    return np.asarray(chosen.scale) if is_needed else data.raw_scale


def target_space(data: TrainingSet, scale: Array) -> Rows:
    """The rows, with distances in proportion to those between the features times `scale`."""
    rows = data.rows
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
    weight = auto_penalty(data) * _START_DISTANCE / len(prior)
    P, norm = precondition(prior, scatter, weight, _WHITENING_RIDGE)
    if not isinstance(init, str):
        start = data.basis.from_features(init)
    elif init == "auto":
        start = leading_axes(prior, data.n_axes)
    else:
        start = data.named_start(init)
        start *= np.linalg.norm(prior) / np.linalg.norm(start)
    penalty = Penalty(weight * n_pairs * norm, in_coordinates(aligned(prior, start), P))
    rows = data.preconditioned(P)
    return Setup(P, rows, penalty, in_coordinates(start, P), weight * n_pairs)


def with_weight_decay(data: TrainingSet, targets: Array, alpha: float) -> Setup:
    """The penalty is `alpha` times the squared norm of the map of the standardised features."""
    scatter, n_pairs = _target_scatter(data, targets)
    on_u = np.diag(alpha / data.basis.variances)
    # Whitening the differences to the targets makes the pull term's Hessian the identity.
    P = whiten(scatter + on_u / n_pairs, _WHITENING_RIDGE)
    rows = data.preconditioned(P)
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
        starts.append(np.eye(data.n_axes, len(P)))
    starts = [start * (np.sqrt(_START_DISTANCE) / np.linalg.norm(start)) for start in starts]
    if len(starts) == 1:
        return np.asarray(starts[0])
    # The plain loss on a few anchors shows how many impostors, and so how much work, each has.
    anchors, labels, weight = sample_rows(len(targets), _TRIAL_ANCHORS), data.labels, 1.0
    if data.context.batch_size is not None and len(labels) > 2 * _TRIAL_ITEMS:
        own = targets[anchors]
        kept = np.union1d(sample_rows(len(labels), _TRIAL_ITEMS), [*anchors, *own[own >= 0]])
        rows, targets, labels = rows[kept], among(targets, kept), labels.subset(kept)
        anchors, weight = np.searchsorted(kept, anchors), len(data.labels) / len(kept)
    loss = rows.loss(LMNNLoss, anchors.astype(np.int32), labels.codes, targets, weight)
    return np.asarray(min(starts, key=lambda start: loss(start)[0]))


def among(targets: Array, rows: Array) -> Array:
    """Some rows' targets, as positions among those rows, or −1 where they are not there."""
    positions = np.full(len(targets) + 1, -1)
    positions[rows] = np.arange(len(rows))
    return np.asarray(positions[targets[rows]])
