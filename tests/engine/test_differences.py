"""The kernels of the learners from tuples agree with their twins, and with the equations."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from helpers import assert_close
from nearwise import _core
from nearwise._engine import Engine
from nearwise._linalg.differences import Differences, GraphDifferences
from nearwise.reference._core import Core as twin

shapes = pytest.mark.parametrize("shape", [(1, 1), (7, 3), (1000, 17), (900, 101), (40, 350)])


@shapes
@pytest.mark.parametrize("threads", [1, 3])
def test_forms_and_scatter(shape, threads):
    random = np.random.default_rng(0)
    rows, M = random.normal(size=shape), random.normal(size=(shape[1], shape[1]))
    weights = random.normal(size=len(rows)) * (np.arange(len(rows)) % 3 != 1)
    assert_close(_core.quadratic_forms(rows, M, threads), twin.quadratic_forms(rows, M), 1e-13)
    scatter = _core.weighted_scatter(rows, weights, threads)
    assert_close(scatter, twin.weighted_scatter(rows, weights), 1e-13)
    np.testing.assert_array_equal(scatter, scatter.T)
    assert not _core.weighted_scatter(rows, 0 * weights, threads).any()


@pytest.mark.parametrize("engine", [Engine("native", 2), Engine("numpy", 1)], ids=str)
def test_a_graph_of_pairs_acts_as_their_differences_do(engine):
    random = np.random.default_rng(0)
    rows, pairs = random.normal(size=(50, 6)), random.integers(50, size=(400, 2))
    M, A, weights = np.cov(rows.T) - np.eye(6), random.normal(size=(4, 6)), random.normal(size=400)
    graph = GraphDifferences(rows, pairs, engine)
    listed = Differences(rows[pairs[:, 0]] - rows[pairs[:, 1]], engine)
    assert_close(graph.forms(M), listed.forms(M), 1e-13)
    assert_close(graph.scatter(weights), listed.scatter(weights), 1e-13)
    assert_close(graph.mapped(A).distances, listed.forms(A.T @ A), 1e-13)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("sizes", [[1], [2, 1, 5], [17, 640, 241], [3] * 40])
@pytest.mark.parametrize("width", [1, 5, 70])
def test_affinity_sums(dtype, tolerance, sizes, width):
    random, bounds = np.random.default_rng(0), np.cumsum([0, *sizes])
    points = random.normal(size=(bounds[-1], width)).astype(dtype)
    scales = (random.uniform(0.5, 2, len(points)) / width**0.5).astype(dtype)
    wanted = twin.affinity_sums(points.astype(float), bounds, scales.astype(float))
    for threads in 1, 3:
        found = _core.affinity_sums(points, bounds, scales, threads)
        for ours, theirs in zip(found, wanted, strict=True):
            assert_close(ours, theirs, tolerance)


def test_the_twins_affinities_are_the_papers():
    random = np.random.default_rng(0)
    points, scales = random.normal(size=(30, 4)), random.uniform(0.5, 2, 30)
    affinity = np.triu(np.exp(-cdist(points, points, "sqeuclidean") * np.outer(scales, scales)), 1)
    degrees, later = twin.affinity_sums(points, np.array([0, 30]), scales)
    assert_close(degrees, (affinity + affinity.T).sum(axis=1), 1e-13)
    assert_close(later, affinity @ points, 1e-13)


@pytest.mark.parametrize("size", [1, 2, 19])
def test_a_pass_of_the_graphical_lasso(size):
    covariance = np.atleast_2d(np.corrcoef(np.random.default_rng(0).normal(size=(size, 40))))
    penalties, results = 0.1 - 0.1 * np.eye(size), []
    for core in _core, twin:
        precision, dual = np.eye(size), np.zeros((size, size))
        for _ in range(2):
            core.graphical_lasso_pass(covariance, penalties, precision, dual)
        results.append([precision, dual])
        assert np.linalg.eigvalsh(precision)[0] > 0
    assert_close(*results, 1e-9)


@pytest.mark.parametrize("smoothing", [1, 0.01])
def test_the_hinge_on_comparisons(smoothing):
    random = np.random.default_rng(0)
    distances, change = random.uniform(0, 3, 60), 1e-7 * random.normal(size=60)
    rest = *random.integers(60, size=(2, 2000), dtype=np.int32), random.random(2000), smoothing
    smoothed, exact, slopes = found = _core.comparison_hinge(distances, *rest)
    for ours, theirs in zip(found, twin.comparison_hinge(distances, *rest), strict=True):
        assert_close(ours, theirs, 1e-12)
    assert exact < smoothed < exact + smoothing / 4 * rest[2].sum()
    above, below = (
        _core.comparison_hinge(distances + step, *rest)[0] for step in (change, -change)
    )
    assert (above - below) / 2 == pytest.approx(slopes @ change, rel=1e-5)


def test_arguments_that_do_not_fit_are_refused():
    rows, one, eye = np.ones((3, 2)), np.ones(1, np.int32), np.eye(2)
    for kernel, arguments, message in [
        (_core.quadratic_forms, (rows, np.eye(3), 1), "matrix has the wrong number"),
        (_core.weighted_scatter, (rows, np.ones(2), 1), "weights has the wrong length"),
        (_core.affinity_sums, (rows, np.array([0, 4]), np.ones(3), 1), "bounds must ascend"),
        (_core.graphical_lasso_pass, (eye, -eye, eye, eye), "must not be negative"),
        (_core.comparison_hinge, (np.ones(2), one, 2 * one, np.ones(1), 1), "far is out of range"),
        (_core.comparison_hinge, (np.ones(2), -one, one, np.ones(1), 1), "near is out of range"),
    ]:
        with pytest.raises(ValueError, match=message):
            kernel(*arguments)
