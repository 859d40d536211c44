import numpy as np
import pytest
from scipy.special import softmax
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from helpers import assert_close, blobs


def test_it_agrees_with_scikit_learn_where_no_vote_is_tied():
    X, y = blobs(500, 5, n_classes=2, separation=0.5)
    ours = nw.KNNClassifier(n_neighbors=5).fit(X[:400], y[:400])
    theirs = KNeighborsClassifier(5).fit(X[:400], y[:400])
    np.testing.assert_allclose(ours.predict_proba(X[400:]), theirs.predict_proba(X[400:]))


def test_a_tie_drops_the_farthest_neighbour():
    model = nw.KNNClassifier(n_neighbors=4).fit([[1], [2], [3], [4]], list("abba"))
    assert model.predict([[0]]).tolist() == ["b"]
    np.testing.assert_allclose(model.predict_proba([[0]]), [[1 / 2, 1 / 2]])
    model = nw.KNNClassifier().fit([[1], [2], [3]], list("cba"))
    assert model.predict([[0]]).tolist() == ["c"]


def test_the_softmax_vote_is_ncas(iris):
    X, y = iris
    model = nw.KNNClassifier(nw.NCA(), n_neighbors=150, weights="softmax").fit(X, y)
    chances = softmax(model.learner_.similarity(X + 0.1, X), axis=1)
    np.testing.assert_allclose(model.predict_proba(X + 0.1), chances @ np.eye(3)[y], atol=1e-9)


def test_the_learner_is_cloned_and_gets_minus_one_as_a_class(wine):
    X, y = wine
    learner = make_pipeline(StandardScaler(), nw.RCA())
    model = nw.KNNClassifier(learner).fit(X, y - 1)
    assert not hasattr(learner[-1], "components_")
    np.testing.assert_array_equal(model.learner_[-1].components_, learner.fit(X, y)[-1].components_)
    assert set(model.predict(X)) == {-1, 0, 1}


def test_bad_parameters(iris):
    with pytest.raises(ValueError, match="from 1 to 150"):
        nw.KNNClassifier(n_neighbors=151).fit(*iris)
    with pytest.raises(ValueError, match="'uniform', 'softmax'"):
        nw.KNNClassifier(weights="nearest").fit(*iris)
    with pytest.raises(TypeError, match="nearwise learner"):
        nw.KNNClassifier(StandardScaler()).fit(*iris)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_with_a_number_of_neighbours_both_are_the_textbooks_even_on_repeated_rows(weights, metric):
    X, y = blobs(150, 4, separation=0.5)
    Q, counts = X[100:] if metric == "cosine" else X[90:], np.arange(100) % 3 + 1
    X, y, numbers = (each[:100].repeat(counts, axis=0) for each in (X, y, X[:, 0] ** 2))
    ours, theirs = {"n_neighbors": 5, "weights": weights}, {"metric": metric, "weights": weights}
    wanted = KNeighborsClassifier(**theirs).fit(X, y).predict_proba(Q)
    assert_close(nw.KNNClassifier(metric, **ours).fit(X, y).predict_proba(Q), wanted, 1e-9)
    wanted = KNeighborsRegressor(**theirs).fit(X, numbers).predict(Q)
    assert_close(nw.KNNRegressor(metric, **ours).fit(X, numbers).predict(Q), wanted, 1e-9)


@pytest.mark.parametrize("class_weight", [None, {"b": 3}, "balanced"])
def test_weights_multiply_the_votes_and_a_row_of_weight_0_is_no_neighbour(class_weight):
    X, y = blobs(130, 3, separation=0.5)
    X, Q, y, weights = X[:100], X[100:], y[:100], np.arange(100) % 4 / 2
    model = nw.KNNClassifier(n_neighbors=7, class_weight=class_weight)
    model.fit(X, np.array(list("abc"))[y], weights)
    kept, factors = np.flatnonzero(weights), [1, 3, 1] if class_weight else [1, 1, 1]
    factors = 1 / np.bincount(y, weights) if class_weight == "balanced" else np.array(factors)
    rows = kept[nw.Index(X[kept]).search(Q, 7)[1]]
    totals = np.einsum("qk,qkc->qc", weights[rows], np.eye(3)[y[rows]]) * factors
    assert_close(model.predict_proba(Q), totals / totals.sum(axis=1, keepdims=True), 1e-14)
    np.testing.assert_array_equal(model.kneighbors(Q)[1], rows)
    lines = model.explain(Q)
    assert_close(
        np.bincount(lines["query"], lines["weight"] * (lines["target"] == "a")),
        model.predict_proba(Q)[:, 0],
        1e-14,
    )


