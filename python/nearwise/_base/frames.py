"""Reading the frames and series of pandas, polars and Arrow, and columns of arrays."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow, is_polars_lazyframe
from scipy.sparse import csc_array

from nearwise._base.column import PLAIN, Column, in_use, with_gaps
from nearwise._base.values import holds_times, is_missing, times_to_numbers
from nearwise._base.vector_columns import coordinate_names, holds_vectors, read_vectors
from nearwise._typing import Array, Points, Table

#: The types whose values float32 holds exactly.
_NARROW = (nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16)
_NESTED = (list, tuple, set, frozenset, dict, np.ndarray)
_NESTED_FAULT = (
    "holds lists or records, and not vectors of one length. Give each of their parts a column, or "
    "drop it"
)
_COMPLEX_FAULT = "holds complex numbers. Complex data not supported: give each part a column"
_EPOCH = dt.datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=dt.timezone.utc)
_MICROSECOND = dt.timedelta(microseconds=1)


def _wrap(data: Table) -> Any:
    """A narwhals frame or series, or else the data as it is."""
    if (arrow := get_pyarrow()) and isinstance(data, arrow.RecordBatch | arrow.Array):
        data = arrow.chunked_array([data]) if isinstance(data, arrow.Array) else arrow.table(data)
    return nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)


def _is_arrow_table(X: Table) -> bool:
    return bool((arrow := get_pyarrow()) and isinstance(X, arrow.Table | arrow.RecordBatch))


def as_frame(X: Table) -> "nw.DataFrame[Any] | None":
    """None if X is no data frame."""
    if isinstance(X, np.ndarray | list):
        return None
    if is_polars_lazyframe(X):
        raise TypeError("A LazyFrame has no values yet. Call its collect() first.")
    # narwhals refuses repeated names, which joining frames side by side often gives.
    if (pandas := get_pandas()) and isinstance(X, pandas.DataFrame) and not X.columns.is_unique:
        X = X.set_axis(range(X.shape[1]), axis=1)
    elif _is_arrow_table(X) and len(set(X.schema.names)) < X.num_columns:
        X = get_pyarrow().table(X.columns, list(map(str, range(X.num_columns))))
    frame = _wrap(X)
    return frame if isinstance(frame, nw.DataFrame) else None


def column_names(X: Table) -> list[Any] | None:
    """None if X is no data frame."""
    if (frame := as_frame(X)) is None:
        return None
    if _is_arrow_table(X):
        return list(X.schema.names)
    return list(X.columns if frame.implementation.is_pandas() else frame.columns)


def vector_columns(X: Table) -> dict[int, Any]:
    """Those of a frame, by position."""
    if (pandas := get_pandas()) and isinstance(X, pandas.DataFrame):
        columns = {at: X.iloc[:, at] for at, dtype in enumerate(X.dtypes) if dtype.kind == "O"}
    elif (polars := get_polars()) and isinstance(X, polars.DataFrame):
        columns = {at: X.to_series(at) for at, dtype in enumerate(X.dtypes) if dtype.is_nested()}
    elif _is_arrow_table(X):
        columns = {at: X.column(at) for at, kind in enumerate(X.schema.types) if kind.num_fields}
    else:
        return {}
    return {at: column for at, column in columns.items() if holds_vectors(column)}


def unpack_vectors(X: Table, name: str = "X") -> Table:
    """X with a column for each coordinate of its vectors, or X itself if it has none.

    A lone column of vectors gives an array, so that its name plays no part. Among other columns,
    those of "v" become "v[0]", "v[1]" and so on.
    """
    if type(X) is np.ndarray and X.dtype != object:
        return X
    if holds_vectors(X):
        return read_vectors(X, name)
    if not (columns := vector_columns(X)):
        return X
    names = column_names(X) or []
    blocks = {
        at: read_vectors(each, f"{name}'s column {names[at]!r}") for at, each in columns.items()
    }
    return blocks[0] if len(names) == 1 else with_blocks(X, blocks)


def with_blocks(X: Table, blocks: dict[int, Array], keeps_positions: bool = False) -> Table:
    """A frame with matrices for some columns. To keep positions, all but their first come last."""
    frame, parts, last = as_frame(X), [], []
    assert frame is not None
    is_pandas = frame.implementation.is_pandas()

    def framed(values: Array, labels: list[str]) -> Any:
        if is_pandas:
            return get_pandas().DataFrame(values, X.index, labels)
        return nw.from_dict(dict(zip(labels, values.T, strict=True)), backend=frame.implementation)

    for at, name in enumerate(column_names(X) or ()):
        if at not in blocks:
            parts.append(X.iloc[:, [at]] if is_pandas else frame[:, [at]])
            continue
        # Not every library has float16.
        values = blocks[at].astype(np.float32) if blocks[at].dtype == np.float16 else blocks[at]
        labels = coordinate_names(name, values.shape[1])
        cut = 1 if keeps_positions else len(labels)
        parts.append(framed(values[:, :cut], labels[:cut]))
        if cut < len(labels):
            last.append(framed(values[:, cut:], labels[cut:]))
    if is_pandas:
        return get_pandas().concat(parts + last, axis=1)
    return nw.concat(parts + last, how="horizontal").to_native()


def feature_names(X: Table) -> list[Any] | None:
    """The `column_names` that X has once its vectors are unpacked."""
    if not (columns := vector_columns(X)):
        return column_names(X)
    return None if X.shape[1] == len(columns) == 1 else column_names(unpack_vectors(X))


def are_same_names(first: list[Any], second: list[Any]) -> bool:
    """A name may be NaN, as `get_dummies` gives for missing values, and that equals nothing."""
    ours, theirs = (
        [None if is_missing(name) else name for name in each] for each in (first, second)
    )
    return ours == theirs


def check_order(known: Iterable[Any] | None, labels: list[Any] | None, name: str) -> None:
    """Refuse labels that are not the known ones, in their order. None is a table without any."""
    if known is None or labels is None:
        return
    ours, theirs = list(map(str, known)), list(map(str, labels))
    # A frame that was made from an array has positions for labels, and so no names.
    positions = list(map(str, range(len(theirs))))
    if ours != theirs and (positions not in (ours, theirs) or set(ours) == set(theirs)):
        raise ValueError(f"{name}'s columns must be those of the fit, in order: {ours}.")


def check_same_columns(first: str, X: Table, second: str, Y: Table, metric: Any = None) -> None:
    """Refuse two frames whose names differ. A metric that knows its columns decides for itself."""
    if hasattr(metric, "feature_names_in_"):
        return
    ours, theirs = feature_names(X), feature_names(Y)
    if ours and theirs and not are_same_names(ours, theirs):
        raise ValueError(f"{second}'s columns must be {first}'s, in order: {ours}.")


def frame_rows(X: Table, rows: Array) -> Table:
    """Some rows of a frame, in its own type and under its own names."""
    if _is_arrow_table(X):
        return X.take(rows)
    frame = as_frame(X)
    assert frame is not None
    return X.take(rows) if frame.implementation.is_pandas() else frame[rows].to_native()


def _read_numbers(frame: "nw.DataFrame[Any]", at: int, name: str) -> Array:
    try:
        cells = frame.to_native().iloc[:, at] if frame.implementation.is_pandas() else np.empty(0)
        if cells.dtype == object and holds_times(cells := np.asarray(cells)):
            return times_to_numbers(cells).astype(np.float64)  # each has its own unit and zone
        column = read_frame_column(frame, at).take(np.arange(len(frame)))
        numbers = times_to_numbers(column.values).astype(np.float64)
    except (UnreadableColumn, ValueError) as error:
        raise ValueError(
            f"{name}'s column {frame.columns[at]!r} is not numeric ({error}). Encode it, or drop "
            "it."
        ) from None
    # A time of day is in nanoseconds, as `times_to_numbers` gives it in an array.
    return column.by_row(numbers * (1000 if column.kind == "time" else 1), np.nan)


def _read_sparse(frame: "nw.DataFrame[Any]") -> Points | None:
    """None unless every column leaves out its zeros, which only those of pandas can."""
    native = frame.to_native()
    if not (frame.implementation.is_pandas() and frame.columns and hasattr(native, "sparse")):
        return None
    columns = [column.array for _, column in native.items()]
    if not all(
        column.dtype.subtype.kind in "biuf" and column.fill_value == 0 for column in columns
    ):
        return None
    # Not by `to_coo`, with which pandas refuses all but a recent SciPy.
    values = np.concatenate([column.sp_values for column in columns])
    rows = np.concatenate([column.sp_index.indices for column in columns])
    starts = np.cumsum([0, *(column.npoints for column in columns)])
    return csc_array((values, rows, starts), frame.shape)


def read_frame(frame: "nw.DataFrame[Any]", name: str, sparse: bool) -> Points:
    """Return the values in float32 if they are, or with only smaller types, else in float64.

    Nulls become NaN. With `sparse`, a sparse frame becomes a sparse matrix.
    """
    if sparse and (matrix := _read_sparse(frame)) is not None:
        return matrix
    types = frame.schema.dtypes()
    is_single = nw.Float32 in types and all(kind in _NARROW for kind in types)
    dtype = np.float32 if is_single else np.float64
    is_numeric = types and all(kind.is_float() or kind.is_integer() for kind in types)
    # All at once if numpy can, which for a wide frame is many times faster.
    if is_numeric and (values := np.asarray(frame.to_native())).dtype != object:
        return np.ascontiguousarray(values, dtype)
    points = np.empty(frame.shape, dtype)
    for at in range(frame.shape[1]):
        points[:, at] = _read_numbers(frame, at, name)
    return points


def read_series(y: Table) -> Array | None:
    """Return a series, or a frame of one column, with None for its nulls. None if y is neither."""
    data = _wrap(y)
    if isinstance(data, nw.DataFrame):
        is_column = data.shape[1] == 1
        return _with_nulls(data[:, 0])[:, None] if is_column else data.to_numpy()
    return _with_nulls(data) if isinstance(data, nw.Series) else None


def _with_nulls(series: "nw.Series[Any]") -> Array:
    is_text = series.dtype in (nw.String, nw.Categorical, nw.Enum)
    if is_text and not series.implementation.is_pandas():
        # numpy would pad each of polars' values to the longest. Here equal ones share one object.
        column = read_frame_column(series.to_frame(), 0)
        if column.kind == "text":
            return column.by_row(column.values, None)
    if series.dtype.is_float() or series.null_count() == 0:
        return np.asarray(series.to_native())
    # numpy would take integers through float64, and give an Arrow category's nulls a value.
    present = np.asarray(series.drop_nulls().to_native())
    # As objects, dates in different units would not compare equal. None is NaT among them.
    values = np.full(len(series), None, present.dtype if present.dtype.kind in "mM" else object)
    values[~series.is_null().to_numpy()] = present
    return values


class UnreadableColumn(Exception):
    """Why a column cannot be read, as the end of a sentence that begins with its name."""


def _objects(values: Iterable[Any]) -> Array:
    return np.fromiter(values, object)


def zone_name(zone: dt.tzinfo | None) -> str | None:
    """Its IANA name, or its offset as "+01:00". A zone with neither is taken as UTC."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    return dt.time(tzinfo=zone).isoformat()[8:14] if zone.utcoffset(None) else "UTC"


