"""`TableClassifier` and `TableRegressor`, on frames as they come."""

import io
import pickle

import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, recall_score, root_mean_squared_error
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearwise as nw

KINDS = [nw.TableClassifier, nw.TableRegressor]
both = pytest.mark.parametrize("Model", KINDS)


def customers(n_rows, seed=0):
    """A frame and an amount. The plan decides which way age counts, and `noise` not at all."""
    random = np.random.default_rng(seed)
    plan, age = random.choice(["basic", "plus", "pro"], n_rows), random.uniform(18, 80, n_rows)
    days, weight = random.integers(700, size=n_rows), random.lognormal(size=n_rows)
    amount = np.where(plan == "plus", -1, 1) * (age - 49) / 18 + days / 400 + np.log(weight) / 2
    frame = pd.DataFrame(
        {
            "plan": plan,
            "age": np.where(random.random(n_rows) < 0.03, np.nan, age),
            "joined": np.datetime64("2020-01-01", "ns") + days.astype("m8[D]"),
            "weight": weight,
            "noise": random.normal(size=n_rows),
        }
    )
    return frame, amount + 0.2 * random.normal(size=n_rows)


def target(Model, amount):
    if Model is nw.TableRegressor:
        return amount
    return np.array(["low", "middle", "top"])[np.digitize(amount, [0.3, 1.5])]


def answer(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    frame, amount = customers(900)
    return request.param().fit(frame, target(request.param, amount))


@parametrize_with_checks([Model(n_maps=2) for Model in KINDS])
def test_check_estimator(estimator, check):
    check(estimator)


def test_it_beats_boosting_where_columns_interact(model):
    (frame, amount), (new, wanted) = customers(900), customers(1000, seed=1)
    y, wanted = target(type(model), amount), target(type(model), wanted)
    is_regressor = isinstance(model, nw.TableRegressor)
    Boosting = HistGradientBoostingRegressor if is_regressor else HistGradientBoostingClassifier
    loss = root_mean_squared_error if is_regressor else log_loss

    def typed(rows):
        return rows.astype({"plan": "category", "joined": "int64"})

    theirs = answer(Boosting().fit(typed(frame), y), typed(new))
    assert loss(wanted, answer(model, new)) < loss(wanted, theirs)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.table])
def test_an_explanation_is_of_the_querys_kind_and_gives_the_prediction(model, convert):
    (frame, amount), new = customers(900), convert(customers(40, seed=1)[0])
    explanation = model.explain(new)
    assert type(explanation) is type(new)
    lines = narwhals.from_native(explanation).to_pandas()
    np.testing.assert_array_equal(lines.target, target(type(model), amount)[lines.row])
    np.testing.assert_array_equal(lines.plan, frame.plan[lines.row])
    np.testing.assert_array_equal(lines.weight_, frame.weight[lines.row])
    assert not lines.duplicated(["query", "row"]).any()
    if isinstance(model, nw.TableRegressor):
        found = (lines.weight * lines.target).groupby(lines["query"]).sum()
    else:
        found = lines.pivot_table("weight", "query", "target", "sum")
    np.testing.assert_allclose(found, answer(model, new), rtol=1e-12)


def test_the_neighbours_are_the_nearest_in_the_learners_space(model):
    frame, new = customers(900)[0], customers(5, seed=1)[0]
    Z, Q = (model.learner_.transform(model.encoder_.transform(rows)) for rows in (frame, new))
    wanted = np.linalg.norm(Q[:, None] - Z, axis=2)
    distances, rows = model.kneighbors(new, 4)
    np.testing.assert_array_equal(rows, wanted.argsort(axis=1)[:, :4])
    np.testing.assert_allclose(distances, np.sort(wanted, axis=1)[:, :4], rtol=1e-5)
    np.testing.assert_array_equal(
        model.kneighbors(None, 2)[1], model.kneighbors(frame, 3)[1][:, 1:]
    )
    with pytest.raises(ValueError, match="from 1 to 900"):
        model.kneighbors(new, 901)


def test_an_untidy_query_gets_the_tidy_ones_prediction(model):
    new = customers(30, seed=1)[0]
    untidy = new.astype({"joined": "datetime64[s]", "age": "Float64", "plan": "category"})
    wanted = answer(model, new)
    np.testing.assert_array_equal(answer(model, untidy.iloc[:, ::-1]), wanted)
    np.testing.assert_array_equal(answer(model, new[7:8]), wanted[7:8])
    odd = new.assign(plan="unheard of", age=None, weight=np.inf)
    assert np.isfinite(answer(model, odd[:9])).all()
    with pytest.warns(UserWarning, match="no cell like") as caught:
        assert np.isfinite(answer(model, odd)).all()
    assert [str(each.message).split("'")[2] for each in caught] == ["plan", "age"]


def test_a_column_of_noise_has_next_to_no_importance(model):
    shares = dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
    assert sum(shares.values()) == pytest.approx(1)
    assert shares.pop("noise") < 0.01 < min(shares.values())


