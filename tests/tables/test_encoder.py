import datetime as dt
import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.utils import estimator_checks

import nearwise as nw
from nearwise._base import memory
from nearwise._tables import cells as encodings
from nearwise._tables.table import StoredTable

N = 200
WORDS = ["red", "old", "fast", "car", "bus", "van", "with", "roof", "door", "seat"]


def mixed_frame():
    rng = np.random.default_rng(0)
    seconds = pd.to_timedelta(rng.integers(0, 4e7, N), unit="s")
    frame = pd.DataFrame(
        {
            "amount": rng.normal(size=N),
            "count": pd.array(rng.poisson(3, N), "Int64"),
            "city": rng.choice(["Oslo", "Rome", "Lima"], N),
            "grade": pd.Categorical(rng.choice([1, 2, 30], N)),
            "flag": pd.array(rng.random(N) < 0.5, "boolean"),
            "when": (pd.Timestamp("2021-01-01", tz="UTC") + seconds).tz_convert("Europe/Oslo"),
            "wait": seconds,
            "note": [" ".join(rng.choice(WORDS, 5)) for _ in range(N)],
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1).assign(same=1.0, empty=None)


FRAME = mixed_frame()
FITTED = nw.TableEncoder().fit(FRAME)
CLEAN = FITTED.transform(FRAME)


def encoded(cells, new=None, **parameters):
    """One column's outputs by name, for its own cells or for new ones."""
    encoder = nw.TableEncoder(**parameters).fit(pd.DataFrame({"c": cells}))
    outputs = encoder.transform(pd.DataFrame({"c": cells if new is None else new}))
    return dict(zip(encoder.get_feature_names_out(), outputs.T.tolist(), strict=True))


@estimator_checks.parametrize_with_checks([nw.TableEncoder()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
    ],
)
def test_scikit_learns_checks_of_output(check):
    check("TableEncoder", nw.TableEncoder())


def test_what_a_fit_reports():
    kinds = ["number"] * 2 + ["category"] * 3 + ["date", "number", "text", "ignored", "ignored"]
    assert FITTED.kinds_.tolist() == kinds
    assert CLEAN.dtype == np.float32
    assert CLEAN.flags.c_contiguous
    assert np.isfinite(CLEAN).all()
    names, sources = FITTED.get_feature_names_out(), FRAME.columns[FITTED.output_columns_]
    assert all(name.startswith(source) for name, source in zip(names, sources, strict=True))
    framed = nw.TableEncoder().set_output(transform="polars").fit_transform(FRAME)
    assert framed.columns == names.tolist()
    assert_array_equal(framed.to_numpy(), CLEAN)


def test_a_number_gives_a_clipped_z_score_and_bins():
    outputs = encoded(np.arange(9.0), [4, 5, np.nan, np.inf, -1e308], n_bins=2)
    z = 1.349 / 4
    assert_allclose(outputs.pop("c"), [0, z / np.sqrt(1 + z * z / 9), 0, 3, -3], rtol=1e-6)
    assert outputs == {"c_bin1": [1, 1, 1, 1, 0], "c_bin2": [0, 0.25, 0, 1, 0]}


def test_few_values_give_few_outputs():
    assert encoded([3, 7, 7]) == {"c": [0, 1, 1]}
    assert encoded([3, 7, 7, np.nan]) == {"c": [0, 1, 1, 1], "c_missing": [0, 0, 0, 1]}
    assert encoded([3, np.nan]) == {"c_missing": [0, 1]}
    assert list(encoded(np.arange(9), n_bins=0)) == ["c"]


def test_a_column_of_mostly_zeros_keeps_its_scale_and_some_bins():
    outputs = encoded(np.r_[np.zeros(950), 1000 * np.arange(1, 51)], [0, 25_000])
    assert_allclose(outputs.pop("c"), [0, 0.9**0.5], rtol=1e-6)
    assert list(outputs.values()) == [[0, 1]] * 3 + [[0, 0]] * 2


@pytest.mark.parametrize("cells", [[-1.7e308, 0, 1.7e308], [0, 5e-324, 1e-323], [1, 2, 3, np.inf]])
def test_extreme_numbers_give_finite_outputs(cells):
    assert np.abs(list(encoded(cells, [*cells, -np.inf, 1e300]).values())).max() <= 3


def test_categories():
    cells, new = ["b", "b", "a", "a", "c", "d", None], ["a", "d", "new", pd.NA]
    assert encoded(cells, new, max_categories=2) == {
        "c=a": [1, 0, 0, 0],
        "c=b": [0, 0, 0, 0],
        "c_other": [0, 1, 1, 0],
        "c_missing": [0, 0, 0, 1],
    }
    assert encoded(["no", "yes"], ["yes", "no", "new", None]) == {"c=yes": [1, 0, 0.5, 0.5]}
    assert list(encoded(pd.Categorical(list("abc"), list("zcba")))) == ["c=a", "c=b", "c=c"]


@pytest.mark.parametrize("listed", ["c", 0])
def test_listed_columns_are_categories(listed):
    outputs = encoded([1, 2, 30], [30.0, 1.5], categorical=[listed])
    assert outputs == {"c=1": [0, 0], "c=2": [0, 0], "c=30": [1, 0]}


@pytest.mark.parametrize("new", [[1, 0], [1.0, 0.0], ["true", "false"], np.array([True, 0], "O")])
def test_a_boolean_in_another_type(new):
    assert encoded([True, False], new) == {"c=True": [1, 0]}


def test_dates_follow_the_clocks_of_the_training_zone():
    noons = pd.date_range("2021-03-20 12:00", periods=20, freq="D", tz="Europe/Oslo")
    outputs = encoded(noons, noons.tz_convert("Asia/Tokyo"), n_bins=0)
    assert list(outputs) == ["c", "c_week_sin", "c_week_cos", "c_year_sin", "c_year_cos"]
    assert outputs["c_week_sin"][:7] == outputs["c_week_sin"][7:14]
    hours = pd.date_range("2021-03-27", periods=72, freq="h", tz="Europe/Oslo")
    assert_allclose(encoded(hours)["c_day_cos"], np.cos(hours.hour * np.pi / 12), atol=1e-7)


@pytest.mark.parametrize("year", [1931, 2200])
def test_clocks_are_followed_long_before_and_after_1970(year):
    hours = pd.date_range(f"{year}-01-10", periods=48, freq="h", tz="Europe/Oslo")
    assert_allclose(encoded(hours)["c_day_cos"], np.cos(hours.hour * np.pi / 12), atol=1e-7)


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ"])
def test_iso_text_is_read_as_dates(form):
    dates = pd.Series(pd.date_range("1969-12-01", periods=40, freq="31h")).shift()
    assert encoded(dates.dt.strftime(form)) == encoded(dates)


def test_free_text_gives_its_words():
    texts = [f"the {WORDS[i % 3]} item{i} here" for i in range(30)]
    outputs = encoded(texts, ["Red, and OLD!", None])
    assert outputs == {"c_has_fast": [0, 0], "c_has_old": [1, 0], "c_has_red": [1, 0]}


@pytest.mark.parametrize("dtype", [object, "category"])
def test_an_identifier_is_ignored(dtype):
    frame = FRAME.assign(key=pd.Series([f"id{i}" for i in range(N)], dtype=dtype))
    with pytest.warns(UserWarning, match="'key'.*ignored"):
        assert_array_equal(nw.TableEncoder().fit_transform(frame), CLEAN)
    assert nw.TableEncoder(categorical=["key"]).fit(frame).kinds_[-1] == "category"


def test_weights_are_repeated_rows():
    # With few zeros, so that over 128 notes are left and their repeats are still free text.
    weights = np.random.default_rng(1).choice(4, N, p=[0.1, 0.3, 0.3, 0.3])
    repeated = FRAME.loc[FRAME.index.repeat(weights)].sample(frac=1, random_state=0)
    expected = nw.TableEncoder(max_categories=2).fit(repeated).transform(FRAME)
    for scale in (1, 0.1, 1e-200, 1e307):
        outputs = nw.TableEncoder(max_categories=2).fit_transform(FRAME, None, scale * weights)
        assert_array_equal(outputs, expected)


def test_a_row_of_weight_zero_does_not_decide_a_kind():
    rows = [[1, "a"], [2, "b"], [4, "c"], ["oops", None]]
    encoder = nw.TableEncoder().fit(rows, sample_weight=[1, 1, 1, 0])
    assert_array_equal(encoder.transform(rows[:3]), nw.TableEncoder().fit_transform(rows[:3]))


FORMS = {
    "polars": lambda: pl.from_pandas(FRAME.astype({"grade": "Int64", "city": "category"})),
    "arrow": lambda: pa.concat_tables([pa.table(FRAME)[:50], pa.table(FRAME)[50:]]),
    "arrow in pandas": lambda: pa.table(FRAME).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda: FRAME.astype(object),
    "floats": lambda: FRAME.astype({"grade": float, "count": float, "flag": float}),
    "stored": lambda: StoredTable.of(FRAME),
    "units": lambda: FRAME.assign(
        when=FRAME.when.dt.as_unit("s"), wait=FRAME.wait.dt.as_unit("ns")
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_another_form_gives_the_same_numbers(form):
    table = FORMS[form]()
    assert_array_equal(FITTED.transform(table), CLEAN)
    assert_array_equal(nw.TableEncoder(categorical=["grade", "flag"]).fit_transform(table), CLEAN)


def test_columns_are_matched_by_name():
    lists = [[1]] * N
    assert_array_equal(FITTED.transform(FRAME.iloc[:, ::-1].assign(more=lists, same=lists)), CLEAN)
    assert_array_equal(FITTED.transform(FRAME.drop(columns=["same", "empty"])), CLEAN)
    with pytest.raises(ValueError, match=r"lacks 1 .*'city'"):
        FITTED.transform(FRAME.drop(columns="city"))
    with pytest.raises(ValueError, match="Several columns are named 'city'"):
        FITTED.transform(pd.concat([FRAME, FRAME.city], axis=1))
    with pytest.warns(UserWarning, match="order of the fit"):
        assert_array_equal(FITTED.transform(FRAME.to_numpy().tolist()), CLEAN)
    numbered = FRAME.set_axis(range(10), axis=1)
    assert_array_equal(nw.TableEncoder().fit(numbered).transform(numbered.iloc[:, ::-1]), CLEAN)


def test_a_row_alone_and_rows_in_blocks(monkeypatch):
    for at in range(8):
        row = pd.DataFrame([FRAME.iloc[at].to_dict()])
        assert_array_equal(FITTED.transform(row)[0], CLEAN[at])
    monkeypatch.setattr(encodings, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(encodings, "_MIN_BLOCK_ROWS", 64)
    assert_array_equal(FITTED.transform(FRAME), CLEAN)


def test_null_columns_of_any_type_are_missing():
    expected = FITTED.transform(FRAME[:1].reindex([-1]))
    flags = [name.endswith("_missing") for name in FITTED.get_feature_names_out()]
    assert (expected[0, flags] == 1).all()
    names = list(FRAME)
    for dtype in (pl.Null, pl.String, pl.Int8, pl.Boolean, pl.Date, pl.Time, pl.Categorical):
        frame = pl.DataFrame({name: pl.Series([None], dtype=dtype) for name in names})
        assert_array_equal(FITTED.transform(frame), expected)
        assert_array_equal(FITTED.transform(frame.to_arrow()), expected)
    for dtype in (object, float, "Int64", "string", "category", "M8[ns]"):
        frame = pd.DataFrame({name: pd.Series([None], dtype=dtype) for name in names})
        assert_array_equal(FITTED.transform(frame), expected)


@pytest.mark.parametrize(
    "cells",
    [
        [dt.time(1), dt.time(2, 30), dt.time(23), None],
        [dt.date(2020, 1, 1), dt.date(2021, 5, 2), dt.date(1900, 1, 1), None],
        [dt.timedelta(1), dt.timedelta(seconds=5), dt.timedelta(-3), None],
        [Decimal("1.5"), Decimal("2.5"), Decimal("7.0"), None],
        [b"a", b"b", b"c", None],
    ],
)
def test_rarer_types_agree_across_libraries(cells):
    expected = nw.TableEncoder().fit_transform([[cell] for cell in cells])
    assert expected.shape[1] >= 4
    for library in (pd.DataFrame, pl.DataFrame, pa.table):
        assert_array_equal(nw.TableEncoder().fit_transform(library({"c": cells})), expected)


def test_masked_cells_are_missing():
    masked = np.ma.masked_equal([[1, 5], [2, 9], [9, 6], [4, 7]], 9)
    expected = nw.TableEncoder().fit_transform(masked.astype(float).filled(np.nan))
    assert_array_equal(nw.TableEncoder().fit_transform(masked), expected)
    assert_array_equal(nw.TableEncoder().fit_transform(list(masked)), expected)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("cells", [[[1], [2, 3]], [{"a": 1}, None]])
def test_nested_columns_are_refused(library, cells):
    with pytest.raises(ValueError, match="'tags' holds lists or records"):
        nw.TableEncoder().fit(library({"x": [1, 2], "tags": cells}))


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({}, [[1, None], [1, None]], "No column of X can be encoded"),
        ({}, [[1, 2], [3]], "differ in length"),
        ({}, csr_array(np.eye(2)), "sparse"),
        ({}, pd.DataFrame(index=[0, 1]), "no columns"),
        ({"n_bins": -1}, FRAME, "n_bins"),
        ({"max_categories": 0}, FRAME, "max_categories"),
        ({"categorical": "city"}, FRAME, "must be a list"),
        ({"categorical": ["town"]}, FRAME, "'town'"),
        ({"categorical": [True]}, FRAME, "True"),
    ],
)
def test_a_refused_fit_changes_nothing(parameters, X, message):
    encoder = pickle.loads(pickle.dumps(FITTED)).set_params(**parameters)
    with pytest.raises((TypeError, ValueError), match=message):
        encoder.fit(X)
    assert_array_equal(encoder.transform(FRAME), CLEAN)


def test_a_column_of_another_measure_is_refused():
    with pytest.raises(ValueError, match="'when' holds numbers, but held dates"):
        FITTED.transform(FRAME.assign(when=1))


def test_an_output_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "_SMALL", 0)
    monkeypatch.setattr(memory, "memory_limit", lambda: (100, "this machine has"))
    with pytest.raises(ValueError, match="Lower n_bins"):
        FITTED.transform(FRAME)


def reloaded(model):
    file = io.BytesIO()
    nw.save(model, file)
    file.seek(0)
    return nw.load(file)


def test_saving():
    loaded = reloaded(FITTED)
    assert_array_equal(loaded.transform(FRAME), CLEAN)
    assert_array_equal(loaded.get_feature_names_out(), FITTED.get_feature_names_out())


@pytest.mark.parametrize(
    ("at", "field", "value"),
    [
        (0, "edges", np.array([1.0, 1.0])),
        (0, "scale", 0.0),
        (0, "measure", "weight"),
        (2, "frequent", [["a"]]),
        (5, "cycles", ["month"]),
        (5, "zone", "Nowhere/Land"),
        (7, "words", []),
        (7, "words", ["a", "a"]),
        (None, "_names", ["a"]),
        (None, "_encodings", [1] * 10),
    ],
)
def test_damaged_state_is_refused(at, field, value):
    encoder = pickle.loads(pickle.dumps(FITTED))
    setattr(encoder if at is None else encoder._encodings[at], field, value)
    with pytest.raises(ValueError, match="damaged"):
        reloaded(encoder)
