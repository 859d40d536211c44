"""Finds some of a vote's pools' neighbours, under a metric that was not fitted on those pools."""

from typing import Any

import numpy as np

from nearwise._base.warnings import quietly
from nearwise._index.index import (
    Index,
    find_neighbors,
    index_of,
    own_coordinates,
    query_coordinates,
)
from nearwise._index.metrics import is_plain
from nearwise._index.neighbors import without_selves
from nearwise._linalg.points import sample_rows
from nearwise._neighbors.vote import Vote
from nearwise._neighbors.wrapper import TrainingRows, is_frozen, silent_clone, take_rows
from nearwise._selection.folds import folds
from nearwise._selection.votes import MAX_VOTERS, HeldOut, VoteRule, check_tuning, spread
from nearwise._typing import Array

#: Neighbours are found for at most this many pools of an index, or of a fold.
_MAX_QUERIES = 2000


def held_out_neighbors(vote: Vote, training: TrainingRows, learner: Any) -> HeldOut:
    """`training` has the vote's rows.

    If the learner has nothing to fit, each pool is scored among all the others. Otherwise copies of
    it are fitted on folds, and their distances brought to the scale of the vote's own.
    """
    pools, rule = vote.pools, vote.rule
    own, parts = _leave_one_out(vote.index, rule), []
    rows = np.searchsorted(np.flatnonzero(pools.weights), pools.rows)
    firsts = pools.rows[pools.starts]
    strata = pools.targets[firsts] if pools.are_classes else 0 * firsts
    for held in [] if is_plain(learner) or is_frozen(learner) else folds(strata):
        is_seen = ~np.isin(np.arange(len(pools)), held)
        held, seen = held[sample_rows(len(held), _MAX_QUERIES)], np.flatnonzero(is_seen)
        queries, items = (take_rows(training.X, rows[pools.starts[some]]) for some in (held, seen))
        with quietly():  # the fit on all the rows has given the warnings
            try:
                theirs = training.subset(np.sort(rows[is_seen.repeat(pools.sizes)]))
                index = index_of(
                    items, theirs.fit_weighted(silent_clone(learner)), n_jobs=vote.index.n_jobs
                )
                found = find_neighbors(index, query_coordinates(index, queries), own[1].shape[1])
            except ValueError:  # too few rows are left, or a step has never seen some category
                continue
        scale = spread(own[2]) / spread(_leave_one_out(index, rule)[2])
        parts.append((held, seen[found.rows], scale * rule.distances(found)))
    depth = min(part[1].shape[1] for part in parts or [own])
    parts = [(held, found[:, :depth], far[:, :depth]) for held, found, far in parts or [own]]
    return HeldOut(pools, *map(np.concatenate, zip(*parts, strict=True)))


def _leave_one_out(index: Index, rule: VoteRule) -> tuple[Array, Array, Array]:
    """Some of an index's rows, their nearest other rows, and the distances to those."""
    rows, depth = sample_rows(len(index), _MAX_QUERIES), rule.n_neighbors or MAX_VOTERS
    check_tuning(len(rows), min(depth, len(index)))
    found = find_neighbors(index, own_coordinates(index, rows), depth + 1)
    distances, others = without_selves(rule.distances(found), found.rows, rows)
    return rows, others, distances
