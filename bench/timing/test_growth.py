"""Costs that must not grow: with the classes, with ties, with equal rows, or for lone queries."""

import time

import numpy as np
import pytest

import nearwise as nw
from common.measure import timed


def seconds(call):
    return min(timed(call, clock=time.process_time)[1] for _ in range(3))


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def groups(n_rows, n_features, n_groups):
    y = np.arange(n_rows) % n_groups
    return noise(n_rows, n_features) + 2 * noise(n_groups, n_features)[::-1][y], y


@pytest.mark.parametrize(("n_classes", "k"), [(5, 3), (50_000, 3), (50_000, 500)])
def test_a_vote_costs_about_its_search(n_classes, k):
    X, y = noise(100_000, 8), np.arange(100_000) % n_classes
    model, index = nw.KNNClassifier(n_neighbors=k, n_jobs=1).fit(X, y), nw.Index(X, n_jobs=1)
    assert seconds(lambda: model.predict(X[:1000])) < 2 * seconds(lambda: index.search(X[:1000], k))


def test_equal_rows_cost_no_more_than_others():
    X = noise(8000, 48)
    distinct, repeated = (nw.Index(rows, n_jobs=1) for rows in (X, X[np.arange(8000) % 3]))
    assert seconds(repeated.search) < seconds(distinct.search)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_lone_energy_query_costs_at_most_a_strip_of_them():
    X, y = groups(30_000, 32, 10)
    model = nw.EnergyClassifier(nw.LMNN(max_iter=1, n_jobs=1)).fit(X, y)
    alone = seconds(lambda: [model.predict(row[None]) for row in X[:48]])
    assert alone < 6 * seconds(lambda: model.predict(X[:48]))


def test_a_lone_coding_query_costs_about_its_product():
    X, y = groups(300, 5000, 60)
    model = nw.CodingSimilarity(n_jobs=1).fit(X, y)
    embedding = seconds(lambda: [model.embed(row[None], "query") for row in X[:50]])
    assert embedding < 2 * seconds(lambda: [model.transform(row[None]) for row in X[:50]])
