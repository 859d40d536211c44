"""An index as a vector store: masks, removal, thresholds, graphs and float16."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer

import nearwise as nw
from helpers import assert_close, blobs, peak_bytes
from nearwise._base import memory

X, Y = blobs(300, 13)
METRICS = {
    "Euclidean": None,
    "cosine": "cosine",
    "RCA": nw.RCA(5).fit(X, Y),
    "coding": nw.CodingSimilarity().fit(X, Y),
    "adapter": nw.EmbeddingAdapter(adapt="query", validation_fraction=0, max_iter=9).fit(X, Y),
}
every_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)


def reloaded(index):
    nw.save(index, file := io.BytesIO())
    return nw.load(io.BytesIO(file.getvalue()))


def assert_holds_only(index, rows, metric, mask=None):
    """`rows` are those of X that it should find, under their numbers there."""
    k = min(len(rows), 7)
    scores, found = index.search(X[:20], 7, mask=mask)
    if k > 0:
        wanted = nw.Index(X[rows], metric).search(X[:20], k)
        np.testing.assert_array_equal(found[:, :k], rows[wanted[1]])
        np.testing.assert_array_equal(scores[:, :k], wanted[0])
    assert (found[:, k:] == -1).all()
    assert (scores[:, k:] == -np.inf).all()


@every_metric
@pytest.mark.parametrize("kept", [0.5, 0.01, 0])
def test_a_mask_applies_before_the_ranking(metric, kept):
    mask = np.random.default_rng(1).random(300) < kept
    index = nw.Index(X[:250], metric).add(X[250:])
    assert_holds_only(index, np.flatnonzero(mask), metric, pd.Series(mask))


@every_metric
@pytest.mark.parametrize(
    "route", [lambda index: index, reloaded, lambda index: pickle.loads(pickle.dumps(index))]
)
def test_no_number_moves_or_is_used_again(metric, route):
    random, index, is_live = np.random.default_rng(0), nw.Index(metric=metric), np.ones(300, bool)
    for end, share in (40, 0.1), (50, 1), (150, 0.2), (160, 0.7), (165, 0), (300, 0.3):
        index = route(index).add(X[len(index) : end])
        gone = np.r_[np.flatnonzero(random.random(end) < share), end - 1]
        is_live[gone] = False
        index = route(index.remove(gone))
        assert len(index) == end
        assert_holds_only(index, np.flatnonzero(is_live[:end]), metric)
        mask = np.arange(end) % 3 > 0
        assert_holds_only(index, np.flatnonzero(is_live[:end] & mask), metric, mask)


@every_metric
def test_a_removed_row_neither_finds_nor_is_found(metric):
    index, rest = nw.Index(X, metric).remove({0, 5}), np.delete(np.arange(300), [0, 5])
    (scores, rows), wanted = index.search(k=3), nw.Index(X[rest], metric).search(k=3)
    np.testing.assert_array_equal(rows[rest], rest[wanted[1]])
    assert rows[5].tolist() == [-1] * 3
    assert scores[5].tolist() == [-np.inf] * 3
    for graph in index.kneighbors_graph(k=3), index.search_above(None, -np.inf):
        assert graph.shape == (300, 300)
        assert np.flatnonzero(np.diff(graph.indptr) == 0).tolist() == [0, 5]
        assert not np.isin(graph.indices, [0, 5]).any()


def test_an_index_whose_rows_are_all_removed_finds_nothing():
    index = nw.Index(X[:5]).remove(range(5))
    assert index.search(k=2)[1].tolist() == [[-1, -1]] * 5
    assert index.kneighbors_graph(k=2).nnz == index.search_above(None, -9).nnz == 0


def test_removed_rows_leave_memory_and_files():
    index = nw.Index(X[:100])
    for _ in range(30):
        index.add(X[:100]).remove(range(len(index) - 200, len(index) - 100))
    assert sum(map(len, index._segments)) <= 200
    nw.save(nw.Index(X).remove(7), file := io.BytesIO())
    assert X[8].tobytes() in file.getvalue()
    assert X[7].tobytes() not in file.getvalue()


def test_threads_remove_and_search_at_once():
    index = nw.Index(X, n_jobs=1)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda row: index.remove(row).search(X[row, None], 1)[1], range(290))
    assert (np.ravel(list(found)) != np.arange(290)).all()
    assert_holds_only(index, np.arange(290, 300), None)


@every_metric
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_threshold_from_a_search_gives_its_rows(metric, dtype):
    index, Q = nw.Index(X[:250], metric, dtype=dtype).add(X[250:]), X[:40] + 0.2
    mask = np.arange(300) % 4 > 0
    scores, rows = index.search(Q, 6, mask=mask)
    found = index.search_above(Q, scores[:, -1], mask=mask)
    np.testing.assert_array_equal(found.indices.reshape(40, 6), rows)
    np.testing.assert_array_equal(found.data.reshape(40, 6), scores, strict=True)
    for query, floor, wanted in zip(Q, scores[:, -1].tolist(), rows, strict=True):
        alone = index.search_above([query], floor, mask=mask)
        assert alone.indices.tolist() == wanted.tolist()
        assert alone.data.min() >= floor


def test_a_threshold_leaves_out_the_next_number_below_it_and_keeps_zeros():
    index = nw.Index(np.vstack([X, X[:1]]))
    floors = index.search(X[5:9], 4)[0][:, -1]
    assert np.diff(index.search_above(X[5:9], np.nextafter(floors, 0)).indptr).tolist() == [3] * 4
    copies = index.search_above(None, 0)
    assert (copies.indices.tolist(), copies.data.tolist()) == ([300, 0], [0, 0])


def test_a_threshold_that_nothing_can_reach_gets_a_warning():
    for metric, message in (None, r"threshold=-r\*\*2"), ("cosine", "none is above 1"):
        with pytest.warns(UserWarning, match=message):
            assert nw.Index(X, metric).search_above(X, 30).nnz == 0


def test_many_queries_go_in_blocks_and_too_many_hits_are_refused(monkeypatch):
    index = nw.Index(X)
    wanted = index.search_above(X, -6)
    monkeypatch.setattr("nearwise._index.scan._BLOCK_PAIRS", 1)
    np.testing.assert_array_equal(index.search_above(X, -6).indices, wanted.indices)
    monkeypatch.setattr(memory, "memory_limit", lambda: (10**8, "the limit"))
    with pytest.raises(ValueError, match="Raise the threshold"):
        index.search_above(np.tile(X, (1000, 1)), -np.inf)


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_scikit_learn_takes_the_graph_and_agrees_with_its_own(name):
    index = nw.Index(X[:200], None if name == "euclidean" else name)
    graph = index.kneighbors_graph(k=40)
    theirs = KNeighborsTransformer(n_neighbors=40, metric=name).fit_transform(X[:200])
    np.testing.assert_array_equal(graph.indices, theirs.indices)
    assert_close(graph.data, theirs.data, 1e-7)

    apart = X[:200] + 8 * np.eye(3, 13)[Y[:200]]
    parted = nw.Index(apart, None if name == "euclidean" else name).kneighbors_graph(k=80)
    eps = np.median(parted.data.reshape(200, 81)[:, 4])
    clusters = DBSCAN(eps * 1.001, metric="precomputed").fit_predict(parted)
    assert clusters.max() > 0
    np.testing.assert_array_equal(clusters, DBSCAN(eps * 1.001, metric=name).fit_predict(apart))

    def votes(metric, train, test):
        model = KNeighborsClassifier(7, weights="distance", metric=metric)
        return model.fit(train, Y[:200]).predict_proba(test)

    asked = index.kneighbors_graph(X[200:], 7)
    assert_close(votes("precomputed", graph, asked), votes(name, X[:200], X[200:]), 1e-9)

    options = {"perplexity": 5, "init": "random", "random_state": 0, "max_iter": 251, "n_jobs": 1}
    ours = TSNE(metric="precomputed", **options).fit_transform(graph)
    assert_close(ours, TSNE(metric=name, **options).fit_transform(X[:200]), 1e-3)


def test_float16_is_exact_on_the_values_as_stored():
    halves = X.astype(np.float16)
    wanted = nw.Index(halves.astype(np.float32))
    for index in nw.Index(X, dtype=np.float16), reloaded(nw.Index(dtype="float16")).add(halves):
        for Q in X[:9], None:
            for ours, theirs in zip(reloaded(index).search(Q), wanted.search(Q), strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)
    scores, rows = nw.Index(halves).search(np.asfortranarray(halves), 1)
    assert (scores.dtype, rows.ravel().tolist()) == (np.float32, list(range(300)))


@pytest.mark.parametrize("metric", [None, "cosine"])
def test_float16_rows_are_never_all_widened(metric):
    halves = np.random.default_rng(0).random((30_000, 256), np.float32).astype(np.float16)
    assert peak_bytes(lambda: nw.Index(halves, metric, dtype="float16")) < 1.7 * halves.nbytes


def test_float16_says_when_it_cannot_hold_the_rows():
    index = nw.Index(X, dtype="float16")
    with pytest.raises(ValueError, match="beyond 65,504"):
        index.add(1e5 * X)
    assert len(index) == 300
    for rows in X + 2000, X * 1e-9:
        with pytest.warns(UserWarning, match="float16 moves the rows"):
            nw.Index(rows, dtype="float16")


def test_an_empty_start_takes_its_columns_from_its_first_rows():
    index, frame = nw.Index(), pd.DataFrame(X[:, :3], columns=list("abc"))
    assert index.search_above(X, -1).shape == (300, 0)
    with pytest.raises(ValueError, match="in order"):
        index.add(frame).search(frame[list("cba")])


def test_bad_requests_change_nothing():
    index = nw.Index(X)
    for call, message in [
        (lambda: index.remove([3, 300]), "holds 300"),
        (lambda: index.remove(-1), "holds -1"),
        (lambda: index.remove(np.ones(300, bool)), "whole row numbers"),
        (lambda: index.search(X, mask=[1, 2]), "True or False"),
        (lambda: index.search(X, mask=[True] * 301), r"needs \(300,\)"),
        (lambda: index.search_above(X, np.nan), "NaN"),
        (lambda: index.search_above(X, [-1, -2]), "300 queries"),
        (lambda: index.search_above(X, None), "must be a number"),
        (lambda: nw.Index(X, dtype="int8"), "'float16' or"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert_holds_only(index.remove([]), np.arange(300), None)
