"""Finds some of a vote's pools' neighbours, under a metric that was not fitted on those pools."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearwise._base.warnings import quietly
from nearwise._data.class_means import ClassMeans
from nearwise._data.pools import Pools
from nearwise._index.index import (
    dissimilarities,
    find_neighbors,
    index_of,
    item_coordinates,
    own_coordinates,
    query_coordinates,
)
from nearwise._index.metrics import is_plain
from nearwise._index.neighbors import without_selves
from nearwise._linalg.points import sample_rows
from nearwise._neighbors.novelty import remoteness, usual_remoteness
from nearwise._neighbors.vote import Vote
from nearwise._neighbors.wrapper import TrainingRows, is_frozen, silent_clone, take_rows
from nearwise._selection.folds import folds
from nearwise._selection.votes import MAX_GROUPED_VOTERS, MAX_VOTERS, HeldOut, check_tuning, spread
from nearwise._typing import Array

#: Neighbours are found for at most this many pools of an index, or of a fold.
_MAX_QUERIES = 2000


def held_out_neighbors(vote: Vote, training: TrainingRows, learner: Any) -> tuple[HeldOut, float]:
    """`training` has the vote's rows. Also returns how many times as remote unseen rows are.

    If the learner has nothing to fit and there are no groups, each pool is scored among all the
    others. Otherwise copies of it are fitted on folds, and their distances brought to the scale of
    the vote's own.
    """
    pools, rule = vote.pools, vote.rule
    n_groups = 0 if training.groups is None else int(training.groups.max()) + 1
    most = MAX_GROUPED_VOTERS if n_groups else MAX_VOTERS
    own, parts = _leave_one_out(vote, rule.n_neighbors or most), []
    unseen, seen_by_learner = [], []
    is_fixed, positions = is_plain(learner) or is_frozen(learner), np.flatnonzero(pools.weights)
    for held_rows in [] if is_fixed and not n_groups else _folds(pools, training.groups):
        split, origins, is_held = pools.split(held_rows)
        held, seen = np.flatnonzero(is_held), np.flatnonzero(~is_held)
        held, depth = held[sample_rows(len(held), _MAX_QUERIES)], own.found.shape[1]
        if is_fixed:
            queries, is_seen = (
                own_coordinates(vote.index, origins[held]),
                np.zeros(len(pools), bool),
            )
            is_seen[origins[seen]] = True
            found = find_neighbors(vote.index, queries, min(depth, len(seen)), is_seen)
            voters = seen[np.searchsorted(origins[seen], found.rows)]
            part = HeldOut(split, held, voters, rule.distances(found), n_groups)
            parts.append(_with_means(part, vote, queries, seen, origins[seen]))
            continue
        firsts = np.searchsorted(positions, split.rows[split.starts])
        queries, items = (take_rows(training.X, firsts[some]) for some in (held, seen))
        with quietly():  # the fit on all the rows has given the warnings
            try:
                theirs = training.subset(np.flatnonzero(~np.isin(positions, held_rows)))
                index = index_of(
                    items, theirs.fit_weighted(silent_clone(learner)), n_jobs=vote.index.n_jobs
                )
                found = find_neighbors(index, queries := query_coordinates(index, queries), depth)
            except ValueError:  # too few rows are left, or a step has never seen some category
                continue
        unseen.append(remoteness(index, queries).mean())
        seen_by_learner.append(usual_remoteness(index).mean())
        theirs_vote = replace(vote, index=index)
        scale = spread(own.distances) / spread(_leave_one_out(theirs_vote, depth).distances)
        part = HeldOut(split, held, seen[found.rows], rule.distances(found), n_groups)
        parts.append(_with_means(part, theirs_vote, queries, seen, slice(None)).scaled(scale))
    if not parts and vote.means is not None:
        queries = own_coordinates(vote.index, own.queries)
        left_out = own.queries, item_coordinates(vote.index)[own.queries]
        squares = vote.means.distances(queries, pools, own.with_selves, left_out)
        own = own._replace(to_means=dissimilarities(vote.index, queries, squares))
    optimism = float(sum(unseen) / sum(seen_by_learner)) if any(seen_by_learner) else 1.0
    return HeldOut.joined(parts or [own]), optimism


def _with_means(fold: HeldOut, vote: Vote, queries: Array, voters: Array, rows: Any) -> HeldOut:
    """With its distances to the class means of the pools `voters`, which are those index `rows`."""
    if vote.means is None:
        return fold
    means = ClassMeans.of(item_coordinates(vote.index)[rows], fold.pools, voters)
    squares = means.distances(queries, fold.pools, fold.with_selves)
    return fold._replace(to_means=dissimilarities(vote.index, queries, squares))


def _folds(pools: Pools, groups: Array | None) -> list[Array]:
    """The rows that each holds out. Those of a group stay together, or else those of a pool."""
    if groups is not None:
        rows = np.flatnonzero(pools.weights)
        strata = pools.targets[rows] if pools.are_classes else 0 * rows
        found = folds(strata, groups) or folds(0 * rows, groups)
        return [rows[held] for held in found]
    firsts = pools.rows[pools.starts]
    found = folds(pools.targets[firsts] if pools.are_classes else 0 * firsts)
    return [pools.rows[np.isin(np.arange(len(pools)), held).repeat(pools.sizes)] for held in found]


def _leave_one_out(vote: Vote, depth: int) -> HeldOut:
    """Some of the index's rows, each among all the others."""
    index, rows = vote.index, sample_rows(len(vote.index), _MAX_QUERIES)
    check_tuning(len(rows), min(depth, len(index)))
    found = find_neighbors(index, own_coordinates(index, rows), depth + 1)
    distances, others = without_selves(vote.rule.distances(found), found.rows, rows)
    return HeldOut(vote.pools, rows, others, distances)
