import numpy as np
import pytest

import nearwise as nw
from helpers import peak_bytes
from nearwise._data.pools import Pools
from nearwise._index.neighbors import Found
from nearwise._neighbors.vote import Vote
from nearwise._selection.votes import VoteRule


def vote_of(labels, weights):
    """One in which query i is the number i, and finds the voters in row i."""

    class Listed(Vote):
        def search(self, queries, k):
            rows = np.arange(labels.size).reshape(labels.shape)[queries]
            return Found(0.0 * rows, 0.0 * rows, rows)

    pools = Pools.of_groups(np.arange(labels.size), labels.ravel(), weights.ravel())
    return Listed(None, pools, VoteRule(labels.shape[1], np.inf)), np.arange(len(labels))


def drop_the_farthest_until_one_leads(labels, weights):
    while ((votes := np.bincount(labels, weights)) == votes.max()).sum() > 1:
        labels, weights = labels[:-1], weights[:-1]
    return votes.argmax()


@pytest.mark.parametrize("k", [1, 2, 3, 8])
def test_the_vote_is_the_stated_rule_and_the_fractions_count_every_neighbour(k):
    random = np.random.default_rng(k)
    labels, weights = random.integers(4, size=(200, k)), random.choice([0.5, 1], (200, k))
    wanted = list(map(drop_the_farthest_until_one_leads, labels, weights))
    vote, queries = vote_of(labels, weights)
    fractions = vote.probabilities(queries)
    assert vote.predict(queries).tolist() == fractions.argmax(axis=1).tolist() == wanted
    totals = np.einsum("qk,qkc->qc", weights, np.eye(4)[labels])
    np.testing.assert_allclose(fractions, totals / totals.sum(axis=1, keepdims=True), rtol=1e-15)


def test_classes_that_get_no_vote_cost_nothing():
    vote, queries = vote_of(3000 * np.arange(30).reshape(10, 3), np.ones((10, 3)))
    assert peak_bytes(lambda: vote.predict(queries)) < 10**5


@pytest.mark.parametrize(
    "model",
    [
        nw.KNNClassifier(n_neighbors=5),
        nw.KNNClassifier(nw.RCA(), n_neighbors=5),
        nw.LocalLMNN(n_neighbors=5, max_iter=1),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_equal_rows_vote_with_their_classes_in_proportion(model):
    points = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    counts = np.array([[16, 4], [12, 8], [8, 12], [4, 16]])
    X, y = np.tile(points, (2, 1)).repeat(counts.T.ravel(), axis=0), np.arange(80) // 40
    np.testing.assert_allclose(model.fit(X, y).predict_proba(points), counts / 20)


def test_ties_between_unequal_rows_do_not_follow_their_order():
    X, y = np.eye(60), np.arange(60) // 30
    forward, backward = (
        nw.KNNClassifier(n_neighbors=20).fit(X[::step], y[::step]).predict_proba(0 * X[:1])
        for step in (1, -1)
    )
    np.testing.assert_array_equal(forward, backward)
    assert 0.2 < forward[0, 0] < 0.8
