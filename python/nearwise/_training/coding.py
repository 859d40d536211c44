"""Gaussian coding similarity: Fisher's axes, and how similar rows correlate along each."""

from nearwise._stats.discriminant import by_signal_to_noise, pair_discriminant
from nearwise._stats.moments import SufficientStats
from nearwise._supervision.pairs import Similar
from nearwise._training.context import LearnedMap
from nearwise._training.rows import Rows
from nearwise._training.statistics import ClosedFormFit, sufficient_stats
from nearwise._typing import Array


def fit_coding(
    rows: Rows, known: Similar, seen: SufficientStats | None, d: int | None, shrinkage: float | None
) -> tuple[ClosedFormFit, Array, Array]:
    """Also return the directions and correlations that `coding_similarity` takes."""
    stats = sufficient_stats(rows, known, seen)
    solution = pair_discriminant(stats, d, shrinkage)
    axes, rho = solution.fisher_axes()
    # A negative correlation is sampling noise, which only the paper's own formula keeps.
    rho = rho if shrinkage == 0 else rho.clip(0)
    learned = LearnedMap(by_signal_to_noise(axes, rho), solution.basis.mean, solution.basis.std)
    # An axis with ρ = 0 adds two terms that cancel, and only their rounding would remain.
    return ClosedFormFit(learned, solution.shrinkage, stats), axes * (rho != 0)[:, None], rho
