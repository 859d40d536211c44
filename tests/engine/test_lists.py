"""Sampled lists of neighbours agree with their twins, and estimate the sweeps without bias."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from helpers import blobs
from nearwise import _core as native
from nearwise.reference._core import Core as twin

RATE = 0.6
#: Rows, columns, classes, and the lists' sizes. Some end within a block, a panel or a vector.
SHAPES = [(2, 1, 2, 3, 3), (47, 3, 20, 32, 32), (193, 17, 3, 5, 9), (700, 70, 2, 32, 32)]
SHAPES += [(400, 64, 1, 0, 64)]


def sample(core, Z, y, anchors, sizes, seed=0, threads=2):
    noise = np.random.default_rng(seed).exponential(1 / RATE, 2 * len(Z)).astype(Z.dtype)
    items, offsets = core.sample_neighbors(Z, y, anchors, *sizes, noise, RATE, threads)
    order = np.argsort(items, kind="stable")
    return np.take_along_axis(items, order, 1), np.take_along_axis(offsets, order, 1)


def points(n_rows, dim, n_classes, dtype=np.float64):
    X, y = blobs(n_rows, dim, n_classes)
    return (X * 2 / dim**0.5).astype(dtype), y.astype(np.int32)


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_lists_are_the_twins(shape, step):
    Z, y = points(*shape[:3])
    # In this order the first rows that an anchor meets are no guide to the rest.
    for order in np.arange(len(Z)), np.argsort(Z[:, 0]):
        arguments = Z[order], y[order], np.arange(0, len(Z), step, dtype=np.int32), shape[3:]
        items, offsets = sample(native, *arguments)
        wanted_items, wanted_offsets = sample(twin, *arguments)
        np.testing.assert_array_equal(items, wanted_items)
        np.testing.assert_allclose(offsets, wanted_offsets, atol=1e-10)


def test_float32_lists_differ_only_by_rounding_and_not_with_the_threads():
    Z, y = points(1500, 33, 3, np.float32)
    items, offsets = sample(native, Z, y, None, (32, 32), threads=5)
    np.testing.assert_array_equal(offsets, sample(native, Z, y, None, (32, 32), threads=1)[1])
    wanted_items, wanted_offsets = sample(twin, Z, y, None, (32, 32))
    is_same = (items == wanted_items).all(axis=1)
    assert is_same.mean() > 0.99
    np.testing.assert_allclose(offsets[is_same], wanted_offsets[is_same], atol=1e-4)


def test_equal_keys_still_fill_the_lists():
    Z, y = np.zeros((500, 2)), np.zeros(500, np.int32)
    items, _ = native.sample_neighbors(Z, y, None, 0, 8, np.zeros(1000), RATE, 2)
    assert all(len(set(row) - {at}) == 8 for at, row in enumerate(items))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_losses_are_the_twins(shape, dtype, tolerance):
    Z, y = points(*shape[:3], dtype)
    # Two draws are joined, so that some rows are listed twice.
    draws = (sample(native, Z, y, None, shape[3:], seed) for seed in (0, 1))
    anchors = np.random.default_rng(0).permutation(len(Z))[:150].astype(np.int32)
    lists = [np.hstack(parts)[anchors] for parts in zip(*draws, strict=True)]
    for name, given, *rest in [
        ("softmax_lists", y, 0),
        ("softmax_lists", y, 1e-10),
        ("regression_lists", np.sin(Z[:, 0]) + y.astype(dtype)),
    ]:
        arguments = given, anchors, *lists, 0, *rest, 37
        gradient, expected = np.full_like(Z, np.nan), np.empty(Z.shape)
        value = getattr(native, name)(Z, *arguments, gradient, 3)
        wanted = getattr(twin, name)(Z.astype(float), *arguments, expected)
        assert value == pytest.approx(wanted, rel=tolerance, abs=tolerance)
        np.testing.assert_allclose(gradient, expected, atol=tolerance * max(abs(expected).max(), 1))


def test_the_regression_gradient_is_that_of_its_value():
    Z, y = points(200, 3, 1)
    arguments = np.sin(3 * Z[:, 0]), y + np.arange(200, dtype=np.int32)
    arguments += *sample(native, Z, y, None, (0, 8)), 0, 37
    gradient, step = np.empty_like(Z), 1e-6 * np.random.default_rng(0).normal(size=Z.shape)
    ends = [native.regression_lists(Z + s * step, *arguments, gradient, 1) for s in (1, -1, 0)]
    assert (ends[0] - ends[1]) / 2 == pytest.approx(np.vdot(gradient, step), rel=1e-6)


def test_weighted_sums_over_the_lists_have_no_bias():
    Z, y = points(150, 4, 2)
    terms = np.exp(-cdist(Z, Z, "sqeuclidean")) - np.eye(150)
    draws = [sample(native, Z, y, None, (6, 6), seed) for seed in range(300)]
    sums = [(np.take_along_axis(terms, items, 1) / np.exp(logs)).sum() for items, logs in draws]
    assert abs(np.mean(sums) - terms.sum()) < 4 * np.std(sums) / 300**0.5 < 0.05 * terms.sum()


def test_the_regression_loss_takes_off_most_of_what_sampling_adds():
    Z, y = points(1000, 2, 1)
    targets, gradient = np.random.default_rng(0).normal(size=1000), np.empty_like(Z)
    true, rows = native.regression_sweep(Z, targets, None, 37, gradient, 2), np.arange(1000)
    listed, plain = [], []
    for seed in range(20):
        items, offsets = sample(native, Z, y, None, (0, 16), seed)
        arguments = rows.astype(np.int32), items, offsets, 0, 37, gradient, 2
        listed.append(native.regression_lists(Z, targets, *arguments))
        weights = np.exp(-((Z[:, None] - Z[items]) ** 2).sum(axis=2) - offsets)
        plain.append(((np.average(targets[items], 1, weights) - targets) ** 2).sum())
    assert abs(np.mean(listed) - true) < (np.mean(plain) - true) / 3


def test_rounding_small_slopes_keeps_the_value_and_has_no_bias():
    Z, y = points(3000, 4, 3)
    items, offsets = sample(native, Z, y, None, (32, 32))
    exact, rounded, errors = np.empty_like(Z), np.empty_like(Z), []
    for anchors in np.arange(3000, dtype=np.int32).reshape(60, -1):
        arguments = Z, y, anchors, items[anchors], offsets[anchors]
        value = native.softmax_lists(*arguments, 0, 1e-10, 37, exact, 2)
        assert native.softmax_lists(*arguments, 0.01, 1e-10, 37, rounded, 2) == value
        errors.append(np.vdot(rounded - exact, Z))  # in the slope of the map's scale
    assert 0 < abs(np.mean(errors)) < 4 * np.std(errors) / 60**0.5
