"""LMNN: choose the targets, precondition, and descend on working sets of impostors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearwise._linalg.eigen import in_coordinates, whiten
from nearwise._losses.common import PenalizedMean
from nearwise._losses.lmnn import LMNNLoss
from nearwise._optim.batches import BatchSchedule
from nearwise._optim.descent import minimize_on_working_sets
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
#: Keeps the preconditioner finite where the targets' differences are singular.
_WHITENING_RIDGE = 1e-3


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
    #: For `LocalLMNN`, which descends further from `result.x` in the same coordinates.
    data: TrainingSet
    preconditioner: Array
    rows: Rows


def fit_lmnn(context: FitContext, settings: LMNNSettings) -> LMNNFit:
    # Centre and whiten the rows. Unless the fit is sampled, `data.pilot` is all of them.
    data, k, n_rows = TrainingSet(context), settings.n_neighbors, len(context.labels)

    # Each row's targets are its nearest rows of the same class, in X as it is.
    if settings.targets is not None and data.pilot is ALL_ROWS:
        targets = settings.targets
    else:
        targets = target_neighbors(data.rows[data.pilot.rows], data.pilot_labels, None, k)

    # Whitening the differences to the targets makes the pull term's Hessian the identity.
    first, column = np.nonzero(targets >= 0)
    scatter = data.pair_scatter(first, targets[first, column])
    penalty_on_u = np.diag(settings.alpha / data.basis.variances)
    preconditioner = whiten(scatter + penalty_on_u / max(len(first), 1), _WHITENING_RIDGE)
    penalty = preconditioner @ penalty_on_u @ preconditioner.T if settings.alpha else 0
    rows = data.preconditioned(preconditioner, data.pilot)

    def to_components(theta: Array) -> Array:
        return data.to_components(theta @ preconditioner, data.raw_scale)

    result = Result(_choose_start(data, context.init, preconditioner, rows, targets))
    stopping = stopping_rule(context, to_components)
    for done in range(settings.n_passes):
        # A later pass finds its targets under the map that the last one ended on.
        last_pass = result.x if done > 0 else None
        optimiser = QuasiNewton(result.x.size, nonsmooth=True)
        schedule = BatchSchedule(context.sampler.n_batches, result, stopping)
        for theta, rule in schedule:
            sample = context.sampler.draw()
            if sample is ALL_ROWS:
                if last_pass is not None:
                    targets = target_neighbors(project(rows, last_pass), data.labels, None, k)
                loss = _loss(rows, None, data.labels, targets, settings)
            elif settings.targets is not None and last_pass is None:
                targets = settings.targets
                loss = _batch_with_given_targets(data, preconditioner, sample, targets, settings)
            else:
                loss, targets = _batch_with_own_targets(
                    data, preconditioner, sample, last_pass, settings
                )
            objective = PenalizedMean(loss, sample.fraction * n_rows, sample.fraction * penalty)
            schedule.record(minimize_on_working_sets(objective, loss, theta, rule, optimiser))
            del loss, objective  # or two batches would be in memory at once
        result = schedule.result
        if result.stop in (Stop.MAX_ITER, Stop.CALLBACK):
            break

    learned = data.learned(to_components(result.x))
    return LMNNFit(learned, targets, result, data, preconditioner, rows)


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
    # The plain loss on a few anchors shows how many impostors, and so how much work, each has.
    anchors = np.arange(0, len(targets), 1 + len(targets) // _TRIAL_ANCHORS, dtype=np.int32)
    loss = rows.loss(LMNNLoss, anchors, data.pilot_labels.codes, targets)
    return np.asarray(min(starts, key=lambda start: loss(start)[0]))


def _loss(
    rows: Rows, anchors: Indices | None, labels: Labels, targets: Array, settings: LMNNSettings
) -> Any:
    weight, n_impostors = settings.push_weight, settings.n_impostors
    return rows.loss(LMNNLoss, anchors, labels.codes, targets, weight, n_impostors)


def _batch_with_own_targets(
    data: TrainingSet, P: Array, sample: Sample, last_pass: Array | None, settings: LMNNSettings
) -> tuple[Any, Array]:
    """Return a sample's loss, with targets found within it, and those targets as rows of X."""
    rows, labels = data.preconditioned(P, sample), data.labels.subset(sample.rows)
    space = data.rows[sample.rows] if last_pass is None else project(rows, last_pass)
    targets = target_neighbors(space, labels, sample.anchors, settings.n_neighbors)
    in_X = np.full((len(data.labels), settings.n_neighbors), -1)
    in_X[sample.rows] = np.where(targets >= 0, sample.rows[targets], -1)
    return _loss(rows, sample.anchors, labels, targets, settings), in_X


def _batch_with_given_targets(
    data: TrainingSet, P: Array, sample: Sample, given: Array, settings: LMNNSettings
) -> Any:
    """Return a sample's loss. Its anchors' targets join it, so its rows are numbered again."""
    wanted = given[sample.rows[sample.anchors]]
    joined = np.union1d(sample.rows, wanted[wanted >= 0])
    anchors = np.searchsorted(joined, sample.rows[sample.anchors]).astype(np.int32)
    targets = np.full((len(joined), given.shape[1]), -1)
    targets[anchors] = np.where(wanted >= 0, np.searchsorted(joined, wanted), -1)
    rows = data.preconditioned(P, sample._replace(rows=joined))
    return _loss(rows, anchors, data.labels.subset(joined), targets, settings)
