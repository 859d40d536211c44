"""Reading a column as amounts or as categories, whatever type it arrives in."""

import datetime as dt
import re
from typing import Any

import numpy as np

from nearwise._base.column import Column
from nearwise._base.frames import microseconds_since_1970
from nearwise._base.values import times_to_numbers
from nearwise._base.warnings import warn
from nearwise._typing import Array

#: What an amount can measure, by the kind of its column.
MEASURES = {"number": "numbers", "date": "dates", "duration": "durations", "time": "times of day"}
_ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d")


def _parse_number(text: Any) -> float:
    try:
        # Python alone would take "1_2" for 12.
        return np.nan if isinstance(text, str) and "_" in text else float(text)
    except (ValueError, OverflowError):
        return np.nan


def _parse_date(text: Any) -> float:
    if not (isinstance(text, str) and _ISO_DATE.match(text)):
        return np.nan
    try:
        # Python 3.10 does not know the Z.
        date = dt.datetime.fromisoformat(text.strip().replace("Z", "+00:00"))
    except ValueError:
        return np.nan
    return microseconds_since_1970(date)


def parse(texts: Array, measure: str) -> Array:
    """NaN for whatever is not a plain number, or an ISO 8601 date. No other format is tried."""
    if measure not in ("number", "date"):
        return np.full(len(texts), np.nan)
    parser = _parse_number if measure == "number" else _parse_date
    return np.fromiter(map(parser, texts), np.float64, len(texts))


def unparsed(texts: Array, amounts: Array) -> list[str]:
    """The texts that gave no amount, but for blank ones, which are plainly missing."""
    return sorted(filter(str.strip, map(str, texts[np.isnan(amounts)])))


def examples(texts: list[str]) -> str:
    return ", ".join(repr(text[:30]) for text in texts[:3]) + (", ..." if len(texts) > 3 else "")


def read_parsed(column: Column, amounts: Array, measure: str, name: str) -> Array:
    """Give each row of text the amount that was parsed from it, and say what was done."""
    left_out = unparsed(column.values, amounts)
    if left_out or (measure == "number" and not np.isnan(amounts).all()):
        taken = f"It was read as {MEASURES[measure]}"
        if left_out:
            taken += f", and what is not plainly one as missing: {examples(left_out)}"
        warn(
            f"X's column {name!r} holds text. {taken}. Convert it yourself, or if it holds "
            "categories, list it in `categorical` when fitting."
        )
    return column.by_row(amounts, np.nan)


def read_amounts(column: Column, measure: str, name: str) -> Array:
    """Return each row's number, or its microseconds for a time, and NaN where it is missing."""
    if column.kind == "text":
        column = column.take(np.arange(len(column)))
        return read_parsed(column, parse(column.values, measure), measure, name)
    amounts = column.by_row(times_to_numbers(column.values), np.nan)
    found = "number" if column.kind == "boolean" else column.kind
    if found != measure and not np.isnan(amounts).all():
        raise ValueError(
            f"X's column {name!r} holds {MEASURES[found]}, but held {MEASURES[measure]} in fit."
        )
    return amounts


def _label(value: Any) -> str:
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)


def labels_of(column: Column) -> list[str]:
    """Name each value, so that 1 is 1.0, and an instant is the same in any unit."""
    values = column.values
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]")
    return [value if type(value) is str else _label(value) for value in values]
