"""KNNClassifier's automatic vote."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from helpers import assert_close, blobs

AUTO = {"n_neighbors": "auto", "weights": "auto"}
X, Y = blobs(2300, 10, n_classes=5, separation=0.5)
LEARNERS = [None, "cosine", nw.NCA(), nw.CodingSimilarity(), nw.EmbeddingAdapter()]


def accuracy(model):
    return model.fit(X[:300], Y[:300]).score(X[300:], Y[300:])


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_it_beats_three_neighbours_where_the_classes_overlap(learner):
    plain, model = nw.KNNClassifier(learner), nw.KNNClassifier(learner, **AUTO)
    assert accuracy(model) > accuracy(plain) + 0.03
    assert model.n_neighbors_ > 3
    assert (plain.n_neighbors_, plain.temperature_) == (3, None)


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
@pytest.mark.parametrize("rounding", [0, 1e-12])
def test_copies_of_the_rows_do_not_mislead_it(learner, rounding):
    once = accuracy(nw.KNNClassifier(learner, **AUTO))
    twice = nw.KNNClassifier(learner, **AUTO).fit(
        np.vstack([X[:300], X[:300] + rounding]), np.tile(Y[:300], 2)
    )
    assert twice.score(X[300:], Y[300:]) == pytest.approx(once, abs=0.015)


def test_it_listens_to_the_nearest_where_the_classes_are_fine_grained():
    random = np.random.default_rng(0)
    spots = random.normal(size=(300, 6))
    rows, y = np.tile(spots, (3, 1)) + 0.02 * random.normal(size=(900, 6)), np.arange(900) % 5
    assert nw.KNNClassifier(**AUTO).fit(rows[:600], y[:600]).score(rows[600:], y[600:]) == 1


@pytest.mark.filterwarnings("ignore:With alpha=0")
def test_a_learner_that_overfits_is_judged_on_rows_that_it_did_not_see():
    rows, y = blobs(120, 60, separation=0.2)
    overfitted = nw.NCA(alpha=0)
    seen, unseen = (
        nw.KNNClassifier(learner, n_neighbors=20, weights="auto").fit(rows, y)
        for learner in (FrozenEstimator(overfitted.fit(rows, y)), overfitted)
    )
    assert unseen.temperature_ > 2 * seen.temperature_


def test_the_weights_follow_the_temperature_and_not_the_units():
    model = nw.KNNClassifier(n_neighbors=9, weights="auto").fit(X[:300], Y[:300])
    scores, rows = nw.Index(X[:300]).search(X[300:320], 9)
    means = np.array([X[:300][Y[:300] == code].mean(axis=0) for code in range(5)])
    variance = ((X[:300] - means[Y[:300]]) ** 2).sum() / (300 - 5)
    to_means = ((X[300:320, None] - means) ** 2).sum(axis=2) - variance / np.bincount(Y[:300])
    scores -= model.shrinkage_ * (scores + np.take_along_axis(to_means, Y[rows], 1))
    weights = np.exp(scores / model.temperature_)
    wanted = np.einsum("qk,qkc->qc", weights, np.eye(5)[Y[rows]]) / weights.sum(axis=1)[:, None]
    assert_close(model.predict_proba(X[300:320]), wanted, 1e-12)
    assert_close(model.fit(1e20 * X[:300], Y[:300]).predict_proba(1e20 * X[300:320]), wanted, 1e-9)


def test_the_size_alone_can_be_chosen():
    model = nw.KNNClassifier(n_neighbors="auto")
    assert accuracy(model) == accuracy(nw.KNNClassifier(n_neighbors=model.n_neighbors_))
    assert model.n_neighbors_ > 3


def test_folds_get_frames_and_their_share_of_the_arguments():
    frame, y = pd.DataFrame(X[:90], np.arange(90)[::-1], list("abcdefghij")), Y[:90]
    steps = []
    pipeline = make_pipeline(StandardScaler(), nw.LMNN(callback=steps.append))
    targets = nw.kernels.target_neighbors(X[:90], y, 3)
    model = nw.KNNClassifier(pipeline, **AUTO)
    model.fit(frame, y, lmnn__targets=targets, standardscaler__sample_weight=np.ones(90))
    assert model.n_neighbors_ > 3
    assert [step.iteration for step in steps].count(1) == 1


@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_the_fewest_rows(n_rows):
    model = nw.KNNClassifier(**AUTO).fit(X[:n_rows], np.arange(n_rows))
    assert model.predict(X[:n_rows]).tolist() == list(range(n_rows))


def test_auto_that_is_set_after_the_fit_asks_for_another():
    for name in AUTO:
        with pytest.raises(ValueError, match="Fit again"):
            nw.KNNClassifier().fit(X[:9], Y[:9]).set_params(**{name: "auto"}).predict(X)
    with pytest.raises(ValueError, match="'auto', or an integer"):
        nw.KNNClassifier(n_neighbors="all").fit(X, Y)
