"""Dates and durations are read in microseconds, whatever holds them."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nearwise._base.arrays import check_points, split_pairs
from nearwise._base.frames import read_objects

DAY = 86_400e6
DATES = np.array(["1970-01-03", "NaT", "1969-12-31"], "M8[D]")
HOLDERS = {
    "array": lambda values: values[:, None],
    "list": lambda values: [[value] for value in values],
    "objects": lambda values: np.array([[value] for value in values], object),
    "pandas": lambda values: pd.DataFrame({"t": values}),
    "pandas objects": lambda values: pd.DataFrame({"t": values}).astype(object),
    "polars": lambda values: pl.DataFrame({"t": values}),
    "Arrow": lambda values: pa.table({"t": values}),
}


def read(X):
    return check_points(X, scan=False)[:, 0]


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("dtype", ["M8[D]", "M8[ms]", "M8[us]", "M8[ns]", "m8[ms]", "m8[ns]"])
def test_any_unit_gives_the_same_numbers(hold, dtype):
    X = hold((DATES if dtype[0] == "M" else DATES.view("m8[D]")).astype(dtype))
    np.testing.assert_array_equal(read(X), [2 * DAY, np.nan, -DAY])
    with pytest.raises(ValueError, match="NaN at row 1"):
        check_points(X)


def test_a_time_zone_does_not_move_an_instant():
    instants = pd.DatetimeIndex(DATES.astype("M8[ns]"), tz="UTC")
    frame = pd.DataFrame({"t": instants.tz_convert("Asia/Tokyo"), "x": 1.0})
    for X in (frame, frame.to_numpy(), pa.table(frame), pl.from_arrow(pa.table(frame))):
        np.testing.assert_array_equal(read(X), [2 * DAY, np.nan, -DAY])


def test_fine_and_coarse_units_lose_nothing():
    instants = np.datetime64("2031-05-06", "us") + np.arange(1000)[:, None]
    np.testing.assert_array_equal(read(instants.astype("M8[ns]")), instants.view("i8")[:, 0])
    assert read(np.array([[1500], [-250]], "m8[ns]")).tolist() == [1.5, -0.25]
    assert read(np.array([["1970-03"]], "M8[M]")) == 59 * DAY


def test_pythons_own_dates_and_times():
    row = [dt.date(1970, 1, 2), dt.datetime(1970, 1, 1, 12), dt.timedelta(days=3), 7]
    assert check_points([row]).tolist() == [[DAY, DAY / 2, 3 * DAY, 7]]
    assert read(pl.DataFrame({"t": [dt.time(0, 0, 2)]})) == 2e9


def test_an_integer_beside_a_duration_is_no_duration():
    row = [np.timedelta64(2, "s"), 7]
    assert check_points([row]).tolist() == [[2e6, 7]]
    assert check_points(split_pairs([(row, row)], "pairs")[1]).tolist() == [[2e6, 7]]
    assert check_points([np.array([3000], "m8[ns]")]).tolist() == [[3]]


LATE = [dt.datetime(9999, 1, 1), pd.Timestamp("2020-01-01").as_unit("ns")]


@pytest.mark.parametrize(
    "values", [LATE, [dt.timedelta.max], [dt.time(3, tzinfo=dt.timezone(dt.timedelta(hours=2)))]]
)
def test_a_frame_of_objects_is_read_as_its_array_is(values):
    frame = pd.DataFrame({"t": pd.Series(values, dtype=object)})
    np.testing.assert_array_equal(check_points(frame), check_points(frame.to_numpy()))


def test_a_late_date_is_not_wrapped_round_into_nanoseconds():
    assert read_objects(LATE).values.tolist() == LATE
