"""Tuning a table estimator's vote, on the rows that each of its maps did not see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearwise._data.pools import Pools
from nearwise._engine import Engine
from nearwise._index.neighbors import nearest
from nearwise._linalg.points import sample_rows
from nearwise._network.fit import MIN_ROWS, N_FOLDS, Examples
from nearwise._selection.calibration import Intervals, balancing_tilt, tilted
from nearwise._selection.folds import folds
from nearwise._selection.votes import (
    SAME_POINT,
    HeldOut,
    VoteRule,
    log_loss,
    squared_error,
    tune_vote,
)
from nearwise._typing import Array

#: The vote is tuned on this many rows in all, which is plenty for three constants.
HELD_OUT_ROWS = 2400
#: The joined maps err less than one does, so their vote takes this times one map's temperature.
_JOINED_TEMPERATURE_FACTOR = 0.8
_JITTER = 2 * SAME_POINT


def pooled_points(Z: Array, examples: Examples, is_apart: bool) -> Array:
    """Each pool's embedding. With `is_apart`, no two are at one point.

    Cross-fitting can put two there, where a duplicate of one would pass for one of both.
    """
    points = Z[examples.distinct]
    if is_apart:
        points += np.random.default_rng(0).standard_normal(points.shape, Z.dtype) * _JITTER
    return np.asarray(points)


@dataclass(frozen=True)
class HeldOutSearch:
    """Finds held-out rows' neighbours among the rows of the other folds."""

    #: Each pool's embedding, in which the maps' outputs are side by side.
    Z: Array
    pools: Pools
    #: The rows of each fold. Of so many maps one did not see it, or with None, none did.
    folds: list[Array]
    n_maps: int | None
    n_groups: int
    k: int
    engine: Engine

    @classmethod
    def of(
        cls, Z: Array, pools: Pools, examples: Examples, unseen: list[Array], k: int, engine: Engine
    ) -> "HeldOutSearch":
        """`unseen` has the examples that each map held out, or nothing if none was trained."""
        groups, kept = examples.groups, np.flatnonzero(pools.weights)
        found = unseen[:N_FOLDS] or folds(0 * groups, groups, np.inf, n_folds=MIN_ROWS)
        n_groups = 0 if examples.given_groups is None else int(groups.max()) + 1
        return cls(
            Z, pools, [kept[rows] for rows in found], len(unseen) or None, n_groups, k, engine
        )

    @cached_property
    def under_unfitted_maps(self) -> HeldOut:
        if self.n_maps is None:
            return self.under_all_maps
        outputs = np.split(np.arange(self.Z.shape[1]), self.n_maps)
        return self._search(outputs, self.n_maps**0.5)  # undoes the scaling of `Networks.joined`

    @cached_property
    def under_all_maps(self) -> HeldOut:
        return self._search([slice(None)] * len(self.folds), 1)

    def _search(self, outputs: Sequence[Any], scale: float) -> HeldOut:
        parts = []
        for rows, own in zip(self.folds, outputs, strict=False):
            pools, origins, is_held = self.pools.split(rows)
            held, seen = np.flatnonzero(is_held), np.flatnonzero(~is_held)
            held = held[sample_rows(len(held), HELD_OUT_ROWS // len(self.folds))]
            voters = np.ascontiguousarray(self.Z[:, own][origins[seen]])
            queries = np.ascontiguousarray(self.Z[origins[held]][:, own])
            squares, found = nearest(voters, queries, self.k, self.engine)
            parts.append(HeldOut(pools, held, seen[found], scale * np.sqrt(squares), self.n_groups))
        return HeldOut.joined(parts)


def calibrate(
    search: HeldOutSearch, frequencies: Array | None
) -> tuple[Pools, VoteRule, Intervals | None]:
    """Returns the voters, with a regressor's weights tilted, their rule, and its intervals."""
    pools, held_out = search.pools, search.under_unfitted_maps
    if frequencies is not None:  # each fold may have a copy of the rows
        frequencies = np.resize(frequencies, len(held_out.pools.targets))
    loss, smoothing = (log_loss, None) if pools.are_classes else (squared_error, 0.0)
    rule = VoteRule(search.k, None, duplicate_factor=None, smoothing=smoothing, kernel="distance")
    rule = tune_vote(held_out, rule, loss, frequencies).rule
    factor = _JOINED_TEMPERATURE_FACTOR if (search.n_maps or 1) > 1 else 1
    joined_rule = replace(rule, temperature=factor * rule.temperature)
    if pools.are_classes:
        return pools, joined_rule, None
    # Joined, the maps set extreme rows further apart than each does, so the bias is theirs.
    tilt = balancing_tilt(search.under_all_maps, joined_rule, frequencies)
    held_out = held_out._replace(pools=tilted(held_out.pools, tilt))
    return tilted(pools, tilt), joined_rule, Intervals.fit(held_out, rule, joined_rule, frequencies)
