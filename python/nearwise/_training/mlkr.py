"""MLKR: choose a prior metric, take the start and the penalty from it, and descend."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearwise._linalg.eigen import in_coordinates
from nearwise._losses.common import Penalty
from nearwise._losses.mlkr import MLKRLoss
from nearwise._supervision.amounts import quantile_bins, standardised, winsorized
from nearwise._supervision.sampling import ALL_ROWS, Sample
from nearwise._training.context import FitContext
from nearwise._training.copies import kinds_of_rows
from nearwise._training.duplicates import Distinct
from nearwise._training.mlkr_prior import (
    LOSS_FLOOR,
    auto_penalty,
    standardised_metric,
    weighted_metric,
)
from nearwise._training.mlkr_validation import is_worse_than_prior, may_memorise
from nearwise._training.nca import NCAFit, choose_start, descend, rescaled, warn_if_vanished
from nearwise._training.penalty_path import Step
from nearwise._training.prior import aligned, precondition
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array, Indices, Points

#: The preconditioner's ridge. Neighbours hardly differ in a column of few values, so long steps
#: there would part its groups for good, where no gradient is left. Only a penalty can undo that.
_RIDGE, _RIDGE_WITHOUT_PENALTY = 1e-2, 1.0
#: A map that memorises is held to the prior by a penalty this many times the usual one.
_STIFFER = 100
#: Copies matter when they pass this fraction of the rows.
_MANY_COPIES = 0.1
#: With fewer rows no row has a choice of neighbours.
MIN_ROWS = 3


def fit_mlkr(context: FitContext, amounts: Array, alpha: float | None) -> NCAFit:
    """The context's labels are bins of the amounts. An alpha of None is auto, and 0 the paper's."""
    data, targets = _prepared(context, amounts, alpha)
    chosen = standardised_metric(data)
    if alpha is None:
        chosen = weighted_metric(data, targets, chosen)
    step = auto_penalty(data, targets, chosen) if alpha is None else Step(alpha, 0)
    prior, scatter = rescaled(chosen), data.pair_scatter(*chosen.near.pairs)
    start = choose_start(data, context.init, prior, scatter)

    # The loss's Hessian is about the scatter of the neighbours' differences, so that is whitened.
    ridge = _RIDGE if step.alpha else _RIDGE_WITHOUT_PENALTY
    P, norm = precondition(prior, scatter, step.alpha / len(targets), ridge)
    start, towards = in_coordinates(start, P), in_coordinates(aligned(prior, start), P)
    penalty = Penalty(step.alpha * norm if step.alpha else 0, step.keep * towards)
    every_row = data.preconditioned(P, ALL_ROWS) if data.pilot is ALL_ROWS else None
    testable = every_row if alpha is None and may_memorise(data) else None
    if testable and is_worse_than_prior(data, testable, targets, penalty, towards):
        step = Step(_STIFFER * step.alpha, 1)
        penalty = Penalty(step.alpha * norm, towards)

    def loss_on(sample: Sample) -> Any:
        rows = every_row or data.preconditioned(P, sample)
        anchors = _without_outliers(sample, data)
        return rows.loss(MLKRLoss, anchors, targets[sample.rows], context.stopping.tol)

    def to_components(theta: Array) -> Array:
        return data.to_components(theta @ P, data.basis.inverse_std)

    result = descend(data.context, loss_on, penalty, start, to_components, LOSS_FLOOR)
    if alpha:
        warn_if_vanished(result.x, towards)
    learned = data.learned(to_components(result.x))
    return NCAFit(learned, step.alpha, data.context.sampler.batch_size, result)


def _prepared(
    context: FitContext, amounts: Array, alpha: float | None
) -> tuple[TrainingSet, Array]:
    """The rows to learn from, and their standardised targets."""
    if alpha == 0:
        return TrainingSet(context, alpha), standardised(amounts)
    amounts, distinct = winsorized(amounts), None
    if merged := _merge_copies(context.rows.take(slice(None)), amounts):
        distinct, amounts = merged
        context = replace(context, labels=quantile_bins(amounts).subset(distinct.positions))
    return TrainingSet(context, alpha, keeps_copies=True, distinct=distinct), standardised(amounts)


def _merge_copies(X: Points, amounts: Array) -> tuple[Distinct, Array] | None:
    """Keep each point once, with its mean amount. Copies predict one another under any map."""
    kinds = kinds_of_rows(X)
    firsts = np.unique(kinds, return_index=True)[1]
    if not MIN_ROWS <= len(firsts) < (1 - _MANY_COPIES) * len(kinds):
        return None
    kept = np.sort(firsts)
    positions = np.searchsorted(kept, firsts)[kinds]
    means = np.bincount(positions, amounts) / np.bincount(positions)
    if np.ptp(means) == 0:
        return None
    return Distinct(kept, positions), means


def _without_outliers(sample: Sample, data: TrainingSet) -> Indices | None:
    """A sample's anchors. A far row is nobody's neighbour, but its own error would be steep."""
    if len(data.outliers) == 0:
        return sample.anchors
    is_usual = ~np.isin(np.arange(len(data.labels))[sample.rows], data.outliers)
    anchors = np.arange(len(is_usual), dtype=np.int32) if sample.anchors is None else sample.anchors
    return anchors[is_usual[anchors]]