@both
def test_a_column_that_leaks_the_target_has_the_most(Model):
    frame, amount = customers(400)
    y = target(Model, amount)
    assert Model().fit(frame.assign(leak=y), y).feature_importances_[-1] > 0.5


def test_it_is_saved_whole(model):
    new, file = customers(9, seed=1)[0], io.BytesIO()
    nw.save(model, file)
    file.seek(0)
    for copy in nw.load(file), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(copy.explain(new), model.explain(new))
        np.testing.assert_array_equal(copy.feature_importances_, model.feature_importances_)


@both
def test_a_fit_repeats_on_any_threads_and_shows_its_progress(Model, capsys):
    frame, amount = customers(200)
    y, seen = target(Model, amount), []
    first = Model(n_jobs=1, random_state=3, verbose=True, callback=seen.append).fit(frame, y)
    assert f" {first.n_iter_}/{first.n_iter_} " in capsys.readouterr().err
    assert [step.loss for step in seen] == list(first.learner_.loss_curve_[1:])
    again, other = (Model(n_jobs=3, random_state=seed).fit(frame, y) for seed in (3, 4))
    np.testing.assert_array_equal(answer(first, frame), answer(again, frame))
    assert not np.array_equal(answer(first, frame), answer(other, frame))


@both
def test_a_row_of_weight_zero_is_as_if_it_were_not_there(Model):
    frame, amount = customers(300)
    y, counts = target(Model, amount), np.arange(300) % 3 > 0
    weighted, wanted = Model().fit(frame, y, counts), Model().fit(frame[counts], y[counts])
    np.testing.assert_array_equal(answer(weighted, frame), answer(wanted, frame))
    assert counts[weighted.explain(frame[:9]).row].all()
    rows = weighted.kneighbors(None, 2)[1]
    assert (rows[~counts] == -1).all()
    assert counts[rows[counts]].all()


@both
def test_weights_decide_between_rows_that_disagree(Model):
    X = np.random.default_rng(0).normal(size=(600, 2))
    is_heavy = np.arange(600) % 2 == 0
    y = (np.where(is_heavy, X[:, 0], X[:, 1]) > 0) * 1
    model = Model().fit(X, y, np.where(is_heavy, 1e12, 1e10))
    assert model.feature_importances_[0] > 0.9
    assert ((model.predict(X + 0.01) > 0.5) == (X[:, 0] > 0)).mean() > 0.9


def test_class_weights_find_more_of_a_rare_class():
    (frame, amount), (new, wanted) = customers(700), customers(2000, seed=1)
    frame, new = (rows[["plan", "age"]] for rows in (frame, new))
    plain, balanced, given = (
        recall_score(
            wanted > 2.5,
            nw.TableClassifier(class_weight=each).fit(frame, amount > 2.5).predict(new),
        )
        for each in (None, "balanced", {True: 12})
    )
    assert min(balanced, given) > plain + 0.3


def test_no_class_is_ruled_out_unless_it_has_no_weight():
    y = np.arange(900) % 3
    X = np.random.default_rng(0).normal(size=(900, 2)) + 20 * y[:, None]
    model = nw.TableClassifier(class_weight={1: 0}).fit(X, y)
    shares = model.predict_proba(X[:3])
    assert (shares[:, [0, 2]] > 0).all()
    assert not shares[:, 1].any()
    assert shares[0, 0] > 0.99
    lines = model.explain(X[:1])
    np.testing.assert_allclose(np.bincount(lines["target"], lines["weight"]), shares[0])


@pytest.mark.parametrize("n_columns", [2, 5])
def test_few_distinct_rows_are_looked_up(n_columns):
    X = np.random.default_rng(0).integers(2, size=(1500, n_columns))
    y = X.sum(axis=1) % 2
    assert nw.TableClassifier().fit(X, y).score(X, y) == 1


@both
@pytest.mark.parametrize("n_levels", [3, 30])
def test_all_the_copies_of_a_row_vote_by_their_weights(Model, n_levels):
    random = np.random.default_rng(0)
    levels = np.arange(n_levels).repeat(400)
    # Sorted, so that the first copies are unlike the rest.
    y = np.sort(random.random((n_levels, 400)) < np.linspace(0.1, 0.9, n_levels)[:, None]).ravel()
    weights = np.where(np.arange(len(y)) % 400 == 399, 100, 1)
    X = pd.DataFrame({"level": random.permutation(n_levels).astype(str)[levels]})
    model = Model(n_maps=2, max_iter=3, categorical=["level"]).fit(X, y * 1, weights)
    found = answer(model, X[::400]).reshape(n_levels, -1)[:, -1]
    wanted = np.bincount(levels, weights * y) / np.bincount(levels, weights)
    np.testing.assert_allclose(found, wanted, atol=0.04)
    lines = model.explain(X[:1])
    assert lines.row[0] == 399
    assert (lines.weight * lines.target).sum() == pytest.approx(found[0])
    distances, rows = model.kneighbors(None, 3)
    assert not distances.any()
    assert (rows != np.arange(len(X))[:, None]).all()


