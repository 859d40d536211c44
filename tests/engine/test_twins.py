"""Every native kernel gives what its numpy twin gives."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.sparse import csc_array, csr_array
from scipy.spatial.distance import cdist

import nearwise as nw
from helpers import assert_close, blobs
from nearwise import _core as native
from nearwise._linear.softmax import softmax_cutoff
from nearwise.reference._core import Core as twin

TOLERANCE = {np.float32: 2e-4, np.float64: 1e-11}


class Case(NamedTuple):
    n_rows: int
    dim: int
    #: Small scales put every pair within the radius, and large ones almost none.
    scale: float
    dtype: type
    threads: int
    n_classes: int = 3
    some_rows: bool = False
    seed: int = 0

    def points(self):
        X, y = blobs(self.n_rows, self.dim, min(self.n_classes, self.n_rows), seed=self.seed)
        return (self.scale * X).astype(self.dtype), y.astype(np.int32)

    def rows(self, salt):
        kept = np.random.default_rng([self.seed, salt]).random(self.n_rows) < 0.6
        return np.flatnonzero(kept).astype(np.int32) if self.some_rows else None

    def margins(self, Z, y):
        targets = twin.find_targets(Z, y, None, 3)
        distances = ((Z[:, None] - Z[targets]) ** 2).sum(axis=2)
        return np.where(targets >= 0, 1 + distances, -np.inf).astype(self.dtype)

    @property
    def tolerance(self):
        return TOLERANCE[self.dtype]


def awkward(test):
    """Sizes on both sides of each strip, panel and chunk, and some that are rotated."""
    cases = st.builds(
        Case,
        n_rows=st.sampled_from([2, 3, 5, 6, 7, 15, 17, 33, 63, 65, 129, 241, 257, 513, 600]),
        dim=st.sampled_from([1, 2, 3, 7, 8, 9, 15, 17, 33]),
        scale=st.sampled_from([0.1, 1.0, 3.0]),
        dtype=st.sampled_from([np.float32, np.float64]),
        threads=st.sampled_from([1, 2, 5]),
        n_classes=st.sampled_from([2, 3, 40]),
        some_rows=st.booleans(),
        seed=st.integers(0, 99),
    )
    for case in [
        Case(1100, 50, 3.0, np.float32, 3),
        Case(1031, 25, 0.2, np.float64, 2),
        Case(1500, 2, 6.0, np.float32, 2),
        Case(1100, 97, 3.0, np.float32, 2, n_classes=20, some_rows=True),
        Case(1900, 13, 3.0, np.float64, 1, some_rows=True),
    ]:
        test = example(case=case)(test)
    return given(case=cases)(test)


@pytest.mark.parametrize("log_epsilon", [0, 1e-10])
@awkward
def test_softmax_sweep(log_epsilon, case):
    Z, y = case.points()
    gradient, expected = np.full_like(Z, np.nan), np.empty(Z.shape)
    value = native.softmax_sweep(
        Z, y, case.rows(0), log_epsilon, softmax_cutoff(Z), gradient, case.threads
    )
    wanted = twin.softmax_sweep(Z.astype(float), y, case.rows(0), log_epsilon, np.inf, expected)
    assert value == pytest.approx(wanted, rel=case.tolerance, abs=case.tolerance)
    # The cut's error is absolute, so a gradient near zero has no relative accuracy.
    atol = case.tolerance * max(abs(expected).max(), case.scale)
    np.testing.assert_allclose(gradient, expected, rtol=0, atol=atol)


def away_from_kinks(Z, margins):
    """Move margins off the distances, where rounding could switch a whole term on or off."""
    Z, moved = Z.astype(float), margins.copy()
    for row, distances in zip(moved, cdist(Z, Z, "sqeuclidean"), strict=True):
        while (is_close := (abs(distances / row[:, None] - 1) < 1e-5).any(axis=1)).any():
            row[is_close] *= 1.0001
    return moved


@awkward
def test_hinge_sweep(case):
    Z, y = case.points()
    arguments = (Z, y, case.rows(0), case.rows(1), away_from_kinks(Z, case.margins(Z, y)), 0.5)
    gradient, expected = np.full_like(Z, np.nan), np.empty_like(Z)
    value, slopes = native.hinge_sweep(*arguments, gradient, case.threads)
    wanted, wanted_slopes = twin.hinge_sweep(*arguments, expected)
    assert value == pytest.approx(wanted, rel=case.tolerance)
    np.testing.assert_array_equal(slopes, wanted_slopes)
    assert_close(gradient, expected, case.tolerance)


@pytest.mark.parametrize("most", [4, 10**6])
@awkward
def test_impostors_and_the_hinge_over_them(most, case):
    Z, y = case.points()
    margins = away_from_kinks(Z, case.margins(Z, y))
    arguments = (Z, y, case.rows(0), case.rows(1), margins.max(axis=1), most)
    found = native.find_impostors(*arguments, 2**30, case.threads)
    wanted = twin.find_impostors(*arguments, 2**30)
    np.testing.assert_array_equal(found.pairs(), wanted.pairs())
    assert native.find_impostors(*arguments, len(found), case.threads) is not None
    assert native.find_impostors(*arguments, len(found) - 1, case.threads) is None

    gradient, expected = np.ones_like(Z), np.ones_like(Z)
    value, slopes = found.hinge(Z, margins, 2.0, most // 2, gradient, case.threads)
    wanted_value, wanted_slopes = wanted.hinge(Z, margins, 2.0, most // 2, expected)
    assert value == pytest.approx(wanted_value, rel=case.tolerance)
    np.testing.assert_array_equal(slopes, wanted_slopes)
    assert_close(gradient, expected, case.tolerance)


@awkward
def test_class_energies(case):
    Z, y = case.points()
    energies, wanted = (
        core.energy_rule(Z, y, case.margins(Z, y), case.threads).energies(
            Z[:13] / 2, 0.7, case.threads
        )
        for core in (native, twin)
    )
    np.testing.assert_allclose(energies, wanted, rtol=case.tolerance)


@awkward
def test_listed_pairs(case):
    Z, _ = case.points()
    random = np.random.default_rng(case.seed)
    lists = random.integers(len(Z), size=(2, 2, 3 * len(Z)), dtype=np.int32)
    lists[:, 0].sort()
    graphs, twins = ([core.PairGraph(len(Z), *rows) for rows in lists] for core in (native, twin))
    assert_close(graphs[0].distances(Z, case.threads), twins[0].distances(Z), case.tolerance)
    np.testing.assert_array_equal(
        graphs[0].merged(graphs[1], case.threads).pairs(), twins[0].merged(twins[1]).pairs()
    )
    weights = random.normal(size=len(graphs[0])).astype(case.dtype)
    gradient, expected = np.ones_like(Z), np.ones_like(Z)
    graphs[0].add_gradient(Z, weights, gradient, case.threads)
    twins[0].add_gradient(Z, weights, expected)
    assert_close(gradient, expected, case.tolerance)


@pytest.mark.parametrize("with_ties", [False, True])
@awkward
def test_neighbours(with_ties, case):
    X, y = case.points()
    X = X.round() if with_ties else X
    k = min(7, len(X))
    searcher = native.searcher(X, len(X), case.threads)
    for queries in (None, X[::3] + 1):
        distances, rows = searcher.search(queries, k, case.threads)
        wanted_distances, wanted_rows = twin.searcher(X).search(queries, k)
        np.testing.assert_array_equal(rows, wanted_rows)
        np.testing.assert_allclose(distances, wanted_distances, rtol=1e-14)
    np.testing.assert_array_equal(
        native.find_targets(X, y, case.rows(0), 4, case.threads),
        twin.find_targets(X, y, case.rows(0), 4),
    )


@awkward
@example(case=Case(9000, 20, 1.0, np.float32, 3))
def test_products_and_sums(case):
    X, y = case.points()
    random = np.random.default_rng(case.seed)
    L = random.normal(size=(3, case.dim)).astype(case.dtype)
    Z, expected = np.empty((2, len(X), 3), case.dtype)
    native.project(X, L, Z, case.threads)
    twin.project(X, L, expected)
    assert_close(Z, expected, case.tolerance)
    assert_close(native.backproject(Z, X, case.threads), twin.backproject(Z, X), case.tolerance)

    origin = X[0].astype(float)
    groups = np.where(
        random.random(len(X)) < 0.5, y, 50 + random.integers(len(X), size=len(X)) // 4
    )
    bounds = np.concatenate([[0], np.cumsum(np.unique(groups, return_counts=True)[1])])
    members = np.argsort(groups).astype(np.int32)
    weights = random.integers(3, size=len(X)) / 2
    for name, arguments in {
        "group_sums": (X, members, bounds, origin),
        "pair_sums": (X, X[random.permutation(len(X))], weights, origin),
    }.items():
        sums, wanted = (
            getattr(native, name)(*arguments, case.threads),
            getattr(twin, name)(*arguments),
        )
        for part, wanted_part in zip(sums, wanted, strict=True):
            assert_close(part, wanted_part, 1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dim", [1, 15, 16, 385, 5000])
def test_unit_rows_have_the_same_bits(dim, dtype):
    X = np.random.default_rng(dim).normal(size=(20, dim)).astype(dtype)
    X[3], X[4] = 0, X[4] * np.finfo(dtype).tiny
    for kind in (np.float32, np.float64):
        units, wanted, lone = np.full((3, 20, dim + 1), np.nan, kind)
        native.unit_rows(X, units, 2), twin.unit_rows(X, wanted), twin.unit_rows(X[:1], lone[:1])
        np.testing.assert_array_equal(units, wanted)
        np.testing.assert_array_equal(units[0], lone[0])
        assert_close(np.linalg.norm(units, axis=1), np.arange(20) != 3, 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_rows", "n_features", "d"), [(7, 1, 1), (101, 9, 4), (300, 17, 17)])
def test_public_functions(dtype, n_rows, n_features, d):
    # The classes overlap, since a loss of nearly 0 has no small relative error.
    X, y = blobs(n_rows, n_features, n_classes=4, separation=0.5)
    X = X.astype(dtype)
    L = np.random.default_rng(1).normal(size=(d, n_features)) / 2
    targets = nw.reference.target_neighbors(X, y, 3)
    calls = [
        ("nca_objective", (L, X, y)),
        ("nca_objective", (L, X, y, "log")),
        ("target_neighbors", (X, y, 3)),
        ("find_impostors", (L, X, y, targets)),
        ("lmnn_objective", (L, X, y, targets, 0.7)),
        ("chunklet_covariance", (X, y - 1)),
        ("nearest", (X, X[:5] / 2, 3)),
    ]
    assert {name for name, _ in calls} == set(nw.kernels.__all__) == set(nw.reference.__all__)
    for name, arguments in calls:
        results = [getattr(module, name)(*arguments) for module in (nw.kernels, nw.reference)]
        parts = [result if isinstance(result, tuple) else (result,) for result in results]
        for part, wanted in zip(*parts, strict=True):
            assert np.asarray(part).dtype == np.asarray(wanted).dtype
            assert_close(
                part, wanted, 0 if np.asarray(part).dtype == np.int64 else TOLERANCE[dtype]
            )


def sparse_arguments(queries, items):
    parts = csr_array(queries), csc_array(items)
    lines = [(X.indptr.astype(np.int64), X.indices.astype(np.int32), X.data) for X in parts]
    return [*lines[0], *lines[1], len(items)]


@pytest.mark.parametrize(("n_items", "k"), [(1, 1), (40, 5), (40, 40), (1500, 600)])
def test_largest_products_of_sparse_rows(n_items, k):
    """Whole numbers, so that the sums are exact and many tie."""
    random = np.random.default_rng(k)
    queries, items = (
        (random.integers(-3, 4, (n, 30)) * (random.random((n, 30)) < 0.1)).astype(np.float32)
        for n in (50, n_items)
    )
    arguments = [*sparse_arguments(queries, items), k]
    products, found = native.largest_products(*arguments, 2)
    np.testing.assert_array_equal((products, found), twin.largest_products(*arguments))
    np.testing.assert_array_equal(products, -np.sort(-queries @ items.T)[:, :k])


@pytest.mark.parametrize(("at", "change"), [(0, 1), (1, 1), (1, -1), (3, -1), (4, 1), (7, 1)])
def test_sparse_rows_out_of_range_are_refused(at, change):
    arguments = [*sparse_arguments(*np.ones((2, 3, 4), np.float32)), 3, 1]
    arguments[at] = arguments[at] + change
    with pytest.raises(ValueError, match=r"must|out of range"):
        native.largest_products(*arguments)
