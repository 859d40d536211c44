"""A table of mixed columns: as it is given, and as a copy that can be saved and given back."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_dask_dataframe, is_pandas_dataframe
from scipy.sparse import issparse
from sklearn.utils.validation import check_array

from nearwise._base.arrays import check_row_count
from nearwise._base.column import Column, with_gaps
from nearwise._base.frames import (
    UnreadableColumn,
    as_frame,
    column_names,
    read_array,
    read_frame_column,
)
from nearwise._base.state import Field, saved
from nearwise._base.values import computed_if_masked, is_missing
from nearwise._tables.dates import find_zone
from nearwise._tables.labels import folded_name
from nearwise._typing import Array, Table

#: Up to so many rows of a frame are taken as objects in one call, since each column's costs more.
_FEW_ROWS = 8
_OWN_CODES = np.arange(_FEW_ROWS, dtype=np.int32)
_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_}
_WRITTEN_ALIKE = {str, int, bool, np.int64, np.bool_}


def are_records(X: Table) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Mapping)


def as_table(X: Table) -> Table:
    """Such that any block of its rows has all the columns. A Dask frame is computed."""
    if is_dask_dataframe(X):
        return X.compute()
    if isinstance(X, Mapping) and not issparse(X):
        raise TypeError("X is one dict. Give a list with a dict for each row, or a data frame.")
    if not are_records(X) or len(X) == 1:
        return X
    if not all(isinstance(record, Mapping) for record in X):
        raise TypeError("Some of X's rows are dicts, and others are not.")
    keys = dict.fromkeys(chain.from_iterable(X))
    # Two spellings of a key are one column, unless the first record has both.
    usual = {folded_name(str(key)): key for key in reversed(keys)}
    spelled = {key: key if key in X[0] else usual[folded_name(str(key))] for key in keys}
    if len(gaps := dict.fromkeys(spelled.values())) < len(keys):
        X = [{spelled[key]: cell for key, cell in record.items()} for record in X]
    return [record if len(record) == len(gaps) else {**gaps, **record} for record in X]


def _as_grid(X: Table) -> Array:
    if issparse(X):
        raise TypeError("X is sparse, but a table of mixed columns must be dense. Use X.toarray().")
    X = computed_if_masked(X)
    if isinstance(X, list | tuple):
        # As objects, or one column of text would turn the others into text.
        X = np.array([list(row) if isinstance(row, np.ndarray) else row for row in X], object)
        if X.ndim == 1 and any(isinstance(row, list | tuple) for row in X):
            raise ValueError("X's rows differ in length. Give None for a missing cell.")
    grid = X if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    if grid.ndim != 2 or grid.shape[1] == 0:
        # For scikit-learn's messages, which its users know.
        check_array(grid, dtype=None, ensure_all_finite=False, input_name="X")
    return grid


class InputTable:
    """The columns of a frame, an array, or a list of rows or records. They may share its memory."""

    def __init__(self, X: Table) -> None:
        self._given = X = as_table(X)
        self._grid: Any
        labels = None
        # pandas is asked itself, since narwhals takes longer to open a frame than to encode a row.
        self._is_frame = is_pandas_dataframe(X) or self._frame is not None
        if self._is_frame:
            labels = X.columns.tolist() if is_pandas_dataframe(X) else column_names(X)
            self.n_rows, n_columns = X.shape
            self._grid = self._few_rows() if 0 < self.n_rows <= _FEW_ROWS else None
        else:
            if are_records(X):
                labels = list(X[0])
                cells = (record[label] for record in X for label in labels)
                self._grid = np.fromiter(cells, object).reshape(len(X), len(labels))
            else:
                self._grid = _as_grid(X)
            self.n_rows, n_columns = self._grid.shape
        check_row_count(self.n_rows, "X", min_rows=1)
        if n_columns == 0:
            raise ValueError("X has no columns.")
        #: Whether the names are a frame's or the records', and were text there.
        self.is_named = labels is not None and all(isinstance(label, str) for label in labels)
        #: Those labels as text, or "x0", "x1" and so on.
        self.names = list(map(str, labels)) if labels else default_names(n_columns)

    def allow_gaps(self, names: Iterable[str]) -> None:
        """Records may leave these columns out."""
        if are_records(self._given) and (names := [it for it in names if it not in self.names]):
            given = set(map(folded_name, self.names))
            self.names += [name for name in names if folded_name(name) not in given]
            gaps = np.full((self.n_rows, len(self.names) - self._grid.shape[1]), None)
            self._grid = np.hstack([self._grid, gaps])

    @cached_property
    def _frame(self) -> Any:
        return as_frame(self._given)

    def _few_rows(self) -> Any:
        """A frame's cells as objects, or None if its library would fail on some."""
        if is_pandas_dataframe(X := self._given):
            return X.iloc[0].to_numpy()[None] if self.n_rows == 1 else X.to_numpy(object)
        with suppress(ValueError, OverflowError):  # a date that Python cannot hold
            return np.fromiter(chain.from_iterable(self._frame.rows()), object).reshape(X.shape)
        return None

    def labels(self, at: int) -> Column:
        """As `column`, for an encoding that asks only how each cell is written."""
        return self._as_text(at, _WRITTEN_ALIKE) or self.column(at)

    def amounts(self, at: int) -> Column:
        """As `column`, for an encoding that was fitted before."""
        return self._as_text(at, {str}) or self.column(at)

    def _as_text(self, at: int, types: set[type]) -> Column | None:
        """For a few cells that have these types or are missing, without a look for repeats."""
        if self.n_rows > _FEW_ROWS or self._grid is None:
            return None
        cells = list(self._grid[:, at])
        values = [cell for cell in cells if type(cell) in types]
        if len(values) == len(cells):
            return Column("text", np.array(values, object), _OWN_CODES[: len(cells)])
        if all(
            type(cell) in types or (isinstance(cell, float | None) and is_missing(cell))
            for cell in cells
        ):
            codes = [values.index(cell) if type(cell) in types else -1 for cell in cells]
            return Column("text", np.array(values, object), np.array(codes))
        return None

    def column(self, at: int) -> Column:
        try:
            if self._is_frame:
                return read_frame_column(self._frame, at)
            return read_array(self._grid[:, at])
        except UnreadableColumn as fault:
            raise ValueError(f"X's column {self.names[at]!r} {fault}.") from None

    def plain_numbers(self, places: list[int]) -> tuple[Array, Sequence[int]]:
        """A row for each of these columns, and which of those rows are yet to be read."""
        if type(self._grid) is np.ndarray and self._grid.dtype.kind in "biuf":
            return self._grid.T[places].astype(np.float64), ()
        amounts = np.empty((len(places), self.n_rows))
        if type(self._grid) is not np.ndarray or self.n_rows > _FEW_ROWS:
            return amounts, range(len(places))
        cells = self._grid.T[places]
        if _NUMBERS.issuperset(map(type, cells.flat)):
            with suppress(OverflowError):
                return cells.astype(np.float64), ()
        is_plain = np.array([_NUMBERS.issuperset(map(type, own)) for own in cells.tolist()], bool)
        with suppress(OverflowError):
            amounts[is_plain] = cells[is_plain]
            return amounts, np.flatnonzero(~is_plain).tolist()
        return amounts, range(len(places))


