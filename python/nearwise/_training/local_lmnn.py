"""LMNN with a map for each region: fit one global map, then let the regions' maps part from it."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.cluster import KMeans

from nearwise._linalg.coordinates import apply_map
from nearwise._linalg.eigen import in_coordinates
from nearwise._losses.common import PenalizedMean, Penalty
from nearwise._losses.lmnn import LMNNLoss
from nearwise._optim.descent import minimize_on_working_sets
from nearwise._optim.monitor import Monitor
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Result
from nearwise._training.context import FitContext, LearnedMap
from nearwise._training.lmnn import LMNNSettings, fit_lmnn, stopping_rule
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array, Indices, Seed
from nearwise._validation.arrays import check_memory
from nearwise._validation.labels import encode_labels
from nearwise._validation.parameters import check_seed


def fit_local_lmnn(
    context: FitContext,
    settings: LMNNSettings,
    regions: Indices | int,
    alpha: float,
    previous: Array | None,
    seed: Seed,
) -> tuple[LearnedMap, Indices, Array, Result]:
    """Also return the regions and targets. `regions` are each row's, or a number for each class."""
    shared = fit_lmnn(replace(context, monitor=Monitor()), settings)
    data, preconditioner, prior = shared.data, shared.setup.preconditioner, shared.result.x
    if isinstance(regions, int):
        regions = _split_classes(context, data, regions, seed)
    n_regions, n_rows = int(regions.max()) + 1, len(regions)
    size = n_regions, len(prior) * (n_rows + 30 * prior.shape[1])
    check_memory("The regions' embeddings", size, 8, "Use fewer regions.")

    if previous is None:
        start = np.array(np.broadcast_to(prior, (n_regions, *prior.shape)))
    elif previous.shape != (n_regions, *shared.learned.components.shape):
        raise ValueError("warm_start needs the last fit's regions, components and features.")
    else:
        # Components are stored rotated. Procrustes turns each back towards the global map.
        maps = (data.basis.from_features(L[: len(prior)]) for L in previous)
        start = np.stack([in_coordinates(A, preconditioner) for A in maps])
        left, _, right = np.linalg.svd(prior @ start.transpose(0, 2, 1))
        start = left @ right @ start

    def to_components(thetas: Array) -> Array:
        return np.stack([shared.to_components(theta) for theta in thetas])

    kind = partial(LMNNLoss, push_weight=settings.push_weight, regions=regions[data.distinct.kept])
    loss = shared.setup.rows.loss(kind, None, data.labels.codes, shared.targets)
    # The regions share out the global map's own penalty, and each is also tied to that map.
    penalised = PenalizedMean(loss, 1, shared.setup.penalty.times(1 / n_regions))
    objective = PenalizedMean(penalised, len(data.labels), Penalty(alpha, prior))
    rule, optimiser = stopping_rule(context, to_components), QuasiNewton(start.size, nonsmooth=True)
    result = minimize_on_working_sets(objective, loss, start, rule, optimiser)
    targets = data.distinct.targets_in_X(shared.targets)
    return data.learned(to_components(result.x)), regions, targets, result


def _split_classes(context: FitContext, data: TrainingSet, count: int, seed: Seed) -> Indices:
    """By k-means on the standardised features: the global map may have merged a class's modes."""
    codes, means_seed = context.labels.codes, int(check_seed(seed).integers(2**31))
    if count == 1:
        return codes
    regions = codes.astype(np.int64) * count
    standardising = np.diag(np.sqrt(data.basis.variances)) @ data.basis.whitening
    for code in range(context.labels.n_classes):
        members = np.flatnonzero(codes == code)
        points = apply_map(context.rows.take(members), data.centre, standardising, np.float32)
        distinct = len(np.unique(points, axis=0))
        means = KMeans(min(count, distinct), n_init=3, random_state=means_seed)
        regions[members] += means.fit_predict(points)
    return encode_labels(regions, None)[1]
