"""The vote of a query's nearest training rows, by which every neighbour estimator predicts."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nearwise._base.arrays import check_same_length
from nearwise._base.blocks import LARGE_BLOCK, SMALL_BLOCK, uneven_blocks
from nearwise._base.labels import factorize
from nearwise._base.memory import check_memory
from nearwise._data.class_means import ClassMeans
from nearwise._data.duplicates import first_rows, row_groups
from nearwise._data.pools import Pools, Tally
from nearwise._index.index import (
    Index,
    dissimilarities,
    find_neighbors,
    index_of,
    item_coordinates,
    own_coordinates,
)
from nearwise._index.neighbors import Found, Neighbors, padding, without_selves
from nearwise._linalg.points import ranks_in_runs
from nearwise._selection.votes import HeldOut, Loss, VoteRule, tune_vote
from nearwise._typing import Array, Points, Table

#: Up to so many classes, a search of each costs less than a ranking of all the pools.
_FEW_CLASSES = 64


class Voters(NamedTuple):
    """An entry for each query and row that votes on it: by query, and then the heaviest first."""

    queries: Array
    #: Positions in the rows that `fit` was given.
    rows: Array
    #: Each query's sum to 1.
    weights: Array
    distances: Array


def voting_order(X: Points, targets: Array) -> Array:
    """An order in which to index rows, since a search gives ties to the lower row.

    The first few of any equal rows hold their targets in proportion, by Sainte-Laguë's method, and
    other ties fall at random. The order in which the rows came plays no part.
    """
    pools = Pools.of_groups(row_groups(X, tolerance=0), targets, np.ones(len(targets)))
    counts = np.diff(pools.by_target.starts, append=len(targets))
    quotients = (ranks_in_runs(counts) + 0.5) / counts.repeat(counts)
    shuffle = np.random.default_rng(0).permutation(len(targets))
    return np.asarray(pools.rows[shuffle[np.argsort(quotients[shuffle], kind="stable")]])


def _pool_numbers(X: Points, targets: Array) -> Array:
    """Equal rows share a pool, and so do near duplicates if they all have one target.

    Those whose targets differ are no copies: they may be a tight cluster with structure of its own.
    """
    equal = row_groups(X, tolerance=0)
    # Among the distinct rows, so that repeating a row cannot move the grid.
    near = row_groups(X[first_rows(equal)])[equal]
    firsts = first_rows(near)[near]
    is_mixed = np.bincount(near, targets != targets[firsts])[near] > 0
    ids = factorize(np.where(is_mixed, near.max() + 1 + equal, near))[1]
    return np.random.default_rng(0).permutation(ids.max() + 1)[ids]  # so that ties fall fairly


@dataclass(frozen=True)
class Vote:
    """Row i of the index stands for pool i. Queries are a block of `query_coordinates`."""

    index: Index
    pools: Pools
    rule: VoteRule
    #: Only for a rule that has shrinkage, or is to have it tuned.
    means: ClassMeans | None = field(default=None, kw_only=True)

    @classmethod
    def of(
        cls, X: Table, targets: Array, weights: Array, rule: VoteRule, metric: Any, **options: Any
    ) -> "Vote":
        """X has only the rows of positive weight. `options` are those of `Index`.

        For a rule that is yet to be tuned, rows that the metric puts at one point are pooled. In
        the textbook's vote each row is a neighbour.
        """
        made = []

        def first_of_each_pool(points: Array) -> Array:
            kept = np.flatnonzero(weights)
            check_same_length("X", len(points), "y", len(kept))
            if rule.is_complete:
                groups = np.argsort(voting_order(points, targets[kept]))
            else:
                groups = _pool_numbers(points, targets[kept])
            made.append(pools := Pools.of_groups(groups, targets, weights))
            return np.searchsorted(kept, pools.rows[pools.starts])

        index, pools = index_of(X, metric, first_of_each_pool, **options), made[0]
        if rule.shrinkage is not None:
            return cls(index, pools, rule)
        means = ClassMeans.of(item_coordinates(index), pools, np.arange(len(pools)))
        return cls(index, pools, rule, means=means)

    @property
    def width(self) -> int:
        """About how many values it holds for a query, for `in_blocks`."""
        return 4 * min(int(self.rule.n_neighbors), len(self.pools))

    def search(self, queries: Array, k: int) -> Found:
        return find_neighbors(self.index, queries, k)

    def tune(self, held_out: HeldOut, loss: Loss, frequencies: Array | None = None) -> "Vote":
        """The same, with the rule's open constants chosen by `tune_vote`."""
        rule = tune_vote(held_out, self.rule, loss, frequencies).rule
        return replace(self, rule=rule, means=self.means if rule.shrinkage else None)

    def _cast(self, queries: Array) -> tuple[Found, Array]:
        """The pools that vote, and their weights."""
        found, to_means = self.search(queries, self.rule.n_neighbors), None
        if self.means is not None:
            squares = self.means.distances(queries, self.pools, found.rows)
            to_means = dissimilarities(self.index, queries, squares)
        weights = self.rule.weights(self.rule.distances(found), to_means)
        return found, weights * self.pools.totals[found.rows]

    def _tallies(self, queries: Array) -> Iterator[tuple[slice, Tally, Array]]:
        """For each block of queries: its tally, and the totals as shares of each query's vote."""
        starts, n_queries = self.pools.means.indptr, queries.shape[0]
        # An estimator's block has some hundreds of rows, however many voters each has.
        step = max(2 * LARGE_BLOCK // self.width, 1)
        for first in range(0, n_queries, step):
            found, weights = self._cast(queries[first : first + step])
            blocks = [slice(0, len(weights))]
            if starts[-1] > len(self.pools):  # a pool casts a vote for each of its classes
                n_votes = (starts[1:][found.rows] - starts[found.rows]).sum(axis=1)
                blocks = uneven_blocks(n_votes, SMALL_BLOCK)
            for block in blocks:
                tally, some = Tally(self.pools, found.rows[block]), weights[block]
                shares = tally.totals(some)[0] / some.sum(axis=1)[tally.queries]
                yield slice(first + block.start, first + block.stop), tally, shares

    def predict(self, queries: Array) -> Array:
        """The number of the class with the most votes, or the voters' weighted mean target."""
        predictions = np.empty(queries.shape[0], self.pools.targets.dtype)
        for block, tally, shares in self._tallies(queries):
            are_classes = self.pools.are_classes
            predictions[block] = tally.columns[_winners(tally, shares)] if are_classes else shares
        # Rounding could take a mean just outside the range of the targets.
        return np.asarray(predictions.clip(*self.pools.distinct_targets[[0, -1]]))

    def probabilities(self, queries: Array) -> Array:
        """Each class's share of the vote. The winner of a tie leads by the least that it can."""
        shape, smoothing = (queries.shape[0], self.pools.means.shape[1]), self.rule.smoothing
        result, classes = np.zeros(shape), self.pools.distinct_targets
        result[:, classes if smoothing else []] = floor = smoothing / len(classes)
        for block, tally, shares in self._tallies(queries):
            winners, shares = _winners(tally, shares), (1 - smoothing) * shares + floor
            is_tied = np.bincount(tally.queries, shares == shares[winners][tally.queries]) > 1
            shares[winners[is_tied]] = np.nextafter(shares[winners[is_tied]], 1)
            result[block][tally.queries, tally.columns] = shares
        return result

    def explain(self, queries: Array, top: int | None = None) -> Voters:
        """The rows of the pools that vote, or the `top` ones, and their shares of the vote."""
        pools, (found, weights) = self.pools, self._cast(queries)
        sizes = np.where(weights > 0, pools.sizes[found.rows], 0).ravel()
        count = int(sizes.sum()) + len(queries) * self.n_smoothed
        check_memory("The explanation", (count, 4), 32, "Explain fewer rows at a time.")
        per_unit = weights / weights.sum(axis=1, keepdims=True) / pools.totals[found.rows]
        places = np.arange(sizes.size).repeat(sizes)
        rows = pools.rows[pools.starts[found.rows.flat[places]] + ranks_in_runs(sizes)]
        shares = per_unit.flat[places] * pools.weights[rows] * (1 - self.rule.smoothing)
        voters = Voters(places // weights.shape[1], rows, shares, found.distances.flat[places])
        if self.n_smoothed:
            voters = self._smoothed(voters, queries)
        # Of those that weigh the same, the nearer stays first.
        order = np.lexsort((-voters.weights, voters.queries))
        order = order[voters.weights[order] > 0]
        if top is not None:
            order = order[ranks_in_runs(np.bincount(voters.queries[order])) < top]
        return Voters(*(part[order] for part in voters))

    @property
    def n_smoothed(self) -> int:
        """The number of classes that get a part of the smoothing."""
        return len(self.pools.distinct_targets) if self.rule.smoothing else 0

    def _smoothed(self, voters: Voters, queries: Array) -> Voters:
        """Each class's part of the smoothing goes to its nearest row, which may not be a voter."""
        classes = self.pools.distinct_targets
        codes = np.searchsorted(classes, self.pools.targets[voters.rows])
        present, firsts = np.unique(voters.queries * len(classes) + codes, return_index=True)
        voters.weights[firsts] += (part := self.rule.smoothing / len(classes))
        lacks = np.ones((len(queries), len(classes)), bool)
        lacks.flat[present] = False
        distances, entries = self._nearest_of_classes(queries, lacks)
        rows = self.pools.rows[self.pools.by_target.starts[entries[lacks]]]
        others = lacks.nonzero()[0], rows, np.full(len(rows), part), distances[lacks]
        return Voters(*map(np.concatenate, zip(voters, others, strict=True)))

    def _nearest_of_classes(self, queries: Array, is_wanted: Array) -> tuple[Array, Array]:
        """For each query and wanted class, its distance and its place in `Pools.by_target`."""
        owners, targets = self.pools.by_target[:2]
        classes, n_pools = self.pools.distinct_targets, len(self.pools)
        distances, entries = np.zeros(is_wanted.shape), np.zeros(is_wanted.shape, np.intp)
        if len(wanted := np.flatnonzero(is_wanted.any(axis=0))) <= _FEW_CLASSES:
            for at in wanted:
                own, asks = np.flatnonzero(targets == classes[at]), is_wanted[:, at]
                places = np.full(n_pools, -1)
                places[owners[own]] = own
                found = find_neighbors(self.index, queries[asks], 1, places >= 0)
                distances[asks, at] = found.distances[:, 0]
                entries[asks, at] = places[found.rows[:, 0]]
            return distances, entries

        order = np.argsort(targets)
        starts = np.flatnonzero(np.diff(targets[order], prepend=-1))
        for block in uneven_blocks(np.full(len(queries), len(order)), SMALL_BLOCK):
            found = self.search(queries[block], n_pools)
            ranks = np.empty_like(found.rows)
            np.put_along_axis(ranks, found.rows, np.arange(n_pools), 1)
            keys = np.minimum.reduceat(ranks[:, owners[order]] * len(order) + order, starts, axis=1)
            best, entries[block] = np.divmod(keys, len(order))
            distances[block] = np.take_along_axis(found.distances, best, 1)
        return distances, entries

    def kneighbors(self, queries: Array | None, k: int) -> Neighbors:
        """Distances and training rows. With None, each training row's nearest others."""
        pools, count = self.pools, k + (queries is None)
        found = self.search(own_coordinates(self.index) if queries is None else queries, count)
        distances, rows = pools.members(found.distances, found.rows, count)
        if queries is not None:
            return distances, rows
        others = without_selves(
            distances.repeat(pools.sizes, 0), rows.repeat(pools.sizes, 0), pools.rows
        )
        # A row of weight 0 is in no pool, so it finds nothing.
        distances, rows = padding(len(pools.targets), k)
        distances[pools.rows], rows[pools.rows] = others
        return distances, rows


def _winners(tally: Tally, totals: Array) -> Array:
    """The position of each query's largest total.

    A tie goes to the class that would lead if the farthest neighbours were dropped one by one,
    which is the first to have all its votes.
    """
    last_votes = np.zeros(len(totals), np.intp)
    np.maximum.at(last_votes, tally.slots, np.arange(len(tally.slots)))
    leads = totals == np.maximum.reduceat(totals, tally.starts)[tally.queries]
    firsts = np.minimum.reduceat(np.where(leads, last_votes, len(tally.slots)), tally.starts)
    return np.asarray(tally.slots[firsts])
