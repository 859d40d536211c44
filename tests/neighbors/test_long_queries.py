"""Every estimator predicts a block of rows at a time."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import coo_array
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from helpers import ESTIMATORS, assert_close, blobs, peak_bytes
from nearwise._base import blocks
from nearwise._neighbors import vote

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ROWS, CLASSES = blobs(8060, 12)
X, Y, Q = ROWS[:60], CLASSES[:60], ROWS[60:]
QUICK = {"n_maps": 1, "max_iter": 1}
MODELS = {
    "plain": nw.KNNClassifier(),
    "network": nw.KNNClassifier(nw.NonlinearNCA(**QUICK)),
    "pipeline": nw.KNNRegressor(make_pipeline(StandardScaler(), nw.RCA()), n_neighbors=3),
    "classes": nw.TableClassifier(n_neighbors=5, **QUICK),
    "amounts": nw.TableRegressor(n_neighbors=5, **QUICK),
    "energy": nw.EnergyClassifier(nw.LMNN(max_iter=1)),
    "local": nw.LocalLMNN(max_iter=1),
}
METHODS = "predict", "predict_proba", "decision_function", "kneighbors", "explain"


@cache
def fitted(name):
    return MODELS[name].fit(X, Y)


def as_frame(make, rows):
    return make({f"x{at}": column.copy() for at, column in enumerate(rows.T)})


@pytest.fixture
def _short_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_MAX_ROWS", 256)


def test_every_estimator_that_predicts_rows_is_here():
    predicting = {kind for kind in ESTIMATORS if hasattr(kind, "predict")}
    assert predicting - set(map(type, MODELS.values())) == {nw.Matcher, nw.PairClassifier}


@pytest.mark.usefixtures("_short_blocks")
@pytest.mark.parametrize("name", MODELS)
def test_only_the_answer_grows_with_the_rows(name):
    model, rows = fitted(name), Q.astype(np.float16)
    model.predict(rows[:1])
    few, many = (peak_bytes(lambda n=n: model.predict(rows[:n])) for n in (1024, 7936))
    assert many - few < 32 * (7936 - 1024)


@pytest.mark.parametrize("learner", [nw.RCA(), "cosine"], ids=repr)
def test_pairs_are_not_copied(learner):
    pairs = np.random.default_rng(0).integers(-99, 99, (40_000, 2, 64), np.int8)
    model = nw.PairClassifier(learner).fit(pairs[:100], np.arange(100) % 2)
    assert peak_bytes(lambda: model.predict(pairs)) < 3 * pairs.size


@pytest.mark.parametrize("name", MODELS)
def test_blocks_change_no_bit(name, monkeypatch):
    model = fitted(name)
    methods = [getattr(model, method) for method in METHODS if hasattr(model, method)]
    whole = [method(Q[:777]) for method in methods]
    monkeypatch.setattr(blocks, "_MAX_ROWS", 256)
    for method, wanted in zip(methods, whole, strict=True):
        np.testing.assert_array_equal(method(Q[:777]), wanted, strict=True)


@pytest.mark.usefixtures("_short_blocks")
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, coo_array, list])
def test_any_table_is_cut_and_its_errors_count_from_its_top(make):
    def given(rows):
        return make(rows) if make in (coo_array, list) else as_frame(make, rows)

    model, rows = nw.KNNClassifier(nw.RCA()).fit(given(X), Y), Q[:700].copy()
    wanted = nw.KNNClassifier(nw.RCA()).fit(X, Y).predict(rows)
    np.testing.assert_array_equal(model.predict(given(rows)), wanted)
    rows[600, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 600, column 2"):
        model.predict(given(rows))


@pytest.mark.usefixtures("_short_blocks")
def test_a_warning_is_given_once():
    model = nw.KNNClassifier(make_pipeline(StandardScaler(), nw.RCA()))
    with pytest.warns(UserWarning, match="feature names") as caught:
        model.fit(as_frame(pd.DataFrame, X), Y).predict(Q[:900])
    assert len(caught) == 1

    cells = Q[:900].astype(object)
    cells[:, 0], cells[700, 0] = "1.5", "unknown"
    with pytest.warns(UserWarning, match="'unknown'") as caught:
        fitted("amounts").predict(cells)
    assert len(caught) == 1


def test_one_large_pool_does_not_pad_the_other_queries():
    rows = np.vstack([X, np.full((3000, 12), 50)])
    model = nw.KNNRegressor(n_neighbors=1).fit(rows, np.arange(len(rows)))
    queries = np.vstack([Q[:200], rows[-1:]])
    assert len(lines := model.explain(queries)) == 3200
    assert peak_bytes(lambda: model.explain(queries)) < 8 * lines.nbytes


def test_pools_of_many_classes_are_tallied_a_few_queries_at_a_time(monkeypatch):
    model = nw.KNNClassifier(n_neighbors=2, weights="auto")
    wanted = model.fit(X[:2].repeat(300, axis=0), np.arange(600) % 299).predict(Q[:500])
    monkeypatch.setattr(vote, "SMALL_BLOCK", 5000)
    assert peak_bytes(lambda: model.predict(Q[:500])) < 8 * 500 * 600
    np.testing.assert_array_equal(model.predict(Q[:500]), wanted)


def test_many_classes_are_explained_by_one_search_as_few_are_by_several(monkeypatch):
    rows, y = np.tile(ROWS[:200], (2, 1)), np.arange(400) % 90
    model = nw.TableClassifier(n_neighbors=5, **QUICK).fit(rows, y)
    searches, search = [], vote.find_neighbors
    monkeypatch.setattr(vote, "find_neighbors", lambda *args: searches.append(1) or search(*args))
    lines, shares = model.explain(Q[-9:]), np.zeros((9, 90))
    assert len(searches) == 2
    np.add.at(shares, (lines["query"], lines["target"]), lines["weight"])
    assert_close(shares, model.predict_proba(Q[-9:]), 1e-12)
    monkeypatch.setattr(vote, "_FEW_CLASSES", 90)
    np.testing.assert_array_equal(model.explain(Q[-9:]), lines)
