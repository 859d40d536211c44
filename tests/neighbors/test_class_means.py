"""The automatic vote draws its voters towards their class means, where that helps."""

import numpy as np
import pytest
from sklearn.neighbors import NearestCentroid

import nearwise as nw
from helpers import assert_close
from nearwise._data.class_means import ClassMeans
from nearwise._data.pools import Pools

AUTO = {"n_neighbors": "auto", "weights": "auto"}


def few_shot(sizes, seed):
    random = np.random.default_rng(seed)
    centres, y, y_new = (
        random.normal(size=(30, 60)),
        np.arange(30).repeat(sizes),
        np.arange(1500) % 30,
    )
    X, X_new = (centres[each] + 1.8 * random.normal(size=(len(each), 60)) for each in (y, y_new))
    return X, y, X_new, y_new


@pytest.mark.parametrize("metric", [None, "cosine"])
@pytest.mark.parametrize("size", [2, 5, 15])
@pytest.mark.parametrize("seed", range(2))
def test_with_few_rows_it_does_as_well_as_the_nearest_mean(metric, size, seed):
    X, y, X_new, y_new = few_shot(size, seed)
    model = nw.KNNClassifier(metric, **AUTO).fit(X, y)
    assert model.score(X_new, y_new) > NearestCentroid().fit(X, y).score(X_new, y_new) - 0.02
    assert model.shrinkage_ > 0


def test_small_classes_do_not_lose_by_their_means_errors():
    X, y, X_new, y_new = few_shot(np.tile([2, 20], 15), 0)
    is_small = y_new % 2 == 0
    ours, theirs = (
        model.fit(X, y).score(X_new[is_small], y_new[is_small])
        for model in (nw.KNNClassifier(**AUTO), NearestCentroid())
    )
    assert ours > theirs + 0.1


def test_classes_that_share_a_mean_are_told_apart_as_before():
    X = np.random.default_rng(0).uniform(-1, 1, (1600, 2))
    y = X.prod(axis=1) > 0
    assert nw.KNNClassifier(**AUTO).fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.96


@pytest.mark.parametrize("learner", [None, nw.RCA(), nw.CodingSimilarity(), nw.EmbeddingAdapter()])
def test_explain_gives_the_probabilities_and_true_distances(learner):
    X, y, X_new, _ = few_shot(5, 0)
    model = nw.KNNClassifier(learner, **AUTO).fit(X, y)
    assert model.shrinkage_ > 0
    lines = model.explain(X_new[:9])
    shares = np.bincount(30 * lines["query"] + lines["target"], lines["weight"], 9 * 30)
    assert_close(shares.reshape(9, 30), model.predict_proba(X_new[:9]), 1e-12)
    if learner is None:
        wanted = np.linalg.norm(X_new[lines["query"]] - X[lines["row"]], axis=1)
        assert_close(lines["distance"], wanted, 1e-12)
    assert nw.KNNClassifier(learner, n_neighbors="auto").fit(X, y).shrinkage_ == 0


@pytest.mark.parametrize("seed", range(3))
def test_leaving_a_pool_out_gives_the_means_of_the_others(seed):
    random = np.random.default_rng(seed)
    groups, points = np.r_[:12, :6], random.normal(size=(12, 4))
    pools = Pools.of_groups(groups, random.permutation(np.arange(18) % 3), 0.5 + random.random(18))
    everyone, whole = np.arange(12), ClassMeans.of(points, pools, np.arange(12))
    found = whole.distances(points, pools, np.tile(everyone, (12, 1)), (everyone, points))
    for own in everyone:
        weights = pools.weights * (groups != own) * np.eye(3)[pools.targets].T
        by_pool = weights @ np.eye(12)[groups] / weights.sum(axis=1, keepdims=True)
        errors = whole.variance * (by_pool**2).sum(axis=1)
        squares = ((by_pool @ points - points[own]) ** 2).sum(axis=1) - errors
        assert_close(found[own], pools.means @ squares, 1e-12)


@pytest.mark.parametrize("fraction", [0, 0.2])
@pytest.mark.parametrize("n_copies", [1, 2])
def test_one_row_a_class_keeps_cosine(fraction, n_copies):
    X, y, X_new, _ = few_shot(1, 0)
    X, y = np.tile(X, (n_copies, 1)), np.tile(y, n_copies).astype(str)
    model = nw.KNNClassifier(nw.EmbeddingAdapter(validation_fraction=fraction), **AUTO).fit(X, y)
    assert model.learner_.validation_["kept"] == "cosine"
    nearest = nw.Index(X, "cosine").search(X_new, 1)[1][:, 0]
    np.testing.assert_array_equal(model.predict(X_new), y[nearest])


def test_two_rows_a_class_teach_the_adapter():
    X, y, X_new, y_new = few_shot(2, 0)
    for rows in X, X_new:
        rows[:, :2] = 9 * np.random.default_rng(0).normal(size=(len(rows), 2))
    plain, adapted = (
        nw.KNNClassifier(learner, **AUTO).fit(X, y).score(X_new, y_new)
        for learner in ("cosine", nw.EmbeddingAdapter())
    )
    assert adapted > plain + 0.1
