"""Equal rows pooled into one voter, so that a row of weight 2 and two copies of it vote alike."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nearwise._base.arrays import row_blocks
from nearwise._base.memory import check_memory
from nearwise._base.state import Field, saved
from nearwise._index.neighbors import Neighbors, padding, without_selves
from nearwise._linalg.points import evenly_spaced
from nearwise._neighbors.vote import row_keys
from nearwise._selection.votes import HeldOutAmounts, HeldOutVoters
from nearwise._typing import Array, Points

#: A vote is tuned on at most so many held-out rows.
_MAX_HELD_OUT = 4000
#: The least weight, as a share of the largest. A softmax can scale it without giving 0.
_LIGHTEST = 1e-200


def group_equal_rows(X: Points, y: Array) -> tuple[Array, Array]:
    """An order of the rows in which equal ones adjoin, sorted by y, and the size of each group.

    The groups come at random, so that ties fall fairly. The order of X plays no part.
    """
    random = np.random.default_rng(0)
    keys = row_keys(X, random)
    order = np.lexsort((y, keys))
    is_first = np.r_[True, np.diff(keys[order]) != 0]
    # A huge column can give one key to rows that differ in the others.
    tied = np.flatnonzero(~is_first)
    for block in row_blocks(len(tied), X.shape[1]):
        at = tied[block]
        is_first[at] = np.ravel((X[order[at]] != X[order[at - 1]]).sum(axis=1)) > 0
    groups = random.permutation(int(is_first.sum()))[is_first.cumsum() - 1]
    return order[np.argsort(groups, kind="stable")], np.bincount(groups)


def first_copies(sizes: Array, y: Array) -> Array:
    """Where, in the order of `group_equal_rows`, each run of one row with one target begins."""
    is_first = np.r_[True, np.diff(y) != 0]
    is_first[sizes.cumsum() - sizes] = True
    return np.flatnonzero(is_first)


class _Cases(NamedTuple):
    """The distinct pairs of a row and a target, pool by pool."""

    pools: Array
    targets: Array
    weights: Array
    n_copies: Array


def _adds_up(pools: "Pools") -> bool:
    ends, rows = pools.starts + pools.sizes, pools.rows
    is_cut = (pools.sizes > 0).all() and np.array_equal(
        np.r_[pools.starts, len(rows)], np.r_[0, ends]
    )
    is_listed = np.array_equal(np.sort(rows), np.flatnonzero(pools.weights > 0))
    return bool(is_cut and is_listed and (pools.totals > 0).all())


@saved(
    "Pools",
    targets=Field("f", "n"),
    weights=Field("f", "n"),
    rows=Field("i", "v", holds=_adds_up),
    starts=Field("i", "p"),
    sizes=Field("i", "p"),
    totals=Field("f", "p"),
    means=Field("f", "p"),
)
class Pools:
    """The training rows of positive weight, in groups that have the same coordinates.

    `targets` and `weights` are those of every row. Pool p is `sizes[p]` of `rows`, from
    `starts[p]`, and votes for its `means[p]` with its `totals[p]`.
    """

    def __init__(self, rows: Array, sizes: Array, targets: Array, weights: Array) -> None:
        self.rows, self.starts, self.sizes = rows, sizes.cumsum() - sizes, sizes
        # By a power of two, which keeps sums of whole weights exact, and none can overflow.
        scaled = np.ldexp(weights, -np.frexp(weights.max())[1])
        self.targets, self.weights = targets, np.where(weights > 0, scaled.clip(_LIGHTEST), 0)
        cases = self._cases()
        self.totals: Array = np.bincount(cases.pools, cases.weights)
        shares = cases.weights / self.totals[cases.pools]
        self.means = np.bincount(cases.pools, shares * cases.targets)

    @classmethod
    def of_groups(cls, groups: Array, targets: Array, weights: Array) -> "Pools":
        """`groups` has the number of the pool for each row of positive weight."""
        kept = np.flatnonzero(weights)
        rows = kept[np.lexsort((targets[kept], groups))]
        return cls(rows, np.bincount(groups), targets.astype(np.float64), weights)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def class_shares(self) -> csr_array:
        """Where the targets number classes: the share of each, in a row for each pool."""
        cases = self._cases()
        places = cases.pools, cases.targets.astype(np.intp)
        shape = len(self), int(self.targets.max()) + 1
        return csr_array((cases.weights / self.totals[cases.pools], places), shape)

    @cached_property
    def classes(self) -> Array:
        """Those with a row of positive weight."""
        return np.unique(self.class_shares.indices)

    def one_of_each(self, target: float) -> Array:
        """A row of each pool that has this target, or −1."""
        places, rows = np.flatnonzero(self.targets[self.rows] == target), np.full(len(self), -1)
        rows[np.searchsorted(self.starts, places, "right") - 1] = self.rows[places]
        return rows

    def _cases(self) -> _Cases:
        firsts = first_copies(self.sizes, targets := self.targets[self.rows])
        pools = np.searchsorted(self.starts, firsts, "right") - 1
        weights = np.add.reduceat(self.weights[self.rows], firsts)
        return _Cases(pools, targets[firsts], weights, np.diff(firsts, append=len(targets)))

    def members(self, found: Array, most: int | None = None) -> tuple[Array, Array]:
        """The rows in each query's `found` pools, up to `most`, and the rank of each one's pool.

        Where a query has fewer rows than another, it is padded with row −1.
        """
        ends = self.sizes[found].cumsum(axis=1).clip(max=most or len(self.rows))
        shape = len(found), int(ends.max(initial=most or 1))
        check_memory("The neighbours", shape, 64, "Ask about fewer rows at a time.")
        counts = np.diff(ends, axis=1, prepend=0).ravel()
        voters = np.arange(found.size).repeat(counts)
        within = np.arange(len(voters)) - (counts.cumsum() - counts)[voters]
        rows, ranks = np.full(shape, -1), np.zeros(shape, np.intp)
        is_filled = np.arange(shape[1]) < ends[:, -1:]
        rows[is_filled] = self.rows[self.starts[found.ravel()[voters]] + within]
        ranks[is_filled] = voters % found.shape[1]
        return rows, ranks

    def split(self, distances: Array, found: Array, shares: Array) -> tuple[Array, Array, Array]:
        """The distances, positions and shares of the rows that make up these pools' votes."""
        rows, ranks = self.members(found)
        distances, found, shares = (
            np.take_along_axis(part, ranks, 1) for part in (distances, found, shares)
        )
        return distances, rows, shares * (self.weights[rows] / self.totals[found]) * (rows >= 0)

    def nearest_rows(self, distances: Array, found: Array, k: int) -> Neighbors:
        """Each query's k nearest rows, from its nearest pools."""
        rows, ranks = self.members(found, k)
        return np.take_along_axis(distances, ranks, 1), rows

    def nearest_others(self, distances: Array, found: Array, k: int) -> Neighbors:
        """Each row's k nearest others, from the k + 1 nearest pools of each pool, itself too."""
        distances, rows = self.nearest_rows(distances, found, k + 1)
        others = without_selves(
            distances.repeat(self.sizes, 0), rows.repeat(self.sizes, 0), self.rows
        )
        # A row of weight 0 is in no pool, so it finds nothing.
        distances, rows = padding(len(self.targets), k)
        distances[self.rows], rows[self.rows] = others
        return distances, rows

    def held_out(self, voters: HeldOutVoters, top: float, weights: Array) -> HeldOutAmounts:
        """The rows of held-out pools, from `voters` whose classes are the numbers of pools.

        A row's copies are held out with it, or they would give its target away. But where equal
        rows differ in their targets, as on a coarse grid, new rows will land there too: so only one
        is held out, and the rest are its first voter, at the similarity `top`. `weights` are as the
        user gave them.
        """
        cases, lines = self._cases(), np.full(len(self), -1)
        lines[voters.own] = np.arange(len(voters.own))
        held = np.flatnonzero(lines[cases.pools] >= 0)
        held = held[evenly_spaced(len(held), _MAX_HELD_OUT)]
        pools, own = cases.pools[held], cases.targets[held]
        similarities, found = voters.similarities[lines[pools]], voters.classes[lines[pools]]
        targets, totals = self.means[found], self.totals[found]

        one = self._weight_of_one(cases, weights)[held]
        rest = self.totals[pools] - one
        is_shared = (np.bincount(cases.pools)[pools] > 1) & (rest > 0)
        their_mean = own + (self.means[pools] - own) * self.totals[pools] / np.where(
            is_shared, rest, 1
        )
        firsts = np.maximum(similarities[:, 0], top), their_mean, rest
        for part, first in zip((similarities, targets, totals), firsts, strict=True):
            part[is_shared] = np.column_stack([first, part[:, :-1]])[is_shared]
        return HeldOutAmounts(similarities, targets, totals, own, cases.weights[held])

    def _weight_of_one(self, cases: _Cases, weights: Array) -> Array:
        """That of one observation of each case. Whole weights count observations."""
        if (weights % 1).any() or weights.sum() > 2**53:
            return np.asarray(cases.weights / cases.n_copies)
        # A factor that all the counts have in common comes of copying the whole table.
        unit = self.weights.max() / weights.max()
        return np.full(len(cases.weights), unit * np.gcd.reduce((cases.weights / unit).astype(int)))
