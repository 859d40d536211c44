"""Which queries the adapter holds out."""

import numpy as np
from scipy.sparse import bmat, csr_array
from scipy.sparse.csgraph import connected_components

from nearwise._supervision.relevance import incidence
from nearwise._training.adapter.corpus import Corpus
from nearwise._typing import Array

#: Folds are added until they hold out so many queries, and so many groups.
_ENOUGH, ENOUGH_GROUPS = 600, 10
#: The most folds, and the most queries in one.
_MAX_FOLDS, _MAX_FOLD = 5, 2000
#: Queries that share items go together, if such sets are on average this small.
_MAX_MEAN_LINKED = 3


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
