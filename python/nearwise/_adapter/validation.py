"""How held-out queries fare under maps that did not see them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from nearwise._adapter.corpus import Corpus
from nearwise._adapter.descent import BasisMap, normalised
from nearwise._adapter.folds import Fold
from nearwise._data.class_means import ClassMeans
from nearwise._data.pools import Pools
from nearwise._engine import Engine
from nearwise._index.neighbors import Neighbors, merge_top_k, nearest, padding, without_selves
from nearwise._selection.ranking import best_grades, dcg, grades_of, smooth_dcg
from nearwise._selection.votes import MAX_VOTERS, HeldOut, VoteRule, soft_error, spread, tune_vote
from nearwise._typing import Array

_NDCG_K, _SMOOTH_DEPTH, _N_SHUFFLES = 10, 20, 8
#: The smooth nDCG's sigmoid is this wide, as a share of the `spread` of a query's results.
_SMOOTH_WIDTH = 0.08
_BLOCK_ITEMS = 2**15


class Ranking(NamedTuple):
    """Each has a value or a row for each of `Validation.queries`."""

    found: Array
    ndcg: Array
    #: A smooth nDCG, whose gains have about half the noise.
    smooth: Array
    #: The nDCG of only the items that the fold has seen, and of the others. NaN if there are none.
    seen: Array
    new: Array
    #: Only from classes.
    neighbors: HeldOut | None = None


class Validation:
    def __init__(self, corpus: Corpus, folds: list[Fold], maps_items: bool, engine: Engine) -> None:
        self._corpus, self._folds = corpus, folds
        self._maps_items, self._engine = maps_items, engine
        #: A query may come twice: once as typical, and once for its item's sake.
        self.queries = np.concatenate([fold.scored for fold in folds])
        self.is_typical = np.concatenate([fold.is_typical for fold in folds])
        weights = corpus.relevance.query_weights[self.queries[self.is_typical]]
        self._weights = weights / weights.mean()

    def typical(self, scores: Array) -> Array:
        """Those of the typical queries, weighted so that their mean is the weighted mean."""
        return np.asarray(scores[self.is_typical] * self._weights)

    @cached_property
    def _relevant(self) -> tuple[csr_array, csr_array]:
        """The grades of the items that each query's fold has seen, and of the others."""
        keys = self._corpus.relevance.query_keys
        seen, new = (
            csr_array(vstack([keys[f.scored] * (f.is_seen == side) for f in self._folds]))
            for side in (True, False)
        )
        seen.eliminate_zeros()
        new.eliminate_zeros()
        return seen, new

    @cached_property
    def _ideals(self) -> list[Array]:
        """The best DCG of each query: of all its items, the seen ones and the new ones."""
        relevance = self._corpus.relevance
        if not relevance.from_labels:
            seen, new = self._relevant
            return [dcg(best_grades(part, _NDCG_K)) for part in (seen + new, seen, new)]
        classes = [relevance.classes[fold.held] for fold in self._folds]
        n_held = np.concatenate([np.bincount(each)[each] for each in classes])
        n_left = np.maximum(self._corpus.n_relevant[self.queries] + 1 - n_held, 1)
        ideal = dcg(np.arange(_NDCG_K) < n_left[:, None])
        return [ideal, ideal * self.are_seen_classes, ideal * ~self.are_seen_classes]

    @property
    def are_seen_classes(self) -> Array:
        """For each query, whether its fold trained on its class."""
        return np.concatenate([fold.is_seen[fold.scored] for fold in self._folds])

    @property
    def new_items(self) -> Array:
        """For each query that has an item new to its fold, the first such item."""
        new = self._relevant[1]
        return np.asarray(new.indices[new.indptr[:-1][np.diff(new.indptr) > 0]])

    def chance(self, ranking: Ranking) -> Array:
        """Each query's nDCG if it got the results of others of its fold, which knows popularity."""
        sizes, random = [len(fold.scored) for fold in self._folds], np.random.default_rng(0)
        strata = 2 * np.arange(len(sizes)).repeat(sizes) + ~self.is_typical
        total = np.zeros(len(strata))
        for _ in range(_N_SHUFFLES):
            found = ranking.found[np.lexsort((random.random(len(strata)), strata)), :_NDCG_K]
            total += dcg(np.add(*self._grades(found)))
        return np.asarray(total / _N_SHUFFLES / self._ideals[0])

    def _grades(self, found: Array) -> list[Array]:
        """Those of the seen items among each query's results, and of the new ones."""
        if not self._corpus.relevance.from_labels:
            return [grades_of(part, found) for part in self._relevant]
        is_hit = self._corpus.relevance.is_relevant(self.queries, found)
        return [1.0 * is_hit * (self.are_seen_classes == side)[:, None] for side in (True, False)]

    def loss(self, ranking: Ranking) -> float:
        """What early stopping goes by, from 0 to 1."""
        if ranking.neighbors is None:
            # Late steps go on fitting the seen items at the others' cost, so those count again.
            typical = self.typical(ranking.smooth).mean()
            new = ranking.smooth[np.isnan(ranking.seen)]
            share = self._corpus.concern_for_unclicked / 2 if len(new) else 0
            return 1 - float((1 - share) * typical + share * new.sum() / max(len(new), 1))
        # A class's training rows go on drawing together long after new rows have ceased to gain.
        # That raises nDCG, so the steps are chosen by a vote. One with class means would be content
        # with a map that is too weak for plain neighbours.
        return tune_vote(ranking.neighbors, VoteRule(), soft_error).loss / 2

    def rank(self, maps: list[BasisMap]) -> Ranking:
        """With a map for each fold."""
        neighbors = self._among_classes(maps) if self._corpus.relevance.from_labels else None
        if neighbors is None:
            parts = map(self._search, self._folds, maps)
            distances, found = map(np.vstack, zip(*parts, strict=True))
        else:
            distances, found = neighbors.distances, neighbors.found
        seen, new = self._grades(found := found[:, :_SMOOTH_DEPTH])
        grades, distances = seen + new, distances[:, :_SMOOTH_DEPTH]
        smooth = smooth_dcg(grades, distances, _SMOOTH_WIDTH * spread(distances))
        ndcg, of_seen, of_new = (
            dcg(part[:, :_NDCG_K]) / np.where(ideal > 0, ideal, np.nan)
            for part, ideal in zip((grades, seen, new), self._ideals, strict=True)
        )
        return Ranking(found, ndcg, smooth / self._ideals[0], of_seen, of_new, neighbors)

    def _mapped(self, X: Array, map_: BasisMap, is_item: bool) -> Array:
        if is_item and not self._maps_items:
            return X
        return normalised(map_.apply(X, self._engine))[0]

    def _search(self, fold: Fold, map_: BasisMap) -> Neighbors:
        """The nearest items to each query, but for one that is equal to it."""
        corpus, found = self._corpus, [padding(len(fold.scored), 1)]
        queries = self._mapped(corpus.queries[fold.scored], map_, False)
        for start in range(0, len(corpus.items), _BLOCK_ITEMS):
            items = self._mapped(corpus.items[start : start + _BLOCK_ITEMS], map_, True)
            found.append(nearest(items, queries, _SMOOTH_DEPTH + 1, self._engine, start))
        distances, rows = without_selves(
            *merge_top_k(found, _SMOOTH_DEPTH + 1), corpus.own_items[fold.scored]
        )
        # Where a query is one of only a few items, padding has taken its place.
        has_padding = rows[:, -1] < 0
        distances[has_padding, -1], rows[has_padding, -1] = (
            4,
            corpus.own_items[fold.scored][has_padding],
        )
        return distances, rows

    def _among_classes(self, maps: list[BasisMap]) -> HeldOut:
        """As in a classifier, a held-out row meets only the rows that its map was trained on."""
        corpus, parts = self._corpus, []
        pools = Pools.of_rows(corpus.relevance.classes)
        for fold, map_ in zip(self._folds, maps, strict=True):
            voters = np.delete(np.arange(len(pools)), fold.held)
            queries = self._mapped(corpus.queries[fold.held], map_, False)
            items = self._mapped(corpus.items[voters], map_, True)
            squares, places = nearest(items, queries, MAX_VOTERS, self._engine)
            part = HeldOut(pools, fold.held, voters[places], squares)
            means = ClassMeans.of(items, pools, voters)
            parts.append(part._replace(to_means=means.distances(queries, pools, part.with_selves)))
        return HeldOut.joined(parts).scaled(1 / 2)  # from squared distances to 1 − cosine
