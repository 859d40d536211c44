"""The kernels against oracles that share no code with them."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.neighbors import NeighborhoodComponentsAnalysis

import nearwise as nw
from helpers import assert_close, blobs
from nearwise import _core

both = pytest.mark.parametrize("kernels", [nw.kernels, nw.reference], ids=["native", "reference"])


@pytest.fixture
def problem():
    X, y = blobs(40, 5, separation=0.7)
    return np.random.default_rng(0).normal(size=(3, 5)) / 2, X, y


@both
@pytest.mark.parametrize("loss", ["accuracy", "log", "margin"])
def test_gradients_equal_finite_differences(kernels, loss, problem):
    L, X, y = problem
    targets = kernels.target_neighbors(X, y, 2)

    def objective(L):
        if loss == "margin":
            return kernels.lmnn_objective(L, X, y, targets, 0.6)
        return kernels.nca_objective(L, X, y, loss)

    numerical = approx_fprime(L.ravel(), lambda flat: objective(flat.reshape(L.shape))[0], 1e-7)
    assert_close(objective(L)[1].ravel(), numerical, 1e-5)


@both
def test_lmnn_equals_a_triple_loop(kernels, problem):
    L, X, y = problem
    y[:3] = [7, 7, 8]
    targets = kernels.target_neighbors(X, y, 3)
    d = cdist(X @ L.T, X @ L.T, "sqeuclidean")
    loss, impostors = 0.0, set()
    for i in range(len(X)):
        for j in targets[i][targets[i] >= 0]:
            loss += d[i, j]
            for other in range(len(X)):
                if y[other] != y[i] and 1 + d[i, j] - d[i, other] > 0:
                    loss += 0.6 * (1 + d[i, j] - d[i, other])
                    impostors.add((i, other))
    assert kernels.lmnn_objective(L, X, y, targets, 0.6)[0] == pytest.approx(loss, rel=1e-12)
    assert list(map(tuple, kernels.find_impostors(L, X, y, targets))) == sorted(impostors)


@both
def test_nca_equals_scikit_learn(kernels, problem, monkeypatch):
    L, X, y = problem
    seen = {}

    def capture(fun, x0, args, **_):
        seen["value"], seen["gradient"] = fun(x0, *args)
        raise StopIteration

    module = NeighborhoodComponentsAnalysis.__module__
    monkeypatch.setattr(f"{module}.minimize", capture)
    with pytest.raises(StopIteration):
        NeighborhoodComponentsAnalysis(3, init=L).fit(X, y)
    value, gradient = kernels.nca_objective(L, X, y)
    assert value == pytest.approx(-seen["value"], rel=1e-12)
    assert_close(gradient.ravel(), -seen["gradient"], 1e-11)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_the_log_loss_counts_classmates_beyond_the_cut(dtype, tolerance):
    X, y = blobs(700, 4, separation=0.3)
    logits = -cdist(9 * X, 9 * X, "sqeuclidean") - np.diag(np.full(len(X), np.inf))
    log_p = logsumexp(logits, axis=1, b=y[:, None] == y) - logsumexp(logits, axis=1)
    assert log_p.min() < -30
    value, _ = nw.kernels.nca_objective(9 * np.eye(4), X.astype(dtype), y, "log")
    assert value == pytest.approx(np.logaddexp(log_p, np.log(1e-10)).sum(), rel=tolerance)


@both
def test_targets_are_never_the_point_and_ties_go_to_the_lower_row(kernels):
    X = np.array([[0.0], [1], [-1], [0], [5], [6], [9]])
    targets = kernels.target_neighbors(X, [0, 0, 0, 0, 1, 1, 2], 2)
    assert targets.tolist() == [[3, 1], [0, 3], [0, 3], [0, 1], [5, -1], [4, -1], [-1, -1]]


@both
def test_chunklet_covariance_by_hand(kernels):
    X = np.array([[0.0], [2], [10], [13], [16], [99], [50], [70]])
    assert kernels.chunklet_covariance(X, [1, 1, 11, 11, 11, 21, -1, -1]) == pytest.approx(20 / 5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("trouble", ["offset", "outlier", "far clusters", "tiny", "duplicates"])
def test_search_is_exact_where_norms_lose_digits(trouble, dtype):
    X, y = blobs(1200, 16)
    X = {
        "offset": X + 20_000,
        "outlier": np.vstack([X[:-1], np.full(16, 1e8)]),
        "far clusters": X + 3e4 * y[:, None],
        "tiny": X * 1e-25,
        "duplicates": X[np.arange(1200) % 7],
    }[trouble].astype(dtype)
    wanted = np.argsort(cdist(X, X, "sqeuclidean"), axis=1, kind="stable")[:, :5]
    np.testing.assert_array_equal(nw.kernels.nearest(X, X, 5)[1], wanted)


def test_two_halves_of_the_anchors_sum_to_the_whole():
    Z, y = blobs(900, 6)
    y = y.astype(np.int32)
    rows = np.arange(len(Z), dtype=np.int32)
    gradients = np.empty((3, *Z.shape))
    values = [
        _core.softmax_sweep(Z, y, anchors, 0, 37, gradient, 2)
        for anchors, gradient in zip((None, rows[:400], rows[400:]), gradients, strict=True)
    ]
    assert values[0] == pytest.approx(values[1] + values[2], rel=1e-13)
    assert_close(gradients[1] + gradients[2], gradients[0], 1e-12)


def test_a_kernel_refuses_points_whose_squares_overflow():
    X = np.array([[0], [1], [1e30]], np.float32)
    with pytest.raises(ValueError, match="overflow"):
        nw.kernels.nearest(X, X, 1)
