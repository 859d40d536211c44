"""What the adapter trains on: no false negative, and no held-out query."""

import numpy as np
import pytest

from nearwise._adapter.corpus import gather_corpus
from nearwise._adapter.descent import Batches
from nearwise._adapter.relevance import Relevance, incidence
from nearwise._adapter.validation import held_out_folds, related_queries
from nearwise._engine import NUMPY

ROWS = np.random.default_rng(0).normal(size=(60, 6))
UNIT = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)


def gathered(queries, items, relevance):
    return gather_corpus(ROWS[queries], ROWS[items], relevance, None, np.random.default_rng(0))


def from_pairs(queries, items, pairs, negatives=None):
    query_keys = incidence(*np.transpose(pairs), (len(queries), len(items)))
    return gathered(queries, items, Relevance.of_pairs(query_keys, negatives))


def drawn(corpus, held=()):
    """The weight of each pair of ROWS in a batch, with None for a negative."""
    hard, random = corpus.hard_negatives(None, NUMPY), np.random.default_rng(0)
    batch = Batches(corpus, hard, np.array(held, int), random).draw(99, 40)
    anchors, candidates = (
        (side @ corpus.basis.axes @ UNIT.T).argmax(axis=1).tolist()
        for side in (corpus.queries[batch.anchors], corpus.items[batch.candidates])
    )
    weights, listed = {(a, c): None for a in anchors for c in candidates}, batch.relevant.tocoo()
    for row, column, weight in zip(listed.row, listed.col, listed.data, strict=True):
        weights[anchors[row], candidates[column]] = weight
    return weights


def test_no_relevant_item_or_copy_of_one_is_a_negative():
    # Query 0 comes twice, and is an item too. Item 10 comes twice, and answers two queries.
    queries, items = [0, 1, 2, 0], [10, 11, 12, 10, 13, 0]
    weights = drawn(from_pairs(queries, items, [(0, 0), (0, 1), (1, 3), (2, 2), (3, 4)]))
    assert len(weights) == 3 * 5
    listed = {pair: weight for pair, weight in weights.items() if weight is not None}
    thirds = dict.fromkeys([(0, 10), (0, 11), (0, 13)], 1 / 3)
    assert listed == pytest.approx(thirds | {(0, 0): 0, (1, 10): 1, (2, 12): 1})


def test_a_point_in_two_classes_is_relevant_to_both():
    rows, classes = [0, 1, 2, 3, 0], np.array([0, 0, 1, 1, 1])
    weights = drawn(gathered(rows, rows, Relevance.of_classes(classes)))
    assert [pair for pair, weight in sorted(weights.items()) if weight is None] == [
        (1, 2), (1, 3), (2, 1), (3, 1)
    ]  # fmt: skip
    assert all(weights[row, row] == 0 for row in range(4))


def test_a_given_negative_is_drawn_though_it_is_far():
    far = 1 + (UNIT[1:] @ UNIT[0]).argmin()
    items, pairs = list(range(1, 60)), [(0, 2 if far == 1 else 0)]
    assert (0, far) not in drawn(from_pairs([0], items, pairs))
    assert drawn(from_pairs([0], items, pairs, incidence([0], [far - 1], (1, 59))))[0, far] is None


def test_held_out_rows_are_neither_anchors_nor_candidates():
    rows = list(range(60))
    corpus = gathered(rows, rows, Relevance.of_classes(np.arange(60) % 4))
    folds = held_out_folds(corpus, related_queries(corpus), 0.2, np.random.default_rng(0))
    assert [np.bincount(fold % 4).tolist() for fold in folds] == [[3] * 4] * 5
    assert set(np.ravel(list(drawn(corpus, folds[0])))) == set(rows) - set(folds[0])


def test_queries_that_share_an_item_are_held_out_together_unless_all_share_a_few():
    for n_items, n_groups in (20, 20), (4, 40):
        pairs = np.c_[:40, np.arange(40) % n_items]
        corpus = from_pairs(list(range(40)), list(range(40, 60)), pairs)
        groups = related_queries(corpus)
        assert len(set(groups)) == n_groups
        folds = held_out_folds(corpus, groups, 0.2, np.random.default_rng(0))
        assert sum(len(set(groups[fold])) for fold in folds) == n_groups
