import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearwise as nw
from helpers import assert_close

RANDOM = np.random.default_rng(0)
X, Q = RANDOM.normal(size=(2, 200, 3))
NOISE = RANDOM.normal(size=200)
COUNTS = RANDOM.integers(4, size=200)


def truth(rows):
    return np.sin(2 * rows[:, 0]) + rows[:, 0]


Y = truth(X) + 0.3 * NOISE


def error(model):
    return np.sqrt(np.mean((model.predict(Q) - truth(Q)) ** 2))


class Spy(nw.RCA):
    """Notes what each fit is given, and learns from the sign of the first column."""

    fits = None

    def __init__(self, task="auto"):
        super().__init__()
        self.task = task

    def fit(self, X, y, sample_weight=None):
        self.fits.append((self.task, X, y, sample_weight))
        return super().fit(X, np.asarray(X)[:, 0] > 0)


@pytest.fixture
def fits(monkeypatch):
    monkeypatch.setattr(Spy, "fits", [])
    return Spy.fits


@parametrize_with_checks([nw.KNNRegressor()])
def test_check_estimator(estimator, check):
    check(estimator)


def test_the_votes_are_scikit_learns_and_the_softmax():
    plain = nw.KNNRegressor(n_neighbors=5, weights="uniform").fit(X, Y)
    assert_close(plain.predict(Q), KNeighborsRegressor(5).fit(X, Y).predict(Q), 1e-14)
    assert (plain.n_neighbors_, plain.temperature_) == (5, None)
    soft = nw.KNNRegressor(n_neighbors=200, weights="softmax").fit(X, Y, 1 + COUNTS)
    chances = softmax(np.log(1 + COUNTS) - cdist(Q, X, "sqeuclidean"), axis=1)
    assert_close(soft.predict(Q), chances @ Y, 1e-12)


def test_the_vote_widens_with_the_noise():
    quiet, loud = (nw.KNNRegressor().fit(X, truth(X) + size * NOISE) for size in (0, 3))
    assert loud.temperature_ > 2 * quiet.temperature_
    assert error(quiet) < error(KNeighborsRegressor().fit(X, truth(X)))
    assert error(loud) < 0.7 * error(KNeighborsRegressor().fit(X, truth(X) + 3 * NOISE))


@pytest.mark.parametrize("learner", [None, "cosine", nw.RCA()], ids=repr)
@pytest.mark.parametrize("rows", [X, X.round()], ids=["distinct", "grid"])
def test_weights_are_copies_in_any_order(learner, rows):
    weighted = nw.KNNRegressor(learner).fit(rows[::-1], Y[::-1], COUNTS[::-1])
    copied = nw.KNNRegressor(learner).fit(rows.repeat(COUNTS, axis=0), Y.repeat(COUNTS))
    np.testing.assert_array_equal(weighted.predict(Q), copied.predict(Q))


@pytest.mark.parametrize("rows", [X, X.round()], ids=["distinct", "grid"])
def test_copies_and_units_do_not_mislead_it(rows):
    wanted = nw.KNNRegressor().fit(rows, Y).predict(Q)
    assert_close(
        nw.KNNRegressor().fit(np.tile(rows, (3, 1)), np.tile(Y, 3)).predict(Q), wanted, 1e-14
    )
    for unit in (1e-200, 1e120):
        model = nw.KNNRegressor().fit(rows, unit * Y, np.full(200, unit))
        assert_close(model.predict(Q) / unit, wanted, 1e-12)


def test_on_a_coarse_grid_it_predicts_each_points_mean():
    codes = np.arange(2000) % 4
    chances = np.array([0.9, 0.1, 0.8, 0.3])
    y = np.random.default_rng(0).random(2000) < chances[codes]
    model = nw.KNNRegressor().fit(codes[:, None], y)
    assert_close(model.predict(np.arange(4)[:, None]), np.bincount(codes, y) / 500, 0.01)


def test_a_row_of_weight_0_is_as_if_dropped(fits):
    kept = np.flatnonzero(COUNTS)
    model = nw.KNNRegressor(Spy()).fit(X, np.where(COUNTS, Y, 1e9), COUNTS > 0)
    assert len(fits) == 6
    assert max(y.max() for _, _, y, _ in fits) < 1e9
    dropped = nw.KNNRegressor(Spy()).fit(X[kept], Y[kept])
    np.testing.assert_array_equal(model.predict(X), dropped.predict(X))
    np.testing.assert_array_equal(model.kneighbors(X)[1], kept[dropped.kneighbors(X)[1]])
    distances, rows = model.kneighbors(None, 2)
    np.testing.assert_array_equal(rows[kept], kept[dropped.kneighbors(None, 2)[1]])
    assert (rows[COUNTS == 0] == -1).all()
    assert np.isinf(distances[COUNTS == 0]).all()


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("routes", [False, True])
def test_weights_reach_a_learner_that_takes_them(fits, depth, routes):
    with config_context(enable_metadata_routing=routes):
        learner = Spy().set_fit_request(sample_weight=True) if routes else Spy()
        for _ in range(depth):
            learner = make_pipeline("passthrough", learner)
        nw.KNNRegressor(learner).fit(X, Y, COUNTS)
    wanted = dict(zip(Y, COUNTS, strict=True))
    assert len(fits[0][2]) == np.count_nonzero(COUNTS)
    for _, _, y, weights in fits:
        assert weights.tolist() == [wanted[target] for target in y]