def microseconds_since_1970(date: dt.date) -> int:
    """A date without a time zone is taken to be in UTC."""
    if not isinstance(date, dt.datetime):
        date = dt.datetime.combine(date, dt.time())
    return (date - (_EPOCH if date.utcoffset() is None else _EPOCH_UTC)) // _MICROSECOND


def _to_numpy_time(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value
    if hasattr(value, "to_numpy"):  # pandas' scalars, which may have nanoseconds
        return value.to_numpy()
    if isinstance(value, dt.datetime):
        return np.datetime64(microseconds_since_1970(value), "us")
    if isinstance(value, dt.time):
        return np.timedelta64(dt.datetime.combine(_EPOCH, value, None) - _EPOCH)
    return np.datetime64(value) if isinstance(value, dt.date) else np.timedelta64(value)


def _to_plain(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if type(value) in PLAIN else str(value)


def _read_distinct(values: list[Any]) -> Column:
    """Find the one kind that these objects share. None of them is missing."""
    types = set(map(type, values))

    def are_all(*kinds: type) -> bool:
        return all(issubclass(each, kinds) for each in types)

    if types <= {str}:
        return Column("text", _objects(values))
    if any(issubclass(each, complex | np.complexfloating) for each in types):
        raise UnreadableColumn(_COMPLEX_FAULT)
    if are_all(bool, np.bool_):
        return Column("boolean", np.array(values, bool))
    if are_all(dt.date, np.datetime64, dt.timedelta, np.timedelta64, dt.time):
        times = list(map(_to_numpy_time, values))
        if are_all(dt.date, np.datetime64):
            zones = set(map(zone_name, (getattr(value, "tzinfo", None) for value in values)))
            zone = zones.pop() if len(zones) == 1 else "UTC"
            # Nanoseconds reach only 2262, and numpy wraps a later date round in silence.
            finest, coarse = np.array(times), np.array(times, "M8[us]")
            is_held = (finest.astype(coarse.dtype) == coarse).all()
            return replace(read_array(finest if is_held else coarse), zone=zone)
        if are_all(dt.time):
            return Column("time", np.array(times))
        if are_all(dt.timedelta, np.timedelta64):
            return read_array(np.array(times))
    elif are_all(Real, Decimal, np.bool_) and np.timedelta64 not in types:
        is_exact = are_all(Integral) and min(values) >= -(2**63) and max(values) < 2**63
        return Column("number", np.array(values, np.int64 if is_exact else np.float64))
    return Column("text", _objects(map(_to_plain, values)))


def _without_nested(cells: list[Any]) -> list[Any]:
    """Refuse a column of lists or records. A stray one among plain values is read as its text."""
    cells = [None if cell is np.ma.masked else cell for cell in cells]
    others = [cell for cell in cells if not isinstance(cell, _NESTED)]
    if len(cells) - len(others) >= max(sum(not is_missing(cell) for cell in others), 1):
        raise UnreadableColumn(_NESTED_FAULT)
    return [str(cell) if isinstance(cell, _NESTED) else cell for cell in cells]


def read_objects(cells: list[Any]) -> Column:
    """Python's own code runs only once for each distinct value."""
    types = set(map(type, cells))
    if types == {float}:
        return Column("number", np.array(cells))
    if any(issubclass(each, _NESTED) for each in types):
        cells = _without_nested(cells)
    try:
        places = dict.fromkeys(cells, -1)
    except TypeError as error:
        raise UnreadableColumn(f"holds objects that are not plain values ({error})") from None
    values = [value for value in places if not is_missing(value)]
    places.update(zip(values, range(len(values)), strict=True))
    codes = np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))
    return _read_distinct(values).indexed(codes)


