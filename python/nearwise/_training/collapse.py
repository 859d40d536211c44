"""Tells when MMC's map, which spends itself on a few axes, finds worse neighbours than none."""

import numpy as np

from nearwise._linalg.eigen import in_coordinates
from nearwise._linalg.points import (
    centred,
    sampled_median,
    times_transposed,
)
from nearwise._stats.discriminant import Discriminant
from nearwise._stats.moments import SufficientStats
from nearwise._supervision.pairs import Similar
from nearwise._training.purity import grouped_sample
from nearwise._typing import Array, Points

#: Neighbours are compared among about this many rows.
_SAMPLE_ROWS = 768
#: So many rows' distances stay in the cache.
_BLOCK = 64
#: One axis can do the work of _STRETCH, and any map that of FEW_AXES.
FEW_AXES, _STRETCH = 5, 3
#: Few axes are enough if similar rows spread along them by less than this fraction of all rows.
_TIGHT = 0.2


def _mistakes(Z: Points, codes: Array) -> Array:
    """Whether each row's nearest neighbour is in another group."""
    Z = Z / (abs(Z).max() or 1)
    half_norms, nearest = (Z * Z).sum(axis=1) / 2, []
    for start in range(0, len(codes), _BLOCK):
        closeness = times_transposed(Z[start : start + _BLOCK], Z)
        closeness -= half_norms
        np.fill_diagonal(closeness[:, start:], -np.inf)
        nearest.append(closeness.argmax(axis=1))
    return np.asarray(codes[np.concatenate(nearest)] != codes)


def _is_worse(learned: Array, plain: Array) -> bool:
    """By a third and two points, and by more than chance in McNemar's test.

    The rows are those that the map was fitted to, so on new ones it would be worse still.
    """
    chance = 2.5 * np.sqrt(np.count_nonzero(learned != plain)) / len(plain)
    return bool(learned.mean() - plain.mean() > max(plain.mean() / 3 + 0.02, chance))


def _effective_rank(variances: Array) -> float:
    shares = variances[variances > 0] / variances.sum()
    return float(np.exp(-shares @ np.log(shares)))


def has_collapsed(
    L: Array, X: Points, known: Similar, stats: SufficientStats, solution: Discriminant | None
) -> bool:
    """`solution` is what a full map started from."""
    rows, codes = grouped_sample(X, known, _SAMPLE_ROWS)
    rows = centred(rows.astype(np.float64), sampled_median(rows))
    plain, learned = (_mistakes(Z, codes) for Z in (rows, times_transposed(rows, L)))
    if _is_worse(learned, plain):
        return True
    dof = stats.degrees_of_freedom
    if solution is None or (plain.mean() < 0.5 and dof > 3 * solution.basis.rank):
        return False
    # An overfitted map looks perfect on its own rows, and pairs from large classes are seldom
    # neighbours. There the map's rank is compared with the number of axes that tell groups apart.
    rho = (1 - solution.eigenvalues[: len(L)]).clip(0)
    n_telling = min(rho.sum() / (rho[0] or 1), stats.n_groups - 1)
    A = solution.basis.from_features(L)
    weights = (in_coordinates(A, solution.vectors @ solution.rotation) ** 2).sum(axis=0)
    is_tight = np.average(solution.eigenvalues, weights=weights) < _TIGHT**2
    rank = _effective_rank((A * A).sum(axis=1))
    return bool(not is_tight and n_telling > max(FEW_AXES, _STRETCH * rank))
