import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import nearwise as nw
from helpers import blobs, knn_error
from nearwise._linear.lmnn import loss as lmnn
from nearwise._optim.descent import Overshoot


def true_loss(model, X, y):
    total, _ = nw.kernels.lmnn_objective(model.components_, X, y, model.targets_, model.push_weight)
    return total / len(X)


def sdp_optimum(X, y, targets, push_weight):
    def outer_rows(first, second):
        differences = X[first] - X[second]
        return np.einsum("ij,ik->ijk", differences, differences).reshape(len(first), -1)

    anchors, columns = np.nonzero(targets >= 0)
    pairs, impostors = np.nonzero(y[anchors, None] != y)
    pulls = outer_rows(anchors, targets[anchors, columns])
    gaps = pulls[pairs] - outer_rows(anchors[pairs], impostors)
    M = cp.Variable((X.shape[1],) * 2, PSD=True)
    flat = cp.vec(M, order="C")
    loss = pulls.sum(axis=0) @ flat + push_weight * cp.sum(cp.pos(1 + gaps @ flat))
    return cp.Problem(cp.Minimize(loss)).solve(solver="SCS", eps=1e-7) / len(X)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "separation", "k", "push_weight"),
    [(45, 3, 1, 3, 1), (60, 5, 0.8, 2, 0.3), (40, 8, 1, 3, 1), (50, 4, 3, 1, 5), (60, 2, 0, 3, 1)],
)
def test_the_loss_reaches_the_sdp_optimum(n_rows, n_features, separation, k, push_weight):
    X, y = blobs(n_rows, n_features, separation=separation)
    model = nw.LMNN(n_neighbors=k, push_weight=push_weight).fit(X, y)
    optimum = sdp_optimum(X, y, model.targets_, push_weight)
    assert true_loss(model, X, y) == pytest.approx(optimum, rel=1e-3)


def test_rounding_does_not_decide_whether_the_optimum_is_reached():
    """Classes far apart, with a heavy push, have their optimum where several steep kinks meet."""
    X, y = blobs(50, 4, separation=3)
    jitters = 1 + 1e-6 * np.random.default_rng(0).normal(size=(40, *X.shape))
    models = [nw.LMNN(n_neighbors=1, push_weight=5).fit(X * jitter, y) for jitter in jitters]
    optimum = sdp_optimum(X, y, models[0].targets_, 5)
    assert [model.loss_curve_[-1] for model in models] == pytest.approx([optimum] * 40, rel=1e-3)


def test_the_loss_reaches_the_sdp_optimum_on_unscaled_wine(wine):
    X, y = wine[0][::4, 6:], wine[1][::4]
    model = nw.LMNN().fit(X, y)
    optimum = sdp_optimum(X / X.std(axis=0), y, model.targets_, 1)
    assert true_loss(model, X, y) == pytest.approx(optimum, rel=1e-3)


@pytest.mark.parametrize("pairs_per_row", [0, 6, 192])
def test_the_cap_on_the_working_set_changes_no_result(pairs_per_row, monkeypatch):
    X, y = blobs(1500, 8, n_classes=8)
    wanted = nw.LMNN(tol=1e-7, dtype="float64").fit(X, y).loss_curve_[-1]
    monkeypatch.setattr(lmnn, "_MAX_PAIRS_PER_ROW", pairs_per_row)
    model = nw.LMNN().fit(X, y)
    assert model.loss_curve_[-1] == pytest.approx(true_loss(model, X, y), rel=1e-5)
    assert model.loss_curve_[-1] == pytest.approx(wanted, rel=1e-3)


def test_it_beats_euclidean_distance_on_digits_when_reducing(digits):
    from sklearn.decomposition import PCA

    X, y = digits
    assert knn_error(nw.LMNN(8), X, y) < 0.8 * knn_error(None, PCA(8).fit_transform(X), y)


def test_given_targets_are_used(iris):
    X, y = iris
    targets = nw.kernels.target_neighbors(X[:, :1], y, 2)
    targets[5] = -1
    model = nw.LMNN().fit(X, y, targets=targets)
    np.testing.assert_array_equal(model.targets_, targets)
    assert model.loss_curve_[-1] == pytest.approx(true_loss(model, X, y), rel=1e-5)


@pytest.mark.parametrize("wrong", [0, 100, 150, -2])
def test_a_target_must_be_another_row_of_the_class(iris, wrong):
    targets = nw.kernels.target_neighbors(*iris, 2)
    targets[0, 1] = wrong
    with pytest.raises(ValueError, match=rf"targets\[0, 1\] is {wrong}"):
        nw.LMNN().fit(*iris, targets=targets)


