"""How neighbours are weighed in a vote, and the tuning of that on held-out rows."""

from collections.abc import Callable, Sequence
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
MAX_VOTERS, _COUNTS = 50, (1, 3, 5, 8, 12, 20, 32, 50, 80, 128)
#: The most where rows come in groups, since a group's rows say little more than one of them.
MAX_GROUPED_VOTERS = 256
#: Temperatures are tried at these multiples of the voters' `spread`.
_TEMPERATURE_FACTORS = np.geomspace(1 / 128, 4, 19)
_DUPLICATE_FACTORS, _SMOOTHINGS = (
    4.0 ** np.r_[:7, 8, 10, 12, 14, 17, 20],
    np.geomspace(1e-5, 0.1, 9),
)
_SHRINKAGES = 0.4, 0.7, 0.9
_FIRST_SMOOTHING, _COARSE_STEP = 10**-2.5, 3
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

    `n_neighbors`, `kernel` and `shrinkage` come from the estimator, and are not saved.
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
    #: A voter's distance is moved by this share towards that of its class's mean.
    shrinkage: Any = 0.0

    @property
    def is_complete(self) -> bool:
        return None not in vars(self).values()

    def distances(self, found: Found) -> Array:
        """Those that `weights` takes."""
        return found.dissimilarities if self.kernel == "similarity" else found.distances

    def weights(self, distances: Array, to_means: Any = None) -> Array:
        """For each query's voters, nearest first. `to_means` is needed if there is `shrinkage`."""
        if self.shrinkage:
            drawn = distances + self.shrinkage * (to_means - distances)
            exponents = (drawn.min(axis=1, keepdims=True) - drawn) / self.temperature
            # Above 0, since the first few voters may be tallied by themselves.
            return np.asarray(np.exp(exponents.clip(-200)))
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


class HeldOutRows(NamedTuple):
    """Queries to score a vote on. Each is one of the `PoolTargets`: a pool's rows of one target."""

    pools: Pools
    #: Their places among the `PoolTargets`.
    entries: Array
    targets: Array
    weights: Array
    #: A row for each query, nearest first.
    found: Array
    distances: Array
    #: The weight that each takes from its first neighbour, where that is its own pool.
    removed: Array
    to_means: Array | None


