"""Fits on lists of neighbours, within batches of a sample of the rows."""

import tracemalloc

import numpy as np
import pytest

import nearwise as nw
from helpers import FROM_CLASSES, blobs, learners_with
from nearwise._data import sampling
from nearwise._engine import Engine
from nearwise._linalg.coordinates import DenseCoordinates
from nearwise._linear.nca import NCALoss

labelled = pytest.mark.parametrize("Learner", learners_with("batch_size"))
of_classes = pytest.mark.parametrize(
    "Learner", [kind for kind in learners_with("batch_size") if kind in FROM_CLASSES]
)


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "_MIN_BATCH", 1000)
    monkeypatch.setattr(sampling, "_MAX_BATCHES", 2)


@pytest.fixture
def data():
    """Four telling features, and six louder ones that are noise."""
    X, y = blobs(6000, 4, n_classes=5)
    return np.hstack([X, 3 * np.random.default_rng(1).normal(size=(6000, 6))]), y


def error(learner, X, y):
    return 1 - nw.KNNClassifier(learner).fit(X[:4000], y[:4000]).score(X[4000:], y[4000:])


@pytest.mark.parametrize(
    "learner",
    [kind() for kind in learners_with("batch_size")]
    + [nw.NCA(4), nw.NCA(diagonal=True), nw.LMNN(n_passes=2)],
    ids=repr,
)
def test_it_is_about_as_accurate_as_the_exact_fit(learner, data):
    exact = error(learner.set_params(batch_size=None), *data)
    sampled = error(learner.set_params(batch_size=500), *data)
    assert sampled < exact + 0.02 < error(None, *data)


