import pickle

import faiss
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from helpers import assert_close, blobs

LEARNERS = [nw.NCA(), nw.RCA(3), nw.CodingSimilarity(), nw.MMC(diagonal=True)]


@pytest.fixture
def data():
    return blobs(700, 6, n_classes=20)


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_search_ranks_by_similarity(learner, backend, data):
    X, y = data
    index = nw.Index(X, learner.fit(X, y), backend=backend)
    for Q in (X[:50] + 0.1, None):
        dense = learner.similarity(X if Q is None else Q, X)
        if Q is None:
            np.fill_diagonal(dense, -np.inf)
        scores, rows = index.search(Q, 5)
        np.testing.assert_array_equal(rows, np.argsort(-dense, axis=1)[:, :5])
        assert_close(scores, np.take_along_axis(dense, rows, 1), 1e-10)


@pytest.mark.parametrize("learner", LEARNERS[:3], ids=repr)
def test_faiss_on_the_embedding_finds_the_same_rows(learner, data):
    X, y = data[0].astype(np.float32), data[1]
    learner.fit(X, y)
    items = learner.embed(X[100:], "item")
    exported = faiss.IndexFlatL2(items.shape[1])
    exported.add(items)
    found = exported.search(learner.embed(X[:100], "query"), 5)[1]
    np.testing.assert_array_equal(found, nw.Index(X[100:], learner).search(X[:100], 5)[1])


@pytest.mark.parametrize("metric", [None, nw.CodingSimilarity()], ids=repr)
def test_adding_rows_equals_indexing_them_at_once(metric, data):
    X, y = data[0].round(), data[1]
    metric = metric and metric.fit(X, y)
    index = nw.Index(X[:400], metric)
    for batch in np.split(X[400:], [150, 151, 160, 280, 299]):
        index.add(batch)
    assert len(index) == 700
    for Q in (X[:30], None):
        found, wanted = index.search(Q, 12), nw.Index(X, metric).search(Q, 12)
        np.testing.assert_array_equal(found[1], wanted[1])
        assert_close(found[0], wanted[0], 1e-12)


def test_it_keeps_its_own_rows_and_metric_and_pickles(data):
    X, y = data
    Q, learner = X[:9].copy(), nw.RCA().fit(X, y)
    indexes = [nw.Index(X), nw.Index(X, learner)]
    before = [index.search(Q) for index in indexes]
    learner.fit(X, y % 2)
    X[:] = 0
    for index, wanted in zip(indexes, before, strict=True):
        np.testing.assert_array_equal(index.search(Q), wanted)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(index)).search(Q), wanted)


def test_a_pipeline_serves_as_the_metric(data):
    X, y = data
    pipeline = make_pipeline(StandardScaler(), nw.CodingSimilarity()).fit(X, y)
    scaled = pipeline[0].transform(X)
    np.testing.assert_array_equal(
        nw.Index(X, pipeline).search(X[:9]), nw.Index(scaled, pipeline[1]).search(scaled[:9])
    )


def test_bad_requests(data):
    X = data[0][:20]
    index = nw.Index(pd.DataFrame(X, columns=list("abcdef")))
    for call, message in [
        (lambda: index.search(X, 0), "k must be"),
        (lambda: index.search(X[:, :5]), "5 features"),
        (lambda: index.search(pd.DataFrame(X, columns=list("bacdef"))), "in order"),
        (lambda: index.add(X * np.nan), "NaN"),
        (lambda: nw.Index(X, nw.RCA()), "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert len(index) == 20


def test_equal_rows_are_all_found_in_order():
    # Rounding leaves both 0 and −0.
    X = np.random.default_rng(0).normal(0, 0.4, (900, 3)).round()
    for Q, k in [(None, 1), (None, 500), (X[:40] + 0.5, 30)]:
        np.testing.assert_array_equal(
            nw.Index(X).search(Q, k), nw.Index(X, backend="numpy").search(Q, k)
        )


def test_rows_too_close_to_square_are_refused():
    X = np.array([[9.0], [4], [0]])
    assert nw.Index(X * 1e-145).search([[0]], 3)[1].tolist() == [[2, 1, 0]]
    with pytest.raises(ValueError, match="underflow; rescale"):
        nw.kernels.nearest(X * 1e-165, X, 1)
    for call in (nw.Index, nw.linkage, lambda X: nw.KNNClassifier().fit(X, [0, 1, 1])):
        with pytest.raises(ValueError, match="underflow; rescale"):
            call(X * 1e-165)


@pytest.mark.parametrize("row", [0, 2777, 4999])
def test_a_far_row_is_seen_wherever_it_is(row):
    X = np.zeros((5000, 3), np.float32)
    X[row, 1] = -1e25
    with pytest.raises(ValueError, match=r"from -1e\+25 to 0 in coordinate 1"):
        nw.Index(X)


def test_arrow_tables_are_matched_by_their_column_names():
    index = nw.Index(pa.table({"u": [0.0, 5], "v": [1.0, 9]}))
    assert index.search(pa.table({"u": [4.0], "v": [9.0]}), 1)[1] == 1
    with pytest.raises(ValueError, match="in order"):
        index.search(pa.table({"v": [9.0], "u": [4.0]}), 1)


def test_a_column_may_be_named_nan():
    dummies = pd.get_dummies(pd.Series([1.0, 2.0, None]), dummy_na=True)
    assert nw.Index(dummies).search(dummies, 1)[1].tolist() == [[0], [1], [2]]
    with pytest.raises(ValueError, match="columns must be the index's"):
        nw.Index(dummies).search(dummies.iloc[:, ::-1], 1)
