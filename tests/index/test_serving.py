"""An index in a service: searches beside changes, lone queries, old masks and few rows."""

import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import nearwise as nw
from helpers import blobs, peak_bytes
from nearwise._index.segments import Segment

X, Y = blobs(120, 5)
METRICS = [None, "cosine", nw.CodingSimilarity().fit(X, Y)]
every_metric = pytest.mark.parametrize("metric", METRICS, ids=type)
CHANGES = {
    "an add": lambda index: index.add(X[80:85]),
    "an add that joins segments": lambda index: index.add(X[80:]),
    "a removal that compacts": lambda index: index.remove(range(50)),
}
every_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def assert_equal(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.fixture
def on_build(monkeypatch):
    """Has a function called before each searcher is made."""
    build = Segment._new_searcher

    def install(hook):
        def hooked(*arguments):
            hook()
            return build(*arguments)

        monkeypatch.setattr(Segment, "_new_searcher", hooked)

    return install


@every_change
def test_a_search_neither_waits_for_a_change_nor_builds_for_it(change, on_build):
    def search_meanwhile():
        assert threading.current_thread() is threading.main_thread()
        seen.append(pool.submit(index.search, X).result(20))

    index, seen = nw.Index(X[:80]), []
    before = index.search(X)
    with ThreadPoolExecutor(1) as pool:
        on_build(search_meanwhile)
        change(index)
        pool.submit(index.search, X).result(20)
    assert len(seen) == 1
    assert_equal(seen[0], before)


@every_change
def test_a_failed_change_keeps_nothing_and_loses_nothing(change, on_build):
    def fail():
        raise MemoryError

    index = nw.Index(X[:80]).remove(3)
    before = index.search(X)
    on_build(fail)
    with pytest.raises(MemoryError):
        change(index)
    assert (len(index), index.n_active) == (80, 79)
    assert_equal(index.search(X), before)


def test_a_failed_first_add_fixes_no_width_names_or_precision(on_build):
    def fail_once():
        if failures:
            raise failures.pop()

    index, failures = nw.Index(), [MemoryError]
    on_build(fail_once)
    with pytest.raises(MemoryError):
        index.add(pd.DataFrame(np.float32(X[:, :2]), columns=["a", "b"]))
    assert index.add(X).search(pd.DataFrame(X))[0].dtype == np.float64


def test_a_loaded_index_builds_once_for_all_threads_and_removals(on_build):
    index, built = pickle.loads(pickle.dumps(nw.Index(X))), []
    unmarked = index._segments
    on_build(lambda: built.append(1))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: index.remove(row).search(X), range(8)))
    index._segments = unmarked
    index.search(X)
    assert built == [1]


def test_joining_copies_each_row_once():
    rows = np.random.default_rng(0).random((40_000, 64), np.float32)
    index = nw.Index(rows[:30_000], backend="numpy").add(rows[30_000:]).remove([1, 30_001])
    assert peak_bytes(lambda: nw.save(index, Discard())) < 1.25 * rows.nbytes


class Discard(io.RawIOBase):
    def write(self, data):
        return len(data)


def test_n_active_leaves_out_the_removed_rows():
    index = nw.Index()
    assert index.n_active == 0
    assert index.add(X[:100]).add(X[100:]).remove([0, 0, 110]).remove(0).n_active == 118
    assert pickle.loads(pickle.dumps(index)).n_active == 118
    assert (index.remove(range(90)).n_active, len(index)) == (29, 120)


@every_metric
@pytest.mark.parametrize("form", [np.array, list, tuple, pd.Series, pl.Series, np.ma.array])
def test_a_vector_gives_vectors(metric, form):
    index = nw.Index(X, metric)
    assert_equal(index.search(form(X[7]), 3), [part[0] for part in index.search(X[7:8], 3)])


