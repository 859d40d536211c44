"""Fits on samples of the rows."""

import numpy as np
import pytest

import nearwise as nw
from helpers import FROM_CLASSES, blobs, learners_with
from nearwise._data import sampling

labelled = pytest.mark.parametrize("Learner", learners_with("batch_size"))
of_classes = pytest.mark.parametrize(
    "Learner", [kind for kind in learners_with("batch_size") if kind in FROM_CLASSES]
)


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "_ITEMS", 1000)
    monkeypatch.setattr(sampling, "_ANCHOR_BUDGET", 5000)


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
    monkeypatch.setattr(sampling, "_AUTO_BATCH", 400)
    X, y = data
    assert Learner().fit(X[:1500], y[:1500]).batch_size_ is None
    model = Learner().fit(X, y)
    assert (model.batch_size_, model.converged_) == (400, True)
    assert len(model.loss_curve_) == model.n_iter_ + 1
    np.testing.assert_array_equal(Learner().fit(X, y).components_, model.components_)
    with pytest.raises(ValueError, match="batch_size"):
        Learner(batch_size=0).fit(X, y)


def test_targets_are_found_for_the_anchors_only(data):
    X, y = data
    targets = nw.LMNN(batch_size=300).fit(X, y).targets_
    anchors = np.flatnonzero(targets[:, 0] >= 0)
    assert len(anchors) == 300
    assert (y[targets[anchors]] == y[anchors, None]).all()


def test_given_targets_are_kept_and_the_loss_estimates_the_true_one(data):
    X, y = (part[:1000] for part in data)
    targets = nw.kernels.target_neighbors(X[:, :4], y, 2)
    model = nw.LMNN(batch_size=500).fit(X, y, targets=targets)
    np.testing.assert_array_equal(model.targets_, targets)
    true = nw.kernels.lmnn_objective(model.components_, X, y, targets)[0] / 1000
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
