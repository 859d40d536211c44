"""The int8 filter's bound holds and is its twin's, and a search through it is exact."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from scipy.linalg import hadamard
from scipy.spatial.distance import cdist

import nearwise as nw
from nearwise import _core as native
from nearwise._base.arrays import widened
from nearwise._index.neighbors import without_selves
from nearwise.reference._core import Core as twin
from nearwise.reference._neighbors import bound_distances

pytestmark = pytest.mark.skipif(not native.has_codes(), reason="no int8 products")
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


def bounds_of(X, Q, radius=np.inf):
    """On the principal axes if X has enough rows. Also those axes, or None."""
    return native.bound_distances(X, Q, np.full(len(Q), radius**2), len(X), 2)


@both_precisions
@pytest.mark.parametrize(
    ("n_rows", "dim"), [(131, 1), (131, 15), (131, 65), (131, 1025), (1300, 77), (6200, 385)]
)
def test_the_bound_is_its_twins_and_is_tight(n_rows, dim, dtype):
    X, Q = np.split(embeddings(n_rows + 11, dim).astype(dtype), [n_rows])
    distances = cdist(Q, X)
    # float32 can round a coordinate that is halfway between two codes the other way.
    slack, radius = 1e-3 * distances.max(), np.quantile(distances, 0.02)
    bounds, axes = bounds_of(X, Q)
    assert (axes is None) == (n_rows < 1024)
    np.testing.assert_allclose(bounds, bound_distances(X, Q, np.full(11, np.inf), axes), 0, slack)
    assert (distances - bounds).max() < 0.04 * distances.max()

    wanted = bound_distances(X, Q, np.full(11, radius**2), axes)
    for count in (1, 2, 3, 4, 11) if dim < 100 else (1, 11):  # every size of strip
        staged, is_clear = (
            bounds_of(X, Q[:count], radius)[0],
            abs(bounds[:count] - radius) > 2 * slack,
        )
        np.testing.assert_allclose(staged[is_clear], wanted[:count][is_clear], 0, slack)


@both_precisions
@every_kind
@pytest.mark.parametrize(("n_rows", "dim"), [(200, 203), (1400, 83)])
def test_the_bound_holds_and_no_stage_drops_a_pair_on_the_radius(n_rows, dim, kind, dtype):
    X = KINDS[kind](embeddings(n_rows, dim)).astype(dtype)
    squares = cdist(X[:100], X, "sqeuclidean")
    assert (bounds_of(X, X[:100])[0] ** 2 <= squares).all()
    radii_sq = np.sort(squares)[np.arange(100), np.arange(100) % 9]
    bounds = native.bound_distances(X, X[:100], radii_sq, n_rows, 2)[0]
    assert np.isfinite(bounds[squares <= radii_sq[:, None]]).all()


@pytest.mark.parametrize("dim", [64, 1024, 65536])
def test_the_largest_codes_overflow_nothing(dim):
    """These rows are level after the rotation, or level in just the axes that share a sum."""
    patterns = [np.ones(4), [1, 1, 0, 0], [1, -1, 1, -1], [0, 0, 0, 1]]
    mixed = np.array([sign * np.resize(p, dim) for p in patterns for sign in (1, -1)])
    X = (hadamard(16) @ mixed.reshape(-1, 16, dim // 16)).reshape(-1, dim)
    X = np.vstack([X, np.zeros((9, dim))])
    bounds, distances = bounds_of(X, X)[0], cdist(X, X)
    assert (bounds <= distances).all()
    wanted = bound_distances(X, X, np.full(len(X), np.inf), None)
    np.testing.assert_allclose(bounds, wanted, 0, 1e-3 * distances.max())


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
    assert searcher.codes()
    check_search(searcher, X[20:], X[6:46])
    # From an outlier the other rows differ only by rounding, which then decides their order.
    expected = twin.searcher(X[20:]).search(X[5:6], 7)[0]
    np.testing.assert_allclose(searcher.search(X[5:6], 7, 2)[0], expected, rtol=1e-14)


@pytest.mark.parametrize(("dim", "k"), [(384, 1), (1024, 10), (1283, 300), (193, 1027), (200, 600)])
def test_search_at_other_widths_and_depths(dim, k):
    X, Q = np.split(embeddings(1034, dim).astype(np.float32), [1027])
    searcher = native.searcher(X, 1, 2)
    assert searcher.codes()
    check_search(searcher, X, Q, k)
    check_search(searcher, X, Q[:1], k)


def check_join(searcher, X, k, threads, mask=None):
    """Against the twin on some rows, and on all against the search that is no self-join."""
    distances, rows = searcher.search(None, k, threads, mask)
    asked, selves = widened(X), np.arange(len(X))
    plain = without_selves(*searcher.search(asked, k + 1, 2, mask), selves)
    np.testing.assert_array_equal((distances, rows), plain)
    some = selves[::97]
    wanted = without_selves(*twin.searcher(X).search(asked[some], k + 1, mask=mask), some)
    np.testing.assert_array_equal(rows[some], wanted[1])
    return distances, rows


@both_precisions
@every_kind
def test_a_self_join_on_the_principal_axes(kind, dtype):
    X = KINDS[kind](embeddings(1800, 83)).astype(dtype)
    searcher = native.searcher(X, len(X), 2)
    # With so few axes that count, the boxes of the float route do better.
    assert bool(searcher.codes()) == (kind not in ("badly scaled", "outliers"))
    distances, rows = check_join(searcher, X, 6, 3)

    # Each radius is a neighbour's distance, which is just outside it. Copies have different ones.
    radii_sq = distances[np.arange(len(X)), np.arange(len(X)) % 6]
    for limit in (None, 2):
        is_inside = (distances < radii_sq[:, None]) & (np.arange(6) < (limit or 6))
        counts, *found = searcher.search_within(None, radii_sq, 2, None, limit)
        np.testing.assert_array_equal(counts, is_inside.sum(axis=1))
        np.testing.assert_array_equal(found, (distances[is_inside], rows[is_inside]))


@pytest.mark.parametrize(("dtype", "threads"), [("f2", 1), ("f4", 40)])
def test_a_self_join_under_a_mask_with_rows_that_the_bound_cannot_help(dtype, threads):
    X = embeddings(2100, 200)
    X[:400] = X[0] + X[:400] / 300
    X[600:900], X[1000:1030] = X[np.arange(300) % 7], X[1000:1030] * 3000
    searcher = native.searcher(X := X.astype(dtype), 1, 2)
    assert searcher.codes()
    check_join(searcher, X, 4, threads, np.arange(len(X)) % 3 > 0)


@both_precisions
def test_codes_make_the_same_searcher_without_reading_the_rows(dtype):
    X = with_near_ties(embeddings(1800, 83)).astype(dtype)
    first = native.searcher(X, len(X), 2)
    rows = np.full_like(X, np.nan)
    second = native.searcher(rows, 1, 1, first.codes())
    rows[:] = X
    for queries in (None, X[:9] / 2):
        np.testing.assert_array_equal(second.search(queries, 5, 2), first.search(queries, 5, 2))


def test_damaged_codes_are_refused_or_give_real_rows():
    X, random = with_near_ties(embeddings(1800, 83)), np.random.default_rng(0)
    codes = native.searcher(X, len(X), 2).codes()
    for name, array in codes.items():
        for wrong in (array[4:], array.astype(np.int8), None):
            with pytest.raises(ValueError, match=r"codes|length"):
                native.searcher(X, 1, 1, codes | {name: wrong})
        noise = np.frombuffer(random.bytes(array.nbytes), array.dtype)
        with suppress(ValueError):
            searcher = native.searcher(X, 1, 1, codes | {name: noise})
            assert name in ("splits", "chunks", "unit")
            for queries in (None, X[:9]):
                assert searcher.search(queries, 3, 2)[1].max() < len(X)
    with pytest.raises(ValueError, match="do not suit"):
        native.searcher(X, 1, 1, codes | {"items": codes["items"] // 2})


@pytest.mark.parametrize("n_far", [1, 40])
def test_queries_that_the_bound_cannot_help_are_finished_another_way(n_far):
    X, Q = np.split(embeddings(1560, 200).astype(np.float32), [1500])
    Q[:n_far] *= 1e4
    searcher = native.searcher(X, 1, 2)
    assert searcher.codes()
    assert (bounds_of(X, Q[:1])[0] < cdist(Q[:1], X).min()).all()
    check_search(searcher, X, Q)
    # From several threads at once, of which each may pack the float route's panels.
    searcher = native.searcher(X, 1, 2)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: check_search(searcher, X, Q[:20]), range(3)))


def test_items_that_the_bound_cannot_tell_apart_are_not_coded():
    X = embeddings(2000, 200)
    X += 1e4 * X[np.arange(2000) % 4]
    searcher = native.searcher(X, 1, 2)
    assert not searcher.codes()
    check_search(searcher, X, X[:3])


def test_a_query_whose_squares_overflow_is_refused():
    index = nw.Index(embeddings(1100, 200).astype(np.float32))
    with pytest.raises(ValueError, match="overflow"):
        index.search(np.full((1, 200), 1e30, np.float32))
