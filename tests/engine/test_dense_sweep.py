"""The dense sweep agrees with the twins on wide rows, by squared distance and by dot product.

A loss by distance takes the dense route from 24 columns, with under 512 items or 96 anchors.
"""

import numpy as np
import pytest

from helpers import assert_close
from nearwise import _core as native
from nearwise._linear.softmax import softmax_cutoff
from nearwise.reference._core import Core as twin

TOLERANCE = {np.float32: 2e-4, np.float64: 1e-11}
both_precisions = pytest.mark.parametrize("dtype", TOLERANCE)
both_softmaxes = pytest.mark.parametrize("kernel", ["softmax_sweep", "regression_sweep"])


def rows(n_rows, dim, dtype):
    """With columns of very different scales, and no pair far enough apart to be skipped."""
    random = np.random.default_rng([n_rows, dim])
    scales = random.permutation(np.geomspace(1, 1e-5, dim))
    Z = 1.5 * random.normal(size=(n_rows, dim)) * scales / np.linalg.norm(scales)
    return Z.astype(dtype), random.integers(3, size=n_rows, dtype=np.int32)


def softmax(core, kernel, Z, y, anchors, log_epsilon, threads=1):
    gradient, cutoff = np.full_like(Z, np.nan), softmax_cutoff(Z)
    if kernel == "softmax_sweep":
        return core.softmax_sweep(Z, y, anchors, log_epsilon, cutoff, gradient, threads), gradient
    targets = np.cos(np.arange(len(Z)), dtype=np.float32).astype(Z.dtype)
    return core.regression_sweep(Z, targets, anchors, cutoff, gradient, threads), gradient


def check_softmax(kernel, Z, y, anchors, log_epsilon):
    tolerance = TOLERANCE[Z.dtype.type]
    wanted, expected = softmax(twin, kernel, Z.astype(float), y, anchors, log_epsilon)
    for threads in (1, 3):
        value, gradient = softmax(native, kernel, Z, y, anchors, log_epsilon, threads)
        assert value == pytest.approx(wanted, rel=tolerance)
        # The anchors' gradients are the larger, and would hide an error in the others'.
        is_anchor = np.isin(np.arange(len(Z)), anchors)
        for side in (is_anchor, ~is_anchor):
            assert_close(gradient[side], expected[side], tolerance)


def one_relevant_each(n_anchors, n_candidates):
    relevant = np.arange(n_anchors, dtype=np.int32) % n_candidates
    return np.arange(n_anchors + 1, dtype=np.int64), relevant, np.ones(n_anchors)


@both_precisions
@both_softmaxes
@pytest.mark.parametrize(
    "shape", [(1, 5, 24), (7, 17, 25), (389, 401, 65), (13, 803, 385), (25, 97, 1031)], ids=str
)
def test_some_anchors_pick_among_all_rows(shape, kernel, dtype):
    n_anchors, n_rows, dim = shape
    anchors = np.arange(n_anchors, dtype=np.int32) * n_rows // n_anchors
    check_softmax(kernel, *rows(n_rows, dim, dtype), anchors, 1e-10)


@both_precisions
@pytest.mark.parametrize(
    "shape", [(1, 5, 1), (7, 17, 3), (389, 49, 65), (13, 803, 385), (25, 97, 1031)], ids=str
)
def test_anchors_pick_among_other_rows_by_dot_product(shape, dtype):
    n_anchors, n_candidates, dim = shape
    A, C = rows(n_anchors, dim, dtype)[0], rows(n_candidates, dim, dtype)[0]
    lists, tolerance = one_relevant_each(n_anchors, n_candidates), TOLERANCE[dtype]
    expected = twin.contrastive_softmax(A.astype(float), C.astype(float), *lists)
    for threads in (1, 3):
        found = native.contrastive_softmax(A, C, *lists, threads)
        assert found[0] == pytest.approx(expected[0], rel=tolerance)
        assert_close(found[1], expected[1], tolerance)
        assert_close(found[2], expected[2], tolerance)


@both_precisions
@both_softmaxes
def test_near_pairs_far_from_the_centre_keep_their_digits(kernel, dtype):
    Z, y = rows(90, 129, dtype)
    Z[60:] += 300
    Z[1] = Z[0]
    check_softmax(kernel, Z, y, np.arange(90, dtype=np.int32), log_epsilon=0)


@pytest.mark.parametrize("kernel", ["softmax_sweep", "regression_sweep", "contrastive_softmax"])
def test_the_twins_gradients_are_those_of_their_values(kernel):
    Z, y = rows(13, 3, float)

    def loss(Z):
        if kernel != "contrastive_softmax":
            return softmax(twin, kernel, Z, y, np.int32([0, 2, 3, 8]), 1e-10)
        value, *gradients = twin.contrastive_softmax(Z[:4], Z[4:], *one_relevant_each(4, 9))
        return value, np.vstack(gradients)

    direction, step = np.cos(3 * Z), 1e-6
    rise = loss(Z + step * direction)[0] - loss(Z - step * direction)[0]
    assert rise / (2 * step) == pytest.approx(np.vdot(loss(Z)[1], direction))


@both_precisions
@pytest.mark.parametrize(("n_rows", "dim"), [(530, 63), (131, 384), (101, 1025)])
def test_both_losses_where_every_pair_counts(n_rows, dim, dtype):
    Z, y = rows(n_rows, dim, dtype)
    anchors, items = (np.arange(start, n_rows, 2, dtype=np.int32) for start in (0, 40))
    gradient, expected, tolerance = np.full_like(Z, np.nan), np.empty(Z.shape), TOLERANCE[dtype]
    value = native.softmax_sweep(Z, y, anchors, 0, softmax_cutoff(Z), gradient, 3)
    wanted = twin.softmax_sweep(Z.astype(float), y, anchors, 0, np.inf, expected)
    assert value == pytest.approx(wanted, rel=tolerance)
    assert_close(gradient, expected, tolerance)

    margins = np.full((n_rows, 1), 50, dtype)
    value, slopes = native.hinge_sweep(Z, y, anchors, items, margins, 0.5, gradient, 3)
    wanted, wanted_slopes = twin.hinge_sweep(
        Z.astype(float), y, anchors, items, margins, 0.5, expected
    )
    assert value == pytest.approx(wanted, rel=tolerance)
    np.testing.assert_array_equal(slopes, wanted_slopes)
    assert_close(gradient, expected, tolerance)


def test_rows_whose_squares_overflow_are_refused():
    Z, y = rows(40, 100, np.float32)
    Z[7] = 1e30
    with pytest.raises(ValueError, match="overflow"):
        native.softmax_sweep(Z, y, None, 0, 16, np.empty_like(Z), 2)
