"""What held-out rows say of a tuned vote on numbers: its bias, and the size of its errors."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from nearwise._base.state import Field, saved
from nearwise._data.pools import Pools
from nearwise._data.supervision import standardised, winsorized
from nearwise._selection.votes import SAME_POINT, HeldOut, HeldOutRows, VoteRule
from nearwise._typing import Array

#: This share of the mean spread is added to each, since a few voters may agree by chance.
_SPREAD_FLOOR = 0.25
#: Weights are tilted by at most e to this power for each standard deviation, up to so many.
_MAX_TILT, _MAX_DEVIATIONS = 1.0, 4.0
#: A total is left as it is within this share, with the least target taken as 0.
_MAX_BIAS = 0.01
#: Fewer groups count as so many, or they could give no interval narrower than all the targets.
_MIN_GROUPS = 25


class _Voters(NamedTuple):
    """A row of each for a query. Targets are in the units of `Pools.unit_moments`."""

    kernel: Array
    totals: Array
    means: Array
    variances: Array

    @classmethod
    def of(cls, pools: Pools, rule: VoteRule, found: Array, distances: Array) -> "_Voters":
        means, variances = pools.unit_moments
        return cls(rule.weights(distances), pools.totals[found], means[found], variances[found])

    @classmethod
    def held_out(cls, rows: HeldOutRows, rule: VoteRule) -> "_Voters":
        """With each query's own weight taken out of its pool."""
        depth = slice(rule.n_neighbors)
        voters = cls.of(rows.pools, rule, rows.found[:, depth], rows.distances[:, depth])
        totals, means, variances = (part[:, 0] for part in voters[1:])
        share, gaps = rows.removed / totals, rows.pools.in_units(rows.targets) - means
        totals *= 1 - share
        means -= share / (1 - share) * gaps
        variances[:] = ((variances - share / (1 - share) * gaps**2) / (1 - share)).clip(0)
        return voters

    def predictions(self) -> Array:
        weights = self.kernel * self.totals
        return np.asarray((weights * self.means).sum(axis=1) / weights.sum(axis=1))

    def spreads(self) -> tuple[Array, Array]:
        """The predictions, and the root mean square deviations below them and above them."""
        centres, weights = self.predictions(), self.kernel * self.totals
        weights /= weights.sum(axis=1, keepdims=True)
        gaps, within = self.means - centres[:, None], self.variances / 2
        sides = [
            (weights * (side**2 + within)).sum(axis=1) for side in (gaps.clip(max=0), gaps.clip(0))
        ]
        return centres, np.sqrt(np.column_stack(sides))


def tilted(pools: Pools, tilt: float) -> Pools:
    """With each row's weight times exp(tilt × its standardised target)."""
    if tilt == 0:
        return pools
    # Among the distinct targets, so that a repeated row and a heavier one are tilted alike.
    values, weights = pools.distinct_targets, pools.weights.copy()
    scores = standardised(winsorized(values)).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    weights[pools.rows] *= np.exp(tilt * scores)[np.searchsorted(values, pools.targets[pools.rows])]
    return replace(pools, weights=weights)


def balancing_tilt(held_out: HeldOut, rule: VoteRule, frequencies: Array | None = None) -> float:
    """The tilt under which held-out predictions add up to the targets' total.

    A learned metric moves rows of extreme targets away from the rest, so they vote too seldom.
    """
    rows = held_out.rows_as_they_come(frequencies)
    means = rows.pools.unit_moments[0]
    if np.ptp(own_means := means[rows.pools.by_target.pools[rows.entries]]) == 0:
        return 0.0
    # The pools are a sample, so its own mean's error is taken out by regression.
    predictions = _Voters.held_out(rows, rule).predictions()
    (variance, covariance), _ = np.cov(own_means, predictions, aweights=rows.weights, ddof=0)
    overall, sampled = (
        np.average(means, weights=rows.pools.totals),
        np.average(own_means, weights=rows.weights),
    )
    wanted = overall + covariance / variance * (sampled - overall)

    def excess(tilt: float) -> float:
        own = held_out._replace(pools=tilted(held_out.pools, tilt)).rows_as_they_come(frequencies)
        return float(
            np.average(_Voters.held_out(own, rule).predictions(), weights=rows.weights) - wanted
        )

    at_zero = np.average(predictions, weights=rows.weights) - wanted
    if abs(at_zero) <= _MAX_BIAS * overall:
        return 0.0
    limit = -math.copysign(_MAX_TILT, at_zero)
    # Where no tilt mends it, the bias is not one of weights.
    return float(brentq(excess, 0, limit, xtol=2e-3)) if excess(limit) * at_zero < 0 else 0.0


