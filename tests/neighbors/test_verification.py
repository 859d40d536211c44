import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.model_selection import GridSearchCV

import nearwise as nw
from helpers import questions


def draw(n_pairs, seed):
    random = np.random.default_rng(seed)
    same = random.random(n_pairs) < 0.5
    sources = random.normal(size=(n_pairs, 2, 4))
    sources[same, 1] = sources[same, 0]
    return sources + [0.2, 0.4, 3, 5] * random.normal(size=sources.shape), same


@pytest.mark.parametrize("Learner", [nw.RCA, nw.ConstraintFLD, nw.CodingSimilarity, nw.MMC])
def test_it_cross_validates_and_keeps_the_labels(Learner):
    pairs, same = draw(900, 0)
    grid = {"learner__n_components": [1, 2]}
    search = GridSearchCV(nw.PairClassifier(Learner()), grid, cv=3, scoring="roc_auc")
    search.fit(pairs, np.where(same, 1, -1))
    assert search.best_score_ > 0.85
    predicted = search.predict(pairs)
    np.testing.assert_array_equal(predicted, np.sign(search.decision_function(pairs)))
    assert (predicted == np.where(same, 1, -1)).mean() > 0.8


def test_no_threshold_is_more_accurate():
    pairs, same = draw(300, 0)
    model = nw.PairClassifier(nw.CodingSimilarity()).fit(pairs, same)
    scores = model.decision_function(pairs)
    assert model.score(pairs, same) == max(((scores >= cut) == same).mean() for cut in scores)


def test_a_false_accept_rate_holds_on_new_pairs():
    model = nw.PairClassifier(nw.CodingSimilarity(), false_accept_rate=0.05).fit(*draw(200, 0))
    pairs, same = draw(8000, 1)
    assert 0.045 < model.calibrate(pairs, same).predict(pairs[~same]).mean() <= 0.05
    pairs, same = draw(8000, 2)
    assert model.predict(pairs[~same]).mean() == pytest.approx(0.05, abs=0.015)


def test_bad_requests():
    pairs, same = draw(30, 0)
    with pytest.raises(ValueError, match="n_pairs, 2, n_features"):
        nw.PairClassifier(nw.RCA()).fit(pairs[:, 0], same)
    with pytest.raises(ValueError, match="some of each"):
        nw.PairClassifier(nw.RCA()).fit(pairs, np.ones(30))
    with pytest.raises(TypeError, match="learn from pairs"):
        nw.PairClassifier(nw.NCA()).fit(pairs, same)


@pytest.mark.parametrize("Learner", [nw.RCA, nw.ConstraintFLD, nw.CodingSimilarity])
@pytest.mark.parametrize("n_copies", [1, 3])
def test_the_threshold_suits_pairs_that_the_learner_did_not_see(Learner, n_copies):
    def overfitted(n_pairs, seed):
        random = np.random.default_rng(seed)
        A, B = random.normal(size=(n_pairs, 80)) + random.normal(size=(2, n_pairs, 80))
        A, B = [A, B] @ np.random.default_rng(2).normal(size=(80, 80))
        return np.stack([np.r_[A, A], np.r_[B, B[::-1]]], axis=1), np.arange(2 * n_pairs) < n_pairs

    def shortfall(seed):
        known = (part.repeat(n_copies, axis=0) for part in overfitted(80, seed))
        model = nw.PairClassifier(Learner()).fit(*known)
        return -model.score(*new) + model.calibrate(*new).score(*new)

    # Any threshold from 160 pairs errs by chance, so this is a mean over draws.
    new = overfitted(1000, 1)
    assert np.mean([shortfall(seed) for seed in (0, 3, 4, 5)]) < 0.03


def test_a_frozen_learner_only_gets_a_threshold(monkeypatch):
    taught = nw.PairClassifier(nw.CodingSimilarity()).fit(*draw(300, 0))
    pairs, same = draw(40, 1)
    with pytest.raises(NotFittedError):
        nw.PairClassifier(FrozenEstimator(nw.RCA())).fit(pairs, same)
    with monkeypatch.context() as patch:
        patch.setattr(nw.CodingSimilarity, "_solve", None)
        model = nw.PairClassifier(FrozenEstimator(taught.learner_)).fit(pairs, same)
    expected = taught.calibrate(pairs, same).decision_function(pairs)
    taught.learner_.fit_pairs(pairs[:, 0], pairs[:, 1], same)
    np.testing.assert_array_equal(model.decision_function(pairs), expected)


def rare_matches():
    pairs, same = draw(3000, 0)
    kept = ~same | (np.arange(3000) % 8 == 0)
    return pairs[kept], same[kept]


@pytest.mark.parametrize("learner", ["cosine", nw.RCA()], ids=repr)
def test_no_threshold_has_a_higher_f1(learner):
    pairs, same = rare_matches()
    model = nw.PairClassifier(learner, criterion="f1").fit(pairs, same).calibrate(pairs, same)
    precision, recall, _ = precision_recall_curve(same, model.decision_function(pairs))
    best = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).max()
    assert f1_score(same, model.predict(pairs)) == pytest.approx(best)