@labelled
def test_auto_chooses_by_size_and_says_which(Learner, data, monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_EXACT_ROWS", 1500)
    monkeypatch.setattr(sampling, "_MAX_EXACT_ROWS_WITH_ALPHA", 1600)
    X, y = data
    assert Learner().fit(X[:1500], y[:1500]).batch_size_ is None
    assert Learner(alpha=1).fit(X[:1600], y[:1600]).batch_size_ is None
    model = Learner().fit(X, y)
    assert (model.batch_size_, model.converged_) == (1000, True)
    assert len(model.loss_curve_) == model.n_iter_ + 1
    np.testing.assert_array_equal(Learner().fit(X, y).components_, model.components_)
    with pytest.raises(ValueError, match="batch_size"):
        Learner(batch_size=0).fit(X, y)


def test_targets_are_found_for_the_sample_only(data):
    X, y = data
    targets = nw.LMNN(batch_size=300).fit(X, y).targets_
    anchors = np.flatnonzero(targets[:, 0] >= 0)
    assert len(anchors) == pytest.approx(2000, abs=16)
    assert (y[targets[anchors]] == y[anchors, None]).all()


@pytest.mark.parametrize("n_rows", [1000, 2000])
def test_given_targets_are_kept_and_the_loss_estimates_the_true_one(n_rows, data):
    X, y = (part[:n_rows] for part in data)
    targets = nw.kernels.target_neighbors(X[:, :4], y, 2)
    model = nw.LMNN(batch_size=500).fit(X, y, targets=targets)
    np.testing.assert_array_equal(model.targets_, targets)
    true = nw.kernels.lmnn_objective(model.components_, X, y, targets)[0] / n_rows
    assert model.loss_curve_[-1] == pytest.approx(true, rel=0.15)


@of_classes
def test_classes_of_two_keep_their_partners_in_a_sample(Learner):
    random = np.random.default_rng(0)
    y = np.arange(6000) // 2
    X = np.hstack([random.normal(size=(3000, 6))[y], 2 * random.normal(size=(6000, 2))])
    X += 0.02 * random.normal(size=X.shape)
    model = Learner(batch_size=500).fit(X, y)
    assert nw.evaluation.neighbor_purity(X, y, 1, metric=model)[0] > 0.9


def test_the_energy_rule_gives_every_row_its_margins(data):
    X, y = data
    rule = nw.EnergyClassifier(nw.LMNN(batch_size=500)).fit(X[:4000], y[:4000])
    assert np.isfinite(rule._margins).all()
    assert 1 - rule.score(X[4000:], y[4000:]) < error(None, X, y)


@of_classes
def test_a_few_pairs_among_lone_rows_are_not_lost(Learner):
    def draw():
        X = 3 * random.normal(size=(3000, 5))[y] + 0.1 * random.normal(size=(3000, 5))
        return np.hstack([X, 4 * random.normal(size=(3000, 5))])

    random = np.random.default_rng(0)
    y = np.concatenate([np.arange(30).repeat(2), np.arange(30, 2970)])
    # Thirty pairs give the accuracy only to three points, so it is a mean over draws.
    indexes = (nw.Index(X, Learner(batch_size=32).fit(X, y)) for X in (draw(), draw(), draw()))
    assert np.mean([y[index.search(k=1)[1][:60, 0]] == y[:60] for index in indexes]) > 0.9


def test_given_targets_join_the_sample(data):
    X, y = data
    targets = nw.kernels.target_neighbors(X[:, :4], y, 1)
    model = nw.LMNN(batch_size=500).fit(X, y, targets=targets)
    np.testing.assert_array_equal(model.targets_, targets)
    assert model.feature_importances_[:4].sum() > 0.9


@labelled
def test_the_exact_fit_gains_little_from_where_the_lists_end(Learner, data):
    X, y = (part[:1000] for part in data)
    model = Learner(alpha=1, batch_size=500).fit(X, y)
    first, *_, last = model.set_params(batch_size=None, warm_start=True).fit(X, y).loss_curve_
    assert last == pytest.approx(first, rel=0.05)


@labelled
def test_a_number_as_alpha_weighs_the_same_against_a_sample(Learner, data, monkeypatch):
    X, y = (part[:4000] for part in data)
    monkeypatch.setattr(sampling, "_MAX_BATCHES", 1)
    sampled = Learner(alpha=100, batch_size=1000).fit(X, y)
    assert sampled.alpha_ == pytest.approx(100)
    quarters = (Learner(alpha=a, batch_size=None).fit(X[:1000], y[:1000]) for a in (25, 100))
    size, same, stronger = (np.linalg.norm(m.components_ * X.std(0)) for m in (sampled, *quarters))
    assert abs(size - same) < abs(size - stronger)


@labelled
def test_a_memory_map_is_checked_whole_but_not_copied(Learner, tmp_path):
    rows, y = blobs(1000, 48)
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float16, (120_000, 48))
    X[:], y = np.tile(rows, (120, 1)), np.tile(y, 120)
    tracemalloc.start()
    Learner(2, init="pca").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    X[77_777, 3] = np.nan
    with pytest.raises(ValueError, match="row 77777, column 3"):
        Learner(2).fit(X, y)


def test_a_far_row_in_the_sample_is_named_by_its_number_in_X(data):
    X, y = data[0].copy(), data[1].copy()
    # A class of its own is sure to be drawn.
    X[5000], y[5000] = 1e7 * X[5000], 5
    with pytest.warns(UserWarning, match="Row 5000 of X"):
        nw.LMNN().fit(X, y)


def test_groups_that_lie_far_apart_still_list_their_true_neighbours(data):
    X, y = (part[:900] for part in data)
    Z = np.float32(X + 3e4 * (np.arange(900) % 2)[:, None] - 1.5e4)
    partition = sampling.Partition.draw(y, 900, np.random.default_rng(0))
    rows = DenseCoordinates(Z, Engine("native", 1))
    loss, L = NCALoss(rows, None, y.astype(np.int32), 1e-10, partition=partition), np.eye(10)
    assert loss(L, loss.working_set(L))[0] == pytest.approx(loss(L)[0], rel=0.01)
