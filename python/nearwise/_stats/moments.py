"""Means and sums of squares of grouped rows, which add up across batches."""

from dataclasses import dataclass, replace

import numpy as np

from nearwise._linalg.basis import WhitenedBasis, feature_std
from nearwise._linalg.points import is_wide, quadratic_forms, stack
from nearwise._linalg.products import matmul
from nearwise._stats.scales import Anova, without_dead_columns
from nearwise._typing import Array, GroupSums, Points
from nearwise._validation.arrays import check_span
from nearwise._validation.state import NUMBER, Field, saved

_BETWEEN, _WITHIN, _UNBIASED = range(3)


@saved(
    "Moments",
    count=NUMBER,
    mean=Field("f", "D"),
    sums=Field(
        "f", "3mm", holds=lambda m: m.dual_basis is not None or len(m.sums.T) == m.mean.size
    ),
    dual_basis=Field("f", "mD", saved_as="basis", may_be_none=True, may_be_sparse=True),
)
@dataclass(frozen=True)
class Moments:
    """Sums over groups g of n_g points with mean m_g and scatter S_g.

    `sums` stacks Σ n_g (m_g − mean)(m_g − mean)ᵀ, Σ S_g and Σ S_g n_g / (n_g − 1). For wide data
    each is kept in dual form, as the M of Bᵀ M B, where B is `dual_basis`: the centred rows
    themselves. Nothing is then D×D, and sparse rows stay sparse.
    """

    count: float
    mean: Array
    sums: Array
    dual_basis: Points | None = None

    @classmethod
    def empty(cls, n_features: int) -> "Moments":
        return cls(0.0, np.zeros(n_features), np.zeros((3, 1, 1)), np.zeros((1, n_features)))

    @classmethod
    def from_sums(cls, sums: GroupSums, origin: Array) -> "Moments":
        count, total, between, within, unbiased = sums
        offset = total / (count or 1)
        stacked = np.stack([between - count * np.outer(offset, offset), within, unbiased])
        return cls(count, origin + offset, stacked)

    @property
    def total(self) -> Array:
        """The covariance of all the points."""
        return np.asarray((self.sums[_BETWEEN] + self.sums[_WITHIN]) / self.count)

    @property
    def variances(self) -> Array:
        """Each feature's."""
        return self.diagonal(self.total) if self.count > 0 else np.zeros(len(self.mean))

    @property
    def within(self) -> Array:
        """The covariance about each group's own mean."""
        return np.asarray(self.sums[_WITHIN] / self.count)

    @property
    def half_differences(self) -> Array:
        """The mean of (x − x′)(x − x′)ᵀ / 2 over the pairs in a group, each point counting once."""
        return np.asarray(self.sums[_UNBIASED] / self.count)

    def diagonal(self, matrix: Array) -> Array:
        """The features' own entries of one of the matrices above."""
        B = self.dual_basis
        return np.diag(matrix).copy() if B is None else quadratic_forms(matrix, B)

    def anova(self, dof: float | None = None) -> Anova:
        """`dof` is the rows less the groups. Give it if rows are weighted, or many are alone."""
        dof = self.count * self._dof_per_row if dof is None else dof
        return Anova(self.variances, self.diagonal(self.within), self.count_groups(dof) - 1, dof)

    def count_groups(self, dof: float) -> float:
        """Pairs may be weighted or share rows, so there the rows' count tells nothing."""
        return dof if np.isclose(self._dof_per_row, 0.5) else max(1, self.count - dof)

    @property
    def _dof_per_row(self) -> float:
        return float(np.trace(self.sums[_WITHIN]) / (np.trace(self.sums[_UNBIASED]) or 1))

    def feature_std(self, grouped: "Moments | None" = None, dof: float | None = None) -> Array:
        """With 0 for constant and dead columns, as the groups here or in `grouped` show them."""
        std = feature_std(self.variances, self.mean)
        return without_dead_columns(std, lambda: (grouped or self).anova(dof))

    def whitened_basis(
        self, grouped: "Moments | None" = None, dof: float | None = None
    ) -> WhitenedBasis:
        return WhitenedBasis(self.mean, self.feature_std(grouped, dof), self.total, self.dual_basis)

    def over(self, rows: Points, origin: Array) -> "Moments":
        """Given the moments of coefficients c, those of the points origin + c @ rows."""
        return Moments(self.count, origin + self.mean @ rows, self._over_features(), rows)

    def as_parts(self, size: int) -> "Moments":
        """Count each group here as a part of one with so many rows."""
        sums = self.sums.copy()
        sums[_UNBIASED] = sums[_WITHIN] * (size / (size - 1))
        return replace(self, sums=sums)

    def __add__(self, other: "Moments") -> "Moments":
        if self.count == 0 or other.count == 0:
            return self if other.count == 0 else other
        if other.dual_basis is not None and self._stays_dual(other.dual_basis):
            both = self._appended(other.sums, other.dual_basis)
        else:
            both = Moments(self.count, self.mean, self._over_features() + other._over_features())
        count, shift = self.count + other.count, other.mean - self.mean
        both = replace(both, count=count, mean=self.mean + shift * (other.count / count))
        weights = np.array([[self.count * (other.count / count)], [0], [0]])
        return both.with_products(shift[None], weights)

    def with_products(self, rows: Array, weights: Array) -> "Moments":
        """Add the rows' outer products to the three sums, with a row of `weights` for each sum."""
        if self._stays_dual(rows):
            return self._appended(np.stack([np.diag(each) for each in weights]), rows)
        extra = np.stack([(rows.T * each) @ rows for each in weights])
        return replace(self, sums=self._over_features() + extra, dual_basis=None)

    def _stays_dual(self, rows: Points) -> bool:
        size = self.sums.shape[1] + rows.shape[0]
        check_span(min(size, len(self.mean)))
        return self.dual_basis is not None and is_wide(size, len(self.mean))

    def _appended(self, sums: Array, dual_basis: Points) -> "Moments":
        old, new = self.sums.shape[1], sums.shape[1]
        both = np.zeros((3, old + new, old + new))
        both[:, :old, :old], both[:, old:, old:] = self.sums, sums
        return replace(self, sums=both, dual_basis=stack([self.dual_basis, dual_basis]))

    def _over_features(self) -> Array:
        B = self.dual_basis
        return self.sums if B is None else np.stack([matmul(B.T, matmul(M, B)) for M in self.sums])


