import numpy as np
import pytest

import nearwise as nw
from helpers import blobs, peak_bytes


def stripes(n_rows, seed):
    """In each of four places the classes alternate along another feature. The rest are noise."""
    random = np.random.default_rng(seed)
    X, place = random.uniform(0, 1, (n_rows, 6)), random.integers(4, size=n_rows)
    y = (4 * X[np.arange(n_rows), place]).astype(int) % 2
    return X + 3 * np.eye(4, 6)[place], y, place


def distances(model, Q, X):
    """From each of Q to each training row, by the training row's map."""
    maps = model.components_[model.regions_]
    return (np.einsum("jab,ijb->ija", maps, Q[:, None] - X) ** 2).sum(axis=2)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_the_loss_measures_each_distance_by_its_far_end(backend):
    X, y = blobs(60, 3, separation=0.7)
    model = nw.LocalLMNN(alpha=0, backend=backend, dtype="float64").fit(X, y)
    d = distances(model, X, X)
    pulls = np.take_along_axis(d, model.targets_, 1)
    slack = (1 + pulls[:, :, None] - d[:, None]).clip(0) * (y[:, None] != y)[:, None]
    assert model.loss_curve_[-1] == pytest.approx((pulls.sum() + slack.sum()) / 60)
    assert model.loss_curve_[0] == pytest.approx(nw.LMNN().fit(X, y).loss_curve_[-1], rel=5e-3)
    # No single map could do this, as the global fit ends within 0.1% of its optimum.
    assert model.loss_curve_[-1] < 0.99 * model.loss_curve_[0]


def test_it_votes_under_those_distances():
    X, y = blobs(260, 3, separation=0.7)
    model = nw.LocalLMNN(n_neighbors=1, alpha=1, regions_per_class=2).fit(X[:200], y[:200])
    assert model.components_.shape == (6, 3, 3)
    nearest = distances(model, X[200:], X[:200]).argmin(axis=1)
    np.testing.assert_array_equal(model.predict(X[200:]), y[nearest])


def test_regions_serve_where_one_metric_cannot():
    X, y, place = stripes(1200, 0)
    unseen = stripes(1000, 1)[:2]
    one = nw.KNNClassifier(nw.LMNN()).fit(X, y).score(*unseen)
    given = nw.LocalLMNN().fit(X, y, regions=place)
    found = nw.LocalLMNN(regions_per_class=4).fit(X, y)
    np.testing.assert_array_equal(given.regions_, place)
    assert min(given.score(*unseen), found.score(*unseen)) > one + 0.05


def test_a_strong_tie_keeps_the_global_metric(iris):
    metrics = [L.T @ L for L in nw.LocalLMNN(alpha=1e9).fit(*iris).components_]
    np.testing.assert_allclose(metrics[0], metrics[2], atol=1e-3)


def test_a_warm_start_goes_on_from_the_last_fit(iris):
    model = nw.LocalLMNN(alpha=10, warm_start=True).fit(*iris)
    reached = model.loss_curve_[-1]
    assert model.fit(*iris).loss_curve_[0] == pytest.approx(reached, rel=1e-3)
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(*iris, regions=np.arange(150) % 2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_memory_of_a_prediction_does_not_grow_with_the_regions():
    X, y = blobs(160, 2, n_classes=40)
    model, Q = nw.LocalLMNN(max_iter=1).fit(X, y), np.tile(X, (10, 1))
    assert peak_bytes(lambda: model.predict(Q)) < 1000 * len(Q)
