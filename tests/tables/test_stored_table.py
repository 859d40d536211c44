import datetime as dt
import io
import pickle
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from nearwise._storage.archive import Archive, write_archive
from nearwise._storage.decoding import _decode
from nearwise._storage.encoding import Encoder
from nearwise._tables.table import StoredTable

OSLO = ZoneInfo("Europe/Oslo")
CELLS = {
    "large": [2**60 + 1, None, 3],
    "small": pa.array([1, 2, 3], pa.int8()),
    "single": pa.array([1.5, None, 2.5], pa.float32()),
    "flag": [True, None, False],
    "text": ["b", None, "a"],
    "category": pa.array(["x", None, "y"]).dictionary_encode(),
    "when": [dt.datetime(2021, 6, 1, 12, tzinfo=OSLO), None, dt.datetime(2021, 1, 1, tzinfo=OSLO)],
    "wait": [dt.timedelta(1), None, dt.timedelta(seconds=1)],
    "time": [dt.time(1, 2), None, dt.time(23)],
}
ARROW = pa.table(CELLS)
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
FRAMES = {
    "pandas": ARROW.to_pandas(types_mapper=NULLABLE.get),
    "polars": pl.from_arrow(ARROW),
    "pyarrow": ARROW,
}


def cells_of(series):
    return [None if pd.isna(cell) else cell for cell in series.to_list()]


def reloaded(table):
    encoder, file = Encoder(), io.BytesIO()
    write_archive(file, encoder.encode(table, "table"), encoder.arrays)
    file.seek(0)
    with Archive.opened(file) as archive:
        return _decode(archive.model, archive)


@pytest.mark.parametrize("source", FRAMES)
@pytest.mark.parametrize("target", FRAMES)
def test_rows_come_back_as_they_were_given(source, target):
    table = pickle.loads(pickle.dumps(reloaded(StoredTable.of(FRAMES[source]))))
    expected = nw.from_native(FRAMES[target])
    for rows in ([2, 1, 0, 2], [1]):
        taken = table.take(np.array(rows), expected.implementation)
        assert list(taken) == list(CELLS)
        for name, series in taken.items():
            assert cells_of(series) == cells_of(expected[name][rows])
            if len(rows) > 1:
                assert series.dtype == expected[name].dtype


def test_an_array_is_copied_and_comes_back_as_arrays():
    X = np.arange(6, dtype=np.int16).reshape(3, 2)
    table = StoredTable.of(X)
    X[:] = 0
    taken = table.take(np.array([2, 0]), None)
    assert {name: cells.tolist() for name, cells in taken.items()} == {"x0": [4, 0], "x1": [5, 1]}
    assert taken["x0"].dtype == np.int16


@pytest.mark.parametrize("dtype", [">f8", np.longdouble])
def test_numbers_that_arrow_lacks(dtype):
    table = StoredTable.of(np.array([[1.5], [2]], dtype))
    assert table.take(np.arange(2), nw.Implementation.PYARROW)["x0"].to_list() == [1.5, 2]


def test_missing_cells_among_objects():
    rows = [[1, "a", 0.5, None, dt.date(2020, 1, 2)], [None, 2, None, None, None]]
    table = reloaded(StoredTable.of(rows))
    taken = table.take(np.arange(2), None)
    assert taken["x0"].tolist() == [1, None]
    assert taken["x1"].tolist() == ["a", 2]
    assert_array_equal(taken["x2"], [0.5, np.nan])
    assert taken["x3"].tolist() == [None, None]
    assert taken["x4"].tolist() == [dt.date(2020, 1, 2), None]
    for backend in (nw.Implementation.POLARS, nw.Implementation.PYARROW):
        taken = table.take(np.arange(2), backend)
        assert taken["x1"].to_list() == ["a", "2"]
        assert taken["x3"].to_list() == [None, None]
        assert taken["x4"].dtype == nw.Date


def test_repeated_names_are_told_apart():
    table = StoredTable.of(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    assert list(table.take(np.array([0]), nw.Implementation.PANDAS)) == ["a", "a_"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("codes", np.array([0, 1, 2])),
        ("codes", np.array([0])),
        ("kind", "date"),
        ("values", np.array([None, "a"])),
    ],
)
def test_damaged_state_is_refused(field, value):
    table = StoredTable.of(ARROW.select(["text"]))
    setattr(table.columns[0], field, value)
    with pytest.raises(ValueError, match="out of range"):
        reloaded(table)
