"""Rows that belong together are held out together, whether `groups` or the table itself says so."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw

seeds = pytest.mark.parametrize("seed", range(2))


def visits(seed, n_people=150, n_visits=6, noise=0.05):
    """Rows, a coin toss for each person, and whose each row is."""
    random, who = np.random.default_rng(seed), np.arange(n_people).repeat(n_visits)
    X = random.normal(size=(n_people, 8))[who] + random.normal(0, noise, (len(who), 8))
    return X, random.integers(2, size=n_people)[who], who


def assert_unsure_of_new_people(model, X, y):
    assert log_loss(y, model.predict_proba(X)) < np.log(2) + 0.06


@seeds
@pytest.mark.parametrize("label", [np.asarray, lambda who: pd.Series(who).map("P{}".format)])
def test_a_table_with_groups(label, seed):
    X, y, who = visits(seed, noise=0.5)  # too far apart to show as copies
    model = nw.TableClassifier(n_maps=2).fit(X, y, groups=label(who))
    new, wanted, _ = visits(seed + 9, 1000, 1, 0.5)
    assert_unsure_of_new_people(model, new, wanted)
    assert np.mean(model.novelty(new) > 0.9) < 0.2


@seeds
@pytest.mark.parametrize("key", [None, "text", "age"])
def test_without_groups_new_people_get_doubt_and_known_ones_their_own_class(key, seed):
    X, y, who = visits(seed, 600, noise=0.7 if key else 0.05)
    X = pd.DataFrame(X)
    if key:
        X["key"] = [f"P{at}" for at in who] if key == "text" else np.sin(who) * 30 + 50
    is_known, is_last = who < 150, np.arange(len(who)) % 6 == 5
    nw.save(
        nw.TableClassifier(n_maps=2).fit(X[is_known & ~is_last], y[is_known & ~is_last]),
        file := io.BytesIO(),
    )
    model = nw.load(io.BytesIO(file.getvalue()))
    assert_unsure_of_new_people(model, X[is_last], np.where(is_known, model.predict(X), y)[is_last])
    assert model.predict_proba(X[is_last])[150:].max(axis=1).mean() < 0.7
    assert model.score(X[is_known & is_last], y[is_known & is_last]) > 0.98
    lines = model.explain(X[is_last][140:160])
    shares = (lines.weight * lines.target).groupby(lines["query"]).sum()
    np.testing.assert_allclose(shares, model.predict_proba(X[is_last][140:160])[:, 1])


@seeds
def test_a_customers_number_serves_known_customers_and_does_not_mislead_about_new_ones(seed):
    random, who = np.random.default_rng(seed), np.arange(600).repeat(6)
    size, effect = random.normal(size=(2, 600))[:, who]
    X = pd.DataFrame(
        {
            "customer": np.char.add("C", who.astype(str)),
            "size": size,
            "flag": random.random(3600) < 0.05,
        }
    )
    X["x"], y = random.normal(size=3600), size + effect + 4 * X.flag + random.normal(0, 0.1, 3600)
    is_known, is_last = who < 300, np.arange(3600) % 6 == 5
    model = nw.TableRegressor(n_maps=2).fit(X[is_known & ~is_last], y[is_known & ~is_last])
    assert model.score(X[is_known & is_last], y[is_known & is_last]) > 0.85
    assert model.score(X[~is_known], y[~is_known]) > 0.5
    low, high = model.predict_interval(X[~is_known]).T
    assert np.mean((low <= y[~is_known]) & (y[~is_known] <= high)) > 0.83


def test_tight_classes_are_not_taken_for_copies():
    random, y = np.random.default_rng(0), np.arange(600) % 40
    X = random.normal(size=(40, 6))[y] + random.normal(0, 0.05, (600, 6))
    assert nw.TableClassifier(n_maps=1).fit(X, y).predict_proba(X + 0.2).max(axis=1).mean() > 0.9


@pytest.mark.parametrize("model", [nw.KNNRegressor(), nw.TableRegressor(n_maps=2)])
def test_intervals_cover_new_groups(model):
    """Coverage holds on average over training sets. With 100 groups, each is 3 points off."""
    covered = []
    for seed in range(5):
        (X, _, who), (new, *_) = visits(seed, 100), visits(seed + 9, 500, 1)
        effects = np.random.default_rng(seed + 99).normal(size=600)
        y, wanted = X[:, 0] + effects[who], new[:, 0] + effects[100:]
        low, high = model.fit(X, y, groups=who).predict_interval(new).T
        covered.append(np.mean((low <= wanted) & (wanted <= high)))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


@seeds
@pytest.mark.parametrize("learner", [None, nw.MLKR(), nw.NonlinearNCA(n_maps=1)])
def test_a_knn_regressor_with_groups(learner, seed):
    (X, y, who), (new, wanted, _) = visits(seed, 100), visits(seed + 9, 500, 1)
    y, wanted = y + X[:, 0] / 10, wanted + new[:, 0] / 10
    alone, grouped = (nw.KNNRegressor(learner).fit(X, y, groups=ids) for ids in (None, who))
    assert grouped.score(new, wanted) > max(-0.25, alone.score(new, wanted))


def test_equal_rows_of_other_groups_still_vote():
    X, who = np.arange(600)[:, None] % 30, np.arange(600) // 10
    y = np.sin(3.0 * X[:, 0] ** 2)
    for model in nw.KNNRegressor(), nw.TableRegressor(n_maps=2):
        np.testing.assert_allclose(model.fit(X, y, groups=who).predict(X[:30]), y[:30], atol=0.02)


@seeds
def test_a_networks_held_out_loss_is_that_of_new_groups(seed):
    X, y, who = visits(seed)
    alone, grouped = (nw.NonlinearNCA(n_maps=2).fit(X, y, groups=ids) for ids in (None, who))
    assert alone.loss_curve_.min() < 0.2 < 0.6 < grouped.loss_curve_.min()


def test_auto_metric_scores_new_groups():
    X, y, who = visits(0, 60, 4)
    alone, grouped = (
        min(nw.AutoMetric().fit(X, y, groups=ids).cv_results_["error"]) for ids in (None, who)
    )
    assert alone < 0.1 < 0.25 < grouped


@pytest.mark.parametrize("n_groups", [2, 3, 5])
@pytest.mark.parametrize("model", [nw.TableRegressor(n_maps=2), nw.KNNRegressor(nw.MLKR())])
def test_a_few_large_groups(model, n_groups):
    X = np.random.default_rng(0).normal(size=(600, 3))
    sites = (X[:, 0].argsort().argsort() * n_groups) // 600
    assert model.fit(X[:400], X[:400, 1], groups=sites[:400]).score(X[400:], X[400:, 1]) > 0.7


@pytest.mark.parametrize("is_routed", [False, True])
def test_groups_reach_a_learner_that_takes_them(is_routed):
    X, y, who = visits(0, 60)
    with config_context(enable_metadata_routing=is_routed):
        for learner in (
            nw.NonlinearNCA(n_maps=1),
            make_pipeline(StandardScaler(), nw.NonlinearNCA(n_maps=1)),
        ):
            found = nw.KNNClassifier(learner).fit(X, y, groups=who).learner_
            assert (found[-1] if hasattr(found, "steps") else found).loss_curve_.min() > 0.4


def test_groups_are_routed_through_cross_validation():
    X, y, who = visits(0, noise=0.5)
    with config_context(enable_metadata_routing=True):
        model = nw.TableClassifier(n_maps=1).set_fit_request(groups=True)
        found = cross_validate(
            model, X, y, cv=GroupKFold(2), params={"groups": who}, scoring="neg_log_loss"
        )
    assert found["test_score"].min() > -0.85


@pytest.mark.parametrize(
    "model", [nw.TableClassifier(), nw.KNNClassifier(), nw.NonlinearNCA(), nw.AutoMetric()]
)
def test_groups_that_cannot_be_used(model):
    X, y, who = visits(0, 10)
    for groups, message in (who[1:], "groups has 59"), (0 * who, "only one label"):
        with pytest.raises(ValueError, match=message):
            model.fit(X, y, groups=groups)
