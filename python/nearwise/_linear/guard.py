"""The guard against collapse: how much of the plain metric a learner from pairs or tuples keeps.

Pairs are seldom neighbours, so they show which axes part whole groups, and not the detail that
nearest neighbours go by. Nor can they show that a map has lost it. So the guard goes by two things
that they do show: how many they are, and the overlap, which is the share of the rows' spread
under the map that lies within similar pairs.

ITML, LSML, SDML and LFDA learn near a guarded prior, and MMC and SCML mix it back in. FLD and
coding similarity keep Fisher's axes, and give each a least weight. RCA drops no axis.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from nearwise._data.scales import share_a_unit
from nearwise._linalg.algebra import matmul
from nearwise._linear.discriminant import Discriminant
from nearwise._linear.shrinkage import full_rank_share
from nearwise._typing import Array

#: The shares of a plain metric that are tried in the prior.
_PLAIN_SHARES = 0.2, 0.6
#: However many pairs there are, the prior weighs this many times the overlap beside a map of low
#: rank. With much less MMC's neighbours collapse on digits, and more costs it its clusters.
_WEIGHT_PER_OVERLAP = 2.5
#: More of a floor than this dilutes coding similarity's reward, which its clusters rest on.
MAX_CODING_FLOOR = 0.03
#: Beyond this many, the bound on that reward fades. It costs the verification of pairs.
_FEW_DIMENSIONS = 20


def _weighted(solution: Discriminant, axes: Array, eigenvalues: Array) -> Array:
    return solution.by_signal_to_noise(axes, 1 - eigenvalues.clip(1e-15))


def guarded_priors(solution: Discriminant, dof: float) -> Iterator[Array]:
    """Fisher's metric with some of the raw or the scaled features', as maps of u, the safest first.

    With many pairs it keeps only the axes between the groups' means, which loses a class with
    several modes. With few, shrinkage has kept it near the plain metric, and it is the only one.
    """
    fisher = _weighted(solution, matmul(solution.vectors, solution.rotation), solution.eigenvalues)
    if dof > solution.basis.rank:
        std = solution.basis.std
        plains = [solution.basis.orthonormal_map((std > 0) / std.max()), solution.rotation]
        if not share_a_unit(std):
            plains.reverse()
        fisher, *plains = (A / np.linalg.norm(A) for A in (fisher, *plains))
        for plain, share in product(plains, _PLAIN_SHARES):
            stacked = np.vstack([np.sqrt(1 - share) * fisher, np.sqrt(share) * plain])
            yield np.asarray(np.linalg.qr(stacked, mode="r"))
    yield fisher


def unseen_prior(solution: Discriminant) -> Array:
    """The prior's further rows, over the features, for directions that no pair reaches."""
    return _weighted(solution, *solution.unseen_axes())


def prior_share(n_features: int, dof: float, overlap: float, n_axes: float = 1) -> float:
    """The prior's share of the pairs' mean squared distance, beside a map of low rank.

    What the pairs' number asks for goes to each of the prior's `n_axes`.
    """
    doubt = full_rank_share(n_features, dof)
    odds = n_axes * doubt / (1 - doubt) + _WEIGHT_PER_OVERLAP * min(overlap, 1)
    return odds / (1 + odds)


def with_floor(solution: Discriminant, most: float = 1) -> Discriminant:
    """The same, with each axis's correlation drawn far enough towards 1 that it keeps a weight."""
    rho = (1 - solution.eigenvalues).clip(0, 1 - 1e-15)
    # The weak axes, whose correlations are mostly noise, may hold enough already.
    strong = (rho @ rho) / (rho[0] or 1)
    lacking = _WEIGHT_PER_OVERLAP * (1 - rho[0]) * strong - (rho.sum() - strong)
    floor = min(lacking / (1 - rho).sum(), most)
    shrinkage = replace(solution.shrinkage, floor=max(floor, solution.shrinkage.floor))
    return replace(solution, shrinkage=shrinkage)


def max_reward(overlap: float, n_dimensions: int) -> float:
    """The most that coding similarity's reward for a rare value weighs, beside its distance.

    The reward moves each query outwards. Where groups overlap, that takes it past its neighbours,
    unless the dimensions are so many that those are far off too.
    """
    return float(max(1 - overlap, 0) ** (2 * min(1, _FEW_DIMENSIONS / n_dimensions)))
