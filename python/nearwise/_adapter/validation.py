"""Which queries the adapter holds out, how a map ranks for them, and whether its gain is real."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nearwise._adapter.corpus import Corpus
from nearwise._adapter.descent import BasisMap, normalised
from nearwise._adapter.relevance import incidence
from nearwise._data.pools import Pools
from nearwise._engine import Engine
from nearwise._index.neighbors import Neighbors, merge_top_k, nearest, padding, without_selves
from nearwise._selection.folds import ENOUGH_GROUPS, choose, folds, paired_test, standard_error
from nearwise._selection.ranking import ranking_scores
from nearwise._selection.votes import MAX_VOTERS, HeldOut, VoteRule, soft_error, tune_vote
from nearwise._typing import Array

#: Folds are taken until they hold so many queries.
_ENOUGH_QUERIES = 600
#: The most folds, and the most queries in one.
_MAX_FOLDS, _MAX_FOLD_QUERIES = 5, 2000
#: Queries that shared items connect are held out together, if they average at most this many.
_MAX_MEAN_COMPONENT_SIZE = 3
#: With fewer queries no gain could be told from chance, so nothing is tried.
MIN_QUERIES = 30
#: The gain must be this many standard errors, which chance gives once in a hundred. It is strict
#: because the best of several checks is tested.
_MARGIN = 2.326
#: The adapter must also be this many standard errors above a random ranking.
_MARGIN_OVER_CHANCE = 4.5
_NDCG_K = 10
_BLOCK_ITEMS = 2**15


def related_queries(corpus: Corpus) -> Array:
    """A number for each query, which those that must be held out together share."""
    relevance, everyone = corpus.relevance, np.arange(len(corpus.queries))
    if relevance.from_labels:
        return everyone
    # A map can memorise an item, which would pass for a gain on a query that shares it. But where
    # many queries share each item, or one component would fill a fold, new queries will too.
    rows = np.flatnonzero(corpus.own_items >= 0)
    links = relevance.query_keys + incidence(
        rows, corpus.own_items[rows], relevance.query_keys.shape
    )
    queries, keys = links.nonzero()
    edges = queries.astype(np.int32), (len(everyone) + keys).astype(np.int32)
    graph = coo_array((np.ones(len(keys), bool), edges), (sum(links.shape),) * 2)
    linked = connected_components(graph, directed=False)[1][: len(everyone)]
    sizes = np.unique(linked[corpus.answerable], return_counts=True)[1]
    are_small = sizes.mean() <= _MAX_MEAN_COMPONENT_SIZE and _MAX_FOLDS * sizes.max() <= sizes.sum()
    found, given = linked if are_small else everyone, relevance.groups
    return found if given is None else np.where(given >= 0, found.max() + 1 + given, found)


def held_out_folds(
    corpus: Corpus, groups: Array, fraction: float, random: np.random.Generator
) -> list[Array]:
    """The queries of each fold. There must be two groups."""
    queries, relevance = corpus.answerable, corpus.relevance
    strata = relevance.classes[queries] if relevance.from_labels else 0 * queries
    n_folds = max(1 / fraction, len(queries) / _MAX_FOLD_QUERIES)
    found = folds(strata, groups[queries], _ENOUGH_QUERIES, n_folds=n_folds, random=random)
    return [queries[held] for held in found[:_MAX_FOLDS]]


class Ranking(NamedTuple):
    """How held-out queries fare under maps that did not see them."""

    queries: Array
    ndcg: Array
    #: What early stopping goes by, from 0 to 1: 1 − nDCG, or from classes the loss of a vote.
    loss: float
    #: Only from classes.
    neighbors: HeldOut | None = None


def _search(
    corpus: Corpus,
    held: Array,
    among: Array,
    map_: BasisMap,
    maps_items: bool,
    k: int,
    engine: Engine,
) -> Neighbors:
    """The k nearest of some items to each held-out query, but for one that is equal to it."""
    queries = normalised(map_.apply(corpus.queries[held], engine))[0]
    found = [padding(len(held), 1)]
    for start in range(0, len(among), _BLOCK_ITEMS):
        items = corpus.items[rows := among[start : start + _BLOCK_ITEMS]]
        items = normalised(map_.apply(items, engine))[0] if maps_items else items
        distances, places = nearest(items, queries, k + 1, engine)
        found.append((distances, rows[places]))
    return without_selves(*merge_top_k(found, k + 1), corpus.own_items[held])


def rank(
    corpus: Corpus, held_out: list[Array], maps: list[BasisMap], maps_items: bool, engine: Engine
) -> Ranking:
    relevance, everything = corpus.relevance, np.arange(len(corpus.items))
    # As in a classifier, a held-out row of a class meets only rows that the map was trained on.
    searched = [
        np.delete(everything, held) if relevance.from_labels else everything for held in held_out
    ]
    depth = min(MAX_VOTERS if relevance.from_labels else _NDCG_K, *map(len, searched))
    parts = [
        _search(corpus, held, among, map_, maps_items, depth, engine)
        for held, among, map_ in zip(held_out, searched, maps, strict=True)
    ]
    queries, (distances, items) = np.concatenate(held_out), map(np.vstack, zip(*parts, strict=True))
    is_hit = relevance.is_relevant(queries, items[:, :_NDCG_K])
    n_relevant = corpus.n_relevant[queries]
    if not relevance.from_labels:
        ndcg = ranking_scores(is_hit, n_relevant)["ndcg"]
        return Ranking(queries, ndcg, 1 - float(ndcg.mean()))
    classes = relevance.classes
    n_held = np.concatenate([np.bincount(classes[held])[classes[held]] for held in held_out])
    ndcg = ranking_scores(is_hit, np.maximum(n_relevant + 1 - n_held, 1))["ndcg"]
    # A class's training rows go on drawing together long after new rows have ceased to gain. That
    # raises nDCG, so the steps are chosen by a vote.
    neighbors = HeldOut(Pools.of_rows(classes), queries, items, distances / 2)
    return Ranking(queries, ndcg, tune_vote(neighbors, VoteRule(), soft_error).loss / 2, neighbors)


def judge(corpus: Corpus, plain: Ranking, adapted: Ranking, groups: Array) -> dict[str, Any]:
    """A paired t-test of the gain in nDCG."""
    groups, n_relevant = groups[plain.queries], corpus.n_relevant[plain.queries]
    gains, n_groups = adapted.ndcg - plain.ndcg, len(np.unique(groups))
    # Where the pairs are nonsense both scores are chance's, and one may pass the other by luck.
    n_candidates = corpus.n_candidates[plain.queries, None]
    chances = (
        (np.arange(_NDCG_K) < n_candidates) * n_relevant[:, None] / np.maximum(n_candidates, 1)
    )
    if (
        paired_test(adapted.ndcg - ranking_scores(chances, n_relevant)["ndcg"])
        <= _MARGIN_OVER_CHANCE
    ):
        kept, reason = "cosine", "The adapter ranks no better than chance might."
    elif choose([plain, adapted], lambda ranking: ranking.ndcg, _MARGIN, groups) is adapted:
        kept, reason = "adapter", "The adapter gains more than chance would give."
    elif gains.mean() > 0 and n_groups < ENOUGH_GROUPS:
        kept, reason = "cosine", f"{n_groups} groups are too few to tell this gain from chance."
    else:
        kept, reason = "cosine", "The adapter gains no more than chance might give."
    scores = float(plain.ndcg.mean()), float(adapted.ndcg.mean()), standard_error(gains, groups)
    return verdict(kept, reason, len(groups), *scores)


def verdict(kept: str, reason: str, n_queries: int = 0, *scores: float) -> dict[str, Any]:
    """What `validation_` holds. Without scores, they are None."""
    named = dict(zip(("cosine", "adapter", "gain_se"), scores or [None] * 3, strict=True))
    return {"kept": kept, "reason": reason, **named, "n_queries": n_queries}
