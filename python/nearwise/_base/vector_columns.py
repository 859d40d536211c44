"""Columns whose cells are vectors, as Parquet files and vector stores hold embeddings."""

from collections.abc import Sequence
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow

from nearwise._base.memory import check_memory
from nearwise._base.values import is_missing
from nearwise._typing import Array

_SEQUENCES = (list, tuple, np.ndarray)


class UnevenVectors(ValueError):
    """The cells of a column cannot be the rows of one matrix."""


def holds_vectors(column: Any) -> bool:
    """Whether a series or an array of objects has vectors of numbers, by its type or first cell."""
    if (polars := get_polars()) and isinstance(column, polars.Series):
        dtype = column.dtype
        return isinstance(dtype, polars.List | polars.Array) and dtype.inner.is_numeric()
    if (arrow := get_pyarrow()) and isinstance(column, arrow.Array | arrow.ChunkedArray):
        types, dtype = arrow.types, column.type
        is_list = (
            types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype)
        )
        return bool(
            is_list and (types.is_floating(dtype.value_type) or types.is_integer(dtype.value_type))
        )
    is_series = (pandas := get_pandas()) and isinstance(column, pandas.Series)
    if is_series and isinstance(column.dtype, pandas.ArrowDtype):
        return holds_vectors(arrow.array(column.array[:0]))
    if not (is_series or type(column) is np.ndarray) or column.dtype != object or column.ndim != 1:
        return False
    cells = (cell for cell in column if isinstance(cell, _SEQUENCES) or not is_missing(cell))
    first: Any = next(cells, None)
    is_vector = isinstance(first, _SEQUENCES) and getattr(first, "ndim", 1) == 1
    return is_vector and len(first) > 0 and isinstance(first[0], Real)


def coordinate_names(name: Any, width: int) -> list[str]:
    return [f"{name}[{at}]" for at in range(width)]


def read_vectors(column: Any, name: str) -> Array:
    """A row for each cell of a column that `holds_vectors`, in their type. A missing one is NaN."""
    try:
        return _read(column) if len(column) > 0 else np.empty((0, 1))
    except UnevenVectors as fault:
        raise UnevenVectors(f"{name} {fault}.") from None


def _read(column: Any) -> Array:
    if (polars := get_polars()) and isinstance(column, polars.Series):
        if isinstance(column.dtype, polars.Array):
            lengths = np.where(column.is_null().to_numpy(), -1, column.dtype.size)
            return _as_rows(column.drop_nulls().to_numpy(), lengths)
        lengths = column.list.len().cast(polars.Int64).fill_null(-1).to_numpy()
        return _as_rows(column.filter(lengths > 0).explode().to_numpy(), lengths)
    arrow = get_pyarrow()
    if (pandas := get_pandas()) and isinstance(getattr(column, "dtype", None), pandas.ArrowDtype):
        column = arrow.array(column.array)
    if arrow and isinstance(column, arrow.Array | arrow.ChunkedArray):
        compute = import_module("pyarrow.compute")
        lengths = np.asarray(compute.list_value_length(column).fill_null(-1))
        return _as_rows(np.asarray(compute.list_flatten(column)), lengths)
    return _stacked(list(column))


def _stacked(cells: Sequence[Any]) -> Array:
    lengths = np.array(
        [
            len(cell) if isinstance(cell, _SEQUENCES) else -1 if is_missing(cell) else 1
            for cell in cells
        ]
    )
    present = [cell for cell, length in zip(cells, lengths, strict=True) if length >= 0]
    itemsize = np.asarray(present[0]).itemsize
    check_memory(
        "The vectors", (len(cells), _width(lengths)), itemsize, "Read fewer rows at a time."
    )
    values = np.array(present)
    if values.dtype.kind not in "biufO":
        raise UnevenVectors("holds vectors whose values are not all numbers")
    return _as_rows(values.astype(np.float64) if values.dtype == object else values, lengths)


def _width(lengths: Array) -> int:
    """`lengths` is −1 for a missing vector."""
    present = np.flatnonzero(lengths >= 0)
    for row in present[lengths[present] != lengths[present[:1]]][:1]:
        raise UnevenVectors(
            f"holds vectors of different lengths: {lengths[present[0]]} at row {present[0]}, and "
            f"{lengths[row]} at row {row}"
        )
    return int(lengths.max(initial=0))


def _as_rows(values: Array, lengths: Array) -> Array:
    rows = values.reshape(np.count_nonzero(lengths >= 0), width := _width(lengths))
    if len(rows) == len(lengths):
        return rows
    whole = np.full((len(lengths), max(width, 1)), np.nan, np.promote_types(rows.dtype, np.float32))
    whole[lengths >= 0, :width] = rows
    return whole
