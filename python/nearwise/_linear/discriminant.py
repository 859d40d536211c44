"""The eigenproblem behind RCA, FLD, coding similarity and MMC's start."""

from dataclasses import dataclass

import numpy as np

from nearwise._base.warnings import warn
from nearwise._data.moments import Moments, SufficientStats
from nearwise._linalg.algebra import congruent, matmul
from nearwise._linalg.basis import WhitenedBasis
from nearwise._linalg.points import dense, reciprocal
from nearwise._linear.shrinkage import Shrinkage, diagonal_target, for_whitening, plainer_target
from nearwise._typing import Array

#: A variance within groups below this fraction of the total is taken for none.
_MIN_EIGENVALUE = 1e-12
#: Up to this many features, a map is square by default if it needs that to keep the prior.
_MAX_SQUARE_FEATURES = 2048
#: A shrinkage under this is as good as none.
_MIN_EFFECTIVE_SHRINKAGE = 0.01


@dataclass(frozen=True)
class Discriminant:
    """The solutions of W v = λ T v, with vᵀTv = 1, smallest λ first.

    T is the total covariance and W the one within groups.
    """

    basis: WhitenedBasis
    #: The features' scale, and the map of u to orthonormal coordinates of the scaled features.
    scale: Array
    rotation: Array
    #: In those coordinates: the covariances before shrinkage, and the vectors v as rows.
    W: Array
    T: Array
    vectors: Array
    eigenvalues: Array
    shrinkage: Shrinkage
    #: How many axes are wanted, and how many of them lie where the rows were too few to reach.
    n_components: int
    n_unseen: int

    def axes(self) -> tuple[Array, Array]:
        """Those wanted, as rows over the features, and their λ. Dependent features leave fewer."""
        wanted = slice(self.n_components)
        axes = dense(
            self.basis.to_features(matmul(self.vectors[wanted], self.rotation), self.scale)
        )
        if self.n_unseen == 0:
            return axes, self.eigenvalues[wanted]
        unseen, eigenvalues = self.unseen_axes()
        eigenvalues = np.append(self.eigenvalues, eigenvalues)
        order = np.argsort(eigenvalues, kind="stable")
        return np.vstack([axes, unseen])[order], eigenvalues[order]

    def unseen_axes(self) -> tuple[Array, Array]:
        """Those of them that lie outside the rows' span."""
        if self.n_unseen == 0:
            return np.empty((0, len(self.scale))), np.empty(0)
        eigenvalue, length = self.shrinkage.unseen(self.W, self.T)
        axes = length * self.basis.complement(self.scale)[: self.n_unseen]
        return axes, np.full(self.n_unseen, eigenvalue)

    def fisher_axes(self) -> tuple[Array, Array]:
        """The same, padded and with fixed signs, and the correlation ρ = 1 − λ along each."""
        axes, eigenvalues = self.axes()
        rho, found = np.zeros(self.n_components), 1 - eigenvalues
        # Rounding must not turn a correlation of 0 into a small one.
        rho[: len(found)] = np.where(abs(found) < 1e-12, 0, found.clip(-1 + 1e-12, 1 - 1e-15))
        if rho[0] <= 0:
            warn("Similar rows are no more alike than any others, so nothing is learned from them.")
        return self.basis.fix_signs(axes, self.n_components), rho

    def floored(self, rho: Array) -> Array:
        """Correlations without the negative ones, which are noise, and drawn towards 1."""
        return np.asarray(rho.clip(0) + self.shrinkage.floor * (1 - rho.clip(0)))

    def by_signal_to_noise(self, axes: Array, rho: Array) -> Array:
        return np.asarray(axes * np.sqrt(self.floored(rho) / (1 - rho))[:, None])


def _singular(n_flat: int, n_directions: int) -> ValueError:
    return ValueError(
        f"Similar rows do not differ at all along {n_flat} of the data's {n_directions} "
        "directions, so their covariance cannot be inverted. Use shrinkage='auto' or a larger "
        "number, or give more pairs or fewer features."
    )


