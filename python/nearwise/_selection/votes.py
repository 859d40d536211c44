"""How neighbours are weighed in a vote, and the tuning of that on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearwise._base.state import Field, saved
from nearwise._data.pools import Pools, Tally
from nearwise._data.supervision import winsorized
from nearwise._index.neighbors import Found
from nearwise._linalg.points import evenly_spaced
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

    An estimator's own parameters give the first and the last, so those are not saved.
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
        """For each query's voters, nearest first. One at an infinite distance weighs 0."""
        nearest = distances[:, :1]
        if self.kernel == "inverse":
            # As in scikit-learn, only the voters at the query count if there are any.
            return np.divide(nearest, distances, out=np.ones(distances.shape), where=distances > 0)
        if self.temperature == np.inf:
            return 1.0 * (distances < np.inf)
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
    own: Array
    #: A row for each of `own`, nearest first. The distances are as `VoteRule.weights` takes them.
    found: Array
    distances: Array


class TunedVote(NamedTuple):
    rule: VoteRule
    #: Its mean loss, and that of each held-out case.
    loss: float
    losses: Array


def spread(distances: Array) -> float:
    """The median rise from a row's first neighbour to its last, among rows that have one, or 1."""
    rises = np.ptp(distances[distances[:, -1] < np.inf].astype(np.float64), axis=1)
    return float(np.median(rises[rises > 0])) if (rises > 0).any() else 1.0


class _Trial:
    """Scores rules on the cases of held-out pools, with each of some numbers of voters."""

    def __init__(self, held_out: HeldOut, withheld: Array, counts: list[int], loss: Loss) -> None:
        """`withheld` is the weight that each case takes out of its pool. The rest may vote."""
        pools, cases, self._counts, self._loss = held_out.pools, held_out.pools.cases, counts, loss
        places = np.full(len(pools), -1)
        places[held_out.own] = np.arange(len(held_out.own))
        held = np.flatnonzero(places[cases.pools] >= 0)
        held = held[evenly_spaced(len(held), _MAX_HELD_OUT)]
        own, targets, self._row_weights = (
            cases.pools[held],
            cases.targets[held],
            cases.weights[held],
        )
        found, distances = (part[places[own], : counts[-1]] for part in held_out[2:])

        # What is left of a pool of one, or beside a far heavier row, is rounding.
        votes = withheld[held] < (1 - 1e-9) * pools.totals[own]
        for part, first in (found, own), (distances, distances[:, 0].clip(max=0)):
            part[votes] = np.column_stack([first, part[:, :-1]])[votes]
        self._distances, self._withheld = distances, withheld[held] * votes
        self._pool_weights, self._tally = pools.totals[found], Tally(pools, found, counts)
        # A class is a target of 1 in its own column. A number is in column 0.
        columns = targets if pools.are_classes else 0 * own
        self._targets: Any = 1 if pools.are_classes else targets
        self._is_own = self._tally.columns == columns[self._tally.queries]
        self._n_classes = len(pools.distinct_targets) if pools.are_classes else 0

    def scored(self, rule: VoteRule) -> list[TunedVote]:
        weights, starts = rule.weights(self._distances), self._tally.starts
        withheld = weights[:, 0] * self._withheld
        totals = self._tally.totals(weights := weights * self._pool_weights)
        sums = np.add.reduceat(weights, [0, *self._counts[:-1]], axis=1).T.cumsum(axis=0) - withheld
        own = np.add.reduceat(totals * self._is_own, starts, axis=1) - withheld * self._targets
        rival = np.maximum.reduceat(totals * ~self._is_own, starts, axis=1) / sums
        if self._n_classes:
            own = (1 - rule.smoothing) * own.clip(0) / sums + rule.smoothing / self._n_classes
        else:
            own = own / sums - self._targets
        losses = self._loss(own, rival)
        means = np.average(losses, axis=1, weights=self._row_weights)
        rules = (replace(rule, n_neighbors=rule.n_neighbors or count) for count in self._counts)
        return list(map(TunedVote, rules, means.tolist(), losses))

    def best(self, rule: VoteRule, name: str, values: Array) -> TunedVote:
        """With the value for one of the rule's constants that has the least loss."""
        votes = [
            vote for each in values.tolist() for vote in self.scored(replace(rule, **{name: each}))
        ]
        # Where every vote is right the losses are all 0, and a middling one is the safest.
        least = min(vote.loss for vote in votes)
        tied = [vote for vote in votes if vote.loss == least]
        return tied[len(tied) // 2]


def tune_vote(
    held_out: HeldOut, rule: VoteRule, loss: Loss, frequencies: Array | None = None
) -> TunedVote:
    """Choose the rule's constants that are None: the count and the temperature, then the others.

    A row is held out with its duplicates, or they would give its target away. But where equal rows
    differ in their targets, as on a coarse grid, new rows will land there too, so one observation
    is held out and the others vote. `frequencies` are the observations that each row stands for.
    """
    if len(held_out.own) == 0:  # all the rows are one point
        chosen = replace(
            rule, n_neighbors=rule.n_neighbors or 1, temperature=rule.temperature or 1.0
        )
        return TunedVote(chosen, 0, np.empty(0))
    if not (pools := held_out.pools).are_classes:
        # A few extreme targets would be all that the loss sees, and tiny ones' squares are 0.
        low, high = np.percentile(winsorized(pools.cases.targets), [0, 100])
        pools = replace(pools, targets=(pools.targets.clip(low, high) - low) / (high - low or 1))
    held_out, cases = held_out._replace(pools=pools), pools.cases
    depth = min(rule.n_neighbors or MAX_VOTERS, held_out.found.shape[1])
    counts = [count for count in _COUNTS if count < depth and not rule.n_neighbors] + [depth]
    temperatures = spread(held_out.distances[:, :depth]) * _TEMPERATURE_FACTORS
    temperatures = temperatures if rule.temperature is None else np.r_[rule.temperature]

    n_rows, whole = np.diff(cases.starts, append=len(pools.rows)), pools.totals[cases.pools]
    seen = n_rows if frequencies is None else np.add.reduceat(frequencies[pools.rows], cases.starts)
    # A factor that all the counts have in common comes of copying the whole table.
    one = cases.weights * np.gcd.reduce(seen) / seen
    # With a factor of their own, duplicates play no part in the temperature.
    is_mixed = (np.bincount(cases.pools) > 1)[cases.pools] & (rule.duplicate_factor is not None)
    trial = _Trial(held_out, np.where(is_mixed, one, whole), counts, loss)
    smoothing = np.median(_SMOOTHINGS) if rule.smoothing is None else rule.smoothing
    start = replace(rule, duplicate_factor=rule.duplicate_factor or 1.0, smoothing=smoothing)
    tuned = trial.best(start, "temperature", temperatures)

    if rule.duplicate_factor is None and (pools.sizes[held_out.own] > 1).any():
        trial = _Trial(held_out, cases.weights / n_rows, counts, loss)
        tuned = trial.best(tuned.rule, "duplicate_factor", _DUPLICATE_FACTORS)
    return trial.best(tuned.rule, "smoothing", _SMOOTHINGS) if rule.smoothing is None else tuned
