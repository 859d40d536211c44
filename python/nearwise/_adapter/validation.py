"""Which queries the adapter holds out, how a map ranks for them, and whether its gain is real."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import bmat, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.stats import t as student

from nearwise._adapter.corpus import Corpus
from nearwise._adapter.descent import FrameMap, normalised
from nearwise._adapter.relevance import incidence
from nearwise._engine import Engine
from nearwise._index.neighbors import Neighbors, merge_top_k, nearest, padding, without_selves
from nearwise._selection.ranking import ranking_scores, standard_error
from nearwise._selection.votes import MAX_VOTERS, HeldOutVoters, best_vote
from nearwise._typing import Array

#: Folds are added until they hold out so many queries, and so many groups.
_ENOUGH, ENOUGH_GROUPS = 600, 10
#: The most folds, and the most queries in one.
_MAX_FOLDS, _MAX_FOLD = 5, 2000
#: Queries that share items go together, if such sets are on average this small.
_MAX_MEAN_LINKED = 3
#: With fewer queries no gain could be told from chance, so nothing is tried.
MIN_QUERIES = 30
#: The chance that one try passes with no true gain. It is small, as the best of several is taken.
_LEVEL = 0.01
#: The adapter must also be this many standard errors above a random ranking.
_ABOVE_CHANCE = 4.5
_DEPTH = 10
_BLOCK_ITEMS = 2**15


def related_queries(corpus: Corpus) -> Array:
    """A number for each query, which those that must be held out together share."""
    relevance, everyone = corpus.relevance, np.arange(len(corpus.queries))
    if relevance.groups is not None or relevance.are_classes:
        return everyone if relevance.groups is None else relevance.groups
    # A map can learn one item by heart, and that would pass for a gain on a query that shares it.
    # Where a few items answer all the queries, though, the gain is real.
    rows = np.flatnonzero(corpus.selves >= 0)
    links = relevance.wants + incidence(rows, corpus.selves[rows], relevance.wants.shape)
    graph = bmat([[None, links], [links.T, None]], format="csr")
    linked = connected_components(csr_array(graph), directed=False)[1][: len(everyone)]
    sizes = np.unique(linked[corpus.usable], return_counts=True)[1]
    is_sparse = sizes.mean() <= _MAX_MEAN_LINKED and _MAX_FOLDS * sizes.max() <= sizes.sum()
    return linked if is_sparse else everyone


def held_out_folds(
    corpus: Corpus, groups: Array, fraction: float, random: np.random.Generator
) -> list[Array]:
    """The queries of each fold. There must be two groups."""
    queries = corpus.usable
    if corpus.relevance.are_classes:
        # Each class is spread evenly along the order, so that every fold has its share.
        queries = random.permutation(queries)
        classes = corpus.relevance.classes[queries]
        queries, sizes = queries[np.argsort(classes, kind="stable")], np.bincount(classes)
        ranks = np.arange(len(queries)) - (sizes.cumsum() - sizes).repeat(sizes)
        places = (ranks + random.random(len(sizes)).repeat(sizes)) / sizes.repeat(sizes)
    else:
        places = random.permutation(int(groups.max()) + 1)[groups[queries]]
    _, inverse, counts = np.unique(places, return_inverse=True, return_counts=True)
    middles = (counts.cumsum() - counts / 2)[inverse]
    numbers = middles // min(max(fraction * len(queries), 1), _MAX_FOLD)
    folds = [np.sort(queries[numbers == number]) for number in np.unique(numbers)[:_MAX_FOLDS]]
    held = np.cumsum([(len(fold), len(np.unique(groups[fold]))) for fold in folds], axis=0)
    return folds[: 1 + np.count_nonzero((held < (_ENOUGH, ENOUGH_GROUPS)).any(axis=1))]


class Ranking(NamedTuple):
    """How held-out queries fare under maps that did not see them."""

    queries: Array
    ndcg: Array
    #: What the number of steps is chosen by.
    merit: float
    #: Only from classes.
    voters: HeldOutVoters | None = None


def _search(
    corpus: Corpus,
    held: Array,
    among: Array,
    map_: FrameMap,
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
    return without_selves(*merge_top_k(found, k + 1), corpus.selves[held])


def rank(
    corpus: Corpus, folds: list[Array], maps: list[FrameMap], maps_items: bool, engine: Engine
) -> Ranking:
    relevance, everything = corpus.relevance, np.arange(len(corpus.items))
    # As in a classifier, a held-out row of a class meets only rows that the map was trained on.
    pools = [np.delete(everything, held) if relevance.are_classes else everything for held in folds]
    depth = min(MAX_VOTERS if relevance.are_classes else _DEPTH, *map(len, pools))
    parts = [
        _search(corpus, held, pool, map_, maps_items, depth, engine)
        for held, pool, map_ in zip(folds, pools, maps, strict=True)
    ]
    queries, (distances, items) = np.concatenate(folds), map(np.vstack, zip(*parts, strict=True))
    is_hit, n_relevant = relevance.holds(queries, items[:, :_DEPTH]), corpus.n_relevant[queries]
    if not relevance.are_classes:
        ndcg = ranking_scores(is_hit, n_relevant)["ndcg"]
        return Ranking(queries, ndcg, float(ndcg.mean()))
    classes = relevance.classes
    n_held = np.concatenate([np.bincount(classes[held])[classes[held]] for held in folds])
    ndcg = ranking_scores(is_hit, np.maximum(n_relevant + 1 - n_held, 1))["ndcg"]
    # A class's training rows go on drawing together long after new rows have ceased to gain. That
    # raises nDCG, so the steps are chosen by a vote.
    voters = HeldOutVoters(1 - distances / 2, classes[items], classes[queries])
    return Ranking(queries, ndcg, -best_vote(voters).loss / 2, voters)


def _mean_and_error(values: Array, groups: Array) -> tuple[float, float]:
    """The standard error allows for the queries of a group being alike."""
    mean = values.mean()
    deviations = np.bincount(np.unique(groups, return_inverse=True)[1], values - mean)
    inflation = len(deviations) / max(len(deviations) - 1, 1)
    return float(mean), float(np.sqrt(inflation * deviations @ deviations) / len(values))


def judge(corpus: Corpus, plain: Ranking, adapted: Ranking, groups: Array) -> dict[str, Any]:
    """A paired t-test of the gain in nDCG."""
    groups, n_relevant = groups[plain.queries], corpus.n_relevant[plain.queries]
    gain, error = _mean_and_error(adapted.ndcg - plain.ndcg, groups)
    n_groups = len(np.unique(groups))
    # Where the pairs are nonsense both scores are chance's, and one may pass the other by luck.
    n_candidates = corpus.n_candidates[plain.queries, None]
    odds = (np.arange(_DEPTH) < n_candidates) * n_relevant[:, None] / np.maximum(n_candidates, 1)
    leads = adapted.ndcg - ranking_scores(odds, n_relevant)["ndcg"]
    if leads.mean() <= _ABOVE_CHANCE * standard_error(leads):
        kept, reason = "cosine", "The adapter ranks no better than chance might."
    elif n_groups > 1 and gain > student.isf(_LEVEL, n_groups - 1) * error:
        kept, reason = "adapter", "The adapter gains more than chance would give."
    elif gain > 0 and n_groups < ENOUGH_GROUPS:
        kept, reason = "cosine", f"{n_groups} groups are too few to tell this gain from chance."
    else:
        kept, reason = "cosine", "The adapter gains no more than chance might give."
    return verdict(
        kept, reason, len(groups), float(plain.ndcg.mean()), float(adapted.ndcg.mean()), error
    )


def verdict(kept: str, reason: str, n_queries: int = 0, *scores: float) -> dict[str, Any]:
    """What `validation_` holds. Without scores, they are None."""
    named = dict(zip(("cosine", "adapter", "gain_se"), scores or [None] * 3, strict=True))
    return {"kept": kept, "reason": reason, **named, "n_queries": n_queries}
