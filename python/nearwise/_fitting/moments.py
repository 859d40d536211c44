"""Means and sums of squares of grouped rows, which merge across batches."""

from dataclasses import dataclass, replace

import numpy as np

from nearwise._engine import Engine
from nearwise._engine.protocol import GroupSums
from nearwise._fitting.data import apply_map, sampled_median
from nearwise._typing import Array, Rows

_BETWEEN, _WITHIN, _UNBIASED = range(3)


@dataclass(frozen=True)
class Moments:
    """Sums over groups g of n_g points with mean m_g and scatter S_g.

    `sums` stacks Σ n_g (m_g − mean)(m_g − mean)ᵀ, Σ S_g and Σ S_g n_g / (n_g − 1). If there are
    more features than rows they are kept in a `basis` of the rows' span, so that none is D×D.
    """

    count: float
    mean: Array
    sums: Array
    basis: Array | None = None

    @classmethod
    def empty(cls, n_features: int) -> "Moments":
        return cls(0.0, np.zeros(n_features), np.zeros((3, 1, 1)), np.zeros((1, n_features)))

    @classmethod
    def from_sums(cls, sums: GroupSums, origin: Array, basis: Array | None) -> "Moments":
        count, total, between, within, unbiased = sums
        offset = total / (count or 1)
        stacked = np.stack([between - count * np.outer(offset, offset), within, unbiased])
        return cls(count, origin + (offset if basis is None else offset @ basis), stacked, basis)

    @property
    def total(self) -> Array:
        """The covariance of all the points."""
        return np.asarray((self.sums[_BETWEEN] + self.sums[_WITHIN]) / self.count)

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
        if self.basis is None:
            return np.diag(matrix).copy()
        return np.asarray(((matrix @ self.basis) * self.basis).sum(axis=0))

    def merged(self, other: "Moments") -> "Moments":
        if self.count == 0 or other.count == 0:
            return self if other.count == 0 else other
        shift = other.mean - self.mean
        basis = None
        if self.basis is not None and other.basis is not None:
            basis = _span_basis(np.vstack([self.basis, other.basis, shift]))
        count = self.count + other.count
        sums = self._in(basis).sums + other._in(basis).sums
        step = shift if basis is None else basis @ shift
        sums[_BETWEEN] += np.outer(step, step) * (self.count * other.count / count)
        return Moments(count, self.mean + shift * (other.count / count), sums, basis)

    def _in(self, basis: Array | None) -> "Moments":
        if self.basis is None:
            return self
        change = self.basis if basis is None else self.basis @ basis.T
        return replace(self, sums=change.T @ self.sums @ change, basis=basis)


#: Up to this width a D×D matrix costs too little to avoid.
NARROW = 256


def _span_basis(rows: Array) -> Array | None:
    """Orthonormal rows that span these, or None if the features themselves serve as well."""
    if rows.shape[1] <= max(len(rows), NARROW):
        return None
    varies = rows.any(axis=0)
    basis = np.zeros((max(1, min(len(rows), varies.sum())), rows.shape[1]))
    if varies.any():
        basis[:, varies] = np.linalg.qr(rows[:, varies].T)[0].T
    return basis


def _narrowed(parts: list[Array], origin: Array) -> tuple[list[Array], Array, Array | None]:
    """The parts and their origin in the coordinates that the sums will be kept in."""
    is_wide = len(origin) > max(sum(map(len, parts)), NARROW)
    basis = _span_basis(np.vstack(parts) - origin) if is_wide else None
    if basis is None:
        return parts, origin, None
    narrow = [apply_map(part, origin, basis, np.float64) for part in parts]
    return narrow, np.zeros(len(basis)), basis


def list_groups(groups: Rows) -> tuple[Rows, Array]:
    """The members and bounds of the groups with two rows or more, equal sizes together."""
    sizes = np.bincount(groups + 1)
    sizes[0] = 0
    kept = np.flatnonzero(sizes > 1)
    kept = kept[np.argsort(sizes[kept], kind="stable")]
    ranks = np.full(len(sizes), len(kept), np.int64)
    ranks[kept] = np.arange(len(kept))
    bounds = np.concatenate([[0], np.cumsum(sizes[kept])]).astype(np.int64)
    # One sort of packed keys is several times faster than a stable argsort.
    keys = np.sort(ranks[groups + 1] << 32 | np.arange(len(groups)))
    return (keys[: bounds[-1]] & 0xFFFFFFFF).astype(np.int32), bounds


def group_moments(X: Array, members: Rows, bounds: Array, engine: Engine) -> Moments:
    """The moments of the groups members[bounds[g]:bounds[g + 1]]."""
    if len(members) == 0:
        return Moments.empty(X.shape[1])
    origin = sampled_median(X)
    if len(members) < X.shape[1]:
        X, members = X[members], np.arange(len(members), dtype=np.int32)
    (points,), local_origin, basis = _narrowed([X], origin)
    sums = engine.core.group_sums(points, members, bounds, local_origin, engine.threads)
    return Moments.from_sums(sums, origin, basis)


def row_moments(X: Array, rows: Array, engine: Engine) -> Moments:
    """The moments of rows that are each a group of one."""
    return group_moments(X, rows.astype(np.int32), np.arange(len(rows) + 1, dtype=np.int64), engine)


def pair_moments(A: Array, B: Array, weights: Array, engine: Engine) -> Moments:
    """The moments of pairs of rows, each a group of two."""
    origin = sampled_median(A)
    (first, second), local_origin, basis = _narrowed([A, B], origin)
    sums = engine.core.pair_sums(first, second, weights, local_origin, engine.threads)
    return Moments.from_sums(sums, origin, basis)
