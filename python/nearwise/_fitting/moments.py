"""Means and sums of squares of grouped rows, which merge across batches."""

from dataclasses import dataclass, replace

import numpy as np

from nearwise._engine.protocol import GroupSums
from nearwise._fitting.points import column_forms, stack
from nearwise._typing import Array, Points
from nearwise._validation.arrays import check_span

_BETWEEN, _WITHIN, _UNBIASED = range(3)
#: Up to this width a D×D matrix costs too little to avoid.
NARROW = 256


def is_wide(n_rows: int, n_features: int) -> bool:
    return n_features > max(n_rows, NARROW)


@dataclass(frozen=True)
class Moments:
    """Sums over groups g of n_g points with mean m_g and scatter S_g.

    `sums` stacks Σ n_g (m_g − mean)(m_g − mean)ᵀ, Σ S_g and Σ S_g n_g / (n_g − 1). For wide data
    each is kept as the M of basisᵀ M basis, where the basis is the centred rows themselves, so that
    nothing is D×D and sparse rows stay sparse.
    """

    count: float
    mean: Array
    sums: Array
    basis: Points | None = None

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
        return np.diag(matrix).copy() if self.basis is None else column_forms(matrix, self.basis)

    def over(self, basis: Points, origin: Array) -> "Moments":
        """Given the moments of coefficients c, those of the points origin + c @ basis."""
        return Moments(self.count, origin + self.mean @ basis, self._over_features(), basis)

    def as_pieces(self, size: int) -> "Moments":
        """Count each group here as a piece of one with so many rows."""
        sums = self.sums.copy()
        sums[_UNBIASED] = sums[_WITHIN] * (size / (size - 1))
        return replace(self, sums=sums)

    def merged(self, other: "Moments") -> "Moments":
        if self.count == 0 or other.count == 0:
            return self if other.count == 0 else other
        if other.basis is not None and self._has_room(other.basis):
            both = self._beside(other.sums, other.basis)
        else:
            both = replace(self, sums=self._over_features() + other._over_features(), basis=None)
        count, shift = self.count + other.count, other.mean - self.mean
        both = replace(both, count=count, mean=self.mean + shift * (other.count / count))
        return both.plus(shift[None], np.array([[self.count * other.count / count], [0], [0]]))

    def plus(self, rows: Array, weights: Array) -> "Moments":
        """Add the rows' outer products to the three sums, with a row of `weights` for each sum."""
        if self._has_room(rows):
            return self._beside(np.stack([np.diag(each) for each in weights]), rows)
        extra = np.stack([(rows.T * each) @ rows for each in weights])
        return replace(self, sums=self._over_features() + extra, basis=None)

    def _has_room(self, rows: Points) -> bool:
        size = self.sums.shape[1] + rows.shape[0]
        check_span(min(size, len(self.mean)))
        return self.basis is not None and is_wide(size, len(self.mean))

    def _beside(self, sums: Array, basis: Points) -> "Moments":
        old, new = self.sums.shape[1], sums.shape[1]
        both = np.zeros((3, old + new, old + new))
        both[:, :old, :old], both[:, old:, old:] = self.sums, sums
        return replace(self, sums=both, basis=stack([self.basis, basis]))

    def _over_features(self) -> Array:
        if self.basis is None:
            return self.sums
        return np.stack([self.basis.T @ (matrix @ self.basis) for matrix in self.sums])


@dataclass(frozen=True)
class Pieces:
    """The moments of some rows, where a group may have more rows elsewhere.

    Each piece of a group counts as a group until a merge joins it to another piece.
    """

    moments: Moments
    #: For each unfinished group: its number, its rows here and in all, and their mean here.
    groups: Array
    seen: Array
    sizes: Array
    means: Array

    def merged(self, other: "Pieces") -> "Pieces":
        _, mine, theirs = np.intersect1d(self.groups, other.groups, True, return_indices=True)
        steps, sizes = other.means[theirs] - self.means[mine], self.sizes[mine]
        shares = other.seen[theirs] / (self.seen[mine] + other.seen[theirs])
        moments = self.moments.merged(other.moments)
        if len(mine) > 0:
            # The scatter between two pieces is, after all, within their group.
            moved = self.seen[mine] * shares
            moments = moments.plus(steps, np.stack([-moved, moved, moved * sizes / (sizes - 1)]))

        seen, means = self.seen.copy(), self.means.copy()
        seen[mine] += other.seen[theirs]
        means[mine] += steps * shares[:, None]
        is_open = seen < self.sizes
        columns = zip(
            (self.groups, seen, self.sizes, means),
            (other.groups, other.seen, other.sizes, other.means),
            strict=True,
        )
        joined = (np.concatenate([a[is_open], np.delete(b, theirs, axis=0)]) for a, b in columns)
        return Pieces(moments, *joined)
