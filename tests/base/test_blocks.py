"""Large input is read a block at a time, and gives what it would give whole."""

import threading
import warnings
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

import nearwise as nw
from helpers import assert_close, blobs, peak_bytes
from nearwise._base import arrays, blocks
from nearwise._base.arrays import check_points
from nearwise._base.blocks import in_blocks, tiled_blocks, uneven_blocks
from nearwise._index import scan, similarity

WIDTH = 64
BYTES = np.random.default_rng(0).integers(-100, 100, (40_000, WIDTH), np.int8)
TRAINING = blobs(200, WIDTH)


def framed(make):
    return lambda X: make({f"x{at}": X[:, at].copy() for at in range(X.shape[1])})


FORMS = {
    "int8": np.asarray,
    "float16": lambda X: X.astype(np.float16),
    "strided": lambda X: X.astype(np.float32).repeat(2, axis=1)[:, ::2],
    "Fortran": lambda X: np.asfortranarray(X, np.float64),
    "pandas": framed(pd.DataFrame),
    "polars": framed(pl.DataFrame),
    "Arrow": framed(pa.table),
}


@pytest.fixture(autouse=True)
def _short_blocks(monkeypatch):
    for module in arrays, blocks, scan, similarity:
        monkeypatch.setattr(module, "LARGE_BLOCK", 2**17)


@pytest.mark.parametrize("n_rows", [0, 1, 63, 64, 128, 191, 192, 1000])
def test_blocks_are_whole_tiles_and_none_is_a_stub(n_rows):
    parts = [np.arange(n_rows)[rows] for rows in tiled_blocks(n_rows, 2, 300)]
    assert [row for part in parts for row in part] == list(range(n_rows))
    assert all(len(part) == 128 for part in parts[:-1])
    assert all(min(n_rows, 64) <= len(part) < 192 for part in parts)


def test_uneven_blocks_pass_their_size_only_by_their_last_row():
    sizes = np.array([1, 1, 50, 1, 1, 9, 3, 3])
    parts = [sizes[rows].tolist() for rows in uneven_blocks(sizes, 10)]
    assert parts == [[1, 1, 50], [1, 1, 9], [3, 3]]


@pytest.mark.parametrize("form", FORMS)
def test_a_map_reads_any_form_without_a_whole_copy(form):
    X, make = FORMS[form](BYTES), FORMS[form]
    model = nw.RCA(2).fit(make(BYTES[:300]), np.arange(300) % 9)
    results = []
    assert peak_bytes(lambda: results.append(model.transform(X))) < 4 * BYTES.size
    assert results[0].dtype == (np.float32 if form == "strided" else np.float64)
    assert_close(results[0], BYTES @ model.components_.T, 1e-5 if form == "strided" else 1e-13)


@cache
def fitted(Learner):
    return Learner(2).fit(TRAINING[0][:24], TRAINING[1][:24])