def test_other_arguments_follow_their_rows():
    learner = make_pipeline(StandardScaler(), nw.RCA())
    model = nw.KNNRegressor(learner).fit(X, Y, COUNTS > 0, standardscaler__sample_weight=COUNTS)
    assert_close(model.learner_[0].mean_, np.average(X, 0, COUNTS), 1e-12)


@pytest.mark.parametrize(
    ("Model", "task"), [(nw.KNNRegressor, "regression"), (nw.KNNClassifier, "classification")]
)
def test_the_learner_is_told_its_task(fits, Model, task):
    learner = make_pipeline(StandardScaler(), Spy())
    Model(learner, weights="auto").fit(X, COUNTS)
    assert [fit[0] for fit in fits] == [task] * 6
    np.testing.assert_array_equal(fits[0][2], COUNTS)
    assert learner[-1].task == "auto"
    Model(FrozenEstimator(frozen := Spy().fit(X, COUNTS))).fit(X, COUNTS)
    assert frozen.task == "auto"


def test_mlkr_learns_from_the_amounts():
    model = nw.KNNRegressor(nw.MLKR()).fit(X, Y)
    assert_close(model.learner_.components_, nw.MLKR().fit(X, Y).components_, 0)
    assert error(model) < error(nw.KNNRegressor().fit(X, Y))
    assert model.feature_importances_.argmax() == 0


def test_a_learner_of_classes_is_given_quantiles(fits):
    vote = {"n_neighbors": 5, "weights": "uniform"}
    learned = nw.KNNRegressor(nw.NCA(), **vote).fit(X, Y)
    assert error(learned) < 0.7 * error(nw.KNNRegressor(**vote).fit(X, Y))
    for y in (np.exp(9 * Y), Y.argsort().argsort()):
        assert_close(clone(learned).fit(X, y).learner_.components_, learned.learner_.components_, 0)
    nw.KNNRegressor(Spy("classification"), **vote).fit(X, np.minimum(Y, -2))
    np.testing.assert_array_equal(fits[0][2] > 0, Y >= -2)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_give_what_arrays_do(make):
    frame, model = make(dict(zip("uvw", X.T, strict=True))), nw.KNNRegressor(nw.RCA())
    wanted = clone(model).fit(X, Y, COUNTS).predict(X)
    assert_close(model.fit(frame, Y, COUNTS).predict(frame), wanted, 1e-12)
    assert list(model.feature_names_in_) == list("uvw")


@pytest.mark.parametrize("n_rows", [1, 2, 3, 5])
def test_the_fewest_rows(n_rows):
    predictions = nw.KNNRegressor().fit(X[:n_rows], Y[:n_rows]).predict(np.vstack([X, 1e100 * Q]))
    assert Y[:n_rows].min() <= predictions.min() <= predictions.max() <= Y[:n_rows].max()
    assert nw.KNNRegressor().fit(np.ones((n_rows, 2)), np.arange(n_rows)).predict(
        [[1, 1]]
    ) == pytest.approx((n_rows - 1) / 2)


def test_a_saved_model_explains_the_same():
    model = nw.KNNRegressor(nw.RCA()).fit(X.round(), Y, COUNTS)
    nw.save(model, file := io.BytesIO())
    np.testing.assert_array_equal(nw.load(io.BytesIO(file.getvalue())).explain(Q), model.explain(Q))


@pytest.mark.parametrize("learner", [None, nw.RCA()], ids=repr)
def test_bad_input_leaves_the_last_fit(learner):
    model = nw.KNNRegressor(learner, n_neighbors=9).fit(X, Y)
    wanted = model.predict(Q)
    for arguments, words in [
        ((X, Y.astype(str)), "use a classifier"),
        ((X, Y[1:]), "200 rows but y has 199"),
        ((X[:0], Y[:0]), "0 sample"),
        ((X, Y, -COUNTS), "not negative"),
        ((X, Y, 0 * COUNTS), "weight is zero"),
        ((X, Y, np.arange(200) < 8), "from 1 to 8"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.fit(*arguments)
    np.testing.assert_array_equal(model.predict(Q), wanted)