def test_small_classes_get_the_targets_they_can_and_lone_points_still_push():
    y = np.concatenate([np.arange(10).repeat(5), [10, 10, 10], np.arange(11, 31)])
    X = np.random.default_rng(0).normal(size=(len(y), 4)) + y[:, None] % 3
    model = nw.LMNN().fit(X, y)
    np.testing.assert_array_equal((model.targets_ >= 0).sum(axis=1), [3] * 50 + [2] * 3 + [0] * 20)
    assert (nw.kernels.find_impostors(model.components_, X, y, model.targets_)[:, 1] >= 53).any()


def test_classes_far_apart_end_about_a_margin_apart():
    X, y = blobs(200, 3, n_classes=2, separation=0)
    X[y == 1, 0] += 100
    Z = nw.LMNN().fit_transform(X, y)
    assert 0.9 < cdist(Z[y == 0], Z[y == 1], "sqeuclidean").min() < 2


def test_a_later_pass_takes_its_targets_from_the_learned_metric(wine):
    X, y = wine
    once, twice = (nw.LMNN(n_passes=n, dtype="float64").fit(X, y) for n in (1, 2))
    wanted = nw.kernels.target_neighbors(once.transform(X), y, 3)
    np.testing.assert_array_equal(twice.targets_, wanted)
    assert twice.loss_curve_[-1] == pytest.approx(true_loss(twice, X, y))
    assert twice.loss_curve_[-1] < once.loss_curve_[-1] / 2


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_only_the_nearest_impostors_count(backend):
    X, y = blobs(90, 4, separation=0.6)
    model = nw.LMNN(n_impostors=2, backend=backend).fit(X, y)
    d = cdist(*[model.transform(X)] * 2, "sqeuclidean")
    pulls = np.take_along_axis(d, model.targets_, 1)
    impostors = np.sort(np.where(y[:, None] != y, d, np.inf))[:, :2]
    loss = pulls.sum() + (1 + pulls[:, :, None] - impostors[:, None]).clip(0).sum()
    assert model.loss_curve_[-1] == pytest.approx(loss / 90, rel=1e-5)
    assert loss / 90 < true_loss(model, X, y)


def test_the_penalty_is_on_the_map_of_standardised_features(wine):
    X, y = wine
    model = nw.LMNN(alpha=30).fit(X, y)
    penalty = 30 * ((model.components_ * X.std(axis=0)) ** 2).sum() / len(X)
    assert model.loss_curve_[-1] == pytest.approx(true_loss(model, X, y) + penalty, rel=1e-5)
    standardised = nw.LMNN(alpha=30).fit(X / X.std(axis=0), y, targets=model.targets_)
    assert standardised.loss_curve_[-1] == pytest.approx(model.loss_curve_[-1], rel=1e-3)


@pytest.mark.parametrize("growth", [1.01, 0.01], ids=["sometimes", "always"])
def test_drawing_rounds_back_changes_no_result(growth, monkeypatch):
    X, y = blobs(1500, 10, n_classes=10)
    wanted = nw.LMNN().fit(X, y).loss_curve_[-1]
    working_set, overshoots = lmnn.LMNNLoss.working_set, []

    def watched(*arguments):
        try:
            return working_set(*arguments)
        except Overshoot:
            overshoots.append(arguments)
            raise

    monkeypatch.setattr(lmnn, "_MAX_GROWTH", growth)
    monkeypatch.setattr(lmnn.LMNNLoss, "working_set", watched)
    assert nw.LMNN().fit(X, y).loss_curve_[-1] == pytest.approx(wanted, rel=1e-3)
    assert overshoots


def test_dropping_vanishing_axes_reaches_the_same_optimum(monkeypatch):
    X, y = blobs(900, 130, n_classes=6, separation=0.3)
    X, widths, call = X / 0.9 ** np.arange(130), [], lmnn.LMNNLoss.__call__

    def counted(loss, theta, **options):
        widths.append(len(theta))
        return call(loss, theta, **options)

    monkeypatch.setattr(lmnn.LMNNLoss, "__call__", counted)
    reduced = nw.LMNN().fit(X, y)
    assert widths[-1] < 100
    monkeypatch.setattr("nearwise._linear.lmnn.learner.MIN_RANK", 1000)
    assert true_loss(reduced, X, y) < 1.002 * true_loss(nw.LMNN().fit(X, y), X, y)
    assert reduced.loss_curve_[-1] == pytest.approx(true_loss(reduced, X, y), rel=1e-4)
    assert (np.diff(reduced.loss_curve_) <= 0).all()
    # From a start whose axes are nearly all short, those that must grow are kept.
    start = np.diag(np.where(np.arange(130) < 3, 1, 1e-4))
    monkeypatch.undo()
    assert true_loss(nw.LMNN(init=start).fit(X, y), X, y) < 1.01 * true_loss(reduced, X, y)
    # A warm start could never grow an axis of zeros.
    assert np.linalg.matrix_rank(reduced.components_) == 130
