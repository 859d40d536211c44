"""Fisher's discriminant from pairs: the axes along which similar rows correlate most."""

from nearwise._stats.discriminant import pair_discriminant
from nearwise._stats.moments import SufficientStats
from nearwise._training.context import LearnedMap
from nearwise._training.statistics import ClosedFormFit
from nearwise._typing import Array


def fit_fld(
    stats: SufficientStats, d: int | None, shrinkage: float | None, weighted: bool
) -> tuple[ClosedFormFit, Array]:
    """Also return each axis's correlation."""
    solution = pair_discriminant(stats, d, shrinkage)
    axes, rho = solution.fisher_axes()
    L = solution.by_signal_to_noise(axes, rho) if weighted else axes
    learned = LearnedMap(L, stats.centre, solution.basis.std)
    return ClosedFormFit(learned, solution.shrinkage.within), rho
