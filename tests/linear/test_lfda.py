import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist

import nearwise as nw
from helpers import assert_close, blobs, knn_error, peak_bytes


def from_the_paper(X, y, k):
    """With the n × n weights of Sugiyama (2007). Returns the eigenvalues, and the axes as rows."""
    distances, is_same = cdist(X, X), y[:, None] == y
    sizes = is_same.sum(axis=1)
    ranked = np.sort(np.where(is_same, distances, np.inf), axis=1)
    scales = ranked[np.arange(len(X)), np.minimum(k, sizes - 1)].clip(1e-9)
    affinity = np.exp(-(distances**2) / np.outer(scales, scales))
    within = is_same * affinity / sizes
    between = np.where(is_same, affinity * (1 / len(X) - 1 / sizes), 1 / len(X))
    values, axes = scipy.linalg.eigh(
        *(X.T @ (np.diag(W.sum(1)) - W) @ X for W in (between, within))
    )
    return values[::-1], axes.T[::-1]


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("k", [1, 7, 500])
def test_it_is_the_papers(backend, k):
    X, y = blobs(300, 5)
    X, y[:3], y[3] = X * [1, 30, 0.01, 1, 5] + 100, 3, 4
    values, axes = from_the_paper(X, y, k)
    for scaling, wanted in [
        ("plain", axes[:3]),
        ("weighted", (axes * np.sqrt(values)[:, None])[:3]),
        ("orthonormal", np.linalg.qr(axes[:3].T)[0].T),
    ]:
        model = nw.LFDA(3, n_neighbors=k, scaling=scaling, shrinkage=0, backend=backend).fit(X, y)
        np.testing.assert_allclose(model.eigenvalues_, values[:3], rtol=1e-4)
        signs = np.sign((model.components_ * wanted).sum(axis=1))
        assert_close(model.components_ * signs[:, None], wanted, 1e-4)


def test_modes_far_apart_keep_their_digits():
    X, y = blobs(200, 3, n_classes=2)
    X[::2, 0] += 3e3
    found = nw.LFDA(shrinkage=0).fit(X, y).eigenvalues_
    np.testing.assert_allclose(found, from_the_paper(X, y, 7)[0], rtol=1e-6)


@pytest.mark.parametrize("shrinkage", ["auto", 0])
def test_one_axis_parts_a_class_from_the_two_modes_around_it(shrinkage):
    random, y = np.random.default_rng(0), np.arange(400) % 2
    X = random.normal(size=(400, 5))
    X[:, 0] = 0.4 * X[:, 0] + y * random.choice([-3, 3], 400)
    assert knn_error(nw.LFDA(1, shrinkage=shrinkage), X, y) < 0.01
    assert knn_error(nw.RCA(1), X, y) > 0.1


def test_dependent_columns_change_nothing(wine):
    X, y = wine
    # Turned into more dimensions, the rows keep their distances.
    padded = X @ np.linalg.qr(np.random.default_rng(0).normal(size=(20, 13)))[0].T
    ours, wanted = (nw.LFDA(shrinkage=0).fit(Z, y).similarity(Z) for Z in (padded, X))
    assert_close(ours, wanted, 1e-4)


def test_a_singular_scatter_is_shrunk_with_a_warning():
    X, y = blobs(130, 40, separation=2)
    with pytest.warns(UserWarning, match="cannot be inverted at shrinkage=0"):
        model = nw.KNNClassifier(nw.LFDA(shrinkage=0)).fit(X[:30], y[:30])
    assert model.learner_.shrinkage_ > 0
    assert model.score(X[30:], y[30:]) > 0.95


def test_rows_with_many_copies(iris):
    X, y = iris
    for shrinkage in "auto", 0:
        model = nw.KNNClassifier(nw.LFDA(shrinkage=shrinkage))
        assert model.fit(X[::2].repeat(9, 0), y[::2].repeat(9)).score(X[1::2], y[1::2]) > 0.9


def test_memory_is_linear():
    X, y = blobs(6000, 8, n_classes=2)
    assert peak_bytes(lambda: nw.LFDA().fit(X, y)) < 20 * X.nbytes


def test_parameters_are_checked(iris):
    for options in {"scaling": "white"}, {"n_neighbors": 0}, {"shrinkage": 2}:
        with pytest.raises(ValueError, match=next(iter(options))):
            nw.LFDA(**options).fit(*iris)
