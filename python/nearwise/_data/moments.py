"""Means and sums of squares of grouped rows, which add up across batches."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
from scipy.sparse import issparse

from nearwise._base.arrays import check_span
from nearwise._base.state import NUMBER, Field, saved
from nearwise._data.scales import Anova, without_dead_columns
from nearwise._engine import Engine
from nearwise._linalg.algebra import matmul
from nearwise._linalg.basis import WhitenedBasis, feature_std
from nearwise._linalg.points import centred, dense, is_wide, quadratic_forms, sampled_median, stack
from nearwise._typing import Array, GroupSums, Indices, Points

_BETWEEN, _WITHIN, _UNBIASED = range(3)
#: Rows that must be copied go in batches of this many values, or of D² if that is more.
_BATCH_VALUES = 2**20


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
    themselves, or after `load` a rotated factor. Nothing is then D×D, and sparse rows stay sparse.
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

    def ungrouped(self) -> "Moments":
        """The same points, each as a group of one."""
        sums = np.zeros_like(self.sums)
        sums[_BETWEEN] = self.sums[_BETWEEN] + self.sums[_WITHIN]
        return replace(self, sums=sums)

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
    #: A point near the rows: about the first batch's mean.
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


def _batches(n_rows: int, n_features: int) -> list[slice]:
    step = max(_BATCH_VALUES // n_features, n_features)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _bounds(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def list_groups(groups: Indices, min_size: int = 2) -> tuple[Indices, Array]:
    """The members and bounds of the groups with enough rows, equal sizes together."""
    sizes = np.bincount(groups + 1)
    sizes[0] = 0
    kept = np.flatnonzero(sizes >= min_size)
    kept = kept[np.argsort(sizes[kept], kind="stable")]
    ranks = np.full(len(sizes), len(kept), np.int64)
    ranks[kept] = np.arange(len(kept))
    bounds = _bounds(sizes[kept])
    # One sort of packed keys is several times faster than a stable argsort.
    keys = np.sort(ranks[groups + 1] << 32 | np.arange(len(groups)))
    return (keys[: bounds[-1]] & 0xFFFFFFFF).astype(np.int32), bounds


def group_moments(X: Points, members: Indices, bounds: Array, engine: Engine) -> Moments:
    """The moments of the groups members[bounds[g]:bounds[g + 1]]."""
    count, n_features = len(members), X.shape[1]
    if count == 0:
        return Moments.empty(n_features)
    check_span(min(count, n_features))
    origin = sampled_median(X)
    if is_wide(count, n_features):
        dual = group_moments(np.eye(count), np.arange(count, dtype=np.int32), bounds, engine)
        return dual.over(centred(X[members], origin), origin)
    if not issparse(X):
        sums = engine.core.group_sums(X, members, bounds, origin, engine.threads)
        return Moments.from_sums(sums, origin)

    sizes = np.diff(bounds)
    groups = np.arange(len(sizes)).repeat(sizes)
    parts = (
        _part_moments(dense(X[members[some]]), groups[some], sizes[groups[some]], engine)
        for some in _batches(count, n_features)
    )
    return reduce(add, parts).moments


def block_moments(X: Points, groups: Array, sizes: Array, engine: Engine) -> PartialMoments:
    """The moments of a block's groups, skipping −1.

    Group g has sizes[g] rows in all the blocks. Any past the end of `sizes` is whole here.
    """
    groups, none = groups.astype(np.int32, copy=False), sizes[:0]
    if len(sizes) > 0:
        seen = np.bincount(groups + 1, minlength=1 + len(sizes))[1:]
        sizes = np.concatenate([sizes, seen[len(sizes) :]])
        if ((seen > 0) & (seen < sizes)).any():
            return _part_moments(X, groups, sizes[groups], engine)
    moments = group_moments(X, *list_groups(groups, min_size=1), engine)
    return PartialMoments(moments, none, none, none, np.empty((0, X.shape[1])))


def _part_moments(X: Array, groups: Array, sizes: Array, engine: Engine) -> PartialMoments:
    """Row i is in `groups[i]`, which has `sizes[i]` rows here and elsewhere. −1 is skipped."""
    rows = np.flatnonzero(groups >= 0).astype(np.int32)
    rows = rows[np.lexsort((groups[rows], sizes[rows]))]
    starts = np.flatnonzero(np.diff(groups[rows], prepend=-1))
    seen, whole = np.diff(starts, append=len(rows)), sizes[rows[starts]]
    is_open = seen < whole

    # A part's weight depends on its group's size, so unfinished groups go one size at a time.
    kinds, moments = whole * is_open, Moments.empty(X.shape[1])
    for kind in np.unique(kinds).tolist():
        chosen = kinds == kind
        found = group_moments(X, rows[chosen.repeat(seen)], _bounds(seen[chosen]), engine)
        moments += found.as_parts(kind) if kind else found

    open_rows = X[rows[is_open.repeat(seen)]]
    totals = np.add.reduceat(open_rows, _bounds(seen[is_open])[:-1], dtype=np.float64)
    means = totals / seen[is_open, None]
    numbers = groups[rows[starts[is_open]]]
    return PartialMoments(moments, numbers, seen[is_open], whole[is_open], means)


def row_moments(X: Points, rows: Array, engine: Engine) -> Moments:
    """The moments of rows that are each a group of one."""
    return group_moments(X, rows.astype(np.int32), np.arange(len(rows) + 1, dtype=np.int64), engine)


def pair_moments(A: Points, B: Points, weights: Array, engine: Engine) -> Moments:
    """The moments of pairs of rows, each a group of two."""
    count, n_features = A.shape
    check_span(min(2 * count, n_features))
    origin = sampled_median(A)
    if is_wide(2 * count, n_features):
        first, second = np.split(np.eye(2 * count), 2)
        dual = pair_moments(first, second, weights, engine)
        return dual.over(centred(stack([A, B]), origin), origin)

    batches = _batches(count, n_features) if issparse(A) or issparse(B) else [slice(None)]
    sums = (
        engine.core.pair_sums(dense(A[some]), dense(B[some]), weights[some], origin, engine.threads)
        for some in batches
    )
    return reduce(add, (Moments.from_sums(each, origin) for each in sums))


def listed_pair_moments(X: Points, pairs: Array, engine: Engine) -> Moments:
    """The same for pairs of rows of X, given by number."""
    rows, places = np.unique(pairs, return_inverse=True)
    check_span(min(len(rows), X.shape[1]))
    if len(rows) > 0 and is_wide(len(rows), X.shape[1]):
        dual = listed_pair_moments(np.eye(len(rows)), places.reshape(-1, 2), engine)
        origin = sampled_median(X)
        return dual.over(centred(X[rows], origin), origin)

    batches = (pairs[some] for some in _batches(len(pairs), X.shape[1]))
    found = (pair_moments(X[b[:, 0]], X[b[:, 1]], np.ones(len(b)), engine) for b in batches)
    return reduce(add, found, Moments.empty(X.shape[1]))
