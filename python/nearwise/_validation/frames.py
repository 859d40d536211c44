"""Reading the data frames and series of pandas, polars and Arrow."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow, is_polars_lazyframe
from scipy.sparse import csc_array

from nearwise._typing import Array, Points, Table
from nearwise._validation.values import is_missing, times_to_numbers

#: The types whose values float32 holds exactly.
_NARROW = (nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16)


def _wrap(data: Table) -> Any:
    """A narwhals frame or series, or else the data as it is."""
    if (arrow := get_pyarrow()) and isinstance(data, arrow.RecordBatch | arrow.Array):
        data = arrow.chunked_array([data]) if isinstance(data, arrow.Array) else arrow.table(data)
    return nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)


def as_frame(X: Table) -> "nw.DataFrame[Any] | None":
    """None if X is no data frame."""
    if isinstance(X, np.ndarray | list):
        return None
    if is_polars_lazyframe(X):
        raise TypeError("A LazyFrame has no values yet. Call its collect() first.")
    if (pandas := get_pandas()) and isinstance(X, pandas.DataFrame) and not X.columns.is_unique:
        # narwhals refuses repeated names, which joining frames side by side often gives.
        X = X.set_axis(range(X.shape[1]), axis=1)
    frame = _wrap(X)
    return frame if isinstance(frame, nw.DataFrame) else None


def column_names(X: Table) -> list[Any] | None:
    """None if X is no data frame."""
    if (frame := as_frame(X)) is None:
        return None
    return list(X.columns if frame.implementation.is_pandas() else frame.columns)


def are_same_names(first: list[Any], second: list[Any]) -> bool:
    """A name may be NaN, as `get_dummies` gives for missing values, and that equals nothing."""
    ours, theirs = (
        [None if is_missing(name) else name for name in each] for each in (first, second)
    )
    return ours == theirs


def _read_column(column: Any, name: str) -> Array:
    numbers = np.full(len(column), np.nan)
    try:
        # Without its nulls, since each library has its own way of giving them to numpy.
        values = times_to_numbers(column.drop_nulls().to_numpy())
        if values.dtype.kind == "c" or values.ndim != 1:
            raise ValueError("each value must be one real number")
        numbers[~column.is_null().to_numpy()] = values
    except (TypeError, ValueError) as error:
        raise (ValueError if isinstance(error, ValueError) else TypeError)(
            f"{name}'s column {column.name!r} is not numeric ({error}). Encode it, or drop it."
        ) from None
    return numbers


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
    for at, column in enumerate(frame.iter_columns()):
        points[:, at] = _read_column(column, name)
    return points


def read_series(y: Table) -> Array | None:
    """Return a series, or a frame of one column, with None for its nulls. None if y is neither."""
    data = _wrap(y)
    if isinstance(data, nw.DataFrame):
        is_column = data.shape[1] == 1
        return _with_nulls(data[:, 0])[:, None] if is_column else data.to_numpy()
    return _with_nulls(data) if isinstance(data, nw.Series) else None


def _with_nulls(series: "nw.Series[Any]") -> Array:
    if series.dtype.is_float() or series.null_count() == 0:
        return np.asarray(series.to_native())
    # numpy would take integers through float64, and give an Arrow category's nulls a value.
    present = np.asarray(series.drop_nulls().to_native())
    # As objects, dates in different units would not compare equal. None is NaT among them.
    values = np.full(len(series), None, present.dtype if present.dtype.kind in "mM" else object)
    values[~series.is_null().to_numpy()] = present
    return values
