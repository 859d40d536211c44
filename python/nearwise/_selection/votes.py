"""How neighbours are weighed in a vote, and the tuning of that on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearwise._base.memory import check_memory
from nearwise._base.state import Field, saved
from nearwise._data.pools import Pools, Tally
from nearwise._data.supervision import winsorized
from nearwise._index.neighbors import Found
from nearwise._linalg.points import sample_rows
from nearwise._typing import Array

#: The most neighbours that "auto" takes, and the smaller numbers that it tries.
MAX_VOTERS, _COUNTS = 50, (1, 3, 5, 8, 12, 20, 32)
#: Temperatures are tried at these multiples of the voters' `spread`.
_TEMPERATURE_FACTORS = np.geomspace(1 / 128, 4, 19)
_DUPLICATE_FACTORS, _SMOOTHINGS = 4.0 ** np.arange(7), np.geomspace(1e-4, 0.1, 7)
#: A voter this near is the query's duplicate. The embeddings of equal rows differ by rounding.
SAME_POINT = 1e-3
#: A vote is tuned on at most so many held-out rows.
_MAX_HELD_OUT = 4000

#: Takes a vote's share for the true class or its numeric error, and the best other class's share.
Loss: TypeAlias = Callable[[Array, Array], Array]


@saved(
    "VoteRule",
    temperature=Field(float, holds=lambda self: self.temperature >= 1e-30),
    duplicate_factor=Field(float, holds=lambda self: 0 < self.duplicate_factor <= 1e30),
    smoothing=Field(float, holds=lambda self: 0 <= self.smoothing < 1),
)
@dataclass(frozen=True)
class VoteRule:
    """The constants of a vote. `tune_vote` fills in those that are None.

    `n_neighbors` and `kernel` come from the estimator, and are not saved.
    """

    n_neighbors: Any = None
    #: A voter weighs exp(−distance / temperature), so with infinity all weigh the same.
    temperature: Any = None
    #: A duplicate of the query weighs this many times as much.
    duplicate_factor: Any = 1.0
    #: The share that is split evenly among the classes, so that none has a probability of 0.
    smoothing: Any = 0.0
    #: "similarity" takes `Found.dissimilarities` for the distance above, and "distance" the
    #: unsquared one. "inverse" weighs a voter by 1 / the unsquared distance instead.
    kernel: str = "similarity"

    @property
    def is_complete(self) -> bool:
        return None not in vars(self).values()

    def distances(self, found: Found) -> Array:
        """Those that `weights` takes."""
        return found.dissimilarities if self.kernel == "similarity" else found.distances

    def weights(self, distances: Array) -> Array:
        """For each query's voters, nearest first."""
        nearest = distances[:, :1]
        if self.kernel == "inverse":
            # As in scikit-learn, only the voters at the query count if there are any.
            return np.divide(nearest, distances, out=np.ones(distances.shape), where=distances > 0)
        if self.temperature == np.inf:
            return np.ones(distances.shape)
        weights: Array = np.exp((nearest - distances).astype(np.float64) / self.temperature)
        if self.duplicate_factor != 1:
            weights[distances < SAME_POINT] *= self.duplicate_factor
        return weights


def soft_error(share: Array, rival: Array) -> Array:
    """A smooth count of mistakes.

    Accuracy itself is too noisy to choose by. Log loss would choose a vote that is well calibrated
    but errs more, by a point of accuracy on average over few-shot sets.
    """
    error = rival**2 / (share**2 + rival**2)
    return np.asarray(error + error**2)


def log_loss(share: Array, rival: Array) -> Array:
    return np.asarray(-np.log(share))


def squared_error(error: Array, rival: Array) -> Array:
    return error**2


class HeldOut(NamedTuple):
    """Some pools, and their nearest other pools under a metric that was not fitted on them."""

    pools: Pools
    queries: Array
    #: A row for each of `queries`, nearest first. The distances are `VoteRule.distances`.
    found: Array
    distances: Array


class TunedVote(NamedTuple):
    rule: VoteRule
    #: Its mean loss, and that of each held-out pool and target.
    loss: float
    losses: Array


def spread(distances: Array) -> float:
    """The median rise from a row's first neighbour to its last, among rows that have one, or 1."""
    rises = np.ptp(distances.astype(float), axis=1)
    return float(np.median(rises[rises > 0])) if (rises > 0).any() else 1.0


def check_tuning(n_queries: int, n_votes: int) -> None:
    """Refuse to tune on so many votes for each held-out row, if they could not be held."""
    check_memory("The held-out votes", (n_queries, n_votes), 128, "Use fewer n_neighbors.")


