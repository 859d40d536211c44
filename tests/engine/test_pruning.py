"""Pruning loses no pair on wide data, and NCA's cut-off drops no more than its bound allows.

Coordinates are integers, or integers times a power of two. Squared distances are then exact in
both precisions, so a radius can be put just past a pair and ties are real.
"""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.sparse import csr_array

import nearwise as nw
from helpers import assert_close
from nearwise import _core as native
from nearwise.reference._core import Core as twin

TOLERANCE = {np.float32: 2e-4, np.float64: 1e-11}
#: The cut-off at which a dropped neighbour is below the precision's epsilon.
FULL_CUTOFF = {np.float32: 16, np.float64: 37}
LOG_EPSILONS = {"accuracy": 0, "log": 1e-10}


class Shape(NamedTuple):
    n_rows: int
    dim: int
    #: The k-th principal axis has a standard deviation of 64 / k**decay. At 1.5 the box test drops
    #: most tiles. At 0.7 it drops few, and leaves them to the partial-distance checks.
    decay: float
    is_axis_aligned: bool = False

    def __str__(self):
        return f"{self.n_rows}x{self.dim}"

    def points(self):
        random = np.random.default_rng(self.dim)
        X = 64 * random.normal(size=self[:2]) / np.arange(1, self.dim + 1) ** self.decay
        if not self.is_axis_aligned:
            X = X @ np.linalg.qr(random.normal(size=(self.dim, self.dim)))[0]
        return (X + 100).round()


class Data:
    def __init__(self, shape):
        self.X = shape.points()
        self.distances = squared_distances(self.X, self.X)
        np.fill_diagonal(self.distances, np.inf)
        self.rows = np.arange(len(self.X), dtype=np.int32)
        self.y = np.random.default_rng(0).integers(3, size=len(self.X), dtype=np.int32)
        self._ranked = {}

    def subset(self, period):
        """All but every `period`-th row, which leaves enough for the rotation."""
        return self.rows[self.rows % period != 1]

    def distance_at(self, rank):
        """Each row's distance to its neighbour of this rank, from 0."""
        if rank not in self._ranked:
            self._ranked[rank] = np.partition(self.distances, rank, axis=1)[:, rank].copy()
        return self._ranked[rank]


# A sweep rotates, and makes partial-distance checks, from max(1024, 16 × dim) anchors and items.
# One that keeps only the leading axes, as it may from 96 columns, needs 6 × dim.
SMALL = [
    Shape(1121, 51, 1.5),
    Shape(1123, 64, 0.7),
    Shape(1679, 97, 1.0),
    # Nearly flat, so that the distance between two boxes is close to that of their nearest pair.
    Shape(1125, 57, 4.0, is_axis_aligned=True),
    # Too few rows to be rotated.
    Shape(1031, 300, 1.5, is_axis_aligned=True),
]
MEDIUM = [Shape(2823, 164, 0.8)]
LARGE = [Shape(5147, 300, 1.0)]
WIDE = [Shape(1033, 1031, 1.0)]

#: Each precision meets each number of threads, with and without anchors.
RUNS = {False: [(np.float32, 1), (np.float64, 2)], True: [(np.float32, 2), (np.float64, 1)]}
with_and_without_anchors = pytest.mark.parametrize("has_anchors", [False, True])


@pytest.fixture(scope="module")
def datasets():
    return {shape: Data(shape) for shape in SMALL + MEDIUM + LARGE + WIDE}


def squared_distances(A, B):
    distances = -2 * A @ B.T
    distances += (A**2).sum(axis=1)[:, None]
    distances += (B**2).sum(axis=1)
    return distances


def mask_of(rows, size):
    return np.ones(size, bool) if rows is None else np.isin(np.arange(size), rows)


def distance_gradient(X, weights):
    """The gradient in X of Σ weights[i, j] ‖xᵢ − xⱼ‖²."""
    X = X - X.mean(axis=0)
    both = weights + weights.T
    return 2 * (both.sum(axis=1)[:, None] * X - both @ X)