def read_array(cells: Array) -> Column:
    if isinstance(cells, np.ma.MaskedArray):
        is_masked = np.ma.getmaskarray(cells)
        return with_gaps(read_array(np.asarray(cells)[~is_masked]), is_masked)
    kind = cells.dtype.kind
    if kind == "c":
        raise UnreadableColumn(_COMPLEX_FAULT)
    if kind in "mM":
        # The frame libraries share only these units, and whole days for dates.
        unit = np.datetime_data(cells.dtype)[0]
        if unit in ("Y", "M", "W", "D") and kind == "M":
            unit = "D"
        elif unit not in ("ms", "us", "ns"):
            unit = "ns" if unit in ("ps", "fs", "as") else "ms"
        times = cells.astype(f"{kind}8[{unit}]", copy=False)
        return Column("date" if kind == "M" else "duration", times)
    if kind in "biuf":
        # Arrow has no long doubles, and no foreign byte order.
        # Where a long double has 64 bits, numpy converts nothing, and only a view renames it.
        plain = f"{kind}{min(cells.itemsize, 8)}"
        numbers = cells.astype(plain, copy=False).view(plain)
        return Column("boolean" if kind == "b" else "number", numbers)
    return read_objects(cells.tolist())


def _categorical(categories: Column, codes: Array) -> Column:
    """Give it only those `in_use`: a slice of a frame still declares those of every other row."""
    return replace(categories.indexed(codes), is_categorical=True)


