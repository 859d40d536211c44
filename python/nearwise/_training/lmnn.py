"""LMNN: choose the targets, precondition, and descend on working sets of impostors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearwise._linalg.eigen import in_coordinates, whiten
from nearwise._losses.common import PenalizedMean
from nearwise._losses.lmnn import LMNNLoss
from nearwise._optim.descent import minimize_on_samples, minimize_on_working_sets
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Result, Stop, Stopping, patience_for
from nearwise._supervision.labels import Labels
from nearwise._supervision.sampling import ALL_ROWS, Sample
from nearwise._training.context import FitContext, LearnedMap
from nearwise._training.rows import Rows, project, target_neighbors
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array, Indices

#: The mean squared distance to a target at the start: about where fits end up.
_START_DISTANCE = 3.0
#: Starts are compared by their loss on about this many anchors.
_TRIAL_ANCHORS = 256
_RIDGE = 1e-3


@dataclass(frozen=True)
class LMNNSettings:
    n_neighbors: int
    push_weight: float
    n_passes: int = 1
    n_impostors: int | None = None
    alpha: float = 0
    #: The first pass's targets, if the user gave them.
    targets: Array | None = None


class LMNNFit(NamedTuple):
    learned: LearnedMap
    targets: Array
    result: Result
    #: What `LocalLMNN` goes on from: result.x is a map of `rows`, which are preconditioner @ u.
    data: TrainingSet
    preconditioner: Array
    rows: Rows


def fit_lmnn(context: FitContext, settings: LMNNSettings) -> LMNNFit:
    data, k, n_rows = TrainingSet(context), settings.n_neighbors, len(context.labels)
    is_exact = data.pilot is ALL_ROWS

    # Each row's targets are its nearest rows of the same class, in X as it is.
    if settings.targets is not None and is_exact:
        targets = settings.targets
    else:
        targets = target_neighbors(data.rows[data.pilot.rows], data.pilot_labels, None, k)

    # Whitening the differences to the targets makes the pull term's Hessian the identity.
    first, column = np.nonzero(targets >= 0)
    scatter = data.pair_scatter(first, targets[first, column])
    ridge = np.diag(settings.alpha / data.basis.variances)
    preconditioner = whiten(scatter + ridge / max(len(first), 1), _RIDGE)
    penalty = preconditioner @ ridge @ preconditioner.T if settings.alpha else 0
    pilot_rows = data.preconditioned(preconditioner, data.pilot)
    result = Result(_choose_start(data, context.init, preconditioner, pilot_rows, targets))

    def to_components(x: Array) -> Array:
        return data.to_components(x @ preconditioner, data.raw_scale)

    def descend(sample: Sample, x: Array, rule: Stopping) -> Result:
        nonlocal targets
        if is_exact:
            loss = _loss(pilot_rows, None, data.labels, targets, settings)
        else:
            loss, targets = _sampled_loss(data, preconditioner, sample, settings, last_pass)
        objective = PenalizedMean(loss, sample.fraction * n_rows, sample.fraction * penalty)
        return minimize_on_working_sets(objective, loss, x, rule, optimiser)

    # A later pass takes its targets under the map that the last one ended on.
    stopping = stopping_rule(context, to_components)
    for done in range(settings.n_passes):
        if isinstance(rule := stopping.after(result), Stop):
            result = result._replace(stop=rule)
            break
        last_pass = result.x if done > 0 else None
        if last_pass is not None and is_exact:
            targets = target_neighbors(project(pilot_rows, last_pass), data.labels, None, k)
        optimiser = QuasiNewton(result.x.size, nonsmooth=True)
        result = result.then(minimize_on_samples(descend, context.sampler, result.x, rule))

    learned = data.learned(to_components(result.x))
    return LMNNFit(learned, targets, result, data, preconditioner, pilot_rows)


def stopping_rule(context: FitContext, to_components: Callable[[Array], Array]) -> Stopping:
    patience = patience_for(len(context.labels), 25)
    return context.stopping_rule(to_components, loss_floor=1e-3, patience=patience)


def _choose_start(
    data: TrainingSet, init: str | Array, preconditioner: Array, rows: Rows, targets: Array
) -> Array:
    """For "auto" it is the principal axes or the preconditioner's, whichever has the lower loss."""
    if not isinstance(init, str):
        return in_coordinates(data.basis.from_features(init), preconditioner)
    starts = [in_coordinates(data.named_start("pca" if init == "auto" else init), preconditioner)]
    if init == "auto":
        starts.append(np.eye(data.rank, len(preconditioner)))
    starts = [start * (np.sqrt(_START_DISTANCE) / np.linalg.norm(start)) for start in starts]
    if len(starts) == 1:
        return np.asarray(starts[0])
    anchors = np.arange(0, len(targets), 1 + len(targets) // _TRIAL_ANCHORS, dtype=np.int32)
    loss = rows.loss(LMNNLoss, anchors, data.pilot_labels.codes, targets)
    return np.asarray(min(starts, key=lambda start: loss(start)[0]))


def _loss(
    rows: Rows, anchors: Indices | None, labels: Labels, targets: Array, settings: LMNNSettings
) -> Any:
    weight, n_impostors = settings.push_weight, settings.n_impostors
    return rows.loss(LMNNLoss, anchors, labels.codes, targets, weight, n_impostors)


def _sampled_loss(
    data: TrainingSet,
    preconditioner: Array,
    sample: Sample,
    settings: LMNNSettings,
    last_pass: Array | None,
) -> tuple[Any, Array]:
    """Return the loss of a sample's anchors, and their targets as rows of X."""
    numbers, anchor_numbers = sample.rows, sample.rows[sample.anchors]
    given = settings.targets if last_pass is None else None
    if given is not None:
        # Given targets need not be in the sample, so they join it.
        numbers = np.union1d(numbers, given[anchor_numbers][given[anchor_numbers] >= 0])
    anchors = np.searchsorted(numbers, anchor_numbers).astype(np.int32)
    rows = data.preconditioned(preconditioner, sample._replace(rows=numbers))
    labels = data.labels.subset(numbers)

    if given is not None:
        targets = np.where(given[numbers] >= 0, np.searchsorted(numbers, given[numbers]), -1)
        return _loss(rows, anchors, labels, targets, settings), given
    space = data.rows[numbers] if last_pass is None else project(rows, last_pass)
    targets = target_neighbors(space, labels, anchors, settings.n_neighbors)
    in_X = np.full((len(data.labels), settings.n_neighbors), -1)
    in_X[numbers] = np.where(targets >= 0, numbers[targets], -1)
    return _loss(rows, anchors, labels, targets, settings), in_X
