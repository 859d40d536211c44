"""Gaussian coding similarity: Fisher's axes, and how similar rows correlate along each."""

from typing import NamedTuple

import numpy as np

from nearwise._stats.discriminant import Discriminant, pair_discriminant
from nearwise._stats.moments import SufficientStats
from nearwise._stats.optimism import variance_inflation
from nearwise._training.context import LearnedMap
from nearwise._training.statistics import ClosedFormFit
from nearwise._typing import Array

#: The reward for agreeing on something rare rests on the tails, and can make an outlier everyone's
#: neighbour. It is at most half the distance's weight at this many pairs, times their largest ρ.
_TAIL_PAIRS = 150
#: The tails are those of the groups' means, so a group counts as no more pairs than this.
_GROUP_PAIRS = 4


class Odds(NamedTuple):
    """What `coding_similarity` takes, and a constant to add to it."""

    directions: Array
    correlations: Array
    bias: float


def fit_coding(
    stats: SufficientStats, d: int | None, shrinkage: float | None
) -> tuple[ClosedFormFit, Array, Odds]:
    """Also return each axis's correlation, and the terms of the similarity."""
    solution = pair_discriminant(stats, d, shrinkage)
    axes, rho = solution.fisher_axes()
    L = solution.by_signal_to_noise(axes, rho)
    fit = ClosedFormFit(
        LearnedMap(L, solution.basis.mean, solution.basis.std), solution.shrinkage.within
    )
    # A negative correlation is sampling noise, which only the paper's own formula keeps.
    kept = rho if shrinkage == 0 else rho.clip(0)
    if shrinkage is None:
        return fit, kept, _cautious_odds(solution, stats, axes, rho)
    # An axis with ρ = 0 adds two terms that cancel, and only their rounding would remain.
    return fit, kept, Odds(axes * (kept != 0)[:, None], kept, 0.0)


def _cautious_odds(solution: Discriminant, stats: SufficientStats, axes: Array, rho: Array) -> Odds:
    """Odds that tend to FLD's distance as the pairs get fewer, and are even at 0 on new pairs.

    An axis adds b (u² + w²) − a (u − w)². The paper has a = ρ / (2 (1 − ρ²)) and b = a (1 − ρ).
    """
    of_within, of_total = variance_inflation(solution, stats, 1 - rho)
    floored = solution.floored(rho)
    a = floored * axes.any(axis=1) / (2 * (1 + floored) * (1 - rho) * max(1, of_within.max()))
    n_pairs = min(stats.degrees_of_freedom, _GROUP_PAIRS * stats.n_groups)
    evidence = (n_pairs * max(rho[0], 0) / _TAIL_PAIRS) ** 3
    # What the floor adds to an axis is plain distance, and earns no reward.
    ratio = (1 - floored) * rho.clip(0) / floored
    effective = 1 - ratio.clip(max=evidence / (1 + evidence)).clip(1e-15)
    b, residual = a * (1 - effective), (1 - effective) * (1 + effective)

    # A log-likelihood ratio s has E exp(−s / 2) over similar pairs = E exp(s / 2) over the others.
    within = of_within * (1 - rho)
    total = np.maximum(of_total, within)
    logs = np.log1p((2 * a - b) * total) + np.log1p(-(b * total).clip(max=0.5))
    logs -= np.log1p(-(2 * a - b) * within) + np.log1p(b * (2 * total - within))
    bias = float((logs + np.log(residual)).sum() / 2)
    return Odds(axes * np.sqrt(2 * a * residual / effective)[:, None], effective, bias)
