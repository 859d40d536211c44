"""Tuning a table estimator's vote, on the rows that each of its maps did not see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearwise._data.pools import Pools
from nearwise._engine import Engine
from nearwise._index.neighbors import nearest
from nearwise._linalg.points import sample_rows
from nearwise._selection.calibration import Intervals, balancing_tilt, tilted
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


class Embedding(NamedTuple):
    """The maps' outputs, side by side."""

    #: Those of each pool, and those of one of its rows, which differ where it holds near copies.
    pools: Array
    rows: Array

    @classmethod
    def of(cls, Z: Array, pools: Pools, has_copies: bool, are_entities: bool) -> "Embedding":
        """Z has a row for each of `pools.rows`. With `has_copies`, those of a pool may differ."""
        middles = Z[pools.starts + pools.sizes // 2]
        if not has_copies:
            return cls(middles, middles)
        means = np.add.reduceat(Z, pools.starts) / pools.sizes[:, None].astype(Z.dtype)
        # Cross-fitting can put two pools at one point, where a copy of one would pass for both.
        means += np.random.default_rng(0).standard_normal(means.shape, Z.dtype) * _JITTER
        return cls(means, middles if are_entities else means)


@dataclass(frozen=True)
class HeldOutSearch:
    """Finds held-out rows' neighbours among the rows of the other folds."""

    Z: Embedding
    pools: Pools
    #: The rows of each fold, and the maps that did not see them: one each, or all.
    folds: list[Array]
    n_maps: int | None
    has_groups: bool
    k: int
    engine: Engine

    @cached_property
    def under_unfitted_maps(self) -> HeldOut:
        if self.n_maps is None:
            return self.under_all_maps
        outputs = np.split(np.arange(self.Z.pools.shape[1]), self.n_maps)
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
            voters = np.ascontiguousarray(self.Z.pools[:, own][origins[seen]])
            queries = np.ascontiguousarray(self.Z.rows[origins[held]][:, own])
            squares, found = nearest(voters, queries, self.k, self.engine)
            parts.append(
                HeldOut(pools, held, seen[found], scale * np.sqrt(squares), self.has_groups)
            )
        return HeldOut.joined(parts)

    def unexplained(self, rule: VoteRule, vectors: Array) -> float:
        """The share of the variance of the pools' target vectors that the others' vote leaves."""
        _, queries, found, distances, _ = self.under_unfitted_maps
        weights = rule.weights(distances) * self.pools.totals[found]
        votes = np.einsum("qv,qvt->qt", weights, vectors[found]) / weights.sum(axis=1)[:, None]
        errors = ((votes - vectors[queries]) ** 2).sum(axis=1).mean()
        return float(min(errors / vectors.var(axis=0).sum(), 1))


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
