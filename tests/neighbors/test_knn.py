import numpy as np
import pytest
from scipy.special import softmax
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from helpers import blobs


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
        nw.KNNClassifier(weights="distance").fit(*iris)
    with pytest.raises(TypeError, match="nearwise learner"):
        nw.KNNClassifier(StandardScaler()).fit(*iris)
