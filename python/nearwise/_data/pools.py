"""Training rows as voters. Equal rows can be pooled, so that they count as one neighbour."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nearwise._base.labels import factorize
from nearwise._base.memory import check_memory
from nearwise._base.state import Field, saved
from nearwise._linalg.points import ranks_in_runs
from nearwise._typing import Array

#: The least weight, as a share of the largest. A softmax can scale it without giving 0.
_MIN_WEIGHT = 1e-200


class PoolTargets(NamedTuple):
    """The pools split by target: an entry for the rows that share a pool and a target."""

    pools: Array
    targets: Array
    weights: Array
    #: Where each one's rows begin in `Pools.rows`.
    starts: Array


def counted_classes(
    classes: Array, labels: Array, weights: Array, class_weight: Any
) -> tuple[Array, Array]:
    """The classes and labels without the classes that only rows of weight 0 have.

    Those rows get the label 0. A class that `class_weight` names stays.
    """
    is_kept = np.bincount(labels[weights > 0], minlength=len(classes)) > 0
    if isinstance(class_weight, Mapping):
        is_kept |= [name in class_weight for name in classes.tolist()]
    numbers = ((is_kept.cumsum() - 1) * is_kept).astype(labels.dtype)
    return classes[is_kept], numbers[labels]


def _lists_each_row_once(pools: "Pools") -> bool:
    is_listed = np.array_equal(np.sort(pools.rows), np.flatnonzero(pools.weights > 0))
    is_cut = 0 < pools.sizes.min() <= pools.sizes.max() <= len(pools.rows) == pools.sizes.sum()
    return bool(is_listed and is_cut)


@saved(
    "Pools",
    targets=Field("if", "n", holds=lambda self: np.isfinite(self.targets).all()),
    weights=Field("f", "n"),
    rows=Field("i", "v", holds=_lists_each_row_once),
    sizes=Field("i", "p"),
)
@dataclass(eq=False)
class Pools:
    """The training rows of positive weight, in groups that each vote as one neighbour."""

    #: Those of every row, in the user's order. Integer targets are the numbers of classes.
    targets: Array
    weights: Array
    #: The rows of the first pool in the order of their targets, then the second's, and so on.
    rows: Array
    sizes: Array

    @classmethod
    def of_groups(cls, groups: Array, targets: Array, weights: Array) -> "Pools":
        """`groups` has the number of the pool for each row of positive weight."""
        kept = np.flatnonzero(weights)
        # By a power of two, which keeps sums of whole weights exact, and none can overflow.
        scaled = np.ldexp(weights, -np.frexp(weights.max())[1]).clip(_MIN_WEIGHT) * (weights > 0)
        return cls(targets, scaled, kept[np.lexsort((targets[kept], groups))], np.bincount(groups))

    @classmethod
    def of_rows(cls, targets: Array) -> "Pools":
        """Each row by itself, with a weight of 1."""
        ones = np.ones(len(targets))
        return cls(targets, ones, np.arange(len(targets)), ones.astype(np.intp))

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def are_classes(self) -> bool:
        return self.targets.dtype.kind == "i"

    @cached_property
    def starts(self) -> Array:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def by_target(self) -> PoolTargets:
        targets = self.targets[self.rows]
        is_first = np.r_[True, np.diff(targets) != 0]
        is_first[self.starts] = True
        starts, pools = np.flatnonzero(is_first), np.arange(len(self)).repeat(self.sizes)
        weights = np.add.reduceat(self.weights[self.rows], starts)
        return PoolTargets(pools[starts], targets[starts], weights, starts)

    @cached_property
    def totals(self) -> Array:
        """The weight of each pool."""
        return np.bincount(self.by_target.pools, self.by_target.weights)

    @cached_property
    def means(self) -> csr_array:
        """Each pool's mean target, as a row. A class is one-hot, and a number has one column."""
        pools, targets, weights, _ = self.by_target
        shares = weights / self.totals[pools]
        if self.are_classes:
            return csr_array((shares, (pools, targets)), (len(self), self.targets.max() + 1))
        means = np.bincount(pools, shares * targets)
        return csr_array((means, np.zeros(len(self), int), np.arange(len(self) + 1)))

    @cached_property
    def distinct_targets(self) -> Array:
        """Those of the rows of positive weight, in order."""
        return np.unique(self.by_target.targets)

    def in_units(self, targets: Array) -> Array:
        """With the least target at 0 and the greatest at 1, so that squares stay in range."""
        low, high = self.distinct_targets[[0, -1]] / 2
        return np.asarray((targets / 2 - low) / (high - low or 1))

    def from_units(self, units: Array) -> Array:
        low, high = self.distinct_targets[[0, -1]]
        return np.asarray((1 - units) * low + units * high)

    @cached_property
    def unit_moments(self) -> tuple[Array, Array]:
        """The mean and the variance of each pool's numeric targets, `in_units`."""
        pools, targets, weights, _ = self.by_target
        shares, units = weights / self.totals[pools], self.in_units(targets)
        means = np.bincount(pools, shares * units)
        return means, np.bincount(pools, shares * (units - means[pools]) ** 2)

    def split(self, rows: Array) -> tuple["Pools", Array, Array]:
        """Cut these rows off from the rest of their pools.

        Also returns, for each new pool, the one that it was cut from and whether it has those rows.
        """
        is_listed = np.zeros(len(self.targets), bool)
        is_listed[rows] = True
        keys, ids = factorize(2 * np.arange(len(self)).repeat(self.sizes) + is_listed[self.rows])
        pools = self
        if len(keys) > len(self):
            order = np.argsort(ids, kind="stable")
            pools = Pools(self.targets, self.weights, self.rows[order], np.bincount(ids))
        return pools, keys // 2, keys % 2 == 1

    @classmethod
    def joined(cls, parts: Sequence["Pools"]) -> "Pools":
        """One after another, each with its own copy of the rows."""
        offsets = np.cumsum([0, *(len(part.targets) for part in parts)])
        fields = [
            (it.targets, it.weights, it.rows + at, it.sizes)
            for it, at in zip(parts, offsets, strict=False)
        ]
        return cls(*map(np.concatenate, zip(*fields, strict=True)))

    def members(self, distances: Array, found: Array, most: int) -> tuple[Array, Array]:
        """The distances and rows of each query's `found` pools, cut or padded to `most`."""
        ends, shape = self.sizes[found].cumsum(axis=1).clip(max=most), (len(found), most)
        check_memory("The neighbours", shape, 64, "Ask about fewer rows at a time.")
        counts = np.diff(ends, axis=1, prepend=0).ravel()
        voters = np.arange(found.size).repeat(counts)
        rows, ranks = np.full(shape, -1), np.zeros(shape, np.intp)
        is_filled = np.arange(shape[1]) < ends[:, -1:]
        rows[is_filled] = self.rows[self.starts[found.ravel()[voters]] + ranks_in_runs(counts)]
        ranks[is_filled] = voters % found.shape[1]
        return np.take_along_axis(distances, ranks, 1), rows


