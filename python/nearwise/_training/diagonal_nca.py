"""NCA that only weighs the features. Nothing larger than X is ever made."""

from functools import partial
from typing import Any

import numpy as np

from nearwise._linalg.coordinates import Coordinates, coordinates, diagonal_map
from nearwise._linalg.points import reciprocal, sampled_median
from nearwise._losses.common import Penalty
from nearwise._losses.nca import NCALoss
from nearwise._search.neighbors import Neighborhoods
from nearwise._stats.outliers import robust_std
from nearwise._supervision.sampling import ALL_ROWS, Sample
from nearwise._training.context import FitContext, LearnedMap
from nearwise._training.duplicates import restricted, rows_to_keep
from nearwise._training.nca import NCAFit, descend, warn_if_vanished
from nearwise._training.penalty_path import Step, scale_path, validate_path
from nearwise._training.prior import diagonal_scarcity, is_clearly_purer, start_size
from nearwise._training.rows import LocalRows, neighborhoods
from nearwise._training.training_set import warn_if_underdetermined
from nearwise._typing import Array

#: There are few parameters to overfit with, and features of no use should reach a weight of 0.
_PATH = (Step(0.4, 0.0), Step(2.0, 0.2))


def fit_diagonal_nca(context: FitContext, log_floor: float, alpha: float | None) -> NCAFit:
    """The prior is the standardised features, or for an alpha of None perhaps the raw ones."""
    init, engine, X = context.init, context.rows.engine, context.rows.take(ALL_ROWS.rows)
    centre = sampled_median(X)
    std, outliers = robust_std(X, centre, context.labels.codes)
    labels, is_varying = context.labels.isolate(outliers), (std > 0) * 1.0
    if alpha == 0:
        warn_if_underdetermined(labels, int(is_varying.sum()))
    if distinct := rows_to_keep(context, centre, std, alpha):
        context, labels = restricted(context, distinct), labels.subset(distinct.kept)
    pilot = context.sampler.draw()

    def scaled_rows(some: Any, scale: Array) -> Coordinates:
        return coordinates(context.rows.take(some), centre, scale, context.dtype, engine)

    def near_under(scale: Array) -> Neighborhoods:
        Z = scaled_rows(pilot.rows, scale).project(np.ones(len(std)))
        return neighborhoods(LocalRows(Z, engine), labels.subset(pilot.rows))

    scale, raw_scale = reciprocal(std), is_varying / std.max()
    near = near_under(scale)
    if alpha is None and not is_clearly_purer(near, raw := near_under(raw_scale)):
        scale, near = raw_scale, raw
    prior = scale * start_size(near, len(std))
    start = is_varying if isinstance(init, str) else init * reciprocal(prior)
    if not start.any():
        raise ValueError("init maps every row of X to one point, where no fit can start.")

    path = scale_path(_PATH, labels, near, diagonal_scarcity(labels, std), alpha)
    penalties = [Penalty(step.alpha, step.keep * is_varying) for step in path]

    def loss_on(sample: Sample) -> NCALoss:
        scaled, codes = scaled_rows(sample.rows, prior), labels.subset(sample.rows).codes
        return NCALoss(scaled, sample.anchors, codes, log_floor, context.stopping.tol)

    def to_components(weights: Array) -> Any:
        return diagonal_map(abs(weights) * prior, std, context.n_components)

    under_prior = partial(scaled_rows, scale=prior)
    best = validate_path(context, labels, under_prior, log_floor, penalties, is_varying)
    result = descend(context, loss_on, penalties[best], start, to_components)
    if alpha:
        warn_if_vanished(result.x, is_varying)
    learned = LearnedMap(to_components(result.x), centre, std)
    return NCAFit(learned, path[best].alpha, context.sampler.batch_size, result)