def _read_pandas(series: Any) -> Column:
    """Not through narwhals, which takes longer to name a column's type than this to read it."""
    pandas, dtype = get_pandas(), series.dtype
    if isinstance(dtype, np.dtype):
        return read_array(series.to_numpy())
    if isinstance(dtype, pandas.CategoricalDtype):
        used, codes = in_use(series.array.codes, len(dtype.categories))
        return _categorical(_read_pandas(dtype.categories[used]), codes)
    if isinstance(dtype, pandas.StringDtype):
        codes, values = series.array.factorize()
        return Column("text", np.asarray(values, object)).indexed(codes)
    if isinstance(dtype, pandas.ArrowDtype):
        return _read_arrow(get_pyarrow().array(series.array))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        in_utc = read_array(series.array.tz_convert(None).to_numpy())
        return replace(in_utc, zone=zone_name(dtype.tz))
    if isinstance(dtype, pandas.PeriodDtype):
        return read_array(series.array.to_timestamp().to_numpy())
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        present = series.array.dropna().to_numpy(dtype.numpy_dtype)
        return with_gaps(read_array(present), np.asarray(series.isna()))
    return read_array(np.asarray(series))


def _read_arrow(array: Any) -> Column:
    arrow = get_pyarrow()
    if isinstance(array, arrow.ChunkedArray):
        array = array.combine_chunks()
    types, dtype = arrow.types, array.type
    if types.is_dictionary(dtype):
        codes = array.indices.cast(arrow.int32()).fill_null(-1).to_numpy()
        used, codes = in_use(codes, len(array.dictionary))
        return _categorical(_read_arrow(array.dictionary.take(used)), codes)
    if types.is_nested(dtype):
        raise UnreadableColumn(_NESTED_FAULT)
    if types.is_string(dtype) or types.is_large_string(dtype):
        coded = array.dictionary_encode()
        values = coded.dictionary.to_numpy(zero_copy_only=False)
        return Column("text", values).indexed(coded.indices.fill_null(-1).to_numpy())
    if not types.is_primitive(dtype) or types.is_null(dtype):
        return read_objects(array.to_pylist())
    present = array.drop_null()
    if types.is_time(dtype):
        column = Column("time", present.cast(arrow.time64("ns")).view("duration[ns]").to_numpy())
    else:
        column = read_array(present.to_numpy(zero_copy_only=False))
    column.zone = getattr(dtype, "tz", None)
    return with_gaps(column, array.is_null().to_numpy(zero_copy_only=False))


