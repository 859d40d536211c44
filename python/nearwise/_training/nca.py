"""NCA: choose a prior metric, take the start and the penalty from it, and descend."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearwise._linalg.coordinates import Coordinates, DenseCoordinates
from nearwise._linalg.eigen import in_coordinates
from nearwise._losses.common import PenalizedMean, Penalty
from nearwise._losses.nca import NCALoss
from nearwise._optim.batches import BatchSchedule
from nearwise._optim.descent import minimize
from nearwise._optim.quasi_newton import Objective, QuasiNewton
from nearwise._optim.stopping import Result, patience_for
from nearwise._supervision.sampling import ALL_ROWS, Sample
from nearwise._training.context import FitContext, LearnedMap
from nearwise._training.multistart import is_worth_racing, race_starts
from nearwise._training.penalty_path import Step, can_validate, scale_path, validate_path
from nearwise._training.prior import (
    Candidate,
    aligned,
    choose_plain_metric,
    is_clearly_purer,
    leading_axes,
    precondition,
    scarcity,
    start_size,
    whitened_if_purer,
)
from nearwise._training.relevance import relevance_scale
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array
from nearwise._validation.arrays import warn

_PATH = (Step(4.0, 0.35), Step(2.8, 0.05), Step(0.7, 0.1))
_RIDGE = 1e-2
#: With fewer rows for each feature, Fisher's axes look pure only because they fit the labels.
_ROWS_FOR_FISHER = 2
#: A map this much smaller than the prior makes every row an equally likely neighbour.
_VANISHED = 1e-2


class NCAFit(NamedTuple):
    learned: LearnedMap
    alpha: float
    batch_size: int | None
    result: Result


def fit_nca(context: FitContext, log_floor: float, alpha: float | None) -> NCAFit:
    """The penalty is measured on the map as one of the prior's space. An alpha of None is auto."""
    data = TrainingSet(context, alpha)
    context, labels = data.context, data.labels
    chosen, scale = _choose_prior(data, log_floor, weighs_features=alpha is None)
    prior, scatter = rescaled(chosen), data.pair_scatter(*chosen.near.pairs)
    start = choose_start(data, context.init, prior, scatter)
    path = scale_path(_PATH, labels, chosen.near, scarcity(labels), alpha)

    # The loss's Hessian is about the scatter of the neighbours' differences, so that is whitened.
    P, norm = precondition(prior, scatter, path[0].alpha / len(labels), _RIDGE)
    if isinstance(context.init, str) and context.init == "auto" and is_worth_racing(data):
        start = race_starts(data, start, P, norm, path[0], log_floor)
    start, towards = in_coordinates(start, P), in_coordinates(aligned(prior, start), P)
    penalties = [
        Penalty(step.alpha * norm if step.alpha else 0, step.keep * towards) for step in path
    ]
    every_row = data.preconditioned(P, ALL_ROWS) if data.pilot is ALL_ROWS else None

    def loss_on(sample: Sample) -> Any:
        rows, codes = every_row or data.preconditioned(P, sample), labels.subset(sample.rows).codes
        return rows.loss(NCALoss, sample.anchors, codes, log_floor, context.stopping.tol)

    def coordinates_of(some: Array) -> Coordinates:
        assert every_row is not None, "sampled fits are not validated"
        return DenseCoordinates(every_row.take(some), every_row.engine)

    def to_components(theta: Array) -> Array:
        return data.to_components(theta @ P, scale)

    best = validate_path(context, labels, coordinates_of, log_floor, penalties, towards)
    result = descend(context, loss_on, penalties[best], start, to_components)
    if alpha:
        warn_if_vanished(result.x, towards)
    learned = data.learned(to_components(result.x))
    return NCAFit(learned, path[best].alpha, context.sampler.batch_size, result)


def warn_if_vanished(theta: Array, prior: Array) -> None:
    if np.linalg.norm(theta) < _VANISHED * np.linalg.norm(prior):
        warn(
            "alpha outweighs all that the labels say, so the map has shrunk to nothing. Lower it, "
            "or use alpha='auto'."
        )


def _choose_prior(
    data: TrainingSet, log_floor: float, weighs_features: bool
) -> tuple[Candidate, Array]:
    """Return the metric with the purest neighbourhoods, and the features' scale under it."""
    plain, scale = choose_plain_metric(data)
    best = whitened_if_purer(plain, data)
    has_rows = can_validate(data.context, data.labels) and len(scale) < len(data.labels)
    if weighs_features and has_rows:
        learned = relevance_scale(data, scale, plain.near, log_floor)
        weighted = Candidate.tried(data.basis.principal_map(learned), data)
        if is_clearly_purer(weighted.near, plain.near):
            # Whitening may give all that the weights do, so the two are compared again after it.
            weighted = whitened_if_purer(weighted, data)
            if best is plain or is_clearly_purer(weighted.near, best.near):
                return weighted, learned
    return best, scale


def rescaled(candidate: Candidate) -> Array:
    return candidate.A * start_size(candidate.near, float(np.vdot(candidate.A, candidate.A)))


def choose_start(data: TrainingSet, init: str | Array, prior: Array, scatter: Array) -> Array:
    """For "auto" it is the prior, or when reducing the purer of its leading axes and Fisher's."""
    if not isinstance(init, str):
        return data.basis.from_features(init)
    if init != "auto":
        maps = [data.named_start(init)]
    elif data.rank == len(prior):
        return prior
    else:
        maps = [leading_axes(prior, data.rank)]
        maps += [data.named_start("rca")] if data.rows_per_feature >= _ROWS_FOR_FISHER else []
    start = rescaled(max((Candidate.tried(A, data) for A in maps), key=lambda c: c.near.purity))
    # At low rank unrelated rows fall close together, so the gap there calls for too large a scale.
    # The prior's own neighbours must end no farther apart than they are under the prior.
    stretch = np.vdot(start @ scatter, start) / max(np.vdot(prior @ scatter, prior), 1e-300)
    return np.asarray(start / np.sqrt(max(1, stretch)))


def descend(
    context: FitContext,
    loss_on: Callable[[Sample], Objective],
    penalty: Penalty,
    start: Array,
    to_components: Callable[[Array], Any],
    loss_floor: float = 1,
) -> Result:
    """L-BFGS on the penalised loss per row. An exact fit has one batch, of all the rows."""
    optimiser, n_rows = QuasiNewton(start.size, nonsmooth=False), len(context.labels)
    patience = patience_for(n_rows, 3 if np.any(penalty.weight) else 5)
    stopping = context.stopping_rule(to_components, loss_floor=loss_floor, patience=patience)
    schedule = BatchSchedule(context.sampler.n_batches, Result(start), stopping)
    for theta, rule in schedule:
        sample = context.sampler.draw()
        count = sample.fraction * n_rows
        objective = PenalizedMean(loss_on(sample), count, penalty.times(sample.fraction))
        schedule.record(minimize(objective, theta, rule, optimiser))
        del objective  # or two batches would be in memory at once
    return schedule.result
