"""The tuning of a vote, against the same vote taken row by row."""

from dataclasses import replace

import numpy as np
import pytest

from nearwise._data.pools import Pools
from nearwise._selection.votes import (
    HeldOut,
    VoteRule,
    log_loss,
    soft_error,
    squared_error,
    tune_vote,
)


def test_the_best_count_is_where_the_right_votes_end():
    pools = Pools.of_rows(np.r_[1, 0, 0, 0, 0, np.full(45, 1), 0])
    held_out = HeldOut(pools, np.array([50]), np.arange(50)[None], np.arange(50.0)[None])
    assert tune_vote(held_out, VoteRule(None, np.inf), soft_error).rule.n_neighbors == 5


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("loss", [soft_error, log_loss, squared_error])
def test_the_loss_is_that_of_each_rows_own_vote(loss, seed):
    random, groups = np.random.default_rng(seed), np.r_[:12, :12, :3]
    targets, weights = random.permutation(np.arange(27) % 3), 0.5 + random.random(27)
    if loss is squared_error:
        targets = targets / 2
    # Each pool is followed by the next five, at rising distances.
    found, distances = (np.arange(12)[:, None] + np.r_[1:6]) % 12, np.sort(random.random((12, 5)))
    held_out = HeldOut(Pools.of_groups(groups, targets, weights), np.arange(12), found, distances)
    rule = VoteRule(5, 0.3, smoothing=0.1 * (loss is log_loss))

    losses = []
    for own, target in zip(groups, targets, strict=True):
        pools, far, votes = found[own], distances[own], weights.copy()
        if np.ptp(targets[groups == own]) > 0:  # one observation is held out, and the rest vote
            pools, far = np.r_[own, pools[:-1]], np.r_[0, far[:-1]]
            is_same = (groups == own) & (targets == target)
            votes[is_same] *= 1 - 1 / is_same.sum()
        votes *= np.bincount(pools, np.exp(-far / 0.3), 12)[groups]
        if loss is squared_error:
            losses.append((np.average(targets, weights=votes) - target) ** 2)
            continue
        shares = np.bincount(targets, votes) / votes.sum()
        own_share = (1 - rule.smoothing) * shares[target] + rule.smoothing / 3
        losses.append(loss(own_share, np.delete(shares, target).max()))
    wanted = np.average(losses, weights=weights)
    assert tune_vote(held_out, rule, loss).loss == pytest.approx(wanted, rel=1e-12)


def test_duplicates_get_a_factor_only_if_there_are_some():
    y, found = np.arange(8) % 2, (np.arange(8)[:, None] + np.r_[1:4]) % 8
    single = HeldOut(Pools.of_rows(y), np.arange(8), found, np.full((8, 3), 1e-2))
    double = single._replace(pools=Pools.of_groups(np.r_[:8, :8], np.tile(y, 2), np.ones(16)))
    rule = VoteRule(3, 1.0, duplicate_factor=None, smoothing=1e-3)
    assert tune_vote(single, rule, log_loss).rule == replace(rule, duplicate_factor=1)
    assert tune_vote(double, rule, log_loss).rule.duplicate_factor == 4**20