def default_names(count: int) -> list[str]:
    return [f"x{at}" for at in range(count)]


def without_repeats(names: list[str]) -> list[str]:
    """Append an underscore to a name until it is new, since frames refuse repeated ones."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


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
    kept = [each for each in table.columns if each is not None]
    return (
        len(table.names) == len(table.columns) > 0
        and all(isinstance(name, str) for name in table.names)
        and all(isinstance(each, Column) and len(each) == table.n_rows for each in kept)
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
    """Columns that have been read, so an encoder takes them at no further cost."""

    n_rows: int
    names: list[str]
    is_named: bool
    #: None for a column that a file did not keep.
    columns: list[Column | None]

    @classmethod
    def of(cls, X: Table) -> "StoredTable":
        table = open_table(X)
        columns: list[Column | None] = []
        for column in map(table.column, range(len(table.names))):
            codes = None if column.codes is None else column.codes.copy()
            columns.append(replace(column, values=column.values.copy(), codes=codes))
        return cls(table.n_rows, table.names, table.is_named, columns)

    def column(self, at: int) -> Column:
        column = self.columns[at]
        assert column is not None
        return column

    labels = amounts = column

    def plain_numbers(self, places: list[int]) -> tuple[Array, Sequence[int]]:
        return np.empty((len(places), self.n_rows)), range(len(places))

    def only(self, has_row: Array, has_column: Array) -> "StoredTable":
        """Without the other columns, and with every cell of the other rows missing."""
        rows = np.flatnonzero(has_row)
        columns = [
            with_gaps(column.take(rows), ~has_row) if column is not None and is_kept else None
            for column, is_kept in zip(self.columns, has_column, strict=True)
        ]
        return replace(self, columns=columns)

    def take(self, rows: Array, backend: nw.Implementation | None) -> dict[str, Any]:
        """Return these rows of each column, as a narwhals series, or with None a numpy array."""
        rows = np.asarray(rows, np.intp)
        taken = {
            name: column.take(rows)
            for name, column in zip(without_repeats(self.names), self.columns, strict=True)
            if column is not None
        }
        if backend is None:
            return {name: _to_numpy(column) for name, column in taken.items()}
        write, library = _WRITERS[backend.name.lower()], backend.to_native_namespace()
        return {
            name: nw.from_native(write(column, library), series_only=True).alias(name)
            for name, column in taken.items()
        }


Columns: TypeAlias = InputTable | StoredTable


def open_table(X: Table) -> Columns:
    return X if isinstance(X, Columns) else InputTable(X)


def find_columns(table: Columns, names: list[str], known: list[str]) -> list[int]:
    """Return the position of the column of each name, or else of its `folded_name`.

    A column that has one of the `known` names is never taken for another.
    """
    originals, given = names, table.names
    if not (shared := set(known) & set(given)).issuperset(names):
        names, given = (
            [name if name in shared else folded_name(name) + " " for name in each]
            for each in (originals, given)
        )
        absent = [old for old, name in zip(originals, names, strict=True) if name not in given]
        if absent := list(dict.fromkeys(absent)):
            listed = ", ".join(map(repr, absent[:5])) + (", ..." if len(absent) > 5 else "")
            raise ValueError(f"X lacks {len(absent)} of the columns seen in fit: {listed}.")
    ours, theirs = Counter(names), Counter(given)
    if repeated := [name for name in ours if ours[name] + theirs[name] > 2]:
        raise ValueError(
            f"Several columns are named {table.names[given.index(repeated[0])]!r}, so X's cannot "
            "be matched by name. Give them in the order of the fit."
        )
    places = {name: at for at, name in enumerate(given)}
    return [places[name] for name in names]