def _sorted_by_weight(values: Array, weights: Array) -> Array:
    """As many values in order, drawn in proportion to the weights."""
    totals = weights[order := np.argsort(values)].cumsum()
    places = np.searchsorted(totals, (np.arange(len(values)) + 0.5) * totals[-1] / len(values))
    return np.asarray(values[order][places])


@saved(
    "Intervals",
    rule=Field(VoteRule),
    n_neighbors=Field(int, holds=lambda self: self.n_neighbors > 0),
    kernel=Field(str, holds=lambda self: self.kernel in ("similarity", "distance", "inverse")),
    floor=Field(float, holds=lambda self: self.floor > 0),
    n_groups=Field(int, holds=lambda self: self.n_groups >= 0),
    errors=Field("f", "n"),
    duplicate_errors=Field("f", "m", may_be_none=True),
)
@dataclass(frozen=True)
class Intervals:
    """Conformal intervals. An error counts in the spread of the voters' targets on its side."""

    #: The vote that they were calibrated for, and the parts of it that a rule does not save.
    rule: VoteRule
    n_neighbors: int
    kernel: str
    floor: float
    #: Those that the held-out rows were in, or 0.
    n_groups: int
    #: The sorted errors of held-out rows without a duplicate, and of those with one.
    errors: Array
    duplicate_errors: Array | None

    @classmethod
    def fit(
        cls,
        held_out: HeldOut,
        rule: VoteRule,
        final_rule: VoteRule,
        frequencies: Array | None = None,
    ) -> "Intervals":
        """`rule` suits the held-out rows' distances, and `final_rule` those of later rows."""
        rows, counts = held_out.new_rows(), held_out.count_observations(frequencies)
        floor = _SPREAD_FLOOR * float(_Voters.held_out(rows, rule).spreads()[1].mean()) + 1e-12

        def errors(rows: HeldOutRows, are_duplicates: bool) -> Array | None:
            centres, spreads = _Voters.held_out(rows, rule).spreads()
            gaps = rows.pools.in_units(rows.targets) - centres
            sizes = abs(gaps) / (np.where(gaps < 0, spreads[:, 0], spreads[:, 1]) + floor)
            is_kept = _has_duplicate(rows.distances) == are_duplicates
            if not is_kept.any():
                return None if are_duplicates else np.sort(sizes)
            return _sorted_by_weight(sizes[is_kept], counts[rows.entries[is_kept]])

        found = errors(rows, False), errors(held_out.rows_as_they_come(frequencies), True)
        assert found[0] is not None
        finite = replace(final_rule, temperature=min(final_rule.temperature, 1e300))
        return cls(
            finite,
            int(rule.n_neighbors),
            final_rule.kernel,
            floor,
            held_out.n_groups,
            found[0],
            found[1],
        )

    @property
    def vote_rule(self) -> VoteRule:
        return replace(self.rule, n_neighbors=self.n_neighbors, kernel=self.kernel)

    def around(self, pools: Pools, found: Array, distances: Array, coverage: float) -> Array:
        """The lower and upper ends, for queries with these neighbours."""
        centres, spreads = _Voters.of(pools, self.vote_rule, found, distances).spreads()
        reach = np.full(len(found), self._quantile(self.errors, coverage))
        if self.duplicate_errors is not None:
            own = self._quantile(self.duplicate_errors, coverage)
            reach[_has_duplicate(distances) & (own < np.inf)] = own
        ends = centres[:, None] + [-1, 1] * reach[:, None] * (spreads + self.floor)
        return pools.from_units(ends.clip(0, 1))

    def _quantile(self, errors: Array, coverage: float) -> float:
        """Infinite if they are too few to show it. A group's errors count as one observation."""
        count = min(len(errors), max(self.n_groups, _MIN_GROUPS) if self.n_groups else math.inf)
        place = math.ceil(len(errors) * coverage * (count + 1) / count - 1e-9) - 1
        return float(errors[max(place, 0)]) if place < len(errors) else math.inf


def _has_duplicate(distances: Array) -> Array:
    return np.asarray(abs(distances[:, 0]) < SAME_POINT)