class _VoteScorer:
    """Scores rules on held-out pools, for several numbers of voters at once.

    A query is one of the `PoolTargets`: a pool's rows that have one target.
    """

    def __init__(self, held_out: HeldOut, removed: Array, counts: list[int], loss: Loss) -> None:
        """`removed` is the weight that each of the `PoolTargets` takes from its pool as a query."""
        pools, self._counts, self._loss = held_out.pools, counts, loss
        places = np.full(len(pools), -1)
        places[held_out.queries] = np.arange(len(held_out.queries))
        asked = np.flatnonzero(places[pools.by_target.pools] >= 0)
        asked = asked[sample_rows(len(asked), _MAX_HELD_OUT)]
        own_pools, targets, self._query_weights, _ = (part[asked] for part in pools.by_target)
        found, distances = (part[places[own_pools], : counts[-1]] for part in held_out[2:])

        # If the query's pool has weight left, beyond rounding, it becomes the first neighbour.
        has_weight_left = removed[asked] < (1 - 1e-9) * pools.totals[own_pools]
        for part, first in (found, own_pools), (distances, distances[:, 0].clip(max=0)):
            part[has_weight_left] = np.column_stack([first, part[:, :-1]])[has_weight_left]
        n_votes = int(np.diff(pools.means.indptr)[found].sum())  # one for each class of a pool
        check_tuning(len(found), n_votes // len(found))
        self._distances, self._removed = distances, removed[asked] * has_weight_left
        self._pool_weights, self._tally = pools.totals[found], Tally(pools, found, counts)
        # A class is a value of 1 in its own column. A numeric target is the value in column 0.
        columns = targets if pools.are_classes else 0 * asked
        self._true_values: Any = 1 if pools.are_classes else targets
        self._is_true_column = self._tally.columns == columns[self._tally.queries]
        self._n_classes = len(pools.distinct_targets) if pools.are_classes else 0

    def scored(self, rule: VoteRule) -> list[TunedVote]:
        weights, starts = rule.weights(self._distances), self._tally.starts
        removed = weights[:, 0] * self._removed
        totals = self._tally.totals(weights := weights * self._pool_weights)
        sums = np.add.reduceat(weights, [0, *self._counts[:-1]], axis=1).T.cumsum(axis=0) - removed
        in_true_column = np.add.reduceat(totals * self._is_true_column, starts, axis=1)
        predicted = (in_true_column - removed * self._true_values) / sums
        rival = np.maximum.reduceat(totals * ~self._is_true_column, starts, axis=1) / sums
        if self._n_classes:
            floor = rule.smoothing / self._n_classes
            losses = self._loss((1 - rule.smoothing) * predicted.clip(0) + floor, rival)
        else:
            losses = self._loss(predicted - self._true_values, rival)
        means = np.average(losses, axis=1, weights=self._query_weights)
        rules = (replace(rule, n_neighbors=rule.n_neighbors or count) for count in self._counts)
        return list(map(TunedVote, rules, means.tolist(), losses))

    def best(self, rule: VoteRule, name: str, values: Array) -> TunedVote:
        """With the value for one of the rule's constants that has the least loss."""
        rules = (replace(rule, **{name: value}) for value in values.tolist())
        votes = [vote for each in rules for vote in self.scored(each)]
        # Where every vote is right the losses are all 0, and a middling one is the safest.
        least = min(vote.loss for vote in votes)
        tied = [vote for vote in votes if vote.loss == least]
        return tied[len(tied) // 2]


def tune_vote(
    held_out: HeldOut, rule: VoteRule, loss: Loss, frequencies: Array | None = None
) -> TunedVote:
    """Choose the rule's constants that are None: the count and the temperature, then the others.

    `frequencies` are how many observations each row stands for. None is one each.
    """
    if len(held_out.pools) == 1:  # all the rows are one point
        k, temperature = rule.n_neighbors or 1, rule.temperature or 1.0
        return TunedVote(replace(rule, n_neighbors=k, temperature=temperature), 0, np.empty(0))
    if not (pools := held_out.pools).are_classes:
        # A few extreme targets would be all that the loss sees, and tiny ones' squares are 0.
        low, high = np.percentile(winsorized(pools.by_target.targets), [0, 100])
        pools = replace(pools, targets=(pools.targets.clip(low, high) - low) / (high - low or 1))
    held_out, parts = held_out._replace(pools=pools), pools.by_target
    depth = min(rule.n_neighbors or MAX_VOTERS, held_out.found.shape[1])
    counts = [count for count in _COUNTS if count < depth and not rule.n_neighbors] + [depth]
    temperatures = spread(held_out.distances[:, :depth]) * _TEMPERATURE_FACTORS
    temperatures = temperatures if rule.temperature is None else np.r_[rule.temperature]

    # A row is held out with its whole pool, since its duplicates would give its target away.
    removed, tunes_duplicate_factor = pools.totals[parts.pools], rule.duplicate_factor is None
    frequencies = np.ones(len(pools.targets), int) if frequencies is None else frequencies
    n_observations = np.add.reduceat(frequencies[pools.rows], parts.starts)
    if not tunes_duplicate_factor:
        # Where equal rows differ in their targets, as on a coarse grid, new rows will land on them
        # too, so one observation is held out. The gcd undoes a repetition of the whole table.
        one_observation = parts.weights * np.gcd.reduce(n_observations) / n_observations
        removed = np.where((np.bincount(parts.pools) > 1)[parts.pools], one_observation, removed)
    scorer = _VoteScorer(held_out, removed, counts, loss)
    smoothing = np.median(_SMOOTHINGS) if rule.smoothing is None else rule.smoothing
    start = replace(rule, duplicate_factor=rule.duplicate_factor or 1.0, smoothing=smoothing)
    tuned = scorer.best(start, "temperature", temperatures)

    if tunes_duplicate_factor and (pools.sizes[held_out.queries] > 1).any():
        scorer = _VoteScorer(held_out, parts.weights / n_observations, counts, loss)
        tuned = scorer.best(tuned.rule, "duplicate_factor", _DUPLICATE_FACTORS)
    return scorer.best(tuned.rule, "smoothing", _SMOOTHINGS) if rule.smoothing is None else tuned
