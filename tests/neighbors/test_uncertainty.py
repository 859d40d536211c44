"""Intervals, totals, novelty and the heaviest voters."""

import io
from pathlib import Path

import numpy as np
import pytest

import nearwise as nw
from storage import models

seeds = pytest.mark.parametrize("seed", range(2))
regressors = pytest.mark.parametrize(
    "model",
    [
        nw.TableRegressor(),
        nw.KNNRegressor(),
        nw.KNNRegressor(nw.MLKR(), n_neighbors=9, weights="distance"),
    ],
)


def reloaded(model):
    nw.save(model, file := io.BytesIO())
    return nw.load(io.BytesIO(file.getvalue()))


def covers(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


@seeds
@regressors
def test_intervals_cover_and_follow_the_noise(model, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(5000, 3))
    is_noisy = X[:, 1] > 0
    y = X[:, 0] + random.exponential(np.where(is_noisy, 2, 0.2))
    model = reloaded(model.fit(X[:1500], y[:1500]))
    for coverage in 0.5, 0.9:
        ends = model.predict_interval(X[1500:], coverage)
        assert covers(ends, y[1500:]).mean() == pytest.approx(coverage, abs=0.05)
    widths = np.diff(ends).ravel()
    assert widths[is_noisy[1500:]].mean() > 2 * widths[~is_noisy[1500:]].mean()
    assert covers(ends, model.predict(X[1500:])).all()
    np.testing.assert_array_equal(
        model.predict_interval(X[:1], 0.99999), [[y[:1500].min(), y[:1500].max()]]
    )


@regressors
@pytest.mark.parametrize("is_grid", [False, True])
def test_intervals_where_rows_repeat(model, is_grid):
    """New rows land on a grid's rows, but are no copies of a table that was stacked thrice."""
    random = np.random.default_rng(0)
    X = random.integers(6, size=(2600, 2)) if is_grid else random.normal(size=(2600, 2))
    y = X[:, 0] + random.normal(size=2600)
    rows = np.arange(600).repeat(1 if is_grid else 3)
    ends = model.fit(X[rows], y[rows]).predict_interval(X[600:])
    assert covers(ends, y[600:]).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "most"])
def test_a_coverage_that_is_no_share(coverage):
    with pytest.raises((TypeError, ValueError), match="coverage"):
        nw.KNNRegressor().fit(models.X, models.X[:, 0]).predict_interval(models.X, coverage)


def test_a_released_file_has_novelty_but_no_intervals():
    model = nw.load(Path(models.__file__).with_name("format_4") / "table_regressor.npz")
    rows = models.mixed(models.X)[1:]
    assert model.novelty(rows).mean() < model.novelty(models.mixed(2 - models.X)[1:]).mean()
    with pytest.raises(ValueError, match="Fit it again"):
        model.predict_interval(rows)


@pytest.mark.parametrize("model", [nw.TableRegressor(), nw.KNNRegressor()])
def test_predicted_claims_add_up(model):
    ratios = []
    for random in map(np.random.default_rng, range(10, 14)):
        X = random.normal(size=(5000, 5))
        y = random.poisson(0.1 * np.exp(X[:, 0])) * random.lognormal(5, 1, 5000)
        ratios.append(model.fit(X[:2000], y[:2000]).predict(X[2000:]).mean() / y[:2000].mean())
    assert np.mean(ratios) == pytest.approx(1, abs=0.08)


@seeds
@pytest.mark.parametrize(
    "model",
    [
        nw.TableClassifier(n_maps=2),
        nw.TableRegressor(n_maps=2),
        nw.KNNClassifier(),
        nw.KNNClassifier("cosine"),
        nw.KNNRegressor(),
    ],
)
def test_novelty_is_even_on_usual_rows_and_high_on_a_new_kind(model, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(4000, 8)), random.integers(2, size=4000)
    X[:, 0] += 4 * y + 6
    model = reloaded(model.fit(X[:1500], y[:1500]))
    found = model.novelty(X[1500:])
    np.testing.assert_allclose(np.quantile(found, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.06)
    assert 0.002 < np.mean(found > 0.99) < 0.025
    # It differs only in a column that says nothing of the target.
    assert np.mean(model.novelty(X[1500:] + 12 * np.eye(8)[3]) > 0.99) > 0.9


def test_novelty_allows_for_a_learner_that_has_drawn_its_own_rows_together():
    random, y = np.random.default_rng(0), np.arange(1200) % 10
    X = random.normal(size=(1200, 100)) + np.eye(10, 100)[y]
    model = nw.KNNClassifier(nw.LMNN(9), weights="auto").fit(X[:200], y[:200])
    assert model.novelty(X[200:]).mean() == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("model", [nw.TableClassifier(n_maps=1), nw.KNNRegressor(n_neighbors=7)])
def test_the_top_voters_are_the_first_of_each_query(model):
    model.fit(models.X, models.Y)
    whole = model.explain(models.X[:4] + 0.1)
    wanted = np.concatenate([whole[whole["query"] == at][:2] for at in range(4)])
    np.testing.assert_array_equal(model.explain(models.X[:4] + 0.1, top=2), wanted)
    with pytest.raises(ValueError, match="top"):
        model.explain(models.X, top=0)
