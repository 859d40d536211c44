"""Which queries the adapter holds out: some as they come, and some with all of their item's."""

from typing import Any, NamedTuple

import numpy as np

from nearwise._adapter.corpus import Corpus
from nearwise._adapter.relevance import incidence
from nearwise._linalg.points import sample_rows
from nearwise._selection.folds import folds
from nearwise._typing import Array

#: With fewer queries no gain could be told from chance.
MIN_QUERIES = 30
#: Folds are taken until they hold so many queries and, if some items have no click, so many items.
ENOUGH_QUERIES, _ENOUGH_ITEMS = 400, 100
#: The most folds, and the most queries of each kind that one scores.
_MAX_FOLDS, _MAX_FOLD_QUERIES = 5, 2000
#: Items are held out whole only while they take at most this share of a fold's training queries.
_MAX_ITEMS_SHARE = 0.3


class Fold(NamedTuple):
    #: The queries that were dealt to it, all that it does not train on, and those that it scores.
    own: Array
    held: Array
    scored: Array
    #: Which of `scored` stand for the queries to come. The others stand for unclicked items'.
    is_typical: Array
    #: Which items are relevant to a query that it trains on.
    is_seen: Array


def query_groups(corpus: Corpus) -> Array:
    """A number for each query, which those that must be held out together share."""
    everyone, given = np.arange(len(corpus.queries)), corpus.relevance.groups
    return everyone if given is None else np.where(given >= 0, len(everyone) + given, everyone)


def held_out_folds(
    corpus: Corpus, groups: Array, fraction: float, min_queries: int, random: np.random.Generator
) -> list[Fold]:
    """There must be two groups."""
    queries, relevance = corpus.answerable, corpus.relevance
    strata = relevance.classes[queries] if relevance.from_labels else 0 * queries
    n_folds = max(1 / fraction, len(queries) / _MAX_FOLD_QUERIES)
    n_folds = min(n_folds, _MAX_FOLDS * len(queries) / MIN_QUERIES)
    seed = int(random.integers(2**32))
    enough, every = (
        folds(strata, groups[queries], min_rows, n_folds=n_folds, random=seed)[:_MAX_FOLDS]
        for min_rows in (min_queries, np.inf)
    )
    if relevance.from_labels:
        return [_fold_of_classes(relevance.classes, queries[at]) for at in enough]

    # An item that only one group asks for is held out along with that group. If every item has a
    # click, there are no others to measure, and holding any out would only weaken the maps.
    askers, items = relevance.query_keys.nonzero()
    clicks = incidence(askers, items, relevance.query_keys.shape)
    n_groups = incidence(groups[askers], items, (groups.max() + 1, clicks.shape[1])).sum(axis=0)
    repeated = random.permutation(np.flatnonzero((n_groups > 1) & (not n_groups.all())))
    turns, result, n_new = (np.arange(len(repeated)) % n_folds).astype(int), [], 0
    for turn, at in enumerate(every):
        result.append(fold := _fold(clicks, queries[at], repeated[turns == turn]))
        n_new += int(np.sum((n_groups > 0) & ~fold.is_seen))
        if len(result) >= len(enough) and (n_new >= _ENOUGH_ITEMS or n_groups.all()):
            break
    return result


def _fold_of_classes(classes: Array, held: Array) -> Fold:
    """A class is seen if two of its rows are left, since one alone is in no relevant pair."""
    counts = np.bincount(np.delete(classes, held), minlength=classes.max() + 1)
    return Fold(held, held, held, np.ones(len(held), bool), counts[classes] > 1)


def _fold(clicks: Any, queries: Array, items: Array) -> Fold:
    """Hold out the `queries`, and every query of as many of the `items` as can be spared."""
    is_trained = np.diff(clicks.indptr) > 0
    is_trained[queries] = False
    counts = (is_trained @ clicks)[items]
    order = np.argsort(counts, kind="stable")
    items = items[order[counts[order].cumsum() <= _MAX_ITEMS_SHARE * is_trained.sum()]]
    others = np.flatnonzero(clicks[:, items].sum(axis=1))
    if len(typical := np.setdiff1d(queries, others)) == 0:
        typical, others = queries, others[:0]
    is_trained[others] = False
    scored = np.r_[typical, others[sample_rows(len(others), _MAX_FOLD_QUERIES)]]
    is_typical = np.arange(len(scored)) < len(typical)
    return Fold(queries, np.r_[typical, others], scored, is_typical, is_trained @ clicks > 0)