class Tally:
    """Sums the mean targets of each query's `found` pools, in a total for each query and column.

    Only the classes among a query's voters get a total, so the number of classes costs nothing.
    """

    def __init__(self, pools: Pools, found: Array, counts: Sequence[int] = ()) -> None:
        """With ascending `counts`, there are totals for the first so many voters of each query."""
        means, width, listed = pools.means, found.shape[1], found.ravel()
        #: A vote is one entry of `means`. These are their voters' flat positions in `found`.
        self.voters, entries = np.arange(found.size), listed
        if means.nnz > len(pools):
            n_classes = means.indptr[1:][listed] - means.indptr[:-1][listed]
            self.voters = self.voters.repeat(n_classes)
            entries = means.indptr[:-1][listed].repeat(n_classes) + ranks_in_runs(n_classes)
        #: The position of each vote's total, and each total's query and column.
        keys, self.slots = factorize(self.voters // width * means.shape[1] + means.indices[entries])
        self.queries, self.columns = np.divmod(keys, means.shape[1])
        #: Where each query's totals begin.
        self.starts = np.flatnonzero(np.diff(self.queries, prepend=-1))
        self._values, self._bins = means.data[entries], self.slots
        self._shape = max(len(counts), 1), len(keys)
        if len(counts) > 1:
            self._bins = (
                np.searchsorted(counts, self.voters % width, "right") * len(keys) + self.slots
            )

    def by_voter(self, values: Array) -> Array:
        """From a value for each total, each voter's mean over its classes, in a flat array."""
        return np.bincount(self.voters, values[self.slots] * self._values)

    def totals(self, weights: Array) -> Array:
        """Given each voter's weight. There is a row for each of the counts, or else one."""
        votes = weights.ravel()[self.voters] * self._values
        sums = np.bincount(self._bins, votes, self._shape[0] * self._shape[1])
        return np.asarray(sums.reshape(self._shape).cumsum(axis=0))
