"""Cells and headers as people type them give the clean table's numbers, or a clear error."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearwise as nw

RANDOM = np.random.default_rng(0)
AMOUNTS = np.r_[RANDOM.integers(-300_000, 500_000_000, 60), 5, -1250, 123_400] / 100
MINUTES = pd.to_timedelta(RANDOM.integers(2_000_000, size=60), "min")
TIMES = pd.Series(pd.Timestamp("2019-03-01") + MINUTES)
DAYS = TIMES.dt.normalize()


def frame(cells):
    return pd.DataFrame({"c": list(cells)})


def fitted(cells, **parameters):
    return nw.TableEncoder(**parameters).fit(frame(cells))


def reloaded(model):
    nw.save(model, file := io.BytesIO())
    return nw.load(io.BytesIO(file.getvalue()))


def assert_same_table(clean, typed):
    """Whichever of the two is the training table, and also from a file and a row at a time."""
    wanted = fitted(clean).transform(frame(clean))
    for training, later in (typed, typed), (clean, typed), (typed, clean):
        assert_allclose(reloaded(fitted(training)).transform(frame(later)), wanted, atol=1e-6)
    encoder = fitted(typed)
    alone = [encoder.transform([{"c": cell}])[0] for cell in typed]
    assert_allclose(alone, wanted, atol=1e-6)


def marks(text, group, point):
    return text.translate(str.maketrans({",": group, ".": point}))


NUMBERS = {
    "plain": lambda x: f" {x} ",
    "exponent": lambda x: f"{x:.10E}",
    "dollars": lambda x: f"${x:,.2f}",
    "sign first": lambda x: f"{'-' * int(x < 0)}£{abs(x):,.2f}",
    "accounts": lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f}",
    "sign last": lambda x: f"{abs(x)}{'-' * int(x < 0)}",
    "minus sign": lambda x: f"{x}".replace("-", "\u2212"),
    "currency code": lambda x: f"CHF {marks(f'{x:,.2f}', chr(39), '.')}",
    "decimal comma": lambda x: marks(f"{x}", "", ","),
    "German": lambda x: marks(f"{x:,.2f} €", ".", ","),
    "French": lambda x: marks(f"{x:,.2f}", "\u202f", ","),
    "unit": lambda x: f"{x} m²",
    "wide digits": lambda x: f"{x}".translate({ord("0") + d: 0xFF10 + d for d in range(10)}),
}


@pytest.mark.parametrize("style", NUMBERS)
def test_numbers(style):
    assert_same_table(AMOUNTS, list(map(NUMBERS[style], AMOUNTS)))


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["$950", "$1,200", "$45,000"], [950, 1200, 45_000]),
        (["950 €", "1.200 €", "45.000 €"], [950, 1200, 45_000]),
        (["950", "1.250", "45.125"], [950, 1.25, 45.125]),
        (["950", "1,200", "12,34,567"], [950, 1200, 1_234_567]),
        (["1 year", "2 years", "30 Years"], [1, 2, 30]),
        (["CHF 20.-", "CHF 20.50", "CHF 7.-"], [20, 20.5, 7]),
        (["$3.093", "$3", "$2.899"], [3.093, 3, 2.899]),
        (["1,5", 2.5, "7"], [1.5, 2.5, 7]),
    ],
)
def test_the_column_decides_what_a_mark_means(texts, numbers):
    wanted = fitted(numbers).transform(frame(numbers))
    assert_array_equal(fitted(texts).transform(frame(numbers)), wanted)


def test_a_later_spelling_that_is_open_is_settled_by_the_training_range_or_refused():
    thousands, shares = fitted([900.0, 5000, 80_000]), fitted([0.05, 0.2, 0.9])
    percents = fitted(["5%", "20%", "90%"])
    for encoder, later, clean in [
        (thousands, "1,200", 1200),
        (shares, "12%", 0.12),
        (percents, 0.12, "12%"),
        (percents, 12, "12%"),
    ]:
        assert_allclose(encoder.transform(frame([later])), encoder.transform(frame([clean])))
    for encoder, later in (fitted([1.0, 50, 80_000]), "1,200"), (thousands, "45k"):
        with pytest.raises(ValueError, match="'c' can be read in two ways"):
            encoder.transform(frame([later]))


def test_another_unit_is_never_taken_for_the_first():
    kilograms = [f"{at} kg" for at in range(1, 30)]
    with pytest.raises(ValueError, match=r"'c' held numbers in 'kg'.*'1 lb'"):
        fitted(kilograms).transform(frame(f"{at} lb" for at in range(1, 9)))
    with pytest.warns(UserWarning, match="'c'.*as missing: '5 lb'"):
        fitted(kilograms).transform(frame(["5 lb"]))
    with pytest.warns(UserWarning, match="'c' holds numbers in more than one format or unit"):
        assert fitted((kilograms + [f"{at}00 g" for at in range(1, 9)]) * 2).kinds_ == ["category"]


@pytest.mark.parametrize(
    "texts",
    [
        ["B1", "B2", "B30"],
        ["1", "2", "3 or more"],
        ["007", "010", "312"],
        ["2", "3", "3+"],
        ["1.2.10", "1.3.10", "2.1.12"],
    ],
)
def test_codes_with_digits_are_categories(texts):
    assert fitted(texts * 3).kinds_ == ["category"]


def test_words_among_numbers_stay_apart_and_blanks_are_missing():
    floors = [*map(str, range(9)), *["basement", "Penthouse"] * 2, "n/a"]
    encoder = reloaded(fitted(floors))
    assert encoder.get_feature_names_out()[-3:].tolist() == [
        "c_missing",
        "c=basement",
        "c=penthouse",
    ]
    found = encoder.transform(frame(["3", "BASEMENT", "penthouse", " - ", None]))[:, -3:]
    assert found.tolist() == [[0, 0, 0], [1, 1, 0], [1, 0, 1], [1, 0, 0], [1, 0, 0]]
    with pytest.warns(UserWarning, match=r"'c'.*as missing: 'attic'"):
        assert encoder.transform(frame(["attic"]))[0, -3:].tolist() == [1, 0, 0]
    with pytest.warns(UserWarning, match=r"'c'.*as missing: 'about 4'") as caught:
        nw.TableEncoder().fit_transform(frame([*map(str, range(20)), "about 4"]))
    assert len(caught) == 1


@pytest.mark.parametrize("long", ["1" + " " * 500_000 + "x", "1," * 250_000, "1/" * 250_000])
def test_a_long_cell_is_no_amount(long):
    # With a quadratic pattern this would take hours.
    with pytest.warns(UserWarning, match="'c'.*as missing"):
        assert fitted([*map(str, range(20)), long]).kinds_ == ["number"]


@pytest.mark.parametrize(
    "form",
    ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y", "%Y%m%d"],
)
def test_dates(form):
    assert_same_table(DAYS, DAYS.dt.strftime(form))


@pytest.mark.parametrize(
    "form", ["%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M", "%Y-%m-%d %H:%M:%S UTC", "%a %b %d %H:%M:%S %Y"]
)
def test_dates_with_times(form):
    assert_same_table(TIMES, TIMES.dt.strftime(form))


@pytest.mark.parametrize("form", ["%H:%M", "%H:%M:%S", "%I:%M %p"])
def test_times_of_day(form):
    assert_same_table(TIMES.dt.time, TIMES.dt.strftime(form))


def test_whole_numbers_that_all_spell_dates():
    digits = DAYS.dt.strftime("%Y%m%d").astype(int)
    assert_same_table(DAYS.shift(), digits.shift())
    later = fitted(digits).transform(frame([digits[0], 0, 9999_12_31]))
    assert_array_equal(later, fitted(DAYS).transform(frame([DAYS[0], None, None])))
    assert fitted([0] * 400 + [*digits]).kinds_ == ["date"]
    assert fitted([*digits, 20_201_301]).kinds_ == ["number"]


def test_birth_years_of_two_digits_stay_in_their_century():
    born = pd.Series(pd.date_range("1940-01-20", "2005-12-31", periods=50)).dt.normalize()
    assert_same_table(born, born.dt.strftime("%d/%m/%y"))


def test_dates_whose_order_is_open_are_refused_unless_training_showed_it():
    early = ["01/02/2021", "03/04/2021", "05/04/2021"]
    for call in lambda: fitted(early), lambda: fitted(DAYS).transform(frame(early)):
        with pytest.raises(ValueError, match=r"'c'.*whether the day or the month"):
            call()
    assert fitted(early, categorical=["c"]).kinds_ == ["category"]
    encoder = fitted(DAYS.dt.strftime("%d/%m/%Y"))
    wanted = encoder.transform(frame(DAYS))
    assert_array_equal(encoder.transform(frame(DAYS.dt.strftime("%m/%d/%Y"))), wanted)


def test_one_odd_date_does_not_swap_the_days_and_months_of_the_rest():
    encoder = fitted(DAYS.dt.strftime("%m/%d/%Y"))
    with pytest.raises(ValueError, match=r"'c'.*'13/01/2022' do not fit"):
        encoder.transform(frame(["03/04/2022", "05/11/2022", "13/01/2022"]))


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%Y年%m月"])
def test_the_starts_of_months(form):
    months = pd.Series(pd.date_range("2021-01-01", periods=30, freq="MS"))
    typed = [
        form.replace("%Y", str(it.year)).replace("%m", str(it.month)).replace("%d", "01")
        for it in months
    ]
    assert_array_equal(
        fitted(typed).transform(frame(typed)), fitted(months).transform(frame(months))
    )


def test_times_with_a_zone_and_without_are_not_mixed():
    local = TIMES.dt.tz_localize("Etc/GMT+5")
    for zoned in local, local.astype(str), local.dt.strftime("%d %b %Y %H:%M GMT%z"):
        assert_same_table(local, zoned)
        for training, later in (TIMES, zoned), (zoned, TIMES):
            with pytest.raises(ValueError, match=r"'c' has .*zone"):
                fitted(training).transform(frame(later))


@pytest.mark.parametrize("max_categories", [1, 128])
@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        (["basic", "plus", "pro"], [" BASIC", "Plus. ", "ｐｒｏ"]),
        (["café", "new york", "thé"], ["cafe\u0301", "New\u00a0 York", "the"]),
        (["02115", "10001", "K1A"], [2115, "10001.0", "k1a"]),
        ([False, True, None], ["No", "yes", None]),
    ],
)
def test_categories(clean, typed, max_categories):
    encoder = fitted(clean * 20, max_categories=max_categories)
    # Many rows, so that a value that was not matched would be named.
    for later, wanted in zip(typed[:2], encoder.transform(frame(clean)), strict=False):
        assert_array_equal(encoder.transform(frame([later] * 40))[0], wanted)
    assert_array_equal(encoder.transform(frame(typed)), encoder.transform(frame(clean)))


def test_spellings_in_training_are_one_value_unless_they_are_short_codes():
    names = fitted(
        ["Oslo", "Oslo", "oslo ", "Rome", "Rome", "ROME", "Lima"]
    ).get_feature_names_out()
    assert names.tolist() == ["c=Lima", "c=Oslo", "c=Rome"]
    for codes in ["AA", "Aa", "aa"], ["Hùng", "Hưng", "Hung"], ["aBc", "abC", "abc"]:
        found = fitted(codes * 5).transform(frame(code + " " for code in codes))
        assert_array_equal(found @ found.T, np.eye(3))


@pytest.mark.parametrize("later", [None, "other"])
@pytest.mark.parametrize("training", [["a", "b"], ["a", "b", None]])
def test_a_column_without_a_known_cell_is_named(training, later):
    encoder = fitted(training * 10)
    encoder.transform(frame([later] * 3))
    with pytest.warns(UserWarning, match="'c' has no cell like"):
        encoder.transform(frame([later] * 40))


TABLE = pd.DataFrame(
    {"unit_price": AMOUNTS[:60], "Café": list("abc") * 20, 2010: np.arange(60) % 7}
)


def test_headers():
    encoder = nw.TableEncoder().fit(TABLE)
    later = TABLE.set_axis(["\ufeffUnit Price ", "CAFE\u0301", "2010"], axis=1).iloc[:, ::-1]
    assert_array_equal(encoder.transform(later), encoder.transform(TABLE))
    with pytest.raises(ValueError, match=r"lacks 1 .*'unit_price'"):
        encoder.transform(TABLE.rename(columns={"unit_price": "cost"}))
    both = pd.DataFrame({"a": AMOUNTS, "A": -AMOUNTS})
    with pytest.raises(ValueError, match=r"lacks 1 .*'A'"):
        nw.TableEncoder().fit(both).transform(both[["a"]])


def test_records_and_dask_frames_are_tables():
    import dask.dataframe as dd

    table = TABLE.rename(columns=str).iloc[np.arange(70_000) % 60].reset_index(drop=True)
    table.loc[100:, "unit_price"] = np.nan
    encoder = nw.TableEncoder().fit(table)
    # The later records leave the price out.
    records = [{k: v for k, v in row.items() if v == v} for row in table.to_dict("records")]
    wanted = encoder.transform(table)
    for other in records, dd.from_pandas(table.iloc[:, ::-1], 2):
        assert_array_equal(encoder.transform(other), wanted)
    assert_array_equal(nw.TableEncoder().fit_transform(records), wanted)
    shouted = {key.upper(): cell for key, cell in records[1].items()}
    assert_array_equal(encoder.transform([records[0], shouted]), wanted[:2])
    assert_array_equal(encoder.transform(records[-1:]), wanted[-1:])
    with pytest.raises(TypeError, match="list with a dict for each row"):
        encoder.transform(records[0])


def test_a_polars_column_may_be_named_like_a_pattern():
    assert nw.TableEncoder().fit(pl.DataFrame({"^a$": [1.0, 2, None]})).kinds_ == ["number"]


@pytest.mark.parametrize(
    ("name", "cells", "is_ignored"),
    [
        ("n", np.arange(500, 800, 2), True),
        ("Unnamed: 0", RANDOM.permutation(300)[:150], True),
        ("orderId", RANDOM.choice(10**9, 150, replace=False), True),
        ("rank", RANDOM.permutation(150), False),
        ("day", np.arange(150), False),
        ("price_index", RANDOM.permutation(150), False),
        ("id", np.arange(150).astype(str), True),
        ("year", np.arange(1870, 2020), False),
        ("price", np.sort(RANDOM.choice(10**6, 150, replace=False)), False),
        ("shop_id", np.arange(150) // 2, False),
    ],
)
def test_row_numbers(name, cells, is_ignored, recwarn):
    kinds = nw.TableEncoder().fit(pd.DataFrame({name: cells, "x": np.arange(150.0)})).kinds_
    assert kinds.tolist() == ["ignored" if is_ignored else "number", "number"]
    assert len(recwarn) == is_ignored
