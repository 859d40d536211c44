"""Judging pairs, triplets and quadruplets."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, fbeta_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate

from drop_in.cases import ON_PAIRS, PAIRS, QUADRUPLETS, SIGNS, TRIPLETS, X, fit, make, y
from nearwise import metric_learn as ml


def on_a_line(distances):
    """A model whose metric is Euclidean, and pairs at these distances."""
    model, pairs = fit(ml.MMC), np.zeros((len(distances), 2, 4))
    model.components_, pairs[:, 1, 0] = np.eye(4), distances
    return model, pairs


def rate_if(answers, signs, sign, least):
    """The share of one label that is right, if enough of the other is."""
    own, other = (np.mean(answers[signs == each] == each) for each in (sign, -sign))
    return own if other >= least else -1


@pytest.mark.parametrize(
    ("goal", "measure"),
    [
        ({}, accuracy_score),
        ({"strategy": "f_beta", "beta": 0.3}, lambda a, s: fbeta_score(s, a, beta=0.3)),
        ({"strategy": "f_beta", "beta": 3}, lambda a, s: fbeta_score(s, a, beta=3)),
        ({"strategy": "max_tpr", "min_rate": 0.7}, lambda a, s: rate_if(a, s, 1, 0.7)),
        ({"strategy": "max_tpr", "min_rate": 1}, lambda a, s: rate_if(a, s, 1, 1)),
        ({"strategy": "max_tnr", "min_rate": 0.7}, lambda a, s: rate_if(a, s, -1, 0.7)),
        ({"strategy": "max_tnr", "min_rate": 0}, lambda a, s: rate_if(a, s, -1, 0)),
    ],
)
def test_no_threshold_beats_the_calibrated_one(goal, measure):
    signs = np.repeat([1, -1], 20)
    distances = np.random.default_rng(0).integers(0, 8, 40) + 2 * (signs < 0)
    model, pairs = on_a_line(distances)
    found = measure(model.calibrate_threshold(pairs, signs, **goal).predict(pairs), signs)
    others = [measure(np.where(distances <= limit, 1, -1), signs) for limit in range(-1, 10)]
    assert found == pytest.approx(max(others))


def test_calibration_may_accept_no_pair_or_all():
    model, pairs = on_a_line([0, 1, 2])
    assert model.calibrate_threshold(pairs, [-1, -1, -1]).predict(pairs).tolist() == [-1, -1, -1]
    assert model.calibrate_threshold(pairs, [1, 1, 1]).threshold_ == 2


def test_a_pair_at_the_threshold_is_similar():
    model, pairs = on_a_line([1, 2, 3])
    assert model.set_threshold(2).predict(pairs).tolist() == [1, 1, -1]
    assert model.decision_function(pairs).tolist() == [-1, -2, -3]


@pytest.mark.parametrize("kind", ON_PAIRS)
def test_a_fit_calibrates_as_asked(kind):
    goal = {"strategy": "max_tnr", "min_rate": 1}
    model = make(kind).fit(X[PAIRS], SIGNS, calibration_params=goal)
    assert model.threshold_ == model.pair_distance(X[PAIRS])[SIGNS > 0].max()
    assert model.score(X[PAIRS], SIGNS) == roc_auc_score(SIGNS, model.pair_score(X[PAIRS]))


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"strategy": "best"}, "strategy"),
        ({"strategy": "max_tpr"}, "min_rate"),
        ({"strategy": "max_tnr", "min_rate": 2}, "min_rate"),
        ({"strategy": "f_beta", "beta": None}, "beta"),
    ],
)
def test_a_bad_goal_is_refused(goal, message):
    with pytest.raises(ValueError, match=message):
        ml.MMC().fit(X[PAIRS], SIGNS, goal)
    with pytest.raises(ValueError, match=message):
        fit(ml.MMC).calibrate_threshold(X[PAIRS], SIGNS, **goal)


def test_bad_labels_and_thresholds_are_refused():
    with pytest.raises(ValueError, match="-1 for a dissimilar"):
        ml.MMC().fit(X[PAIRS], SIGNS.clip(0))
    with pytest.raises(ValueError, match="threshold must be a number"):
        fit(ml.MMC).set_threshold(None)
    with pytest.raises(NotFittedError):
        ml.MMC().set_threshold(1)


@pytest.mark.parametrize("kind", ON_PAIRS)
def test_named_scorers_work_on_pairs_sorted_by_label(kind):
    names = ["roc_auc", "accuracy", "f1", "average_precision"]
    pairs = (X / 2 + 3 * np.eye(3, 4)[y])[PAIRS]  # random centres may lie close together
    scores = cross_validate(make(kind), pairs, SIGNS, cv=2, scoring=names, error_score="raise")
    assert min(scores[f"test_{name}"].min() for name in names) > 0.6


def test_a_grid_search_over_pairs_of_ids():
    search = GridSearchCV(ml.ITML(preprocessor=X), {"gamma": [0.1, 1]}, cv=2, scoring="f1")
    assert accuracy_score(SIGNS, search.fit(PAIRS, SIGNS).predict(PAIRS)) > 0.7


@pytest.mark.parametrize(("kind", "ids"), [(ml.LSML, QUADRUPLETS), (ml.SCML, TRIPLETS)])
def test_comparisons_cross_validate_without_labels(kind, ids):
    assert cross_val_score(make(kind, preprocessor=X), ids, cv=2, error_score="raise").min() > 0.6


def test_triplets_and_quadruplets_are_judged_by_the_gap_between_distances():
    triplets = np.zeros((4, 3, 4))
    triplets[:, 1:, 0] = [[1, 3], [1, 2], [3, 1], [2, 2]]
    for kind, tuples, tie, score in (
        (ml.SCML, triplets, -1, 0.5),
        (ml.LSML, triplets[:, [0, 1, 0, 2]], 0, 0.625),
    ):
        model = fit(kind)
        model.components_ = np.eye(4)
        assert model.decision_function(tuples).tolist() == [2, 1, -2, 0]
        assert model.predict(tuples).tolist() == [1, 1, -1, tie]
        assert model.score(tuples) == score