def pair_variances(stats: SufficientStats, shrinkage: float) -> tuple[Array, Array]:
    """For a diagonal metric: the features' std, and their shrunk variances within pairs."""
    pairs = stats.grouped
    std = pairs.feature_std(dof=stats.degrees_of_freedom)
    variances = pairs.diagonal(pairs.half_differences).clip(0)
    variances += shrinkage * (diagonal_target(stats, variances, std) - variances)
    if (is_flat := (variances < _MIN_EIGENVALUE * std**2)).any():
        raise _singular(int(is_flat.sum()), int(np.count_nonzero(std)))
    return std, variances


def _count_axes(
    stats: SufficientStats, basis: WhitenedBasis, n_components: int | None, has_prior: bool
) -> tuple[int, int]:
    """Return `n_components` and `n_unseen`."""
    dof, n_features = stats.degrees_of_freedom, len(basis.std)
    n_missed = int(np.count_nonzero(basis.std)) - basis.rank if has_prior else 0
    # With more differences than directions, those that are missing are missing from all rows.
    n_missed *= dof <= basis.rank
    # Classes are searched among their own rows, which the span holds. Pairs stand for new ones.
    if (
        n_components is None
        and n_missed
        and 2 * dof <= stats.n_rows
        and n_features <= _MAX_SQUARE_FEATURES
    ):
        n_components = n_features
    n_components = n_components or basis.default_components(stats.n_rows)
    return n_components, int(np.clip(n_components - basis.rank, 0, n_missed))


def solve_discriminant(
    stats: SufficientStats,
    total: Moments,
    within: Array,
    n_components: int | None,
    amount: float | None,
    whitens: bool = False,
) -> Discriminant:
    """Solve it for `within`, a covariance of `stats.grouped`. An amount of None is estimated.

    Both covariances are shrunk by that amount towards one diagonal matrix, each at its own size.
    The plain metric is a prior only if the amount is estimated. A map that `whitens` weighs all
    its axes alike, and may need more.
    """
    grouped, dof = stats.grouped, stats.degrees_of_freedom
    basis = total.whitened_basis(grouped, dof)
    n_varying = int(np.count_nonzero(basis.std))
    target = diagonal_target(stats, grouped.diagonal(within), basis.std)
    if has_prior := amount is None:
        target = plainer_target(stats, target, basis.std)

    # In orthonormal coordinates of the scaled features, the diagonal matrix is the identity.
    # Principal ones cost more, but keep their digits where nothing is shrunk.
    scale = reciprocal(np.sqrt(target))
    rotation = basis.orthonormal_map(scale) if amount is None else basis.principal_map(scale)
    T = matmul(rotation, rotation.T)
    W = congruent(rotation, basis.whitened(within, grouped.dual_basis))
    if amount is None:
        shrinkage = Shrinkage.estimated(W, T, n_varying, dof)
        if whitens and (n_components or n_varying) >= basis.rank:
            shrinkage = for_whitening(W, T, shrinkage, stats)
    else:
        shrinkage = Shrinkage.given(amount, n_varying)

    eigenvalues, vectors = shrinkage.solve(W, T)
    if eigenvalues[0] < _MIN_EIGENVALUE * min(1, eigenvalues[-1]):
        raise _singular(int((eigenvalues < _MIN_EIGENVALUE).sum()), basis.rank)
    # Unshrunk, a third of the directions are lost to noise at three differences for each.
    if amount is not None and amount < _MIN_EFFECTIVE_SHRINKAGE and dof < 3 * (basis.rank - 3):
        warn(
            f"With shrinkage={amount:g}, {dof:.0f} differences between similar rows are too few "
            f"for {basis.rank} directions, and the metric may be far worse than none on new rows. "
            "Use shrinkage='auto', or give more pairs or fewer features."
        )
    counts = _count_axes(stats, basis, n_components, has_prior)
    return Discriminant(basis, scale, rotation, W, T, vectors, eigenvalues, shrinkage, *counts)


def pair_discriminant(
    stats: SufficientStats, n_components: int | None, amount: float | None
) -> Discriminant:
    """With T the covariance of the paired rows, and W half that of the pairs' differences."""
    pairs = stats.grouped
    return solve_discriminant(stats, pairs, pairs.half_differences, n_components, amount)
