"""What `alpha="auto"` does with too few rows, repeated rows and awkward columns."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.preprocessing import scale

import nearwise as nw
from helpers import assert_close, blobs, dense, vote_error
from nearwise._linear import nca

labelled = pytest.mark.parametrize("Learner", [nw.NCA, nw.LMNN])
descents = pytest.mark.parametrize(
    "learner", [nw.NCA(), nw.NCA(diagonal=True), nw.LMNN()], ids=repr
)


def metric_of(model):
    M = dense(model.get_mahalanobis_matrix())
    return M / np.trace(M)


@labelled
def test_the_fewer_the_rows_the_nearer_the_map_stays_to_the_plain_metric(Learner):
    random, y = np.random.default_rng(0), np.arange(400) % 2
    gaps = np.zeros(2)
    for X in random.normal(size=(6, 400, 10)):
        X[:, 0] = 0.3 * X[:, 0] + y
        models = [Learner().fit(scale(X[:n]), y[:n]) for n in (12, 400)]
        gaps += [np.linalg.norm(metric_of(model) - np.eye(10) / 10) for model in models]
    assert gaps[0] < gaps[1] / 2


def test_lmnn_is_the_papers_where_the_rows_determine_it():
    X, y = blobs(200, 8)
    auto, papers = nw.LMNN().fit(X, y), nw.LMNN(alpha=0).fit(X, y)
    assert auto.alpha_ == 0 < nw.LMNN().fit(X[:24], y[:24]).alpha_
    np.testing.assert_array_equal(auto.components_, papers.components_)


@descents
@pytest.mark.parametrize("rounding", [0, 1e-12])
def test_copies_of_the_rows_change_nothing(learner, rounding, wine):
    X, y = wine
    copies = X.repeat(4, axis=0) * (1 + rounding * np.random.default_rng(0).normal(size=(712, 13)))
    wanted = metric_of(learner.fit(X, y)) * np.outer(*[X.std(axis=0)] * 2)
    found = metric_of(learner.fit(copies, y.repeat(4))) * np.outer(*[X.std(axis=0)] * 2)
    assert_close(found, wanted, 0.05)


def test_a_copy_has_its_originals_targets(iris):
    X, y = (part[::3].repeat(3, axis=0) for part in iris)
    targets = nw.LMNN().fit(X, y).targets_
    np.testing.assert_array_equal(targets, targets[::3].repeat(3, axis=0))
    assert (y[targets] == y[:, None]).all()
    assert (X[targets] != X[:, None]).any(axis=2).all()


@labelled
def test_without_a_penalty_copies_count_and_are_named(Learner, iris):
    with pytest.warns(UserWarning, match="of the 450 rows are distinct"):
        Learner(alpha=0, tol=0.1).fit(*(part.repeat(3, axis=0) for part in iris))


def test_classes_in_rotation_are_all_seen():
    random, y = np.random.default_rng(0), np.arange(4400) % 2
    X = random.normal(size=(4400, 4)) * [0.2, 1e3, 1e3, 1e3]
    X[:, 0] += y
    model = nw.NCA().fit(X[:4000], y[:4000])
    assert vote_error(model, X[:4000], y[:4000], X[4000:], y[4000:]) < 0.02


def test_a_rare_class_has_a_say_in_the_prior():
    random, y = np.random.default_rng(0), (np.arange(7400) >= 7180).astype(int)
    X = (random.normal(size=(7400, 4)) + np.outer(y, [5, 5, 0, 0])) * [1, 1, 1e3, 1e3]
    model = nw.NCA().fit(X[:7200], y[:7200])
    assert vote_error(model, X[:7200], y[:7200], X[7200:], y[7200:]) < 0.1


@descents
def test_a_timestamp_does_not_drown_the_other_columns(learner):
    X, y = blobs(600, 10)
    stamped = np.column_stack([X, np.random.default_rng(0).uniform(1.7e9, 1.8e9, 600)])
    clean, found = (
        vote_error(learner.fit(rows[:300], y[:300]), rows[:300], y[:300], rows[300:], y[300:])
        for rows in (X, stamped)
    )
    assert found < clean + 0.02


def test_an_outlier_is_left_out_of_given_targets(wine):
    X, y = wine
    targets = nw.kernels.target_neighbors(X, y, 3)
    row = np.bincount(targets.ravel()).argmax()
    spoiled = np.where(np.arange(178)[:, None] == row, 1e9, X)
    with pytest.warns(UserWarning, match=f"Row {row} "):
        model = nw.LMNN().fit(spoiled, y, targets=targets)
    assert row not in model.targets_
    assert nw.evaluation.neighbor_purity(X, y, 3, metric=model)[-1] > 0.95


@descents
@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_float32_of_any_size(learner, factor, iris):
    X, y = iris
    model = learner.fit((X * factor).astype("f"), y)
    assert nw.evaluation.neighbor_purity(X * factor, y, 3, metric=model)[-1] > 0.93


@pytest.mark.parametrize("diagonal", [False, True])
def test_a_weak_signal_is_found_and_a_map_that_vanishes_is_named(diagonal):
    X, y = np.array([[0, 0], [0, 2], [0, 4], [1, 0], [1, 2], [1, 4.0]]), np.arange(6) // 3
    assert dense(nw.NCA(diagonal=diagonal).fit(X, y).components_).any()
    with pytest.warns(UserWarning, match="alpha outweighs"):
        nw.NCA(alpha=1e3, diagonal=diagonal).fit(X, y)


def test_the_default_penalty_lifts_a_start_that_is_far_too_small(iris):
    small, plain = (nw.NCA(init=size * np.eye(4)).fit(*iris) for size in (1e-5, 1))
    assert small.converged_
    assert small.loss_curve_[-1] == pytest.approx(plain.loss_curve_[-1], abs=0.01)


def test_validation_leaves_a_penalty_that_is_too_strong(monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 6))
    y = X.sum(axis=1) > 0

    def fitted(*alphas):
        monkeypatch.setattr(nca, "_PENALTIES", [nca.Ridge(alpha, 1) for alpha in alphas])
        return nw.NCA().fit(X, y).alpha_

    assert fitted(1e4, 1) == fitted(1, 1e4) == fitted(1) < fitted(1e4)


def test_features_are_not_weighed_down_for_noise_that_whitening_removes(monkeypatch):
    random, y = np.random.default_rng(0), np.arange(600) % 20
    X = random.normal(size=(20, 20))[y] + random.normal(size=(600, 20))
    X[:, :14] += 6 * random.normal(size=(600, 3)) @ random.normal(size=(3, 14))
    found = nw.NCA().fit(X, y).components_
    monkeypatch.setattr(nca, "_weighted", lambda data, plain, _: plain)
    np.testing.assert_array_equal(found, nw.NCA().fit(X, y).components_)


def test_diagonal_nca_learns_from_sparse_counts():
    random, y = np.random.default_rng(0), np.arange(300) % 3
    words = random.integers(5000, size=(300, 16))
    words[:, :5] = 40 * y[:, None] + random.integers(40, size=(300, 5))
    X = csr_array((np.ones(4800), (np.arange(300).repeat(16), words.ravel())), (300, 5000))
    model = nw.KNNClassifier(nw.NCA(diagonal=True)).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.85
