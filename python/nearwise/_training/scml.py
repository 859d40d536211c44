"""SCML: a metric that is a weighted sum of fixed directions, with few weights above 0.

Its linear programme is solved by quasi-Newton steps on a smoothed hinge, which is sharpened in
stages until it differs little from the true one.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from nearwise._linalg.differences import Differences
from nearwise._linalg.points import reciprocal
from nearwise._losses.scml import SCMLLoss
from nearwise._optim.descent import minimize
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Result, Stop, Stopping
from nearwise._stats.shrinkage import full_rank_share
from nearwise._training.context import LearnedMap
from nearwise._training.scml_basis import difference_basis, fisher_basis
from nearwise._training.tuples import ComparedPairs, TupleFit
from nearwise._typing import Array
from nearwise._validation.arrays import check_memory, warn

#: By default the basis has this many directions for each dimension, within these bounds.
_PER_DIMENSION, _MIN_BASIS, _MAX_BASIS = 20, 100, 1000
#: Each stage divides the smoothing by this.
_SHARPENING = 4
#: With beta="auto": the penalty on a direction's mean squared distance, as a number of misplaced
#: rows, and the least share of the metric that is the prior's.
_PENALTY, _PRIOR_SHARE = 4, 0.2


def _basis(given: ComparedPairs, fit: TupleFit, basis: str | Array, count: int | None) -> Array:
    """An array is over the features. Named directions have unit length under the prior."""
    space, differences, comparisons, labelled = given
    if not isinstance(basis, str):
        return basis
    count = count or min(max(_PER_DIMENSION * space.width, _MIN_BASIS), _MAX_BASIS)
    check_memory("The basis", (count, space.width), 64, "Use a smaller n_basis.")
    found = np.empty(0)
    if labelled is not None and basis != "differences":
        found = fisher_basis(labelled[0], labelled[1].codes, count, fit.random, space.engine)
    # Classes with one mean in every region have no Fisher's axes.
    if not found.any():
        found = difference_basis(differences, comparisons, count, fit.random)
    return np.asarray(found * reciprocal(np.linalg.norm(found, axis=1))[:, None])


def _sharpen(loss: SCMLLoss, start: Array, stopping: Stopping) -> Result:
    """The curve holds the smoothed loss, which is above the true one and falls at each stage."""
    optimiser, result, smoothing = QuasiNewton(start.size, nonsmooth=False), Result(start), 1.0
    while True:
        rest = replace(stopping, max_iter=stopping.max_iter - result.n_iter)
        stage = minimize(partial(loss, smoothing=smoothing), result.x, rest, optimiser)
        result = stage._replace(curve=[*(result.curve or stage.curve[:1]), *stage.curve[1:]])
        excess = stage.curve[-1] - loss.exact(stage.x)
        is_sharp = stopping.is_negligible(excess, stage.curve[-1]) or smoothing < 1e-9
        if is_sharp or stage.stop != Stop.CONVERGED:
            return result
        smoothing /= _SHARPENING


def fit_scml(
    given: ComparedPairs, fit: TupleFit, beta: float | None, basis: str | Array, count: int | None
) -> tuple[LearnedMap, Result]:
    """A beta of None is chosen here, and then some of the prior is kept too."""
    space, differences, comparisons, _ = given
    directions, n_pairs = _basis(given, fit, basis, count), len(differences.distances)

    # The descent is on standardised coordinates, and on directions that each part pairs alike.
    scatter = differences.scatter(np.full(n_pairs, 1 / n_pairs))
    std = np.sqrt(np.diag(scatter).clip(0))
    variances = Differences(directions, space.engine).forms(scatter)
    rounding = 1e-14 * directions**2 @ std.clip(1e-6 * std.max()) ** 2
    if not (is_useful := variances > rounding).any():
        raise ValueError("The rows do not differ along any direction of the basis.")
    variances = variances[is_useful]
    directions = directions[is_useful] / np.sqrt(variances)[:, None]

    dof = space.degrees_of_freedom
    costs = np.full(len(variances), _PENALTY / dof) if beta is None else beta / variances
    # With none, separable comparisons would have no optimum, and their gradient would underflow.
    costs = costs.clip(1e-14)
    standardised = differences.mapped(np.diag(reciprocal(std)))
    rescaled = Differences(directions * std, space.engine)
    loss = SCMLLoss(standardised, comparisons, rescaled, costs, space.engine)
    share = _PRIOR_SHARE + (1 - _PRIOR_SHARE) * full_rank_share(space.width, dof)

    def to_map(theta: Array) -> Array:
        A = theta[:, None] * directions
        if beta is None:
            prior = np.eye(space.width) * np.sqrt(share / (std @ std))
            A = np.vstack([A * np.sqrt((1 - share) / (theta @ theta or 1)), prior])
        return np.asarray(np.linalg.qr(A, mode="r"))

    start = (len(costs) * (1 + costs)) ** -0.5
    result = _sharpen(loss, start, replace(fit.stopping_rule(space, to_map), patience=10))
    if beta is not None and result.stop == Stop.CONVERGED and loss.exact(result.x) > 0.999:
        warn(
            f"With beta={beta:g}, SCML's metric does no better than none. Lower it, or use 'auto'."
        )
    return space.learned(space.components(to_map(result.x), fit.n_components)), result