@pytest.mark.parametrize("weights", ["auto", "uniform", "distance"])
def test_under_the_automatic_vote_a_weight_is_so_many_copies(weights):
    X, y = blobs(200, 3, separation=0.5)
    grid, counts, model = (
        X.round(),
        np.arange(200) % 4,
        nw.KNNClassifier(n_neighbors="auto", weights=weights),
    )
    wanted = model.fit(grid.repeat(counts, axis=0), y.repeat(counts)).predict_proba(X)
    np.testing.assert_array_equal(
        model.fit(grid[::-1], y[::-1], counts[::-1]).predict_proba(X), wanted
    )


def test_a_class_of_weight_0_is_never_predicted_and_the_learner_does_not_see_it(wine):
    X, y = wine
    model = nw.KNNClassifier(nw.RCA(), class_weight={2: 0}).fit(X, y)
    assert not model.predict_proba(X)[:, 2].any()
    wanted = nw.RCA().fit(X[y < 2], y[y < 2]).components_
    np.testing.assert_array_equal(model.learner_.components_, wanted)


def test_n_neighbors_is_always_the_number_that_vote(iris):
    model = nw.KNNClassifier().fit(*iris)
    assert (model.n_neighbors_, model.set_params(n_neighbors=9).n_neighbors_) == (3, 9)
    assert not hasattr(nw.KNNClassifier(), "n_neighbors_")
    assert model.set_params(n_neighbors="auto").n_neighbors_ is None


@pytest.mark.parametrize("Model", [nw.KNNClassifier, nw.KNNRegressor])
def test_copies_that_differ_by_rounding_count_as_exact_ones(Model):
    rng = np.random.default_rng(0)
    y = np.arange(280) % 2
    X = rng.normal(size=(280, 4)) + y[:, None] * [1.5, 0, 0, 0]
    copies, labels = X[:80].repeat(30, axis=0), y[:80].repeat(30)
    exact, rounded = (
        Model(n_neighbors="auto", weights="auto").fit(rows, labels)
        for rows in (copies, copies * (1 + 1e-12 * rng.normal(size=copies.shape)))
    )
    assert rounded.n_neighbors_ == exact.n_neighbors_
    np.testing.assert_allclose(rounded.predict(X[80:]), exact.predict(X[80:]), atol=1e-6)


@pytest.mark.parametrize("slope", [0, 3], ids=["rounding", "structure"])
def test_near_rows_whose_targets_differ_vote_one_by_one(slope):
    rng = np.random.default_rng(0)
    cells, offsets = np.arange(1400) % 2, rng.normal(size=1400)
    X, means = (cells + 1e-7 * offsets)[:, None], cells + slope * offsets
    model = nw.KNNRegressor().fit(X[:400], means[:400] + rng.normal(size=400))
    # One neighbour would err by 1, and a whole cell's mean by the square of the slope.
    assert np.mean((model.predict(X[400:]) - means[400:]) ** 2) < 0.4


def test_given_targets_outlast_rows_of_weight_0(iris):
    X, y = iris
    targets = np.array([np.flatnonzero(y == label)[-2:] for label in y])
    targets[targets == np.arange(len(y))[:, None]] = -1
    weights = np.ones(len(y))
    weights[[0, targets[0, 0]]] = 0
    kept = np.flatnonzero(weights)
    found = nw.KNNClassifier(nw.LMNN()).fit(X, y, weights, targets=targets).learner_.targets_
    wanted = np.where(np.isin(targets, kept), targets, -1)[kept]
    np.testing.assert_array_equal(np.sort(np.where(found >= 0, kept[found], -1)), np.sort(wanted))