def k_nearest(distances, k):
    """Columns of each row's k least integer distances. Ties go to the lower column."""
    n_columns = distances.shape[1]
    keys = distances * n_columns
    keys += np.arange(n_columns)
    keys.partition(k, axis=1)
    return (np.sort(keys[:, :k], axis=1) % n_columns).astype(np.int64)


class Softmax:
    """NCA's objective with no neighbour left out, anchor by anchor."""

    def __init__(self, distances, y, log_epsilon):
        self.distances, self.log_epsilon, self.same = distances, log_epsilon, y[:, None] == y
        self.nearest = distances.min(axis=1, keepdims=True)
        # The limit of 300 only avoids subnormal numbers, which are slow.
        self.q = np.exp(-np.minimum(distances - self.nearest, 300))
        self.q /= self.q.sum(axis=1, keepdims=True)
        self.p = (self.q * self.same).sum(axis=1, keepdims=True)
        wrong = (self.q * ~self.same).sum(axis=1, keepdims=True)
        self.values = np.log(self.p + log_epsilon) if log_epsilon else self.p
        self.gain = 1 / (self.p + log_epsilon) if log_epsilon else 1
        self.slopes = self.gain * self.q * np.where(self.same, -wrong, self.p)

    def bounds(self, cutoff):
        """How far the cut-off can move each anchor's value, and its slope in each distance.

        Let the neighbours past the cut-off have the total probability δ. Dropping them scales the
        other probabilities q by 1 / (1 − δ), and moves p by at most δ. So log(p + floor) moves by
        at most ε = δ / (p + floor − δ), and the gain 1 / (p + floor) by at most ε of itself.
        A slope is gain × q × (p − same). A dropped one is lost. In a kept one, q and p each move
        the product q × (p − same) by at most q δ / (1 − δ).
        """
        origin = self.nearest
        if self.log_epsilon:
            same_class = np.where(self.same, self.distances, np.inf).min(axis=1, keepdims=True)
            origin = np.minimum(same_class, origin - np.log(self.log_epsilon))
        # Rounding decides for a neighbour that is right on the cut-off.
        may_drop = self.distances > origin + cutoff - 1e-4
        delta = (self.q * may_drop).sum(axis=1, keepdims=True)
        epsilon = delta / (self.p + self.log_epsilon - delta) if self.log_epsilon else 0
        kept = self.gain * (1 + epsilon) * 2 * delta / (1 - delta) * self.q
        slope_bounds = kept + (epsilon + may_drop) * abs(self.slopes)
        return epsilon if self.log_epsilon else delta, slope_bounds


def routes(list_shapes):
    """Gradients go by lists where an anchor has few items in its radius, and else densely.

    Between the two, narrow rows go by tiles.
    """
    cases = [(shape, "lists") for shape in list_shapes] + [(shape, "dense") for shape in SMALL]
    cases += [(shape, "tiles") for shape in SMALL if shape.dim < 64]
    return pytest.mark.parametrize(("shape", "route"), cases, ids=str)


