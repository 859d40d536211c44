"""An index's own rows as queries, which a self-join serves, and the short path for a few."""

import numpy as np
import pytest

import nearwise as nw
from nearwise._index import direct, scan


def rows(n_rows, dim=70):
    random = np.random.default_rng(n_rows)
    X = random.normal(size=(n_rows, dim)) / np.arange(3, 3 + dim) ** 0.4
    X[::31], X[1::40], X[2::3] = 0, X[1], X[1::3][: n_rows // 3] + X[2::3] / 4
    return X.astype(np.float32)


def assert_same_graph(graph, other):
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(graph, name), getattr(other, name))


@pytest.mark.parametrize("metric", [None, "cosine"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_join_of_a_changed_index_gives_what_plain_searches_do(metric, dtype, monkeypatch):
    X = rows(1900)
    index = nw.Index(X[:1500], metric, dtype=dtype).add(X[1500:1895]).add(X[1895:])
    index.remove(np.r_[0:1900:7, 1497:1503, 1895:1898])
    threshold = np.where(np.arange(1900) % 2, 0.9, 0.6) - (metric is None) * 1.9
    threshold[[31, 62]] = 0

    def answers():
        masks = None, np.arange(1900) % 3 > 0, np.arange(1900) % 50 == 1
        found = [index.search(None, 6, mask=mask) for mask in masks]
        return found, [index.search_above(None, threshold, mask=mask) for mask in masks]

    # Some rows then have more hits than the join keeps, and the queries go in several blocks.
    monkeypatch.setattr(scan, "_JOINED_HITS", 0)
    monkeypatch.setattr(scan, "LARGE_BLOCK", 50_000)
    joins, join = [], scan.Part.join_within
    monkeypatch.setattr(scan.Part, "join_within", lambda *given: joins.append(join(*given)))
    found, graphs = answers()
    assert bool(joins) == ((metric, dtype) != ("cosine", "float16"))
    for name in ("join_nearest", "join_within"):
        monkeypatch.setattr(scan.Part, name, lambda *_: None)
    plain_found, plain_graphs = answers()
    np.testing.assert_array_equal(found, plain_found)
    for graph, plain in zip(graphs, plain_graphs, strict=True):
        assert_same_graph(graph, plain)
    assert np.diff(graphs[0].indptr).max() > scan._MIN_JOINED_HITS


def test_rows_of_zeros_are_not_searched_for_above_a_cosine_of_0(monkeypatch):
    X, seen = np.zeros((200, 8)), []
    X[::2] = np.eye(8)[np.arange(100) % 8]
    monkeypatch.setattr(scan, "check_hits", lambda _, count: seen.append(count))
    graph = nw.Index(X, "cosine").search_above(None, 0.3)
    assert seen == [graph.nnz]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_row_of_zeros_scores_exactly_0(dtype):
    scores, found = nw.Index(rows(40), "cosine", dtype=dtype).search(None, 39)
    assert not scores[np.isin(found, [0, 31])].any()
    assert not scores[[0, 31]].any()


def test_a_far_query_is_refused_under_any_mask():
    index, query = nw.Index(rows(2000, 20)), np.full((1, 20), 1e20, np.float32)
    for count in (0, 5, 2000):
        with pytest.raises(ValueError, match="overflow"):
            index.search(query, 2, mask=np.arange(2000) < count)


def test_queries_in_a_region_that_was_removed_find_the_rest():
    X = rows(9000, 3)
    X[:4000] += 50
    index, rest = nw.Index(X).remove(np.arange(4000)), nw.Index(X[4000:])
    (scores, found), wanted = index.search(X[::40]), rest.search(X[::40])
    np.testing.assert_array_equal((scores, found - 4000), wanted)


@pytest.mark.parametrize("metric", [None, "cosine"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_short_path_gives_the_general_ones_bits(metric, dtype, monkeypatch):
    X = rows(300).astype(np.promote_types(dtype, np.float32))
    index = nw.Index(X, metric, dtype=dtype).remove(np.arange(160)).remove(200)
    usual = X[4] + 0.01, X[4:9], X[201:202]
    assert all(index._search_directly(Q, 5) for Q in usual)
    odd = X[0], X[:3], X[4:20:2], X[4].astype(np.float16), X[4].astype(float), X[:0]
    calls = [(Q, k) for Q in (*usual, *odd) for k in (5, 140, 400)]
    found = [index.search(*call) for call in calls]
    for value, message in (np.nan, "NaN"), (np.inf, "infinity"):
        with pytest.raises(ValueError, match=f"Q contains {message} at row 0, column 3"):
            index.search(np.where(np.arange(70) == 3, X.dtype.type(value), X[4]))
    monkeypatch.setattr(direct, "_MAX_QUERIES", 0)
    for call, parts in zip(calls, found, strict=True):
        for part, wanted in zip(parts, index.search(*call), strict=True):
            np.testing.assert_array_equal(part, wanted, strict=True)
