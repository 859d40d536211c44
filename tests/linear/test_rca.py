import numpy as np
import pytest
import scipy.linalg

import nearwise as nw
from helpers import assert_close, blobs


@pytest.fixture
def data():
    X, y = blobs(200, 6, n_classes=40)
    y[150:] = -1
    return X @ np.random.default_rng(1).normal(size=(6, 6)), y


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_it_is_the_symmetric_inverse_root(data, backend):
    model = nw.RCA(shrinkage=0, backend=backend).fit(*data)
    covariance = nw.reference.chunklet_covariance(*data)
    assert_close(model.components_, np.linalg.inv(scipy.linalg.sqrtm(covariance)), 1e-9)


def test_reducing_counts_the_rows_in_no_chunklet(data):
    X, y = data
    X[150:, 0] *= 30
    _, vectors = scipy.linalg.eigh(np.cov(X.T, bias=True), nw.reference.chunklet_covariance(X, y))
    assert_close(abs(nw.RCA(2, shrinkage=0).fit(X, y).components_), abs(vectors.T[:-3:-1]), 1e-9)


def test_pairs_are_joined_by_their_closure():
    X, _ = blobs(9, 2)
    known = nw.Constraints(9, [(0, 1), (2, 1), (4, 5), (7, 6), (6, 5)])
    by_ids = nw.RCA().fit(X, [3, 3, 3, -1, 8, 8, 8, 8, -1])
    assert_close(nw.RCA().fit(X, constraints=known).components_, by_ids.components_, 1e-12)


def test_too_few_pairs_need_shrinkage():
    # Spreads within a factor of about 5, so that the plain metric is that of the raw features.
    X = blobs(60, 30)[0] / 0.95 ** np.arange(30)
    chunklets = np.where(np.arange(60) < 20, np.arange(60) // 2, -1)
    with pytest.raises(ValueError, match=r"20 of the data's 30 directions.*shrinkage"):
        nw.RCA(shrinkage=0).fit(X, chunklets)
    model = nw.RCA().fit(X, chunklets)
    assert model.shrinkage_ > 0.5
    assert np.linalg.cond(model.components_) < 10


def test_shrinkage_does_not_depend_on_units(wine):
    X, y = wine
    units = 10.0 ** np.arange(-6, 7)
    plain, rescaled = nw.RCA().fit(X, y), nw.RCA().fit(X * units, y)
    assert_close(rescaled.similarity(X * units), plain.similarity(X), 1e-8)