def _read_polars(series: Any) -> Column:
    polars, dtype = get_polars(), series.dtype
    if dtype.is_nested():
        raise UnreadableColumn(_NESTED_FAULT)
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        text = series.cast(polars.String)
        values = text.unique().drop_nulls()
        codes = text.cast(polars.Enum(values)).to_physical().cast(polars.Int32).fill_null(-1)
        column = Column("text", _objects(values.to_list()), is_categorical=dtype != polars.String)
        return column.indexed(codes.to_numpy())
    is_wide = dtype.is_decimal() or str(dtype).endswith("Int128")
    if is_wide or not (dtype.is_numeric() or dtype.is_temporal() or dtype == polars.Boolean):
        return read_objects(series.to_list())
    present = series.drop_nulls()
    if dtype == polars.Time:
        column = Column("time", present.to_physical().to_numpy().view("m8[ns]"))
    else:
        column = read_array(present.to_numpy())
    column.zone = getattr(dtype, "time_zone", None)
    return with_gaps(column, series.is_null().to_numpy()) if series.has_nulls() else column


def read_frame_column(frame: "nw.DataFrame[Any]", at: int) -> Column:
    """Each library codes its own text, since narwhals has no call for that."""
    native, library = frame.to_native(), frame.implementation
    if library.is_pandas():
        return _read_pandas(native.iloc[:, at])
    if library.is_polars():
        return _read_polars(native.to_series(at).alias(""))  # or a name like "^a$" is a pattern
    if library.is_pyarrow():
        return _read_arrow(native.column(at))
    return read_objects(frame[:, at].to_list())
