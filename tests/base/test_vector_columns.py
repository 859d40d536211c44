"""A column of vectors gives what the matrix of those vectors gives."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import nearwise as nw
from helpers import blobs, questions

X, Y = blobs(60, 5)
X = X.astype(np.float32)
NEAR = X + np.roll(X, 1, axis=0) / 20


def fixed(X):
    return pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])


COLUMNS = {
    "pandas": lambda X: pd.Series(list(X), np.arange(len(X))[::-1]),
    "pandas frame": lambda X: pd.DataFrame({"v": list(X)}),
    "pandas on arrow": lambda X: pd.Series(pd.arrays.ArrowExtensionArray(fixed(X))),
    "objects": lambda X: np.fromiter(X, object),
    "polars array": lambda X: pl.Series(X),
    "polars list": lambda X: pl.DataFrame({"v": pl.Series(X).arr.to_list()}),
    "arrow": lambda X: fixed(np.vstack([X, X]))[len(X) :],
    "arrow chunks": lambda X: pa.chunked_array([pa.array(list(X[:7])), pa.array(list(X[7:]))]),
    "arrow table": lambda X: pa.table({"v": fixed(X)}),
}
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_every_entry_point_reads_it(column):
    def answers(X):
        knn = nw.KNNClassifier(nw.RCA(), n_neighbors="auto").fit(X, Y)
        learner = nw.NCA(max_iter=3, tol=1).fit(X, Y)
        return [
            *nw.Index(X, "cosine").add(X).search(X, 3),
            *nw.Index(X, learner).search(X, 3),
            learner.transform(X),
            learner.similarity(X, X),
            knn.predict_proba(X),
            nw.KNNRegressor().fit(X, 1.0 * Y, np.arange(60) % 3).predict(X),
            nw.cluster(X, 3),
            nw.evaluation.neighbor_purity(X, Y),
            nw.Matcher("cosine").fit(X, X, np.c_[:40, :40]).predict(X, X),
            nw.Matcher(nw.RCA()).fit(X, NEAR, np.c_[:50, :50]).predict(X, X),
            nw.metric_learn.LFDA().fit(X, Y).transform(X),
            *nw.Index(X).search(X[:0] if hasattr(X, "slice") else X.take([], axis=0), 2),
        ]

    for found, wanted in zip(answers(column(X)), answers(X), strict=True):
        assert_array_equal(found, wanted, strict=True)


def test_the_names_of_lone_columns_play_no_part():
    Q, items, pairs = questions(100)
    adapter = nw.EmbeddingAdapter(validation_fraction=0, max_iter=3)
    wanted = adapter.fit_retrieval(Q, items, pairs).components_
    adapter.fit_retrieval(pl.DataFrame({"q": Q.tolist()}), pd.DataFrame({"d": list(items)}), pairs)
    assert_array_equal(adapter.components_, wanted)
    index = nw.Index(pa.table({"d": items.tolist()}), adapter)
    assert_array_equal(index.search(pd.DataFrame({"q": list(Q)}))[1], index.search(Q)[1])


def test_narrow_vectors_are_not_widened():
    for dtype in np.float16, np.int8:
        column = pd.Series(list((9 * X).astype(dtype)))
        assert nw.Index(column).search(column)[0].dtype == np.float32


def test_a_long_column_is_read_in_blocks():
    Q = np.random.default_rng(0).normal(size=(70_000, 5))
    model = nw.KNNClassifier().fit(X, Y)
    for column in pa.table({"v": fixed(Q)}), pl.Series(Q), fixed(Q):
        assert_array_equal(model.predict(column), model.predict(Q))


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_vectors_beside_other_columns(frame):
    table = frame({"first": X[:, 0].tolist(), "v": X[:, 1:4].tolist(), "last": X[:, 4].tolist()})
    learner = nw.RCA().fit(table, Y)
    assert list(learner.feature_names_in_) == ["first", "v[0]", "v[1]", "v[2]", "last"]
    assert_array_equal(learner.components_, nw.RCA().fit(X.astype(float), Y).components_)
    assert_array_equal(nw.Index(table).search(table, 1)[1][:, 0], np.arange(60))
    with pytest.raises(ValueError, match="in order"):
        nw.Index(table).search(
            frame({"v": X[:, 1:4].tolist(), "first": [0] * 60, "last": [0] * 60})
        )


@pytest.mark.parametrize("frame", [*FRAMES.values(), None], ids=[*FRAMES, "records"])
def test_a_table_of_mixed_columns_takes_vectors(frame):
    columns = {"kind": ["a", "b"] * 30, "v": [None, *X[1:, :2].tolist()]}
    table = frame(columns) if frame else pd.DataFrame(columns).to_dict("records")
    by_hand = pd.DataFrame({"kind": columns["kind"], "v[0]": X[:, 0], "v[1]": X[:, 1]})
    by_hand.iloc[0, 1:] = np.nan
    found, wanted = (
        nw.TableClassifier(n_maps=1).fit(each, Y).predict_proba(each) for each in (table, by_hand)
    )
    assert_array_equal(found, wanted)
    assert_array_equal(*(nw.TableEncoder().fit(each).transform(each) for each in (table, by_hand)))


def test_two_columns_of_vectors_are_pairs():
    pairs, same = np.stack([X[:30], X[30:]], axis=1), np.arange(30) % 2
    table = pl.DataFrame({"a": X[:30], "b": X[30:]})
    found, wanted = (
        nw.PairClassifier("cosine").fit(each, same).decision_function(each)
        for each in (table, pairs)
    )
    assert_array_equal(found, wanted)


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1.0], "column 'v' holds vectors of different lengths: 2 at row 0, and 1 at row 2"),
        ([], "and 0 at row 2"),
        (None, "NaN at row 2, column 0"),
        ([1.0, None], "NaN at row 2, column 1"),
    ],
)
def test_a_wrong_cell_is_named(frame, cell, message):
    with pytest.raises(ValueError, match=message):
        nw.Index(frame({"v": [[1.0, 2.0], [3.0, 4.0], cell]}))


@pytest.mark.parametrize("frame", [*FRAMES.values(), None], ids=[*FRAMES, "records"])
def test_a_later_table_has_the_vectors_of_the_fit(frame):
    def table(vectors, rows=slice(None)):
        columns = {"v": vectors[rows], "code": (Y + 5).tolist()[rows]}
        return frame(columns) if frame else pd.DataFrame(columns).to_dict("records")

    vectors = [None, *X[1:, :3].tolist()]
    encoder = nw.TableEncoder(categorical=[1]).fit(table(vectors))
    assert list(encoder.feature_names_in_) == ["v[0]", "code", "v[1]", "v[2]"]
    assert list(encoder.kinds_) == ["number", "category", "number", "number"]
    assert_array_equal(
        encoder.transform(table(vectors, slice(1))), encoder.transform(table(vectors))[:1]
    )
    for cells, message in [
        (X.tolist(), "vectors of 5 numbers, but those of the fit had 3"),
        ([[1.0], *vectors[1:]], "different lengths"),
        (X[:, 0].tolist(), "now does not"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoder.transform(table(cells))
