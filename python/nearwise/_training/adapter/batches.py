"""Draws anchors, and the candidates among which each is to pick its relevant items."""

from typing import Any, NamedTuple

import numpy as np

from nearwise._supervision.relevance import draw_columns, incidence
from nearwise._training.adapter.corpus import Corpus
from nearwise._typing import Array


class Batch(NamedTuple):
    anchors: Array
    candidates: Array
    #: As `cosine_contrast` takes it. An anchor's weights sum to its own, if any item is relevant.
    relevant: Any


class Batches:
    def __init__(self, corpus: Corpus, hard: Any, held: Array, random: np.random.Generator) -> None:
        """`hard` has each query's hard negatives. The `held` queries are kept out."""
        self._corpus, self._hard, self._random = corpus, hard, random
        self._queries = np.setdiff1d(corpus.usable, held)
        weights = corpus.relevance.query_weights
        self._weights = weights / weights[self._queries].mean()
        # A held-out query may be an item too. The last place is for −1, which is no item.
        self._is_barred = np.zeros(len(corpus.items) + 1, bool)
        self._is_barred[corpus.selves[held]] = self._is_barred[-1] = True

    def __len__(self) -> int:
        return len(self._queries)

    def draw(self, size: int, n_hard: int) -> Batch:
        """Each anchor brings a relevant item, a given negative if it has any, and hard ones."""
        relevance, random = self._corpus.relevance, self._random
        anchors = random.choice(self._queries, min(size, len(self)), replace=False)
        drawn = [
            relevance.draw_relevant(anchors, random),
            draw_columns(relevance.negatives, anchors, random),
            draw_columns(self._hard, anchors.repeat(n_hard), random),
        ]
        if relevance.are_classes:
            drawn.append(anchors)
        candidates = np.unique(np.concatenate(drawn))
        candidates = candidates[~self._is_barred[candidates]]
        return Batch(anchors, candidates, self._weigh(anchors, candidates))

    def _weigh(self, anchors: Array, candidates: Array) -> Any:
        relevant = self._corpus.relevance.among(anchors, candidates)
        # The query itself, as an item, is neither relevant to it nor a negative.
        selves = self._corpus.selves[anchors]
        if len(rows := np.flatnonzero(np.isin(selves, candidates))) > 0:
            places, marks = np.searchsorted(candidates, selves[rows]), np.full(len(rows), np.inf)
            relevant = relevant + incidence(rows, places, relevant.shape, marks)
            relevant.data[relevant.data == np.inf] = 0
        totals = relevant.sum(axis=1)
        factors = self._weights[anchors] / np.where(totals > 0, totals, 1)
        relevant.data *= factors.repeat(np.diff(relevant.indptr))
        return relevant
