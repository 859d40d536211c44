import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import nearwise as nw
from helpers import assert_close, blobs, peak_bytes
from nearwise._base import memory
from nearwise.dask import _above, _cluster, _join

X, Y = blobs(300, 5)
X[::7], X[[5, 150, 299]] = X[3::7], 0
CHUNKS = (0, 130, 1, 0, 169), (3, 2)
ADAPTER = {"validation_fraction": 0, "max_iter": 9}
METRICS = {
    "euclidean": None,
    "cosine": "cosine",
    "coding": nw.CodingSimilarity(3).fit(X, Y),
    "pipeline": make_pipeline(SimpleImputer(), nw.RCA(3)).fit(X, Y),
    "adapter": nw.EmbeddingAdapter(**ADAPTER).fit(X, Y),
    "two maps": nw.EmbeddingAdapter(adapt="query", **ADAPTER).fit(X, Y),
}
every_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)


@pytest.fixture(autouse=True, params=["sync", pytest.param("workers", marks=pytest.mark.slow)])
def scheduler(request):
    is_local = request.param == "sync"
    with dask.config.set(scheduler="sync" if is_local else request.getfixturevalue("client")):
        yield


in_this_process = pytest.mark.parametrize("scheduler", ["sync"], indirect=True)


def assert_same(found, wanted, tolerance=0):
    assert (type(found), found.shape, found.dtype) == (type(wanted), wanted.shape, wanted.dtype)
    assert found.indices.dtype == wanted.indices.dtype
    np.testing.assert_array_equal(found.indptr, wanted.indptr)
    np.testing.assert_array_equal(found.indices, wanted.indices)
    assert_close(found.data, wanted.data, tolerance)


def typical(index, k):
    """A threshold that half of the rows reach k times."""
    return float(np.median(index.search(None, k)[0][:, -1]))


