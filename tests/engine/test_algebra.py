"""The core's products and eigenproblems agree with numpy's, and have the same bits on any team."""

from itertools import product

import numpy as np
import pytest
import scipy.linalg

from helpers import assert_close
from nearwise import _core as native
from nearwise._engine import running
from nearwise._linalg.algebra import generalized_eigh, matmul
from nearwise.reference._core import Core as twin

TOLERANCE = {np.float32: 2e-6, np.float64: 1e-14}
both_precisions = pytest.mark.parametrize("dtype", TOLERANCE)
#: On both sides of a tile, a copied strip, a packed block and a task.
SHAPES = [(1, 1, 1), (5, 3, 17), (13, 385, 63), (49, 1025, 131), (2051, 19, 7), (7, 50, 2113)]


def noise(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@both_precisions
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_matmul(shape, dtype):
    rows, depth, cols = shape
    a, b = noise(rows, depth, dtype=dtype), noise(depth, cols, dtype=dtype)
    expected = twin.matmul(a.astype(float), False, b, False)
    found = [
        native.matmul(a.T.copy() if first else a, first, b.T.copy() if second else b, second, team)
        for first, second, team in product([False, True], [False, True], [1, 3])
    ]
    assert_close(found[0], expected, TOLERANCE[dtype])
    for other in found[1:]:
        np.testing.assert_array_equal(other, found[0])
    np.testing.assert_array_equal(native.matmul(a[-1:], False, b, False, 1), found[0][-1:])


@pytest.mark.parametrize("transposes", [False, True])
def test_a_matrix_times_its_own_transpose(transposes):
    a = noise(301, 197)
    np.testing.assert_array_equal(
        native.matmul(a, transposes, a, not transposes, 3),
        native.matmul(a, transposes, a.copy(), not transposes, 1),
    )


@both_precisions
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_maps_and_their_gradients(shape, dtype):
    rows, depth, cols = shape
    X, L = noise(rows, depth, dtype=dtype), noise(cols, depth, dtype=dtype)
    arguments = X, X[0] + 1, L, 3 * L[:, 0]
    Z = native.affine_map(*arguments, 3)
    assert_close(Z, twin.affine_map(*(a.astype(float) for a in arguments)), TOLERANCE[dtype])
    assert_close(native.backproject(Z, X, 3), twin.backproject(Z, X), TOLERANCE[dtype])


def spectra(size):
    G = noise(size, size)
    Q, few, steps = np.linalg.qr(G)[0], G[: size // 3 + 1], np.eye(size, k=1) + np.eye(size, k=-1)
    scales = np.logspace(-60, 0, size)
    return {
        "random": G + G.T,
        "zero": 0 * G,
        "identity": np.eye(size),
        "ones": np.ones_like(G),
        "low rank": few.T @ few,
        "huge and graded": 1e200 * Q * np.logspace(0, -20, size) @ Q.T,
        "tiny and clustered": 1e-200 * Q * (1 + 1e-13 * G[0]) @ Q.T,
        "Wilkinson's near pairs": np.diag(abs(np.arange(size) - size // 2.0)) + steps,
        "badly scaled": G @ G.T * np.outer(scales, scales),
    }


def check_eigenpairs(A):
    values, vectors = native.descending_eigh(np.tril(A), 3)
    assert_close(values, twin.descending_eigh(A)[0], 3e-14)
    assert_close(vectors @ vectors.T, np.eye(len(A)), 3e-14)
    assert abs(vectors @ A - values[:, None] * vectors).max() <= 3e-14 * abs(values).max()
    np.testing.assert_array_equal(native.descending_eigh(A, 1)[1], vectors)


@pytest.mark.parametrize("size", [1, 2, 3, 17, 65, 131, 389])
def test_eigenpairs(size):
    for A in spectra(size).values():
        check_eigenpairs(A)


def test_eigenpairs_of_a_wide_covariance():
    X = noise(1500, 1025) / np.arange(1, 1026) ** 0.5
    with running():
        check_eigenpairs(X.T @ X)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_is_refused(value):
    A = np.eye(200)
    A[150, 3] = value
    with pytest.raises(ValueError, match="not finite"):
        native.descending_eigh(A, 2)


@pytest.mark.parametrize("transposes", [False, True])
def test_solve_triangular(transposes):
    lower = np.tril(noise(67, 67)) + 20 * np.eye(67)
    rows, alone, expected = (noise(300, 67) for _ in range(3))
    native.solve_triangular(lower, transposes, rows, 3)
    native.solve_triangular(lower, transposes, alone, 1)
    twin.solve_triangular(lower, transposes, expected)
    assert_close(rows, expected, 1e-14)
    np.testing.assert_array_equal(rows, alone)


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("size", [20, 150])
def test_the_generalized_problem(size, backend):
    A, B = (np.cov(noise(size, n_rows)) for n_rows in (400, 500))
    with running(backend, 2):
        values, vectors = generalized_eigh(A, B)
    assert_close(values, scipy.linalg.eigvalsh(A, B)[::-1], 1e-13)
    assert_close(vectors @ B @ vectors.T, np.eye(size), 1e-13)
    assert_close(vectors @ A @ vectors.T, np.diag(values), 1e-13)


def test_views_of_any_layout_are_multiplied():
    A = noise(400, 400)
    with running("native", 2):
        for a, b in product([A[:200, :200], A[::2, ::-2], A.T[::-2, 1::2]], repeat=2):
            assert_close(matmul(a, b), a @ b, 1e-14)
