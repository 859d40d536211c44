"""The dense sweep agrees with its twin on wide rows, for every score."""

import numpy as np
import pytest

from helpers import assert_close
from nearwise import _core as native
from nearwise._linear.softmax import softmax_cutoff
from nearwise.reference import _core as twin

TOLERANCE = {np.float32: 2e-4, np.float64: 1e-11}
both_precisions = pytest.mark.parametrize("dtype", TOLERANCE)
every_score = pytest.mark.parametrize("score", ["squared", "distance", "dot"])


def rows(n_rows, dim, dtype):
    """With columns of very different scales, and no pair far enough apart to be skipped."""
    random = np.random.default_rng([n_rows, dim])
    scales = random.permutation(np.geomspace(1, 1e-5, dim))
    Z = 1.5 * random.normal(size=(n_rows, dim)) * scales / np.linalg.norm(scales)
    return Z.astype(dtype), random.integers(3, size=n_rows, dtype=np.int32)


def check(anchors, labels, candidates, their_labels, selves, score, log_floor=1e-10):
    tolerance, cutoff = TOLERANCE[anchors.dtype.type], softmax_cutoff(anchors)
    settings = selves.astype(np.int32), score, log_floor, cutoff
    expected = twin.candidate_softmax(
        anchors.astype(float), labels, candidates.astype(float), their_labels, *settings
    )
    for threads in (1, 3):
        found = native.candidate_softmax(
            anchors, labels, candidates, their_labels, *settings, threads
        )
        assert found[0] == pytest.approx(expected[0], rel=tolerance)
        assert_close(found[1], expected[1], tolerance)
        assert_close(found[2], expected[2], tolerance)


@both_precisions
@every_score
@pytest.mark.parametrize(
    "shape", [(1, 5, 1), (7, 17, 3), (389, 49, 65), (13, 803, 385), (25, 97, 1031)], ids=str
)
def test_anchors_pick_among_other_rows(shape, score, dtype):
    n_anchors, n_candidates, dim = shape
    selves = np.arange(n_anchors) % (n_candidates + 1) - 1
    check(*rows(n_anchors, dim, dtype), *rows(n_candidates, dim, dtype), selves, score)


@both_precisions
@pytest.mark.parametrize("score", ["squared", "distance"])
def test_near_pairs_far_from_the_centre_keep_their_digits(score, dtype):
    Z, y = rows(90, 129, dtype)
    Z[60:] += 300
    Z[1] = Z[0]
    check(Z, y, Z, y, np.arange(90), score, log_floor=0)


@every_score
def test_the_twins_gradients_are_those_of_its_value(score):
    (A, a), (C, c) = rows(4, 3, float), rows(9, 3, float)
    selves, step = np.array([-1, 2, 2, 8]), 1e-6

    def value(A, C):
        return twin.candidate_softmax(A, a, C, c, selves, score, 1e-10, np.inf)

    _, in_anchors, in_candidates = value(A, C)
    dA, dC = np.cos(A), np.sin(3 * C)
    rise = value(A + step * dA, C + step * dC)[0] - value(A - step * dA, C - step * dC)[0]
    assert rise / (2 * step) == pytest.approx(np.vdot(in_anchors, dA) + np.vdot(in_candidates, dC))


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
