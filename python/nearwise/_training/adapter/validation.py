"""How a map ranks for held-out queries, and whether its gain is real."""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import t as student

from nearwise._engine import Engine
from nearwise._losses.contrastive import normalised
from nearwise._search.neighbors import Neighbors, merge_top_k, nearest, padding, without_selves
from nearwise._search.ranking import ranking_scores, standard_error
from nearwise._search.soft_vote import MAX_VOTERS, HeldOutVoters, best_vote
from nearwise._training.adapter.corpus import Corpus
from nearwise._training.adapter.descent import FrameMap
from nearwise._training.adapter.folds import ENOUGH_GROUPS
from nearwise._typing import Array

#: With fewer queries no gain could be told from chance, so nothing is tried.
MIN_QUERIES = 30
#: The chance that one try passes with no true gain. It is small, as the best of several is taken.
_LEVEL = 0.01
#: The adapter must also be this many standard errors above a random ranking.
_ABOVE_CHANCE = 4.5
_DEPTH = 10
_BLOCK_ITEMS = 2**15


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
