"""LMNN: choose the targets, precondition, and descend on working sets of impostors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearwise._losses.common import PenalizedMean
from nearwise._losses.lmnn import LMNNLoss
from nearwise._optim.batches import BatchSchedule
from nearwise._optim.descent import minimize_on_working_sets
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Result, Stop, Stopping, patience_for
from nearwise._supervision.labels import Labels
from nearwise._supervision.sampling import ALL_ROWS, Sample
from nearwise._training.context import FitContext, LearnedMap
from nearwise._training.lmnn_start import (
    Setup,
    choose_scale,
    near_prior,
    pull_for,
    target_space,
    with_weight_decay,
)
from nearwise._training.rank_reduction import MIN_RANK, LiveRows, RankReduction
from nearwise._training.rows import Rows, project, target_neighbors
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array, Indices


@dataclass(frozen=True)
class LMNNSettings:
    n_neighbors: int
    push_weight: float
    n_passes: int = 1
    n_impostors: int | None = None
    #: None is "auto".
    alpha: float | None = None
    #: The first pass's targets, if the user gave them.
    targets: Array | None = None


class LMNNFit(NamedTuple):
    learned: LearnedMap
    #: Numbered as the rows of `data` are, which has no copies.
    targets: Array
    result: Result
    #: For `LocalLMNN`, which descends further from `result.x` in the same coordinates.
    data: TrainingSet
    setup: Setup
    to_components: Callable[[Array], Array]


def fit_lmnn(context: FitContext, settings: LMNNSettings) -> LMNNFit:
    # Centre and whiten the rows. Unless the fit is sampled, `data.pilot` is all of them.
    alpha, given, k = settings.alpha, settings.targets, settings.n_neighbors
    data = TrainingSet(context, alpha, keeps_copies=given is not None)
    context, n_rows = data.context, len(data.labels)
    given = None if given is None else _without_outliers(given, data.labels)

    # Each row's targets are its nearest rows of the same class, under the plain metric.
    scale = choose_scale(data) if alpha is None else data.raw_scale
    if given is not None and data.pilot is ALL_ROWS:
        targets = given
    else:
        space = target_space(data, data.pilot, scale)
        targets = target_neighbors(space, data.pilot_labels, None, k)
        del space

    if alpha is None and pull_for(data) > 0:
        setup = near_prior(data, targets, scale)
    else:
        setup = with_weight_decay(data, targets, alpha or 0.0)
    P = setup.preconditioner

    def to_components(theta: Array) -> Array:
        return data.to_components(theta @ P, scale)

    result, stopping = Result(setup.start), stopping_rule(context, to_components)
    for done in range(settings.n_passes):
        # A later pass finds its targets under the map that the last one ended on.
        last_pass = result.x if done > 0 else None
        optimiser = QuasiNewton(result.x.size, nonsmooth=True)
        schedule = BatchSchedule(context.sampler.n_batches, result, stopping)
        for theta, rule in schedule:
            sample = context.sampler.draw()
            if sample is ALL_ROWS:
                if last_pass is not None:
                    targets = target_neighbors(project(setup.rows, last_pass), data.labels, None, k)
                loss = _loss(setup.rows, None, data.labels, targets, settings)
            elif given is not None and last_pass is None:
                loss, targets = _batch_with_given_targets(data, P, sample, given, settings), given
            else:
                loss, targets = _batch_with_own_targets(data, P, scale, sample, last_pass, settings)
            penalty = setup.penalty.times(sample.fraction)
            objective = PenalizedMean(loss, sample.fraction * n_rows, penalty)
            # Batches are averaged, so none may rotate the map. A pull to a prior keeps every axis.
            if sample is ALL_ROWS and len(theta) >= MIN_RANK and not np.any(penalty.centre):
                schedule.record(_with_rank_reduction(objective, loss, theta, rule, optimiser))
            else:
                schedule.record(minimize_on_working_sets(objective, loss, theta, rule, optimiser))
            del loss, objective  # or two batches would be in memory at once
        result = schedule.result
        if result.stop in (Stop.MAX_ITER, Stop.CALLBACK):
            break

    learned = data.learned(to_components(result.x))
    return LMNNFit(learned, targets, result, data, setup, to_components)


def _with_rank_reduction(
    objective: PenalizedMean, loss: Any, start: Array, rule: Stopping, optimiser: QuasiNewton
) -> Result:
    live, rank = LiveRows(loss), RankReduction()
    result = minimize_on_working_sets(
        replace(objective, loss=live), live, start, rule, optimiser, rank.reduced
    )
    return result._replace(x=rank.revived(result.x))


def stopping_rule(context: FitContext, to_components: Callable[[Array], Array]) -> Stopping:
    patience = patience_for(len(context.labels), 25)
    return context.stopping_rule(to_components, loss_floor=1e-3, patience=patience)


def _without_outliers(targets: Array, labels: Labels) -> Array:
    """Each outlier is a class of its own in `labels`, so it neither has a target nor is one."""
    is_kept = (targets >= 0) & (labels.codes[targets] == labels.codes[:, None])
    return np.where(is_kept, targets, -1) if is_kept.any() else targets


def _loss(
    rows: Rows, anchors: Indices | None, labels: Labels, targets: Array, settings: LMNNSettings
) -> Any:
    weight, n_impostors = settings.push_weight, settings.n_impostors
    return rows.loss(LMNNLoss, anchors, labels.codes, targets, weight, n_impostors)


def _batch_with_own_targets(
    data: TrainingSet,
    P: Array,
    scale: Array,
    sample: Sample,
    last_pass: Array | None,
    settings: LMNNSettings,
) -> tuple[Any, Array]:
    """Return a sample's loss, with targets found within it, and those targets as rows of X."""
    rows, labels = data.preconditioned(P, sample), data.labels.subset(sample.rows)
    space = target_space(data, sample, scale) if last_pass is None else project(rows, last_pass)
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
