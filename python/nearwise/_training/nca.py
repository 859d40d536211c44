"""NCA: choose a prior metric, take the start and the penalty from it, and descend."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearwise._linalg.coordinates import Coordinates, coordinates, diagonal_map
from nearwise._linalg.eigen import descending_eigh, in_coordinates
from nearwise._linalg.points import reciprocal, sampled_median
from nearwise._losses.common import PenalizedMean
from nearwise._losses.nca import NCALoss
from nearwise._optim.batches import BatchSchedule
from nearwise._optim.descent import minimize
from nearwise._optim.quasi_newton import Objective, QuasiNewton
from nearwise._optim.stopping import Result, patience_for
from nearwise._search.neighbors import Neighborhoods
from nearwise._stats.outliers import robust_std
from nearwise._supervision.labels import Labels
from nearwise._supervision.sampling import ALL_ROWS, Sample
from nearwise._training.context import FitContext, LearnedMap
from nearwise._training.rows import LocalRows, neighborhoods, project
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array

# These three were chosen on the accuracy suite, where the error is flat for a factor of 2 around.
#: At the start, the tenth neighbour is typically this much farther than the first, squared.
_START_GAP = 3.0
_PENALTY_FACTOR = 4.0
#: Whitening is fitted to the labels, so it must raise the purity by this much to be chosen.
_WHITENING_HANDICAP = 0.01

_RIDGE = 1e-2


def fit_nca(
    context: FitContext, loss: str, alpha: float | None
) -> tuple[LearnedMap, float, Result]:
    """Also return alpha, which weighs the map's squared norm as a map of the prior's space."""
    data = TrainingSet(context)
    chosen, scale = _choose_prior(data)
    prior = chosen.rescaled
    alpha = _default_alpha(data.labels, chosen.near) if alpha is None else alpha
    scatter = data.pair_scatter(*chosen.near.pairs)
    start = _choose_start(data, context.init, prior, scatter)

    # The loss's Hessian is about the scatter of the neighbours' differences, so that is whitened.
    variances, directions = descending_eigh(prior @ scatter @ prior.T)
    ridge = _RIDGE * max(variances.mean(), 1e-2 / len(prior)) + alpha / len(data.labels)
    curvature = variances.clip(0) + ridge
    preconditioner = directions @ prior / np.sqrt(curvature)[:, None]
    penalty = np.diag(alpha / curvature) if alpha else 0

    def loss_on(sample: Sample) -> Any:
        rows, labels = data.preconditioned(preconditioner, sample), data.labels.subset(sample.rows)
        return rows.loss(NCALoss, sample.anchors, labels.codes, loss, context.stopping.tol)

    def to_components(theta: Array) -> Array:
        return data.to_components(theta @ preconditioner, scale)

    start = in_coordinates(start, preconditioner)
    result = _descend(context, loss_on, penalty, start, to_components)
    return data.learned(to_components(result.x)), alpha, result


def fit_diagonal_nca(
    context: FitContext, loss: str, alpha: float | None
) -> tuple[LearnedMap, float, Result]:
    """The prior is the standardised features, and nothing larger than X is ever made."""
    rows, init, engine = context.rows, context.init, context.rows.engine
    X = rows.take(ALL_ROWS.rows)
    centre = sampled_median(X)
    std, outliers = robust_std(X, centre)
    labels = context.labels.isolate(outliers)

    def scaled_rows(sample: Sample, scale: Array) -> Coordinates:
        return coordinates(rows.take(sample.rows), centre, scale, context.dtype, engine)

    pilot = context.sampler.draw()
    standardised = scaled_rows(pilot, reciprocal(std)).project(np.ones(len(std)))
    near = neighborhoods(LocalRows(standardised, engine), labels.subset(pilot.rows))
    del standardised
    prior = reciprocal(std) * np.sqrt(_START_GAP / (near.gap or len(std)))
    alpha = _default_alpha(labels, near) if alpha is None else alpha
    start = (prior > 0) * 1.0 if isinstance(init, str) else init * reciprocal(prior)
    if not start.any():
        raise ValueError("init maps every row of X to one point, where no fit can start.")

    def loss_on(sample: Sample) -> NCALoss:
        scaled, codes = scaled_rows(sample, prior), labels.subset(sample.rows).codes
        return NCALoss(scaled, sample.anchors, codes, loss, context.stopping.tol)

    def to_components(weights: Array) -> Any:
        return diagonal_map(abs(weights) * prior, std, context.n_components)

    result = _descend(context, loss_on, alpha, start, to_components)
    return LearnedMap(to_components(result.x), centre, std), alpha, result


class _Candidate(NamedTuple):
    """A map of the whitened coordinates, and the pilot rows' neighbourhoods under it."""

    A: Array
    near: Neighborhoods

    @classmethod
    def tried(cls, A: Array, data: TrainingSet) -> "_Candidate":
        return cls(A, neighborhoods(project(data.whitened, A), data.pilot_labels))

    @property
    def rescaled(self) -> Array:
        """The map at the scale where each row has a handful of likely neighbours."""
        gap = self.near.gap or float(np.vdot(self.A, self.A))
        return np.asarray(self.A * np.sqrt(_START_GAP / gap))


