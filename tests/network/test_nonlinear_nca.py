import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_friedman1
from sklearn.pipeline import make_pipeline

import nearwise as nw
from helpers import assert_close, blobs
from nearwise._network.fit import resample


@pytest.mark.parametrize("n_components", [None, 2])
def test_it_unrolls_rings(n_components):
    (X, y), new = (nw.datasets.make_rings(random_state=seed) for seed in (0, 1))
    noise = np.random.default_rng(0).normal(size=(2, 400, 3))
    model = nw.NonlinearNCA(n_components).fit(np.hstack([X, noise[0]]), y)
    rows = np.hstack([new[0], noise[1]])
    assert nw.evaluation.neighbor_purity(rows, new[1], 99, metric=model).mean() > 0.9
    assert model.feature_importances_[2:].sum() < 0.02


def test_it_regresses_better_than_a_linear_map():
    X, y = make_friedman1(1200, noise=0.5, random_state=0)
    linear, curved = (
        nw.KNNRegressor(learner, n_neighbors=10, weights="uniform")
        .fit(X[:600], y[:600])
        .score(X[600:], y[600:])
        for learner in (nw.MLKR(), nw.NonlinearNCA())
    )
    assert curved > linear


@pytest.mark.parametrize(
    ("options", "width"),
    [({}, 96), ({"n_maps": 2}, 32), ({"n_components": 3}, 3), ({"n_components": 100}, 100)],
)
def test_every_view_of_the_metric_agrees(options, width, iris):
    X, y = iris
    model = nw.NonlinearNCA(max_iter=2, **options).fit(X, y)
    Z = model.transform(X)
    assert Z.shape == (150, len(model.get_feature_names_out())) == (150, width)
    squared = cdist(Z, Z, "sqeuclidean")
    assert_close(model.similarity(X), -squared, 1e-12)
    assert_close(model.paired_similarity(X, X[::-1]), -np.diag(squared[:, ::-1]), 1e-12)
    assert_close(model.embed(X, "item"), Z, 1e-12)
    assert_close(model.transform(X.astype(np.float32)), Z, 1e-5)


def test_a_constant_column_has_no_say():
    X, y = blobs(200, 10)
    X[:, 4] = 0.1
    model = nw.NonlinearNCA().fit(X, y)
    np.testing.assert_array_equal(model.transform(X + 9 * np.eye(10)[4]), model.transform(X))


def test_an_outlier_does_no_harm(iris):
    X, y = iris
    clean = nw.evaluation.neighbor_purity(X, y, 1, metric=nw.NonlinearNCA().fit(X, y))[0]
    with pytest.warns(UserWarning, match="Row 150 of X"):
        model = nw.NonlinearNCA().fit(np.vstack([X, np.full(4, 1e30)]), [*y, 0])
    assert nw.evaluation.neighbor_purity(X, y, 1, metric=model)[0] > clean - 0.03 > 0.9


def test_the_task_is_read_from_the_targets():
    X, y = blobs(120, 3)
    amounts = X[:, 0]

    def task(targets, **options):
        return nw.NonlinearNCA(max_iter=1, **options).fit(X, targets).task_

    for classes in y, y * 1.0, y.astype(str), y > 0, np.arange(120) % 40:
        assert task(classes) == "classification"
    assert task(amounts) == task(amounts.astype(object)) == "regression"
    assert task(y, task="regression") == "regression"
    with pytest.warns(UserWarning, match="taken as amounts"):
        assert task((100 * amounts).astype(int)) == "regression"
    with pytest.raises(ValueError, match="continuous"):
        task(amounts, task="classification")


def test_the_best_round_is_the_one_that_is_kept():
    X, y = blobs(300, 20, separation=0.3)
    model = nw.NonlinearNCA().fit(X, y)
    best = model.loss_curve_.argmin()
    assert 0 < best < model.n_iter_
    assert model.converged_
    shorter = nw.NonlinearNCA(max_iter=best).fit(X, y)
    assert not shorter.converged_
    np.testing.assert_array_equal(shorter.transform(X), model.transform(X))


def test_a_callback_has_no_components_to_read(iris):
    with pytest.raises(AttributeError, match="not linear"):
        nw.NonlinearNCA(callback=lambda step: step.components).fit(*iris)


def test_after_an_encoder_the_importances_are_the_columns(iris):
    X, y = iris
    pipeline = make_pipeline(nw.TableEncoder(), nw.NonlinearNCA())
    shares = nw.KNNClassifier(pipeline).fit(X, y).feature_importances_
    assert shares.shape == (4,)
    assert shares[2:].sum() > 0.8


def test_rows_are_drawn_in_proportion_to_their_weights():
    random, weights = np.random.default_rng(0), np.array([5, 1, 2, 3, 4.0])
    assert list(np.bincount(resample(np.arange(1, 5), weights, 20, random))) == [0, 2, 4, 6, 8]
    assert len(set(resample(np.arange(50), np.ones(50), 49, random))) == 49


def test_it_says_when_it_cannot_learn():
    X, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2
    with pytest.raises(ValueError, match="same in every row that counts"):
        nw.NonlinearNCA().fit(X, y, sample_weight=y)
    with pytest.warns(UserWarning, match="under 20 distinct rows"):
        nw.NonlinearNCA().fit(X[:12].repeat(5, axis=0), y[:12].repeat(5))