@pytest.mark.parametrize("loss", LOG_EPSILONS)
@routes(SMALL + MEDIUM + WIDE)
def test_softmax_sweep(datasets, shape, route, loss):
    data = datasets[shape]
    # A power of two that puts about `rank` neighbours within a cut-off of 16.
    rank = {"lists": 8, "tiles": shape.n_rows // 16, "dense": shape.n_rows // 3}[route]
    gap = np.median(data.distance_at(rank) - data.distance_at(0))
    scale = 2.0 ** np.round(np.log2(16 / gap) / 2)
    exact = Softmax(scale**2 * data.distances, data.y, LOG_EPSILONS[loss])

    for has_anchors, runs in RUNS.items():
        anchors = data.subset(32) if has_anchors else None
        is_anchor = mask_of(anchors, shape.n_rows)
        expected = distance_gradient(scale * data.X, exact.slopes * is_anchor[:, None])
        for dtype, threads in runs:
            Z = (scale * data.X).astype(dtype)
            gradient = np.full_like(Z, np.nan)
            value = native.softmax_sweep(
                Z, data.y, anchors, LOG_EPSILONS[loss], FULL_CUTOFF[dtype], gradient, threads
            )
            assert value == pytest.approx(exact.values[is_anchor].sum(), rel=TOLERANCE[dtype])
            assert_close(gradient, expected, TOLERANCE[dtype])


@with_and_without_anchors
@routes(SMALL + MEDIUM + LARGE + WIDE)
def test_hinge_sweep(datasets, shape, route, has_anchors):
    data, n_rows, weight = datasets[shape], shape.n_rows, 0.5
    anchors, items = (data.subset(32), data.subset(31)) if has_anchors else (None, None)
    # Halfway between integers, so that the rotation's rounding moves no pair across a margin.
    outer = data.distance_at({"lists": 8, "tiles": n_rows // 6, "dense": n_rows // 2}[route])
    margins = np.column_stack([outer // 2, outer]) + 0.5

    i, j = np.nonzero(data.distances < margins[:, 1:])
    counts = mask_of(anchors, n_rows)[i] & mask_of(items, n_rows)[j] & (data.y[i] != data.y[j])
    i, j = i[counts], j[counts]
    slack = (margins[i] - data.distances[i, j, None]).clip(0)
    expected_slopes = weight * np.column_stack([np.bincount(i, s > 0, n_rows) for s in slack.T])
    weights = csr_array((-weight * (slack > 0).sum(axis=1), (i, j)), shape=(n_rows, n_rows))
    expected = distance_gradient(data.X, weights)

    for dtype, threads in RUNS[has_anchors]:
        Z = data.X.astype(dtype)
        gradient = np.full_like(Z, np.nan)
        value, slopes = native.hinge_sweep(
            Z, data.y, anchors, items, margins.astype(dtype), weight, gradient, threads
        )
        np.testing.assert_array_equal(slopes, expected_slopes)
        assert value == pytest.approx(weight * slack.sum(), rel=TOLERANCE[dtype])
        assert_close(gradient, expected, TOLERANCE[dtype])


def test_blocks_with_too_many_pairs_go_densely_and_the_rest_by_lists(datasets):
    data = datasets[MEDIUM[0]]
    # The last rows are a class of their own, of which the trial of the density sees none.
    is_crowded = data.rows >= len(data.rows) - 110
    y = np.where(is_crowded, 3, data.y).astype(np.int32)
    margins = np.where(is_crowded, data.distance_at(2500), data.distance_at(8))[:, None] + 0.5
    is_active = (data.distances < margins) & (y[:, None] != y)
    gradient = np.full_like(data.X, np.nan)
    value, slopes = native.hinge_sweep(data.X, y, None, None, margins, 1, gradient, 2)
    np.testing.assert_array_equal(slopes[:, 0], is_active.sum(axis=1))
    assert value == pytest.approx((margins - data.distances)[is_active].sum(), rel=1e-11)
    assert_close(gradient, distance_gradient(data.X, -1.0 * is_active), 1e-11)


def test_a_filter_on_the_leading_axes_of_very_wide_rows_loses_no_impostor():
    X = Shape(6145, 1023, 1.0).points()
    # These have nearly all their length in the axes that the filter drops.
    X[:50] = 100 + np.random.default_rng(0).integers(-1, 2, size=X[:50].shape)
    y, some = np.arange(len(X), dtype=np.int32) % 2, slice(300)
    distances = np.where(y[some, None] != y, squared_distances(X[some], X), np.inf)
    radii = np.zeros(len(X), np.float32)
    radii[some] = np.nextafter(np.sort(distances)[:, 5].astype(np.float32), np.float32(np.inf))
    found = native.find_impostors(X.astype(np.float32), y, None, None, radii, len(X), 2**30, 2)
    np.testing.assert_array_equal(found.pairs(), np.argwhere(distances < radii[some, None]))


@with_and_without_anchors
@pytest.mark.parametrize("shape", SMALL + MEDIUM + LARGE + WIDE, ids=str)
def test_find_impostors(datasets, shape, has_anchors):
    """Without anchors or a cap, one sweep serves both ends of a pair and items have radii too."""
    data, n_rows = datasets[shape], shape.n_rows
    anchors, items = (data.subset(32), data.subset(31)) if has_anchors else (None, None)
    edges = data.distance_at(8)
    i, j = np.nonzero(data.distances <= edges[:, None])
    counts = mask_of(anchors, n_rows)[i] & mask_of(items, n_rows)[j] & (data.y[i] != data.y[j])
    i, j = i[counts], j[counts]
    ranks = np.argsort(np.lexsort((j, data.distances[i, j], i))) - np.searchsorted(i, i)

    for dtype, threads in RUNS[has_anchors]:
        # One ulp past a pair: only the error bound keeps the filter from losing it.
        radii = np.nextafter(edges.astype(dtype), dtype(np.inf))
        for cap in (3, n_rows):
            found = native.find_impostors(
                data.X.astype(dtype), data.y, anchors, items, radii, cap, 2**30, threads
            )
            np.testing.assert_array_equal(found.pairs(), np.column_stack([i, j])[ranks < cap])


@pytest.mark.parametrize("shape", SMALL + MEDIUM, ids=str)
def test_find_targets(datasets, shape):
    data = datasets[shape]
    # Each class is searched by itself, so one must be large enough to be rotated.
    y = (data.rows % 31 == 0).astype(np.int32)
    nearest = k_nearest(np.where(y[:, None] == y, data.distances, np.inf), 4)
    for has_anchors, runs in RUNS.items():
        anchors = data.subset(32) if has_anchors else None
        expected = np.where(mask_of(anchors, shape.n_rows)[:, None], nearest, -1)
        for dtype, threads in runs:
            targets = native.find_targets(data.X.astype(dtype), y, anchors, 4, threads)
            np.testing.assert_array_equal(targets, expected)


def check_search(X, queries, distances):
    expected = k_nearest(distances, 7)
    for dtype, threads in RUNS[queries is not None]:
        searcher = native.searcher(X.astype(dtype), len(X), threads)
        found, rows = searcher.search(
            None if queries is None else queries.astype(dtype), 7, threads
        )
        np.testing.assert_array_equal(rows, expected)
        np.testing.assert_array_equal(found, np.take_along_axis(distances, expected, axis=1))


def new_queries(X, count):
    return X[:count] + np.random.default_rng(1).integers(-1, 2, size=(count, X.shape[1]))


@pytest.mark.parametrize("shape", SMALL + MEDIUM, ids=str)
def test_search_among_the_items(datasets, shape):
    check_search(datasets[shape].X, None, datasets[shape].distances)


# The last is the narrowest that has all eight stages.
@pytest.mark.parametrize("shape", [*SMALL, *MEDIUM, *LARGE, Shape(6145, 384, 0.7)], ids=str)
def test_search_for_new_queries(shape):
    X = shape.points()
    queries = new_queries(X, 301)
    check_search(X, queries, squared_distances(queries, X))


@pytest.mark.parametrize("shape", SMALL + MEDIUM, ids=str)
def test_class_energies(datasets, shape):
    """The sweep keeps every tile here, and the consumer skips the points past their margins."""
    data = datasets[shape]
    margins = 1 + np.column_stack([data.distance_at(2), data.distance_at(8)])
    queries = new_queries(data.X, 31)
    expected = twin.energy_rule(data.X, data.y, margins).energies(queries, 0.5)
    for dtype, threads in RUNS[False] + RUNS[True]:
        Z, bounds, Q = (array.astype(dtype) for array in (data.X, margins, queries))
        energies = native.energy_rule(Z, data.y, bounds, threads).energies(Q, 0.5, threads)
        np.testing.assert_array_equal(energies, expected)


def many_rows(dim):
    """More than 2,048 rows, with many neighbours on both sides of any cut-off from 10 to 16.

    A few rows have the label of a distant class, so the log loss has to look past the nearest.
    """
    random = np.random.default_rng(0)
    X = (128 * random.normal(size=(2101, dim)) / np.arange(1, dim + 1) ** 0.5).round() / 32
    y = np.digitize(X[:, 0] + random.normal(size=len(X)), [-2, 2])
    y[::50] = 2 - y[::50]
    return X, y.astype(np.int32)


def exact_softmax(Z, y, loss):
    distances = squared_distances(Z, Z)
    np.fill_diagonal(distances, np.inf)
    return Softmax(distances, y, LOG_EPSILONS[loss])


@pytest.mark.parametrize("loss", LOG_EPSILONS)
def test_the_cutoff_drops_no_more_than_its_bound(loss):
    # Up to eight columns are not rotated, so rounding starts only at the exponential.
    Z, y = many_rows(6)
    exact = exact_softmax(Z, y, loss)
    expected = distance_gradient(Z, exact.slopes)
    lengths = np.sqrt(squared_distances(Z, Z))

    def row_bounds(slope_bounds):
        """By the triangle inequality, from the bounds on the slopes of each row's pairs."""
        moves = 2 * slope_bounds * lengths
        return moves.sum(axis=0) + moves.sum(axis=1)

    row_sizes = row_bounds(abs(exact.slopes))
    for cutoff in (10, np.log(50 / 5e-4), 16):
        value_bounds, slope_bounds = exact.bounds(cutoff)
        gradient_bounds = row_bounds(slope_bounds)
        for dtype, threads in RUNS[True]:
            gradient = np.full(Z.shape, np.nan, dtype)
            value = native.softmax_sweep(
                Z.astype(dtype), y, None, LOG_EPSILONS[loss], cutoff, gradient, threads
            )
            rounding = {np.float32: 1e-6, np.float64: 1e-11}[dtype]
            value_error = abs(value - exact.values.sum())
            assert value_error <= value_bounds.sum() + rounding * abs(exact.values).sum()
            errors = np.linalg.norm(gradient - expected, axis=1)
            assert (errors <= gradient_bounds + rounding * row_sizes).all()
            if cutoff < FULL_CUTOFF[dtype]:
                assert (errors > rounding * row_sizes).mean() > 0.5, "too little was dropped"


def test_rounding_small_slopes_has_no_bias():
    """Only wide rows have their slopes rounded, so these are swept with and without zeros."""
    Z, y = many_rows(6)
    Z = 2 * Z
    narrow, wide = (np.empty((len(Z), dim)) for dim in (6, 64))
    native.softmax_sweep(Z, y, None, 1e-10, 10, narrow, 2)
    native.softmax_sweep(np.pad(Z, [(0, 0), (0, 58)]), y, None, 1e-10, 10, wide, 2)
    error = wide[:, :6] - narrow
    assert 1e-6 < np.linalg.norm(error) / np.linalg.norm(narrow) < 1e-3
    # Dropping those slopes would lose all of their part of the gradient.
    slopes = exact_softmax(Z, y, "log").slopes
    part = distance_gradient(Z, slopes * (abs(slopes) < 16 * np.exp(-10)))
    assert abs(np.vdot(error, part)) < 0.1 * np.vdot(part, part)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", LOG_EPSILONS)
def test_a_large_fit_starts_within_the_bound_of_the_exact_objective(loss):
    X, y = many_rows(12)
    L = np.eye(10, 12) + np.random.default_rng(1).normal(size=(10, 12)) / 16
    exact = exact_softmax(X @ L.T, y, loss)
    # The cut-off is log(50 / tol), kept between 10 and 16.
    for tol, cutoff in [(0.5, 10), (5e-4, np.log(1e5)), (1e-7, 16)]:
        model = nw.NCA(10, loss=loss, alpha=0, init=L, tol=tol, max_iter=1, dtype="float32")
        error = abs(model.fit(X, y).loss_curve_[0] + exact.values.mean())
        assert error <= exact.bounds(cutoff)[0].mean() + 1e-6 * abs(exact.values).mean()
