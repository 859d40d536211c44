"""`kneighbors`, `explain` and `feature_importances_`, on both neighbour estimators."""

import narwhals.stable.v2 as narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from helpers import assert_close, blobs
from nearwise._base import memory

ROWS, CLASSES = blobs(70, 3)
X, Y, Q = ROWS[:60], CLASSES[:60], ROWS[60:]
NAMES = np.array(["a", "b", "c"], object)[Y]
FIELDS = ["query", "row", "weight", "distance", "target"]
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]
both = pytest.mark.parametrize("Model", [nw.KNNClassifier, nw.KNNRegressor])


def as_frame(make, rows):
    return make(dict(zip("uvw", rows.T, strict=True)))


@both
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("queries", [Q, None], ids=["new", "own"])
def test_kneighbors_is_scikit_learns(Model, metric, queries):
    ours = Model("cosine" if metric == "cosine" else None, n_neighbors=4).fit(X, Y)
    theirs = NearestNeighbors(n_neighbors=4, metric=metric).fit(X)
    for k in (None, 1, 59):
        distances, rows = theirs.kneighbors(queries, k)
        assert_close(ours.kneighbors(queries, k)[0], distances, 1e-12)
        np.testing.assert_array_equal(ours.kneighbors(queries, k, return_distance=False), rows)


@both
def test_distances_are_the_learners(Model):
    model = Model(nw.RCA(), n_neighbors=5, weights="uniform").fit(X, Y)
    wanted = cdist(model.learner_.transform(Q), model.learner_.transform(X))
    distances, rows = model.kneighbors(csr_array(Q))
    np.testing.assert_array_equal(rows, wanted.argsort()[:, :5])
    assert_close(distances, np.sort(wanted)[:, :5], 1e-12)
    lines = model.explain(csr_array(Q))
    assert_close(lines["distance"], wanted[lines["query"], lines["row"]], 1e-12)


@both
def test_each_copy_is_a_neighbour_but_not_its_own(Model):
    distances, rows = Model().fit(np.tile(X, (3, 1)), np.tile(Y, 3)).kneighbors(None, 2)
    assert not distances.any()
    trios = np.sort(np.column_stack([np.arange(180), rows]))
    np.testing.assert_array_equal(trios, np.arange(180)[:, None] % 60 + [0, 60, 120])


@pytest.mark.parametrize("weights", ["uniform", "softmax", "auto"])
@pytest.mark.parametrize("learner", [None, nw.CodingSimilarity()], ids=repr)
def test_the_weights_sum_to_the_probabilities(learner, weights):
    model = nw.KNNClassifier(learner, n_neighbors=6, weights=weights).fit(X, NAMES)
    lines, shares = model.explain(Q), np.zeros((len(Q), 3))
    np.testing.assert_array_equal(lines["target"], NAMES[lines["row"]])
    np.add.at(shares, (lines["query"], Y[lines["row"]]), lines["weight"])
    assert_close(shares, model.predict_proba(Q), 1e-15)


@pytest.mark.parametrize("weights", ["uniform", "softmax", "auto"])
def test_the_weighted_targets_are_the_prediction(weights):
    grid, y, counts = X.round(), X[:, 0] ** 2, np.arange(60) % 4 / 3
    model = nw.KNNRegressor(n_neighbors=4, weights=weights).fit(grid, y, counts)
    lines = model.explain(Q.tolist())
    assert list(lines.dtype.names) == FIELDS
    np.testing.assert_array_equal(lines["target"], y[lines["row"]])
    assert_close(lines["distance"], cdist(Q, grid)[lines["query"], lines["row"]], 1e-12)
    assert_close(np.bincount(lines["query"], lines["weight"]), np.ones(len(Q)), 1e-15)
    predictions = np.bincount(lines["query"], lines["weight"] * lines["target"])
    assert_close(predictions, model.predict(Q), 1e-15)
    assert counts[lines["row"]].all()
    assert (np.lexsort((-lines["weight"], lines["query"])) == np.arange(len(lines))).all()


@pytest.mark.parametrize("make", FRAMES)
@pytest.mark.parametrize("y", [NAMES, NAMES.astype(str), Y > 0, Y], ids=lambda y: y.dtype.kind)
def test_a_frame_is_explained_in_its_own_kind(make, y):
    queries = as_frame(make, Q)
    lines = nw.KNNClassifier().fit(as_frame(make, X), y).explain(queries)
    assert type(lines) is type(queries)
    wanted, lines = nw.KNNClassifier().fit(X, y).explain(Q), narwhals.from_native(lines)
    assert lines.columns == FIELDS
    assert lines.rows() == wanted.tolist()
    assert narwhals.Object not in lines.schema.dtypes()


@pytest.mark.parametrize("make", [*FRAMES, None])
def test_cells_follow_under_free_names(make):
    class WithCells(nw.KNNClassifier):
        def _cells_of(self, rows, backend):
            cells = {"row": X[:, 0], "row_": X[:, 1], "size": X[:, 2]}
            if backend is None:
                return {name: values[rows] for name, values in cells.items()}
            return narwhals.from_dict(cells, backend=backend)[rows].to_dict()

    given = (lambda rows: as_frame(make, rows)) if make else np.asarray
    lines = WithCells().fit(given(X), Y).explain(given(Q))
    cells = np.column_stack([lines[name] for name in ("row__", "row_", "size")])
    np.testing.assert_array_equal(cells, X[np.asarray(lines["row"])])


@both
def test_what_cannot_be_given_is_refused(Model, monkeypatch):
    for method in (Model().explain, Model().kneighbors):
        with pytest.raises(NotFittedError):
            method(Q)
    model = Model().fit(X, Y)
    for queries, k, words in [(Q, 61, "1 to 60"), (None, 60, "1 to 59"), (Q, 0, "1 to 60")]:
        with pytest.raises(ValueError, match=words):
            model.kneighbors(queries, k)
    with pytest.raises(ValueError, match="2 features"):
        model.explain(Q[:, :2])
    monkeypatch.setattr(memory, "_SMALL", 0)
    monkeypatch.setattr(memory, "memory_limit", lambda: (70 * 3 * len(Q), "this test allows"))
    with pytest.raises(ValueError, match="Explain fewer rows"):
        model.set_params(n_neighbors=3).explain(Q)


@both
def test_an_encoded_column_has_the_importance_of_all_its_outputs(Model):
    frame = pd.DataFrame({"noise": ROWS[10:, 2], "leak": NAMES, "constant": 1.0})
    model = Model(make_pipeline(nw.TableEncoder(), nw.RCA()), n_neighbors=3, weights="uniform")
    encoder, learner = model.fit(frame, Y).learner_
    wanted = [learner.feature_importances_[encoder.output_columns_ == at].sum() for at in range(3)]
    assert_close(model.feature_importances_, wanted, 1e-15)
    assert model.feature_importances_.argmax() == 1
    assert_close(model.predict(frame), Y, 1e-15)


@both
def test_importances_are_by_the_columns_of_x(Model):
    scaled = Model(make_pipeline(StandardScaler(), nw.RCA())).fit(X, Y)
    assert_close(scaled.feature_importances_, scaled.learner_[-1].feature_importances_, 0)
    for learner, words in [(None, "learner is None"), (make_pipeline(PCA(), nw.RCA()), "PCA")]:
        with pytest.raises(AttributeError, match=words):
            _ = Model(learner).fit(X, Y).feature_importances_
    assert not hasattr(Model(nw.RCA()), "feature_importances_")