def test_a_vector_is_checked_as_a_row_is():
    frame = pd.DataFrame(X, columns=list("abcde"))
    index = nw.Index(frame)
    assert index.search(frame.iloc[7], 1)[1].tolist() == [7]
    for query, message in [
        (frame.iloc[7, ::-1], "in order"),
        (X[7, :4], "4 features"),
        (X[7] * np.nan, "NaN"),
        (np.ma.masked_less(X[7], 99), "masked"),
    ]:
        with pytest.raises(ValueError, match=message):
            index.search(query)


def test_a_pipeline_takes_a_vector_as_it_was_fitted():
    scaled = make_pipeline(StandardScaler(), nw.RCA()).fit(X, Y)
    assert nw.Index(X, scaled).search(X[7], 2)[1].shape == (2,)
    texts = [f"word{at % 7} class{label}" for at, label in enumerate(Y)]
    powers = FunctionTransformer(lambda values: np.vander(values, 3))
    for first, rows in (CountVectorizer(), texts), (powers, X[:, 0]):
        index = nw.Index(rows, make_pipeline(first, nw.RCA()).fit(rows, Y))
        assert index.search(rows[:3], 2)[1].shape == (3, 2)


@every_metric
@pytest.mark.parametrize("length", [0, 50, 105])
def test_rows_past_the_end_of_a_mask_are_left_out(metric, length):
    index = nw.Index(X[:100], metric).add(X[100:]).remove(range(0, 100, 2))
    whole = (np.arange(120) % 3 > 0) & (np.arange(120) < length)
    short = whole[:length].tolist()
    assert_equal(index.search(X, mask=short), index.search(X, mask=whole))
    assert set(index.search_above(X[:1], -np.inf, mask=short).indices) <= set(range(length))


@every_metric
@pytest.mark.parametrize("n_rows", [0, 1, 3])
def test_a_young_index_pads_as_an_emptied_one_does(metric, n_rows):
    young = nw.Index(X[:n_rows], metric)
    emptied = nw.Index(X[:9], metric).remove(range(n_rows, 9))
    assert_equal(young.search(X, 5), emptied.search(X, 5))
    assert_equal(young.search(None, 5), [part[:n_rows] for part in emptied.search(None, 5)])
    for Q in X, None:
        assert_equal(*([index.kneighbors_graph(Q, 5).indices] for index in (young, emptied)))
    assert nw.Index(metric=metric).search(X[0], 2)[1].tolist() == [-1, -1]


@pytest.mark.parametrize("k", [0, 10**6 + 1, 10**30, 2.0, True])
def test_an_absurd_k_is_refused(k):
    with pytest.raises((ValueError, TypeError), match="k must be"):
        nw.Index(X).search(X, k)


def test_padding_that_memory_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="Use a lower k"):
        nw.Index([[0.0]], n_jobs=1).search(np.zeros((200_000, 1)), 10**6)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize(
    ("given", "stored"),
    [*((given, "f4") for given in ("f2", "?", "i1", "u2", "f4")), ("i4", "f8"), ("i8", "f8")],
)
def test_rows_are_stored_in_float32_if_that_holds_their_type(given, stored, form):
    rows = abs(9 * X).astype(given)
    index = nw.Index(X[:0]).add(form(rows)).add(X)
    assert_equal(index.search(X), nw.Index(np.vstack([rows, X]), dtype=stored).search(X))
    assert nw.Index(form(rows), dtype="float64").search(X)[0].dtype == np.float64


def test_sparse_counts_are_narrow_too():
    counts = sp.csr_array(abs(9 * X).astype(np.int16))
    assert nw.Index(counts, METRICS[2]).search(X)[0].dtype == np.float32


@pytest.mark.parametrize("learner", [None, nw.RCA()], ids=type)
def test_an_estimator_answers_narrow_rows_as_it_does_their_float64_copy(learner):
    rows = (9 * X).astype(np.int8)
    models = (nw.KNNClassifier(learner).fit(each, Y) for each in (rows, rows.astype(float)))
    assert_equal(*(model.kneighbors(9 * X) for model in models))