def _choose_prior(data: TrainingSet) -> tuple[_Candidate, Array]:
    """Return the plain metric with the purest neighbourhoods, and the features' scale under it.

    It is the raw features, the standardised ones, or the better of those with the variation
    within classes whitened halfway.
    """
    scales = (data.raw_scale, data.basis.inverse_std)
    plain = [_Candidate.tried(data.basis.principal_map(scale), data) for scale in scales]
    better = int(plain[1].near.purity > plain[0].near.purity)
    prior = plain[better]

    variances, directions = descending_eigh(prior.A @ data.within_classes @ prior.A.T)
    if variances[0] > 0:
        dof = max(1, len(data.labels) - data.labels.n_classes)
        ridge = (min(1, data.basis.rank / dof) ** 2 + 1e-4) * variances.mean()
        A = directions @ prior.A / (variances.clip(0) + ridge)[:, None] ** 0.25
        whitened = _Candidate.tried(A / np.linalg.norm(A), data)
        if whitened.near.purity > prior.near.purity + _WHITENING_HANDICAP:
            prior = whitened
    return prior, scales[better]


def _default_alpha(labels: Labels, near: Neighborhoods) -> float:
    """It follows the gradient's noise, which is the root of the wrong neighbours in a class."""
    mistakes = max(1.0, (1 - near.purity) * len(labels))
    return float(_PENALTY_FACTOR * np.sqrt(mistakes / labels.n_classes))


def _choose_start(data: TrainingSet, init: str | Array, prior: Array, scatter: Array) -> Array:
    """For "auto" it is the prior, or when reducing the purer of its leading axes and Fisher's."""
    if not isinstance(init, str):
        return data.basis.from_features(init)
    if init != "auto":
        maps = [data.named_start(init)]
    elif data.rank == len(prior):
        return prior
    else:
        maps = [descending_eigh(prior @ prior.T)[1][: data.rank] @ prior, data.named_start("rca")]
    start = max((_Candidate.tried(A, data) for A in maps), key=lambda c: c.near.purity).rescaled
    # At low rank unrelated rows fall close together, so the gap there calls for too large a scale.
    # The prior's own neighbours must end no farther apart than they are under the prior.
    stretch = np.vdot(start @ scatter, start) / max(np.vdot(prior @ scatter, prior), 1e-300)
    return np.asarray(start / np.sqrt(max(1, stretch)))


def _descend(
    context: FitContext,
    loss_on: Callable[[Sample], Objective],
    penalty: Array | float,
    start: Array,
    to_components: Callable[[Array], Any],
) -> Result:
    """L-BFGS on the penalised loss per row. An exact fit has one batch, of all the rows."""
    optimiser, n_rows = QuasiNewton(start.size, nonsmooth=False), len(context.labels)
    patience = patience_for(n_rows, 3 if np.any(penalty) else 5)
    stopping = context.stopping_rule(to_components, loss_floor=1, patience=patience)
    schedule = BatchSchedule(context.sampler.n_batches, Result(start), stopping)
    for theta, rule in schedule:
        sample = context.sampler.draw()
        count, weight = sample.fraction * n_rows, sample.fraction * penalty
        objective = PenalizedMean(loss_on(sample), count, weight)
        schedule.record(minimize(objective, theta, rule, optimiser))
        del objective  # or two batches would be in memory at once
    return schedule.result
