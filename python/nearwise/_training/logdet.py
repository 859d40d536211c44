"""ITML and LSML: a loss on the distances of some pairs, plus the divergence from a prior."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import pdist

from nearwise._linalg.differences import Differences
from nearwise._linalg.products import congruent
from nearwise._losses.common import DistanceLoss
from nearwise._losses.itml import ITMLLoss
from nearwise._losses.lsml import LSMLLoss
from nearwise._optim.descent import follow
from nearwise._optim.stopping import Result
from nearwise._supervision.pairs import Similar
from nearwise._training.context import LearnedMap
from nearwise._training.newton import newton_steps
from nearwise._training.prior_space import PriorSpace
from nearwise._training.rows import LocalRows
from nearwise._training.tuples import ComparedPairs, LabelledPairs, TupleFit
from nearwise._typing import Array, Points

#: With gamma="auto", the loss's weight for each independent difference between similar rows. Both
#: lie in a broad minimum of the error on held-out training rows of the development sets.
_ITML_WEIGHT, _LSML_WEIGHT = 0.05, 10
#: ITML counts at most so many for each dimension. Its own optimum whitens too much for neighbours.
_ITML_ENOUGH = 10


def _minimize(
    space: PriorSpace, differences: Differences, loss: DistanceLoss, fit: TupleFit
) -> tuple[LearnedMap, Result]:
    # Outside the pairs' span the optimum is the prior.
    span = differences.span()

    def to_map(A: Array) -> Array:
        return A if span is None else np.eye(space.width) + congruent(span.T, A - np.eye(len(A)))

    steps = newton_steps(differences if span is None else differences.mapped(span), loss)
    result = follow(steps, replace(fit.stopping_rule(space, to_map), patience=1))
    return space.learned(space.components(to_map(result.x), fit.n_components)), result


def _percentile_bounds(space: PriorSpace, sample: Points) -> Array:
    distances = pdist(space.embed(sample), "sqeuclidean")
    # Rows that differ only where the prior is blind have no distance.
    typical = np.vdot(space.spread, space.spread)
    distances = distances[distances > 1e-20 * typical]
    return np.asarray(np.percentile(distances if len(distances) > 0 else typical, (5, 95)))


def fit_itml(
    rows: LocalRows, known: Similar, fit: TupleFit, gamma: float | None, bounds: Array | None
) -> tuple[LearnedMap, float, Array, Result]:
    """Also return the gamma and the bounds, each chosen here if None."""
    pairs = LabelledPairs.of(rows, known, fit, is_exact=gamma is not None)
    space, differences, is_similar, weights, sample = pairs
    bounds = _percentile_bounds(space, sample) if bounds is None else bounds
    if gamma is None:
        evidence = min(space.degrees_of_freedom, _ITML_ENOUGH * space.width)
        weights = _ITML_WEIGHT * evidence * pairs.balanced_weights()
        gamma = float(weights.mean())
    else:
        weights = gamma * weights
    loss = ITMLLoss(is_similar, np.where(is_similar, bounds[0], bounds[1]), weights)
    learned, result = _minimize(space, differences, loss, fit)
    return learned, gamma, bounds, result


def fit_lsml(
    given: ComparedPairs, fit: TupleFit, gamma: float | None
) -> tuple[LearnedMap, float, Result]:
    """Also return the gamma, which is chosen here if None."""
    space, differences, comparisons, _ = given
    if gamma is None:
        typical = comparisons.weights @ differences.distances[comparisons.far]
        gamma = float(_LSML_WEIGHT * space.degrees_of_freedom / (typical or 1))
    loss = LSMLLoss(comparisons._replace(weights=gamma * comparisons.weights))
    learned, result = _minimize(space, differences, loss, fit)
    return learned, gamma, result
