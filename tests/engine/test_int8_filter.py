"""The int8 filter's bound holds and is its twin's, and a search through it is exact."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.linalg import hadamard
from scipy.spatial.distance import cdist

import nearwise as nw
from nearwise import _core as native
from nearwise.reference._core import Core as twin
from nearwise.reference._neighbors import bound_distances

pytestmark = pytest.mark.skipif(not native.query_levels(), reason="no int8 products")
both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def embeddings(n_rows, dim):
    return np.random.default_rng(dim).normal(size=(n_rows, dim)) / np.arange(3, 3 + dim) ** 0.4


def badly_scaled(X):
    return X * np.geomspace(1e-6, 1e3, X.shape[1])


def with_outliers(X):
    return X * np.where(np.arange(len(X)) % 97 == 5, 1e14, 1)[:, None]


def with_near_ties(X):
    """Rows in fours: two equal, and two that differ from those in the last bits of float32."""
    nudges = np.array([0, 0, 1, -2])[np.arange(len(X)) % 4, None] * np.sign(X)
    return X[np.arange(len(X)) // 4] * (1 + 2.0**-23 * nudges)


KINDS = {
    "plain": lambda X: X,
    "badly scaled": badly_scaled,
    "far from the origin": lambda X: X + 1e4,
    "tiny": lambda X: X * 1e-30,
    "huge": lambda X: X * 1e13,
    "outliers": with_outliers,
    "near ties": with_near_ties,
    "on a grid": lambda X: np.sign(X),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


@both_precisions
@pytest.mark.parametrize("dim", [1, 15, 65, 384, 1025])
def test_the_bound_is_its_twins_and_is_tight(dim, dtype):
    X, Q = np.split(embeddings(142, dim).astype(dtype), [131])
    distances = cdist(Q, X)
    for count in (1, 2, 3, 4, 11):  # every size of strip
        bounds = np.sqrt(native.bound_distances(X, Q[:count], 2))
        expected = np.sqrt(bound_distances(X, Q[:count], native.query_levels()))
        np.testing.assert_allclose(bounds, expected, rtol=0, atol=2e-4 * distances.max())
    assert (distances - bounds).max() < 0.04 * distances.max()


@both_precisions
@every_kind
def test_the_bound_holds(kind, dtype):
    X = KINDS[kind](embeddings(200, 203)).astype(dtype)
    assert (native.bound_distances(X, X, 2) <= cdist(X, X, "sqeuclidean")).all()


@pytest.mark.parametrize("dim", [64, 1024, 65536])
def test_the_largest_codes_overflow_nothing(dim):
    """These rows are level after the rotation, or level in just the axes that share a sum."""
    patterns = [np.ones(4), [1, 1, 0, 0], [1, -1, 1, -1], [0, 0, 0, 1]]
    mixed = np.array([sign * np.resize(p, dim) for p in patterns for sign in (1, -1)])
    X = (hadamard(16) @ mixed.reshape(-1, 16, dim // 16)).reshape(-1, dim)
    X = np.vstack([X, np.zeros((9, dim))])
    bounds, distances = native.bound_distances(X, X, 1), cdist(X, X, "sqeuclidean")
    assert (bounds <= distances).all()
    assert (bounds >= 0.9 * distances).all()


def check_search(searcher, X, Q, k=7):
    expected = twin.searcher(X).search(Q, k)
    # Few queries share out the items, and many share out themselves.
    for threads in (1, 5):
        distances, rows = searcher.search(Q, k, threads)
        np.testing.assert_array_equal(rows, expected[1])
        np.testing.assert_allclose(distances, expected[0], rtol=1e-14)


@both_precisions
@every_kind
def test_search(kind, dtype):
    X = KINDS[kind](embeddings(1501, 197)).astype(dtype)
    searcher = native.searcher(X[20:], 1, 2)
    assert searcher.is_coded()
    check_search(searcher, X[20:], X[6:46])
    # From an outlier the other rows differ only by rounding, which then decides their order.
    expected = twin.searcher(X[20:]).search(X[5:6], 7)[0]
    np.testing.assert_allclose(searcher.search(X[5:6], 7, 2)[0], expected, rtol=1e-14)


@pytest.mark.parametrize(("dim", "k"), [(384, 1), (1024, 10), (1283, 300), (193, 1027)])
def test_search_at_other_widths_and_depths(dim, k):
    X, Q = np.split(embeddings(1034, dim).astype(np.float32), [1027])
    searcher = native.searcher(X, 1, 2)
    assert searcher.is_coded()
    check_search(searcher, X, Q, k)
    check_search(searcher, X, Q[:1], k)


def test_items_among_themselves_get_what_the_float_route_gives():
    X = with_near_ties(embeddings(1500, 160)).astype(np.float32)
    coded, plain = (native.searcher(rows, 1, 2) for rows in (np.pad(X, [(0, 0), (0, 40)]), X))
    assert coded.is_coded()
    assert not plain.is_coded()
    np.testing.assert_array_equal(coded.search(None, 6, 3), plain.search(None, 6, 3))


@pytest.mark.parametrize("n_far", [1, 40])
def test_queries_that_the_bound_cannot_help_are_finished_another_way(n_far):
    X, Q = np.split(embeddings(1560, 200).astype(np.float32), [1500])
    Q[:n_far] *= 1e4
    searcher = native.searcher(X, 1, 2)
    assert searcher.is_coded()
    assert (native.bound_distances(X, Q[:1], 1) < cdist(Q[:1], X, "sqeuclidean").min()).all()
    check_search(searcher, X, Q)
    # From several threads at once, of which each may pack the float route's panels.
    searcher = native.searcher(X, 1, 2)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: check_search(searcher, X, Q[:20]), range(3)))


def test_items_that_the_bound_cannot_tell_apart_are_not_coded():
    X = embeddings(2000, 200)
    X += 1e4 * X[np.arange(2000) % 4]
    searcher = native.searcher(X, 1, 2)
    assert not searcher.is_coded()
    check_search(searcher, X, X[:3])


def test_a_query_whose_squares_overflow_is_refused():
    index = nw.Index(embeddings(1100, 200).astype(np.float32))
    with pytest.raises(ValueError, match="overflow"):
        index.search(np.full((1, 200), 1e30, np.float32))
