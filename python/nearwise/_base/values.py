"""Reading values so that they keep their meaning: missing ones, dates and durations."""

import datetime as dt
from typing import Any

import numpy as np

from nearwise._typing import Array, Table

#: The unit that pandas, polars and Arrow give dates by default. Float64 counts it exactly to 2255.
_TICK = np.timedelta64(1, "us")
_TIMES = (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)
_LISTS = (list, tuple)


def is_missing(value: Any) -> bool:
    try:
        return value is None or value is np.ma.masked or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True


def computed_if_masked(values: Table) -> Table:
    """A Dask array drops its mask when numpy reads it, and keeps it when it is computed."""
    is_lazy_mask = isinstance(getattr(values, "_meta", None), np.ma.MaskedArray)
    return values.compute() if is_lazy_mask else values


def masked_to_none(values: Array) -> Array:
    """A plain array, with NaT for masked times, and else of objects so that integers stay exact."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind in "mM":
        return np.where(np.ma.getmaskarray(values), np.array("NaT", values.dtype), values)
    objects = np.asarray(values).astype(object)
    objects[np.ma.getmaskarray(values)] = None
    return objects


def refuse_masked(values: Table, name: str, depth: int = 1) -> None:
    """numpy drops masks in silence, also those of rows that are `depth` lists deep."""
    parts = [computed_if_masked(values)]
    for _ in range(depth):
        parts = [each for part in parts for each in (part if isinstance(part, _LISTS) else [part])]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} has masked values. Impute them, or drop those rows.")


def _microseconds(times: Array) -> Array:
    whole = times.astype(f"{times.dtype.kind}8[us]")
    counts: Array = whole.view(_TICK.dtype) / _TICK
    if np.datetime_data(times.dtype)[0] in ("ns", "ps", "fs", "as"):
        # Added apart, so that one instant rounds to one float whatever its unit.
        counts = counts + (times - whole) / _TICK
    return counts


def _to_number(value: Any) -> Any:
    if is_missing(value):
        return np.nan
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(_microseconds(np.asarray(value)))
    if isinstance(value, dt.time):
        # In nanoseconds, which is the one unit that polars has for a time of day.
        return 1000 * _to_number(dt.datetime.combine(dt.date(1970, 1, 1), value))
    if isinstance(value, dt.datetime):
        value -= dt.datetime(1970, 1, 1, tzinfo=value.tzinfo and dt.timezone.utc)
    elif isinstance(value, dt.date):
        value -= dt.date(1970, 1, 1)
    return value / dt.timedelta(microseconds=1) if isinstance(value, dt.timedelta) else value


def _as_objects(values: Any) -> Any:
    return list(map(_as_objects, values)) if isinstance(values, (*_LISTS, np.ndarray)) else values


def as_array(values: Table) -> Array:
    """`np.asarray`, but an integer in a list does not take the unit of a duration beside it."""
    array = np.asarray(values)
    if array.dtype.kind in "mM" and isinstance(values, _LISTS):
        objects = np.array(_as_objects(values), object)
        return array if set(map(type, objects.flat)) <= {array.dtype.type} else objects
    return array


def holds_times(values: Array) -> bool:
    if values.dtype == object:
        return any(issubclass(kind, _TIMES) for kind in set(map(type, values.flat)))
    return values.dtype.kind in "mM"


def times_to_numbers(values: Array) -> Array:
    """Give durations in microseconds, dates as the duration since 1970 in UTC, and NaT as NaN."""
    if values.dtype.kind in "mM":
        return _microseconds(values)
    return np.asarray(np.frompyfunc(_to_number, 1, 1)(values)) if holds_times(values) else values