@dataclass(frozen=True)
class PartialMoments:
    """The moments of some rows, where a group may have more rows elsewhere.

    Each part of a group counts as a group until a sum joins it to another part.
    """

    moments: Moments
    #: For each unfinished group: its number, its rows here and in all, and their mean here.
    groups: Array
    seen: Array
    sizes: Array
    means: Array

    def __add__(self, other: "PartialMoments") -> "PartialMoments":
        _, mine, theirs = np.intersect1d(self.groups, other.groups, True, return_indices=True)
        steps, sizes = other.means[theirs] - self.means[mine], self.sizes[mine]
        fractions = other.seen[theirs] / (self.seen[mine] + other.seen[theirs])
        moments = self.moments + other.moments
        if len(mine) > 0:
            # The scatter between two parts of a group moves from the between sum to the within.
            moved = self.seen[mine] * fractions
            weights = np.stack([-moved, moved, moved * sizes / (sizes - 1)])
            moments = moments.with_products(steps, weights)

        seen, means = self.seen.copy(), self.means.copy()
        seen[mine] += other.seen[theirs]
        means[mine] += steps * fractions[:, None]
        is_open = seen < self.sizes
        columns = zip(
            (self.groups, seen, self.sizes, means),
            (other.groups, other.seen, other.sizes, other.means),
            strict=True,
        )
        joined = (np.concatenate([a[is_open], np.delete(b, theirs, axis=0)]) for a, b in columns)
        return PartialMoments(moments, *joined)


@saved(
    "Evidence",
    grouped=Field(Moments),
    ungrouped=Field(Moments, saved_as="loose"),
    n_rows=Field(int),
    degrees_of_freedom=Field(int | float, saved_as="freedom"),
    centre=Field("f", "D"),
)
@dataclass(frozen=True)
class SufficientStats:
    """All that a closed-form learner needs of rows in groups or in pairs."""

    #: The rows that have a similar row, and the others.
    grouped: Moments
    ungrouped: Moments
    n_rows: int
    #: How many independent differences between similar rows there were.
    degrees_of_freedom: float
    centre: Array

    @property
    def n_groups(self) -> float:
        return self.grouped.count_groups(self.degrees_of_freedom)

    def __add__(self, other: "SufficientStats") -> "SufficientStats":
        return SufficientStats(
            self.grouped + other.grouped,
            self.ungrouped + other.ungrouped,
            self.n_rows + other.n_rows,
            self.degrees_of_freedom + other.degrees_of_freedom,
            self.centre,
        )
