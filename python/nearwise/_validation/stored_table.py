"""A copy of a table that can be saved, and gives its rows back in any frame library."""

import datetime as dt
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from nearwise._typing import Array, Table
from nearwise._validation.column import Column
from nearwise._validation.state import Field, saved
from nearwise._validation.tables import Columns, InputTable, without_repeats
from nearwise._validation.zones import find_zone


def _values(column: Column) -> Array:
    if column.kind != "time":
        return column.values
    since_midnight = column.values.astype("m8[us]").tolist()
    return np.array([(dt.datetime.min + each).time() for each in since_midnight], object)


def _to_numpy(column: Column) -> Array:
    """A missing cell is NaN or NaT where the type has one, and else None among objects."""
    values, codes = _values(column), column.codes
    if codes is None or (codes >= 0).all():
        return values if codes is None else values[codes]
    if values.dtype.kind in "fmM":
        gap = np.array("nan" if values.dtype.kind == "f" else "NaT", values.dtype)
        return np.asarray(np.append(values, gap)[codes])
    return np.array([*values.tolist(), None], object)[codes]


def _to_pandas(column: Column, pandas: Any) -> Any:
    cells = _to_numpy(column)
    if cells.dtype == object and column.values.dtype.kind in "biu":
        cells = pandas.array(cells, pandas.array(column.values).dtype)
    series = pandas.Series(cells)
    if column.kind == "date" and column.zone and (zone := find_zone(column.zone)):
        series = series.dt.tz_localize("UTC").dt.tz_convert(zone)
    return series.astype("category") if column.is_categorical else series


def _of_one_type(column: Column) -> Any:
    """Polars and Arrow have no column of both numbers and text."""
    values = _values(column)
    if column.kind == "text":
        return list(map(str, values))
    return values.tolist() if values.dtype == object else values


def _to_polars(column: Column, polars: Any) -> Any:
    dtype = {"text": polars.String, "time": polars.Time}.get(column.kind)
    series = polars.Series(_of_one_type(column), dtype=dtype, nan_to_null=True)
    if column.codes is not None:
        series = series.extend_constant(None, 1).gather(column.codes % (len(series) + 1))
    if column.kind == "date" and column.zone:
        # Polars takes a zone by its name, and has none for most offsets.
        zone = "UTC" if column.zone[0] in "+-" else column.zone
        series = series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    is_categorical = column.is_categorical and column.kind == "text"
    return series.cast(polars.Categorical) if is_categorical else series


def _to_arrow(column: Column, arrow: Any) -> Any:
    dtype = {"text": arrow.string(), "time": arrow.time64("us")}.get(column.kind)
    array = arrow.array(_of_one_type(column), dtype, from_pandas=True)
    if column.codes is not None:
        array = array.take(arrow.array(column.codes, mask=column.codes < 0))
    if column.kind == "date" and column.zone:
        array = array.cast(arrow.timestamp(array.type.unit, column.zone))
    return arrow.chunked_array([array.dictionary_encode() if column.is_categorical else array])


_WRITERS = {"pandas": _to_pandas, "polars": _to_polars, "pyarrow": _to_arrow}


def _is_sound(table: "StoredTable") -> bool:
    return (
        len(table.names) == len(table.columns) > 0
        and all(isinstance(name, str) for name in table.names)
        and all(isinstance(each, Column) and len(each) == table.n_rows for each in table.columns)
    )


@saved(
    "StoredTable",
    n_rows=Field(int),
    names=Field(list),
    is_named=Field(bool),
    columns=Field(list, holds=_is_sound),
)
@dataclass(eq=False)
class StoredTable:
    """`Columns` that have been read, so an encoder takes them at no further cost."""

    n_rows: int
    names: list[str]
    is_named: bool
    columns: list[Column]

    @classmethod
    def of(cls, X: Table) -> "StoredTable":
        table = open_table(X)
        columns = []
        for column in map(table.column, range(len(table.names))):
            codes = None if column.codes is None else column.codes.copy()
            columns.append(replace(column, values=column.values.copy(), codes=codes))
        return cls(table.n_rows, table.names, table.is_named, columns)

    def column(self, at: int) -> Column:
        return self.columns[at]

    def take(self, rows: Array, backend: nw.Implementation | None) -> dict[str, Any]:
        """Return these rows of each column, as a narwhals series, or with None a numpy array."""
        rows = np.asarray(rows, np.intp)
        taken = {
            name: column.take(rows)
            for name, column in zip(without_repeats(self.names), self.columns, strict=True)
        }
        if backend is None:
            return {name: _to_numpy(column) for name, column in taken.items()}
        write, library = _WRITERS[backend.name.lower()], backend.to_native_namespace()
        return {
            name: nw.from_native(write(column, library), series_only=True).alias(name)
            for name, column in taken.items()
        }


def open_table(X: Table) -> Columns:
    return X if isinstance(X, StoredTable) else InputTable(X)