@both
def test_importances_are_measured_also_among_few_distinct_rows(Model):
    X = np.random.default_rng(0).integers(2, size=(900, 3))
    shares = Model().fit(X, X[:, 0] ^ X[:, 2]).feature_importances_
    assert shares[1] < 0.05
    assert shares[[0, 2]].min() > 0.3


def test_an_explanation_keeps_the_types_of_pandas_columns():
    frame, amount = customers(60)
    frame = frame.assign(
        plan=frame.plan.astype("category"),
        joined=frame.joined.dt.tz_localize("Europe/Oslo"),
        visits=pd.array([None, 1, 2**60 + 1] * 20, "Int64"),
    )
    lines = nw.TableRegressor(n_maps=1).fit(frame, amount).explain(frame[:1])
    for name in ("plan", "joined", "visits"):
        wanted = frame[name][lines.row].reset_index(drop=True)
        pd.testing.assert_series_equal(lines[name], wanted)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_labels_that_a_library_cannot_hold_are_explained_as_text(convert):
    frame, amount = customers(60)
    y = pd.cut(amount, 2)
    lines = nw.TableClassifier(n_maps=1).fit(frame, y).explain(convert(frame[:1]))
    assert set(narwhals.from_native(lines)["target"]) == set(map(str, y))


@pytest.mark.parametrize("listed", [{"plan"}, pd.Index(["plan"]), range(1), np.array([0])])
@pytest.mark.parametrize("class_weight", [{0: 1, 1: 3}, {np.int64(1): 3}, {True: 3.0}])
def test_parameters_of_any_kind_survive_a_file(class_weight, listed):
    (frame, amount), file = customers(30), io.BytesIO()
    options = {"class_weight": class_weight, "categorical": listed, "n_maps": 1, "max_iter": 1}
    nw.save(nw.TableClassifier(**options).fit(frame, (amount > 1) * 1), file)
    file.seek(0)
    loaded = nw.load(file)
    assert (loaded.class_weight, loaded.categorical) == (class_weight, list(listed))


@both
def test_repeated_rows_do_not_pass_for_evidence(Model):
    (frame, amount), (new, wanted) = customers(200), customers(500, seed=1)
    rows, y = np.arange(200).repeat(4), target(Model, amount)
    once, repeated = (
        Model().fit(frame.iloc[some], y[some]).score(new, target(Model, wanted))
        for some in (np.arange(200), rows)
    )
    assert repeated > once - 0.04


def test_targets_that_are_noise_give_modest_probabilities():
    y = np.random.default_rng(5).integers(2, size=1000)
    frame = customers(1000)[0]
    shares = nw.TableClassifier().fit(frame[:500], y[:500]).predict_proba(frame[500:])
    assert log_loss(y[500:], shares) < np.log(2) + 0.02


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_targets_units_do_not_matter(unit):
    frame, amount = customers(150)
    found, wanted = (nw.TableRegressor().fit(frame, amount * u).predict(frame) for u in (unit, 1))
    np.testing.assert_allclose(found / unit, wanted, rtol=1e-6)


def test_counts_with_a_long_tail_are_amounts():
    (frame, amount), (new, wanted) = customers(600), customers(500, seed=1)
    counts, wanted = (np.exp(1.5 * each + 3).astype(int) for each in (amount, wanted))
    found = nw.TableRegressor().fit(frame, counts).predict(new)
    assert np.corrcoef(np.log1p(found), np.log1p(wanted))[0, 1] > 0.85


@both
def test_a_target_that_never_varies_is_predicted(Model):
    frame = customers(50)[0]
    np.testing.assert_allclose(Model().fit(frame, np.full(50, 7)).predict(frame), 7)


def test_errors_name_their_cause_and_keep_the_last_fit(model):
    frame, amount = customers(50)
    y, before = target(type(model), amount), answer(model, frame)
    swapped = amount if isinstance(model, nw.TableClassifier) else frame.plan
    for arguments, message in [
        ((frame, y[1:]), "50 rows but y has 49"),
        ((frame, swapped), "Unknown label type"),
        ((frame, [*y[1:], None]), "row 49"),
        ((frame, y, np.zeros(50)), "weight is zero"),
        ((frame.assign(plan=1)[["plan"]], y), "No column"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
        np.testing.assert_array_equal(answer(model, frame), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"class_weight": "even"}, "'balanced'"),
        ({"class_weight": {"lo": 2}}, "names"),
        ({"class_weight": {"low": -1}}, "class_weight"),
    ],
)
def test_parameters(options, message):
    frame, amount = customers(50)
    with pytest.raises(ValueError, match=message):
        nw.TableClassifier(**options).fit(frame, target(nw.TableClassifier, amount))