def test_a_precision_is_met_with_the_most_recall():
    pairs, same = rare_matches()
    model = nw.PairClassifier(nw.RCA(), min_precision=0.5).fit(pairs, same).calibrate(pairs, same)
    # One more dissimilar pair, above all the others, stands for those to come.
    scores = model.decision_function(pairs)
    precision, recall, _ = precision_recall_curve(np.r_[same, False], np.r_[scores, 1e9])
    accepted = model.predict(pairs)
    assert same[accepted].mean() >= 0.5
    assert accepted[same].mean() == pytest.approx(recall[precision >= 0.5].max())
    both = model.set_params(false_accept_rate=0.01).calibrate(pairs, same).predict(pairs)
    assert 0 < both[~same].mean() <= 0.01 < accepted[~same].mean()


def test_goals_that_cannot_be_met_are_named():
    pairs, same = draw(60, 0)
    pairs[~same, 1] = pairs[~same, 0]
    with pytest.warns(UserWarning, match="No threshold reaches min_precision=0.9"):
        model = nw.PairClassifier("cosine", min_precision=0.9).fit(pairs, same)
    assert not model.predict(pairs).any()
    for options, message in [
        ({"criterion": "F1"}, "'accuracy', 'f1'"),
        ({"min_precision": 2}, "from 0 to 1"),
        ({"criterion": "f1", "min_precision": 0.5}, "one or the other"),
    ]:
        with pytest.raises(ValueError, match=message):
            nw.PairClassifier("cosine", **options).fit(pairs, same)


def test_an_adapter_verifies_better_than_cosine():
    Q, items, relevant = questions(600)
    same = np.arange(600) % 2 == 0
    pairs = np.stack([Q, items[np.where(same, relevant[:, 1], relevant[::-1, 1])]], axis=1)
    plain, adapted = (
        nw.PairClassifier(learner).fit(pairs[:300], same[:300]).score(pairs[300:], same[300:])
        for learner in ("cosine", nw.EmbeddingAdapter())
    )
    assert adapted > plain + 0.05


def noisy_copies(n_pairs, seed, noise):
    random = np.random.default_rng(seed)
    sources, same = random.normal(size=(n_pairs, 2, 12)), np.arange(n_pairs) % 2 == 0
    sources[same, 1] = sources[same, 0]
    return sources + noise * random.normal(size=sources.shape), same


@pytest.mark.filterwarnings("ignore:No threshold reaches")
def test_a_rate_that_the_pairs_just_show_holds_on_average():
    model = nw.PairClassifier("cosine", false_accept_rate=0.05)
    cuts = np.array([model.fit(*noisy_copies(60, seed, 1)).threshold_ for seed in range(200)])
    pairs, same = noisy_copies(10_000, 200, 1)
    accepted = (model.decision_function(pairs[~same]) + model.threshold_)[:, None] > cuts
    assert 0.01 < accepted.mean() <= 0.05


@pytest.mark.parametrize("name", ["false_accept_rate", "min_precision"])
def test_a_limit_beyond_the_pairs_is_named_and_the_threshold_is_cautious(name):
    model = nw.PairClassifier("cosine", **{name: 0.999 if name == "min_precision" else 0.001})
    with pytest.warns(UserWarning, match=f"60 dissimilar pairs are too few to show {name}"):
        cuts = np.array(
            [model.fit(*noisy_copies(120, seed, 0.35)).threshold_ for seed in range(100)]
        )
    pairs, same = noisy_copies(60_000, 100, 0.35)
    accepted = (model.decision_function(pairs) + model.threshold_)[:, None] > cuts
    assert accepted[~same].mean() <= 0.001
    assert accepted[same].mean() > 0.3


def test_a_rate_of_zero_is_met_on_the_given_pairs():
    pairs, same = noisy_copies(400, 0, 0.5)
    model = nw.PairClassifier("cosine")
    scores = model.fit(pairs, same).decision_function(pairs)
    with pytest.warns(UserWarning, match="No number of pairs can show false_accept_rate=0"):
        model.set_params(false_accept_rate=0).fit(pairs, same)
    np.testing.assert_array_equal(model.predict(pairs), scores > scores[~same].max())


def test_every_pair_is_scored_for_a_limit():
    random = np.random.default_rng(0)
    sources, same = random.normal(size=(9000, 2, 100)), np.arange(9000) % 2 == 0
    sources[same, 1] = sources[same, 0] + 0.5 * sources[same, 1]
    model = nw.PairClassifier(nw.RCA(), false_accept_rate=1 / 4000).fit(sources, same)
    assert model.score(sources, same) > 0.99


def test_a_kind_of_pair_without_weight_is_refused():
    pairs, same = draw(40, 0)
    with pytest.raises(ValueError, match="sample_weight must be above 0"):
        nw.PairClassifier("cosine").fit(pairs, same, sample_weight=same)
