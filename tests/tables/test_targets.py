"""What the table estimators take from the target, and that none of it leaks."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss

import nearwise as nw

seeds = pytest.mark.parametrize("seed", range(2))


def saved(model):
    nw.save(model, file := io.BytesIO())
    return file.getvalue()


def fit_half(Model, X, y):
    """The model comes back from a file, and with it the rows that it has not seen."""
    half = len(y) // 2
    model = Model(n_maps=2).fit(X[:half], y[:half])
    return nw.load(io.BytesIO(saved(model))), X[half:], y[half:]


@seeds
@pytest.mark.parametrize("spell", ["S{}".format, lambda shop: 10_000 + 7 * shop])
def test_hundreds_of_categories_as_text_or_as_integers(spell, seed):
    random = np.random.default_rng(seed)
    shops, x = random.integers(200, size=4000), random.normal(size=4000)
    y = random.normal(size=200)[shops] + x / 2 + random.normal(0, 0.1, 4000)
    model, new, wanted = fit_half(
        nw.TableRegressor, pd.DataFrame({"shop": map(spell, shops), "x": x}), y
    )
    assert model.encoder_.kinds_.tolist() == ["category", "number"]
    assert model.score(new, wanted) > 0.95
    lines = model.explain(new[:5])
    found = (lines.weight * lines.target).groupby(lines["query"]).sum()
    np.testing.assert_allclose(found, model.predict(new[:5]))


@seeds
def test_integers_that_are_amounts_stay_numbers_under_a_rare_class(seed):
    random = np.random.default_rng(seed)
    X = random.lognormal(5, 1, (3000, 4)).astype(int)
    model = nw.TableClassifier(n_maps=1).fit(X, random.random(3000) < 0.03 + 0.1 * (X[:, 0] > 500))
    assert set(model.encoder_.kinds_) == {"number"}


@seeds
def test_categories_and_words_that_are_noise_do_not_leak_the_target(seed):
    random = np.random.default_rng(seed)
    words = np.char.add("w", random.integers(3000, size=(2000, 12)).astype(str))
    X = pd.DataFrame({"code": words[:, 0], "note": map(" ".join, words[:, 1:])})
    model, new, wanted = fit_half(nw.TableClassifier, X, random.integers(2, size=2000))
    assert log_loss(wanted, model.predict_proba(new)) < np.log(2) + 0.02


def test_a_hundred_categories_keep_their_interactions():
    random = np.random.default_rng(0)
    stores, x = random.integers(100, size=4000), random.normal(size=4000)
    X = pd.DataFrame({"store": np.char.add("S", stores.astype(str)), "x": x})
    model, new, wanted = fit_half(nw.TableRegressor, X, random.normal(size=100)[stores] * x)
    assert model.score(new, wanted) > 0.9


def test_an_unseen_value_is_like_those_seen_once():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"seller": [f"a{at % 60}" for at in range(600)] + [f"b{at}" for at in range(200)]}
    )
    y = np.repeat([0, 1], [600, 200]) + random.normal(0, 0.1, 800)
    model = nw.TableRegressor(n_maps=2).fit(X.assign(x=random.normal(size=800)), y)
    np.testing.assert_allclose(
        model.predict([{"seller": s, "x": 0} for s in ("a3", "c")]), [0, 1], atol=0.1
    )


def test_a_single_column_of_many_values_is_looked_up():
    codes = np.random.default_rng(0).integers(80, size=2000)
    X = pd.DataFrame({"code": np.char.add("K", codes.astype(str))})
    model, new, wanted = fit_half(nw.TableClassifier, X, codes % 2)
    assert model.score(new, wanted) == 1


@pytest.mark.parametrize("letters", ["abcdefgh", ["कि", "खु", "गे", "चो", "टा", "दी", "पू", "बै"]])
def test_rare_words_decide_among_frequent_ones(letters):
    random = np.random.default_rng(0)
    vocabulary = np.array([a + b + c for a in letters for b in letters for c in letters])
    y = random.integers(2, size=2000)
    chosen = np.column_stack(
        [
            random.integers(200, size=(2000, 15)),
            200 + 2 * random.integers(100, size=(2000, 2)) + y[:, None],
        ]
    )
    X = pd.DataFrame({"note": map(" ".join, vocabulary[chosen])})
    model, new, wanted = fit_half(nw.TableClassifier, X, y)
    assert model.score(new, wanted) > 0.95


def test_text_without_spaces():
    random = np.random.default_rng(0)
    y, filler = (
        random.integers(2, size=600),
        ["今日", "会社", "電車", "天気", "ごはん", "レジ", "時間"],
    )
    texts = [
        "".join([*random.choice(filler, 3), ["良い", "悪い"][c], *random.choice(filler, 3)])
        for c in y
    ]
    model, new, wanted = fit_half(nw.TableClassifier, pd.DataFrame({"note": texts}), y)
    assert model.score(new, wanted) > 0.98


def test_only_the_gaps_of_an_identifier_count_and_no_file_has_the_rest():
    random = np.random.default_rng(0)
    y = random.random(600) < 0.3
    X = pd.DataFrame(
        {"refund": [f"REF{at}" if it else None for at, it in enumerate(y)], "x": random.random(600)}
    )
    with pytest.warns(UserWarning, match="'refund'.*but for which cells are missing"):
        model, new, wanted = fit_half(nw.TableClassifier, X, y)
    assert model.score(new, wanted) == 1
    assert "refund" not in model.explain(new[:1])


@seeds
def test_collinear_columns(seed):
    """Spectra whose level and slope drown the small peak that is the target."""
    random, channels = np.random.default_rng(seed), np.linspace(-1, 1, 40)
    level, slope, y = random.normal(size=(3, 400, 1))
    X = (
        10
        + level
        + slope * channels
        + 0.01 * y * np.exp(-20 * channels**2)
        + random.normal(0, 1e-4, (400, 40))
    )
    model, new, wanted = fit_half(nw.TableRegressor, X, y.ravel())
    assert RidgeCV([1e-6]).fit(X, y).score(X, y) > 0.99
    assert model.score(new, wanted) > 0.9


@seeds
def test_sharp_thresholds_among_idle_columns(seed):
    X = np.random.default_rng(seed).lognormal(size=(6000, 20))
    y = (X[:, 0] > 2.9) & (X[:, 1] < 0.71)
    model, new, wanted = fit_half(nw.TableClassifier, X, y)
    names = model.encoder_.get_feature_names_out()
    assert [name[:2] for name in names if ">" in name] == ["x0", "x1"]
    theirs = HistGradientBoostingClassifier().fit(X[:3000], y[:3000]).score(new, wanted)
    assert model.score(new, wanted) > theirs - 0.002


@pytest.mark.parametrize("n_levels", [2, 40])
def test_a_rare_flag_outvotes_any_number_of_other_rows(n_levels):
    X = pd.DataFrame({"level": np.arange(20_000) % n_levels, "flag": np.arange(20_000) % 1000 == 0})
    assert nw.TableClassifier(n_maps=2).fit(X, X.flag).predict_proba(X[:1])[0, 1] > 0.99
    assert nw.TableRegressor(n_maps=2).fit(X, 100 * X.flag).predict(X[:1]) > 99


def test_a_small_rate_among_few_distinct_rows_is_not_inflated():
    X, y = np.arange(60_000)[:, None] % 6, np.random.default_rng(0).random(60_000) < 0.001
    found = nw.TableClassifier().fit(X, y).predict_proba(X[:6])[:, 1]
    assert found.mean() == pytest.approx(y.mean(), rel=0.1)
