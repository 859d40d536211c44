"""The eigenproblem behind RCA, FLD, coding similarity and MMC's start, and its shrinkage."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from nearwise._linalg.basis import WhitenedBasis
from nearwise._linalg.points import dense, reciprocal
from nearwise._stats.moments import Moments, SufficientStats
from nearwise._typing import Array
from nearwise._validation.arrays import warn

#: A variance within groups below this fraction of the total is taken for none.
_MIN_EIGENVALUE = 1e-12
#: A feature's variance within groups has the features' mean as a prior, worth this many pairs.
_PRIOR_PAIRS = 2
#: Shrunk all the way, the covariance between groups would no longer tell one axis from another.
_MAX_BETWEEN_SHRINKAGE = 0.9


@dataclass(frozen=True)
class Discriminant:
    """The solutions of W v = λ T v, with vᵀTv = 1, smallest λ first.

    T is the total covariance and W the one within groups.
    """

    basis: WhitenedBasis
    #: The vectors v as maps of the whitened coordinates, and the scale for `basis.to_features`.
    vectors: Array
    scale: Array
    eigenvalues: Array
    shrinkage: float
    #: How many of them are wanted. It can pass their number, if the features are dependent.
    n_components: int

    def directions(self) -> Array:
        """The vectors wanted, as rows over the features."""
        return dense(self.basis.to_features(self.vectors[: self.n_components], self.scale))

    def fisher_axes(self) -> tuple[Array, Array]:
        """The same, padded and with fixed signs, and the correlation ρ = 1 − λ along each."""
        rho, found = np.zeros(self.n_components), 1 - self.eigenvalues[: self.n_components]
        # Rounding must not turn a correlation of 0 into a small one.
        rho[: len(found)] = np.where(abs(found) < 1e-12, 0, found.clip(-1 + 1e-12, 1 - 1e-15))
        if rho[0] <= 0:
            warn(
                "Similar rows are no more alike than any others, so the learned metric says "
                "nothing."
            )
        return self.basis.fix_signs(self.directions(), self.n_components), rho


def by_signal_to_noise(axes: Array, rho: Array) -> Array:
    return np.asarray(axes * np.sqrt(rho.clip(0) / (1 - rho))[:, None])


def _oas_shrinkage(correlations: Array, n_features: int, dof: float) -> float:
    """The OAS estimate (Chen, Wiesel, Eldar and Hero, 2010), which needs no second pass."""
    trace, squares = np.trace(correlations), np.vdot(correlations, correlations)
    excess = squares - trace**2 / n_features
    return 1.0 if excess <= 0 else min(1.0, float((squares + trace**2) / ((dof + 1) * excess)))


def _singular(n_flat: int, n_directions: int) -> ValueError:
    return ValueError(
        f"Similar rows do not differ at all along {n_flat} of the data's {n_directions} "
        "directions, so their covariance cannot be inverted. Use shrinkage='auto' or a larger "
        "number, or give more pairs or fewer features."
    )


def _shrinkage_target(stats: SufficientStats, variances: Array, std: Array) -> Array:
    """The variances within groups, each drawn a little towards the mean fraction of the total."""
    typical, dof = (variances * reciprocal(std) ** 2)[std > 0].mean(), stats.degrees_of_freedom
    # In dual form the variances are what is left when sums cancel, and so are never quite 0.
    if not typical > (1e-24 if stats.grouped.dual_basis is None else 1e-14):
        raise ValueError(
            "Every similar pair is one point twice, so nothing shows which differences to ignore."
        )
    pooled = dof * variances.clip(0) + _PRIOR_PAIRS * typical * std**2
    return np.asarray(pooled * (std > 0) / (dof + _PRIOR_PAIRS))


def pair_variances(stats: SufficientStats, shrinkage: float) -> tuple[Array, Array]:
    """For a diagonal metric: the features' std, and their shrunk variances within pairs."""
    pairs = stats.grouped
    std = pairs.feature_std(dof=stats.degrees_of_freedom)
    variances = pairs.diagonal(pairs.half_differences).clip(0)
    variances += shrinkage * (_shrinkage_target(stats, variances, std) - variances)
    if (is_flat := (variances < _MIN_EIGENVALUE * std**2)).any():
        raise _singular(int(is_flat.sum()), int(np.count_nonzero(std)))
    return std, variances


def _shrunk(covariance: Array, shrinkage: float, n_features: int) -> Array:
    result = (1 - shrinkage) * covariance
    result[np.diag_indices(len(result))] += shrinkage * np.trace(covariance) / n_features
    return result


def _solve_shrunk(
    W: Array, T: Array, of_within: float, of_between: float, n_features: int
) -> tuple[Array, Array]:
    """Return the eigenvalues and vectors, with W shrunk by one amount and T − W by another."""
    within = _shrunk(W, of_within, n_features)
    if of_between == of_within:
        eigenvalues, vectors = scipy.linalg.eigh(within, _shrunk(T, of_within, n_features))
        return eigenvalues, vectors
    # This total need not be positive. A ratio under a half would be a correlation under −1.
    ratios, vectors = scipy.linalg.eigh(within + _shrunk(T - W, of_between, n_features), within)
    eigenvalues = 1 / ratios[::-1].clip(0.5)
    return eigenvalues, vectors[:, ::-1] * np.sqrt(eigenvalues)


def solve_discriminant(
    stats: SufficientStats,
    total: Moments,
    within: Array,
    n_components: int | None,
    shrinkage: float | None,
) -> Discriminant:
    """Solve it for `within`, a covariance of `stats.grouped`. A shrinkage of None is estimated.

    Both covariances are shrunk towards one diagonal matrix, each at its own size, so the result
    does not depend on the features' units.
    """
    grouped = stats.grouped
    basis = total.whitened_basis(grouped, stats.degrees_of_freedom)
    n_varying = int(np.count_nonzero(basis.std))
    scale = reciprocal(np.sqrt(_shrinkage_target(stats, grouped.diagonal(within), basis.std)))

    # In the scaled features' principal components, the diagonal matrix is the identity.
    principal = basis.principal_map(scale)
    T = principal @ principal.T
    W = principal @ basis.whitened(within, grouped.dual_basis) @ principal.T
    of_between = _MAX_BETWEEN_SHRINKAGE
    if shrinkage is None:
        # W may be truly diagonal, as after PCA, and shrink wholly while T is well known.
        shrinkage = _oas_shrinkage(W, n_varying, stats.degrees_of_freedom)
        of_between = min(of_between, _oas_shrinkage(T, n_varying, stats.degrees_of_freedom))

    eigenvalues, vectors = _solve_shrunk(W, T, shrinkage, min(shrinkage, of_between), n_varying)
    if eigenvalues[0] < _MIN_EIGENVALUE * min(1, eigenvalues[-1]):
        raise _singular(int((eigenvalues < _MIN_EIGENVALUE).sum()), basis.rank)
    n_components = n_components or basis.default_components(stats.n_rows)
    return Discriminant(basis, vectors.T @ principal, scale, eigenvalues, shrinkage, n_components)


def pair_discriminant(
    stats: SufficientStats, n_components: int | None, shrinkage: float | None
) -> Discriminant:
    """With T the covariance of the paired rows, and W half that of the pairs' differences."""
    pairs = stats.grouped
    return solve_discriminant(stats, pairs, pairs.half_differences, n_components, shrinkage)