class HeldOut(NamedTuple):
    """Some pools, and their nearest other pools under a metric that was not fitted on them."""

    pools: Pools
    queries: Array
    #: A row for each of `queries`, nearest first. The distances are `VoteRule.distances`.
    found: Array
    distances: Array
    #: If whole groups were held out, their number. Other groups' equal rows are then neighbours.
    n_groups: int = 0
    #: The distances to the class means of each query's own pool, and then of those `found`.
    to_means: Array | None = None

    @classmethod
    def joined(cls, folds: Sequence["HeldOut"]) -> "HeldOut":
        """With as many neighbours as each fold has."""
        pools, offsets = folds[0].pools, np.zeros(len(folds), int)
        if any(fold.pools is not pools for fold in folds):
            pools = Pools.joined([fold.pools for fold in folds])
            offsets[1:] = np.cumsum([len(fold.pools) for fold in folds[:-1]])
        depth = min(fold.found.shape[1] for fold in folds)
        parts = [
            (fold.queries + at, fold.found[:, :depth] + at, fold.distances[:, :depth])
            for fold, at in zip(folds, offsets, strict=True)
        ]
        queries, found, distances = map(np.concatenate, zip(*parts, strict=True))
        to_means = [fold.to_means[:, : depth + 1] for fold in folds if fold.to_means is not None]
        joined = np.concatenate(to_means) if to_means else None
        return cls(pools, queries, found, distances, folds[0].n_groups, joined)

    @property
    def with_selves(self) -> Array:
        """The pools that `to_means` is for."""
        return np.column_stack([self.queries, self.found])

    def scaled(self, factor: float) -> "HeldOut":
        to_means = None if self.to_means is None else factor * self.to_means
        return self._replace(distances=factor * self.distances, to_means=to_means)

    def rows(self, removed: Array) -> HeldOutRows:
        """`removed` is the weight that each of the `PoolTargets` takes from its pool as a query."""
        pools, places = self.pools, np.full(len(self.pools), -1)
        places[self.queries] = np.arange(len(self.queries))
        asked = np.flatnonzero(places[pools.by_target.pools] >= 0)
        asked = asked[sample_rows(len(asked), _MAX_HELD_OUT)]
        own_pools, targets, weights, _ = (part[asked] for part in pools.by_target)
        found, distances = self.found[places[own_pools]], self.distances[places[own_pools]]

        # If the query's pool has weight left, beyond rounding, it becomes the first neighbour.
        is_left = (removed[asked] < (1 - 1e-9) * pools.totals[own_pools]) & (not self.n_groups)
        for part, first in (found, own_pools), (distances, distances[:, 0].clip(max=0)):
            part[is_left] = np.column_stack([first, part[:, :-1]])[is_left]
        if (to_means := self.to_means) is not None:
            to_means = to_means[places[own_pools]]
            to_means = np.where(is_left[:, None], to_means[:, :-1], to_means[:, 1:])
        taken = removed[asked] * is_left
        return HeldOutRows(pools, asked, targets, weights, found, distances, taken, to_means)

    def new_rows(self) -> HeldOutRows:
        """Each is held out with its whole pool, since its duplicates would give its target away."""
        return self.rows(self.pools.totals[self.pools.by_target.pools])

    def rows_as_they_come(self, frequencies: Array | None = None) -> HeldOutRows:
        """Each is held out alone, and its duplicates vote on it."""
        return self.rows(self.pools.by_target.weights / self.count_observations(frequencies))

    def count_observations(self, frequencies: Array | None) -> Array:
        """Those in each of the `PoolTargets`, if each row stands for so many, or with None one."""
        rows, starts = self.pools.rows, self.pools.by_target.starts
        return np.add.reduceat(
            np.ones(len(rows), int) if frequencies is None else frequencies[rows], starts
        )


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
    """Scores rules on held-out rows, for several numbers of voters at once."""

    def __init__(self, rows: HeldOutRows, counts: list[int], loss: Loss) -> None:
        pools, _, targets, self._query_weights, found, distances, self._removed, to_means = rows
        self._to_means = None if to_means is None else to_means[:, : counts[-1]]
        found, self._distances = found[:, : counts[-1]], distances[:, : counts[-1]]
        self._counts, self._loss = counts, loss
        n_votes = int(np.diff(pools.means.indptr)[found].sum())  # one for each class of a pool
        check_tuning(len(found), n_votes // len(found))
        self._pool_weights, self._tally = pools.totals[found], Tally(pools, found, counts)
        self.has_duplicates = bool((self._distances[:, 0] < SAME_POINT).any())
        # A class is a value of 1 in its own column. A numeric target is the value in column 0.
        columns = targets if pools.are_classes else np.zeros(len(found), int)
        self._true_values: Any = 1 if pools.are_classes else targets
        self._is_true_column = self._tally.columns == columns[self._tally.queries]
        self._n_classes = len(pools.distinct_targets) if pools.are_classes else 0
        self._known: dict[tuple[float, ...], tuple[Array, Array]] = {}

    def _shares(self, rule: VoteRule) -> tuple[Array, Array]:
        """Each query's prediction in its true column, and in the best other, before smoothing."""
        if (key := (rule.temperature, rule.duplicate_factor, rule.shrinkage)) in self._known:
            return self._known[key]
        weights, starts = rule.weights(self._distances, self._to_means), self._tally.starts
        removed = weights[:, 0] * self._removed
        totals = self._tally.totals(weights := weights * self._pool_weights)
        sums = np.add.reduceat(weights, [0, *self._counts[:-1]], axis=1).T.cumsum(axis=0) - removed
        in_true_column = np.add.reduceat(totals * self._is_true_column, starts, axis=1)
        predicted = (in_true_column - removed * self._true_values) / sums
        rival = np.maximum.reduceat(totals * ~self._is_true_column, starts, axis=1) / sums
        return self._known.setdefault(key, (predicted, rival))

    def scored(self, rule: VoteRule) -> list[TunedVote]:
        predicted, rival = self._shares(rule)
        if self._n_classes:
            floor = rule.smoothing / self._n_classes
            losses = self._loss((1 - rule.smoothing) * predicted.clip(0) + floor, rival)
        else:
            losses = self._loss(predicted - self._true_values, rival)
        means = np.average(losses, axis=1, weights=self._query_weights)
        rules = (replace(rule, n_neighbors=rule.n_neighbors or count) for count in self._counts)
        return list(map(TunedVote, rules, means.tolist(), losses))

    def best(self, rule: VoteRule, name: str, values: Array, step: int = 1) -> TunedVote:
        """With the value for one of the rule's constants that has the least loss.

        With a `step`, only every so many values are tried, and then those around the best.
        """
        if step > 1:
            at = np.searchsorted(values, getattr(self.best(rule, name, values[::step]).rule, name))
            values = values[max(at - step + 1, 0) : at + step]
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
        rule = replace(rule, n_neighbors=k, temperature=temperature, shrinkage=0.0)
        return TunedVote(rule, 0, np.empty(0))
    if not (pools := held_out.pools).are_classes:
        # A few extreme targets would be all that the loss sees, and tiny ones' squares are 0.
        low, high = np.percentile(winsorized(pools.by_target.targets), [0, 100])
        pools = replace(pools, targets=(pools.targets.clip(low, high) - low) / (high - low or 1))
    held_out, parts = held_out._replace(pools=pools), pools.by_target
    most = MAX_GROUPED_VOTERS if held_out.n_groups else MAX_VOTERS
    depth = min(rule.n_neighbors or most, held_out.found.shape[1])
    counts = [count for count in _COUNTS if count < depth and not rule.n_neighbors] + [depth]
    temperatures = spread(held_out.distances[:, :depth]) * _TEMPERATURE_FACTORS
    temperatures = temperatures if rule.temperature is None else np.r_[rule.temperature]

    tunes_duplicate_factor = rule.duplicate_factor is None
    if tunes_duplicate_factor:
        rows = held_out.new_rows()
    else:
        # Where equal rows differ in their targets, as on a coarse grid, new rows will land on them
        # too, so one observation is held out. The gcd undoes a repetition of the whole table.
        n_observations = held_out.count_observations(frequencies)
        one_observation = parts.weights * np.gcd.reduce(n_observations) / n_observations
        is_mixed = (np.bincount(parts.pools) > 1)[parts.pools]
        rows = held_out.rows(np.where(is_mixed, one_observation, pools.totals[parts.pools]))
    scorer = _VoteScorer(rows, counts, loss)
    smoothing = _FIRST_SMOOTHING if rule.smoothing is None else rule.smoothing
    start = replace(rule, duplicate_factor=rule.duplicate_factor or 1.0, smoothing=smoothing)
    # Under a long list of voters the loss is smooth in the temperature, and each try is slow.
    step = _COARSE_STEP if counts[0] > MAX_VOTERS else 1
    tuned = scorer.best(replace(start, shrinkage=0.0), "temperature", temperatures, step)
    if rule.shrinkage is None:
        # With all the voters, so that the class of the nearest mean is among them.
        deepest = _VoteScorer(rows, counts[-1:], loss)
        for shrinkage in _SHRINKAGES:
            start = replace(start, shrinkage=shrinkage)
            drawn = deepest.best(start, "temperature", temperatures, _COARSE_STEP)
            tuned = drawn if drawn.loss < tuned.loss else tuned

    if tunes_duplicate_factor and (rows := held_out.rows_as_they_come(frequencies)).removed.any():
        scorer = _VoteScorer(rows, counts, loss)
    if tunes_duplicate_factor and scorer.has_duplicates:
        tuned = scorer.best(tuned.rule, "duplicate_factor", _DUPLICATE_FACTORS, step)
    return scorer.best(tuned.rule, "smoothing", _SMOOTHINGS) if rule.smoothing is None else tuned
