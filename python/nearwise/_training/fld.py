"""Fisher's discriminant from pairs: the axes along which similar rows correlate most."""

from nearwise._stats.discriminant import by_signal_to_noise, pair_discriminant
from nearwise._stats.moments import SufficientStats
from nearwise._supervision.pairs import Similar
from nearwise._training.context import LearnedMap
from nearwise._training.rows import Rows
from nearwise._training.statistics import ClosedFormFit, sufficient_stats
from nearwise._typing import Array


def fit_fld(
    rows: Rows,
    known: Similar,
    seen: SufficientStats | None,
    d: int | None,
    shrinkage: float | None,
    weighted: bool,
) -> tuple[ClosedFormFit, Array]:
    """Also return each axis's correlation."""
    stats = sufficient_stats(rows, known, seen)
    solution = pair_discriminant(stats, d, shrinkage)
    axes, rho = solution.fisher_axes()
    L = by_signal_to_noise(axes, rho) if weighted else axes
    learned = LearnedMap(L, stats.centre, solution.basis.std)
    return ClosedFormFit(learned, solution.shrinkage, stats), rho