@every_metric
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_search_above_equals_the_index(metric, dtype):
    rows, Q = X.astype(dtype), X[:40] * 1.1
    chunks, index = da.from_array(rows, CHUNKS), nw.Index(rows, metric)
    few, many, each = typical(index, 1), typical(index, 20), index.search(Q, 4)[0][:, -1]
    for given, plain, threshold in [
        (None, None, few),
        (None, None, many),
        (None, None, np.linspace(few, many, 300)),
        (Q, Q, many),
        (da.from_array(Q, 25), Q, each),
    ]:
        found = nw.dask.search_above(chunks, given, threshold, metric=metric)
        assert_same(found, index.search_above(plain, threshold), 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("threshold", [0, -2, -np.inf])
def test_ties_go_to_the_lower_row_across_chunks(threshold):
    grid = X.round().astype(np.float32)
    found = nw.dask.search_above(da.from_array(grid, (70, -1)), None, threshold)
    assert_same(found, nw.Index(grid).search_above(None, threshold))


def test_distances_that_float32_rounds_alike_keep_their_order():
    rows = da.from_array(np.float32([[4096, 0.5], [0, 0], [4096, 0.25]]), (1, 2))
    assert nw.dask.search_above(rows, None, -1e9).indices.tolist() == [2, 1, 2, 0, 0, 1]


@pytest.mark.parametrize("name", ["cosine", "two maps"])
def test_rows_of_zeros_reach_a_cosine_of_0(name):
    found = nw.dask.search_above(da.from_array(X, CHUNKS), None, 0, metric=METRICS[name])
    assert_same(found, nw.Index(X, METRICS[name]).search_above(None, 0), 1e-14)


@every_metric
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cluster_equals_that_on_one_machine(metric, dtype):
    rows = X.astype(dtype)
    for k in (1, 3, 100):
        options = {"threshold": typical(nw.Index(rows, metric), k) - 1e-4, "metric": metric}
        labels = nw.dask.cluster(da.from_array(rows, CHUNKS), **options)
        np.testing.assert_array_equal(labels, nw.cluster(rows, **options))


@in_this_process
@every_metric
def test_rounding_to_float32_splits_no_component(metric):
    for pair in np.stack([X[8:20], X[8:20] + 1e-3 * X[28:40]], axis=1).astype(np.float32):
        wide = pair.astype(np.float64)
        mean = nw.Index(wide, metric).search(None, 1)[0].mean()
        options = {"threshold": mean - 1e-11, "metric": metric}
        labels = nw.dask.cluster(da.from_array(pair, 1), **options)
        np.testing.assert_array_equal(labels, nw.cluster(pair, **options))


@in_this_process
@pytest.mark.parametrize("threshold", [-1, -2.5])
def test_tied_merges_fall_as_on_one_machine(threshold):
    for grid in np.random.default_rng(0).integers(0, 14, (4, 120, 2)):
        labels = nw.dask.cluster(da.from_array(grid, (40, -1)), threshold=threshold)
        np.testing.assert_array_equal(labels, nw.cluster(grid, threshold=threshold))


def test_no_queries_no_pairs_and_one_row():
    chunks = da.from_array(X[1:7], (4, -1))
    for Q in X[:0], chunks[:0], X[:3] + 50:
        assert_same(nw.dask.search_above(chunks, Q, -1), nw.Index(X[1:7]).search_above(Q, -1))
    assert nw.dask.search_above(chunks[:1], None, -1).shape == (1, 1)
    assert nw.dask.cluster(chunks, threshold=0).tolist() == [0, 1, 2, 3, 4, 5]
    assert nw.dask.cluster(chunks[:1], threshold=-1).tolist() == [0]


@in_this_process
@pytest.mark.parametrize(
    ("name", "n_searches", "n_links"), [("cosine", 6, 6), ("coding", 9, 6), ("two maps", 9, 9)]
)
def test_symmetry_halves_the_pairs_of_chunks(name, n_searches, n_links, monkeypatch):
    calls = []
    for module in _above, _cluster:
        monkeypatch.setattr(module, "pairs_within", lambda *_, by=module: calls.append(by) or [])
    nw.dask.search_above(da.from_array(X, CHUNKS), None, 0.9, metric=METRICS[name])
    nw.dask.cluster(da.from_array(X, CHUNKS), threshold=0.9, metric=METRICS[name])
    assert (calls.count(_above), calls.count(_cluster)) == (n_searches, n_links)


@in_this_process
@pytest.mark.parametrize(("metric", "n_clusters"), [(None, 1), ("cosine", 2000)])
def test_a_clump_of_copies_is_never_listed_whole(metric, n_clusters, monkeypatch):
    monkeypatch.setattr(_join, "_MAX_PAIRS", 1000)
    chunks, labels = da.zeros((2000, 2), chunks=(1000, 2)), []
    options = {"threshold": 0.9 if metric else -1, "metric": metric}
    # Two chunks have a million pairs, of 24 bytes each.
    assert peak_bytes(lambda: labels.extend(nw.dask.cluster(chunks, **options))) < 20e6
    assert len(set(labels)) == n_clusters


@in_this_process
def test_too_many_pairs_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: (2**24, "this machine has"))
    with pytest.raises(ValueError, match="Raise the threshold"):
        nw.dask.search_above(da.zeros((500, 2)), None, -1)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, threshold, **more: nw.dask.search_above(X, None, threshold, **more),
        lambda X, threshold, **more: nw.dask.cluster(X, threshold=threshold, **more),
    ],
    ids=["search_above", "cluster"],
)
def test_bad_requests(call):
    chunks = da.from_array(X, (200, -1))
    with pytest.raises(TypeError, match="must be a Dask array"):
        call(X, -1)
    with pytest.raises(ValueError, match="threshold"):
        call(chunks, np.nan)
    with pytest.raises(ValueError, match="has 4 features"):
        call(chunks[:, :4], -1, metric=METRICS["coding"])
    with pytest.raises(ValueError, match="NaN at row 299"):
        call(da.from_array(np.vstack([X[1:], X[0] * np.nan]), 200), -1)
    with pytest.raises(ValueError, match="underflow; rescale"):
        call(chunks * 1e-165, -1)


def test_a_threshold_that_nothing_can_reach():
    chunks = da.from_array(X, (200, -1))
    with pytest.warns(UserWarning, match="minus the squared distance"):
        assert nw.dask.search_above(chunks, None, 0.5).nnz == 0
    with pytest.raises(ValueError, match="none is above 1"):
        nw.dask.cluster(chunks, threshold=2, metric="cosine")
