"""What the adapter trains on: no false negative, and no held-out query."""

import numpy as np
import pytest

from nearwise._adapter.corpus import gather_corpus
from nearwise._adapter.descent import Batches
from nearwise._adapter.folds import held_out_folds, query_groups
from nearwise._adapter.relevance import Relevance, incidence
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


def folds_of(corpus):
    return held_out_folds(corpus, query_groups(corpus), 0.2, 400, np.random.default_rng(0))


def test_held_out_rows_are_neither_anchors_nor_candidates():
    rows = list(range(60))
    corpus = gathered(rows, rows, Relevance.of_classes(np.arange(60) % 4))
    folds = [fold.held for fold in folds_of(corpus)]
    assert [np.bincount(fold % 4).tolist() for fold in folds] == [[3] * 4] * 5
    assert set(np.ravel(list(drawn(corpus, folds[0])))) == set(rows) - set(folds[0])


def test_each_query_is_held_out_as_it_comes_and_each_item_whole():
    wanted = np.arange(40) % 10
    folds = folds_of(from_pairs(list(range(40)), list(range(40, 60)), np.c_[:40, wanted]))
    assert sorted(np.concatenate([fold.own for fold in folds])) == list(range(40))
    for fold in folds:
        trained = np.delete(wanted, fold.held)
        np.testing.assert_array_equal(fold.is_seen, np.isin(np.arange(20), trained))
        assert set(fold.scored[fold.is_typical]) <= set(fold.own) <= set(fold.held)
        assert not fold.is_seen[wanted[fold.scored[~fold.is_typical]]].any()
    assert not np.all([fold.is_seen[:10] for fold in folds], axis=0).any()


@pytest.mark.parametrize(("n_items", "chance"), [(20, 0.15), (2, 1)])
def test_unclicked_items_are_negatives_as_often_as_clicks_repeat(n_items, chance):
    corpus = from_pairs(list(range(20)), list(range(20, 60)), np.c_[:20, np.arange(20) % n_items])
    hard = incidence(np.arange(20), 20 + np.arange(20), (20, 40))
    batches = Batches(corpus, hard, np.empty(0, int), np.random.default_rng(0))
    drawn = [np.sum(batches.draw(20, 1).candidates >= 20) for _ in range(100)]
    assert np.mean(drawn) / 20 == pytest.approx(chance, abs=0.04)


@pytest.mark.parametrize("seed", range(5))
def test_no_query_has_over_a_hundredth_of_the_weight(seed):
    counts = np.random.default_rng(seed).zipf(1.5, 1000).astype(float)
    rows = np.arange(1000)
    weights = Relevance.of_pairs(incidence(rows, rows, (1000, 1000), counts)).query_weights
    assert weights.max() / weights.sum() == pytest.approx(0.01)
    np.testing.assert_array_equal(weights, counts.clip(max=weights.max()))