CALLS = {
    "embed": lambda model, X: model.embed(X, "item", space="inner_product"),
    "similarity": lambda model, X: model.similarity(X[:3], X),
    "paired": lambda model, X: model.paired_similarity(X, X[::-1]),
    "index": lambda model, X: nw.Index(X, model, dtype="float64").search(X[:3], 2)[0],
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("Learner", [nw.CodingSimilarity, nw.EmbeddingAdapter])
def test_bytes_are_never_all_widened(Learner, call):
    model, results = fitted(Learner), []
    assert peak_bytes(lambda: results.append(CALLS[call](model, BYTES))) < 4 * BYTES.size
    assert_close(results[0], CALLS[call](model, BYTES.astype(float)), 1e-13)


@pytest.mark.parametrize("metric", [None, "cosine"])
def test_an_index_takes_its_queries_in_blocks(metric):
    index, threshold = nw.Index(BYTES[:20], metric), 0.99 if metric else -1

    def answers(Q):
        graph, hits = index.kneighbors_graph(Q, 1), index.search_above(Q, threshold)
        return *index.search(Q, 1), graph.data, graph.indices, hits.indices

    results = []
    assert peak_bytes(lambda: results.extend(answers(BYTES))) < 5 * BYTES.size
    for whole, last in zip(results[:-1], answers(BYTES[-100:]), strict=False):
        np.testing.assert_array_equal(whole[-100:], last, strict=True)
    assert results[-1].tolist() == list(range(20))


def test_a_linear_fit_copies_bytes_as_float32():
    y, model = np.arange(len(BYTES)) % 50, nw.RCA(2)
    singles = BYTES.astype(np.float32)
    in_place = peak_bytes(lambda: model.fit(singles, y))
    assert peak_bytes(lambda: model.fit(BYTES, y)) < in_place + 5 * BYTES.size
    assert_close(model.components_, nw.RCA(2).fit(BYTES.astype(float), y).components_, 1e-9)
    odd = BYTES.astype(np.int32) + 2**25
    np.testing.assert_array_equal(check_points(odd, narrow=True), odd)


def test_the_adapter_widens_only_the_rows_that_it_trains_on(tmp_path):
    items = np.memmap(tmp_path / "items", np.int8, "w+", shape=(4 * len(BYTES), WIDTH))
    items[:] = np.tile(BYTES, (4, 1))
    model = nw.EmbeddingAdapter(max_iter=1, validation_fraction=0)
    queries, pairs = BYTES[:40] + 30 * TRAINING[0][:40], np.c_[:40, :40]
    assert peak_bytes(lambda: model.fit_retrieval(queries, items, pairs)) < 3 * items.size


@pytest.mark.parametrize("form", ["float16", "Fortran", "pandas"])
def test_a_bad_value_is_named_by_its_row_in_the_whole(form):
    X = BYTES[:9000].astype(float)
    X[8765, 7] = np.inf
    with pytest.raises(ValueError, match="infinity at row 8765, column 7"):
        check_points(FORMS[form](X), lazy=True)


def test_placeholders_are_filled_a_block_at_a_time():
    X, y = TRAINING[0].copy(), TRAINING[1]
    X[::9, 0] = -999
    with pytest.warns(UserWarning, match="-999"):
        model = nw.RCA(2).fit(X, y)
    many, results = np.tile(X.astype(np.float16), (200, 1)), []
    assert peak_bytes(lambda: results.append(model.transform(many))) < 2 * many.nbytes
    assert_close(results[0][-200:], model.transform(many[:200].astype(float)), 1e-13)


def test_a_frame_that_wraps_an_array_is_not_copied():
    X = BYTES[:9000].astype(np.float32)
    assert np.shares_memory(check_points(pd.DataFrame(X, copy=False)), X)


def test_a_large_frame_with_dates_is_read_as_a_small_one_is():
    table = FORMS["Arrow"](BYTES[:5000])
    table = table.append_column("day", pa.array(np.arange(5000).astype("M8[s]")))
    whole = check_points(table, narrow=True)
    np.testing.assert_array_equal(whole[-9:], check_points(table[-9:]), strict=True)


def test_a_few_sparse_rows_do_not_copy_the_map():
    random = np.random.default_rng(0)
    X = csr_array(random.normal(size=(40, 20_000)) * (random.random((40, 20_000)) < 0.01))
    model = nw.RCA().fit(X, np.arange(40) % 4)
    assert peak_bytes(lambda: model.embed(X[:2], "item")) < model.components_.nbytes / 4
    assert_close(model.embed(X[:2], "item"), model.embed(X[:2].toarray(), "item"), 1e-12)
    assert not model.transform(csr_array((1, 20_000))).any()


def test_another_threads_warnings_are_not_held():
    def answer(rows):
        other = threading.Thread(target=warnings.warn, args=["Theirs."])
        other.start()
        other.join()
        warnings.warn("Column 'No. 1' is odd." + " Very." * (256 in rows), stacklevel=1)
        warnings.warn("Column 'No. 2' is odd.", stacklevel=1)
        return rows

    with pytest.warns(UserWarning, match="odd|Theirs") as caught:
        in_blocks(answer, np.arange(768), 2**20)
    ours = ["Column 'No. 1' is odd. Very.", "Column 'No. 2' is odd."]
    assert [str(each.message) for each in caught] == ["Theirs."] * 3 + ours
