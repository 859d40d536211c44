"""The vote of a query's nearest training rows, by which every neighbour estimator predicts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearwise._base.arrays import check_same_length, row_blocks
from nearwise._base.labels import factorize
from nearwise._base.memory import check_memory
from nearwise._data.duplicates import first_rows, row_groups
from nearwise._data.pools import Pools, Tally
from nearwise._index.index import Index, find_neighbors, index_of, own_coordinates
from nearwise._index.neighbors import Found, Neighbors, padding, without_selves
from nearwise._linalg.points import ranks_in_runs
from nearwise._selection.votes import HeldOut, Loss, VoteRule, tune_vote
from nearwise._typing import Array, Points, Table


class Voters(NamedTuple):
    """Each is of shape (n_queries, m), nearest first. An entry of weight 0 is padding."""

    distances: Array
    #: Positions in the rows that `fit` was given.
    rows: Array
    #: Each query's sum to 1.
    weights: Array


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
    """Row i of the index stands for pool i. Queries are given as `query_coordinates`."""

    index: Index
    pools: Pools
    rule: VoteRule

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

        return cls(index_of(X, metric, first_of_each_pool, **options), made[0], rule)

    def search(self, queries: Array, k: int) -> Found:
        return find_neighbors(self.index, queries, k)

    def tune(self, held_out: HeldOut, loss: Loss, frequencies: Array | None = None) -> "Vote":
        """The same, with the rule's open constants chosen by `tune_vote`."""
        return replace(self, rule=tune_vote(held_out, self.rule, loss, frequencies).rule)

    def _cast(self, queries: Array) -> tuple[Found, Array]:
        """The pools that vote, and their weights."""
        found = self.search(queries, self.rule.n_neighbors)
        return found, self.rule.weights(self.rule.distances(found)) * self.pools.totals[found.rows]

    def _tallies(self, queries: Array) -> Iterator[tuple[slice, Tally, Array]]:
        """For each block of queries: its tally, and the totals as shares of each query's vote."""
        for block in row_blocks(queries.shape[0], min(self.rule.n_neighbors, len(self.pools)) // 4):
            found, weights = self._cast(queries[block])
            tally = Tally(self.pools, found.rows)
            yield block, tally, tally.totals(weights)[0] / weights.sum(axis=1)[tally.queries]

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
        check_memory("The probabilities", shape, 8, "Use predict.")
        result, classes = np.zeros(shape), self.pools.distinct_targets
        result[:, classes if smoothing else []] = floor = smoothing / len(classes)
        for block, tally, shares in self._tallies(queries):
            winners, shares = _winners(tally, shares), (1 - smoothing) * shares + floor
            is_tied = np.bincount(tally.queries, shares == shares[winners][tally.queries]) > 1
            shares[winners[is_tied]] = np.nextafter(shares[winners[is_tied]], 1)
            result[block][tally.queries, tally.columns] = shares
        return result

    def explain(self, queries: Array) -> Voters:
        """The rows of the pools that vote, with weights that reproduce the prediction."""
        pools, smoothing = self.pools, self.rule.smoothing
        classes = pools.distinct_targets[: None if smoothing else 0]
        shape = len(queries), min(self.rule.n_neighbors, len(pools)) + len(classes)
        check_memory("The explanation", shape, 24, "Explain fewer rows at a time.")
        found, weights = self._cast(queries)
        per_unit = weights / weights.sum(axis=1, keepdims=True) / pools.totals[found.rows]
        distances, rows, ranks = pools.members(found.distances, found.rows)
        weights = np.take_along_axis(per_unit, ranks, 1) * pools.weights[rows] * (rows >= 0)
        labels = np.where(rows >= 0, pools.targets[rows], -1)

        # Each class's part of the smoothing goes to its nearest row, which may not be a voter.
        parts = distances, rows, weights * (1 - smoothing)
        distances, rows, weights = (np.pad(part, ((0, 0), (0, len(classes)))) for part in parts)
        for extra, code in enumerate(classes, labels.shape[1]):
            is_of_class, members = pools.by_target.targets == code, np.full(len(pools), -1)
            members[pools.by_target.pools[is_of_class]] = pools.rows[
                pools.by_target.starts[is_of_class]
            ]
            lacks = ~(labels == code).any(axis=1)
            nearest = find_neighbors(self.index, queries[lacks], 1, members >= 0)
            distances[lacks, extra] = nearest.distances[:, 0]
            rows[lacks, extra] = members[nearest.rows[:, 0]]
            places = np.where(lacks, extra, (labels == code).argmax(axis=1))
            weights[np.arange(len(queries)), places] += smoothing / len(classes)
        return Voters(distances, rows, weights)

    def kneighbors(self, queries: Array | None, k: int) -> Neighbors:
        """Distances and training rows. With None, each training row's nearest others."""
        pools, count = self.pools, k + (queries is None)
        found = self.search(own_coordinates(self.index) if queries is None else queries, count)
        distances, rows, _ = pools.members(found.distances, found.rows, count)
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
