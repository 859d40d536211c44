import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

import nearwise as nw
from helpers import assert_close, blobs

pytestmark = pytest.mark.usefixtures("client")

X, Y = blobs(400, 5)
SHARDED = da.from_array(X, ((0, 150, 2, 0, 248), (3, 2)))
METRICS = [nw.CodingSimilarity(2).fit(X, Y), make_pipeline(StandardScaler(), nw.NCA(3)).fit(X, Y)]


@pytest.mark.parametrize("metric", METRICS)
def test_transform(metric):
    assert_close(nw.dask.transform(metric, SHARDED).compute(), metric.transform(X), 1e-13)
    some = nw.dask.transform(metric, SHARDED[SHARDED[:, 0] > 0].astype(np.float32))
    assert some.dtype == some.compute().dtype == np.float32
    assert_close(some.compute(), metric.transform(X[X[:, 0] > 0]), 1e-5)


def test_transform_is_lazy_and_keeps_the_fit_it_was_given():
    unreadable = da.from_delayed(dask.delayed(int)("not a number"), (9, 5), float)
    assert nw.dask.transform(METRICS[0], unreadable).shape == (9, 2)
    model = nw.RCA().fit(X, Y)
    wanted, lazy = model.transform(X), nw.dask.transform(model, SHARDED)
    model.fit(2 * X, Y)
    assert_close(lazy.compute(), wanted, 1e-13)


@pytest.mark.parametrize("metric", [None, "cosine", *METRICS])
def test_search_equals_the_index(metric):
    index, Q = nw.Index(X, metric), X[:50] + 0.1
    for given, plain in [(Q, Q), (da.from_array(Q, 20), Q), (None, None)]:
        scores, rows = dask.compute(*nw.dask.search(SHARDED, given, 7, metric=metric))
        assert_close(scores, index.search(plain, 7)[0], 1e-12)
        np.testing.assert_array_equal(rows, index.search(plain, 7)[1])


def test_cosine_with_rows_of_zeros():
    rows = X * (np.arange(400) % 99 > 0)[:, None]
    chunks = da.from_array(rows, (70, -1))
    found = nw.dask.search(chunks, rows, 300, metric="cosine")
    np.testing.assert_array_equal(found[1], nw.Index(rows, "cosine").search(rows, 300)[1])
    assert_close(nw.dask.transform("cosine", chunks).compute(), normalize(rows), 1e-15)


def test_ties_go_to_the_lower_row_across_many_chunks():
    grid = X.round().astype(np.float32)
    scores, rows = nw.dask.search(da.from_array(grid, (19, -1)), grid, 30)
    assert scores.dtype == np.float32
    np.testing.assert_array_equal(rows, nw.reference.nearest(grid, grid, 30)[1])


def test_bad_requests():
    with pytest.raises(ValueError, match="from 1 to 400"):
        nw.dask.search(SHARDED, X, 401)
    with pytest.raises(ValueError, match="X's 5 features"):
        nw.dask.search(SHARDED, X[:, :4])
    with pytest.raises(ValueError, match="has 4 features"):
        nw.dask.transform(METRICS[0], SHARDED[:, :4])
    with pytest.raises(ValueError, match="NaN at row 399"):
        nw.dask.search(da.from_array(np.vstack([X[1:], X[0] * np.nan]), 100), X)
    with pytest.raises(ValueError, match="NaN at row 399"):
        nw.dask.transform(
            METRICS[0], da.from_array(np.vstack([X[1:], X[0] * np.nan]), 100)
        ).compute()
    with pytest.raises(TypeError, match="sparse chunks"):
        nw.dask.transform(METRICS[0], SHARDED.map_blocks(csr_matrix, meta=csr_matrix((0, 0))))


def test_queries_in_a_frame_must_keep_the_fits_columns():
    frame = pd.DataFrame(X, columns=list("abcde"))
    with pytest.raises(ValueError, match="same order"):
        nw.dask.search(SHARDED, frame.iloc[:, ::-1], metric=nw.RCA().fit(frame, Y))


def test_distances_that_float32_rounds_alike_keep_their_order_across_chunks():
    rows = da.from_array(np.float32([[4096, 0.5], [4096, 0.25]]), (1, 2))
    assert nw.dask.search(rows, [[0, 0]], 2)[1].tolist() == [[1, 0]]


def test_a_pipeline_decides_what_to_do_with_missing_values():
    holed = np.where(X > 2, np.nan, X)
    pipeline = make_pipeline(SimpleImputer(), nw.RCA()).fit(holed, Y)
    wanted = nw.Index(holed, pipeline).search(holed, 3)[1]
    for Q in (holed, da.from_array(holed)):
        found = nw.dask.search(da.from_array(holed, (200, 5)), Q, 3, metric=pipeline)[1]
        np.testing.assert_array_equal(found, wanted)


def test_no_queries_and_tiny_rows_get_what_an_index_gives():
    for Q in (X[:0], SHARDED[:0]):
        assert [np.asarray(part).shape for part in nw.dask.search(SHARDED, Q, 3)] == [(0, 3)] * 2
    with pytest.raises(ValueError, match="underflow; rescale"):
        nw.dask.search(SHARDED * 1e-165, X[:1] * 1e-165)
