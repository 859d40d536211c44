"""Reading a column as amounts: by its type, or by the format that its text is in."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from nearwise._base.column import Column
from nearwise._base.values import times_to_numbers
from nearwise._base.warnings import warn
from nearwise._tables.date_format import DateFormat, TimeFormat
from nearwise._tables.labels import examples, folded, labels_of
from nearwise._tables.number_format import NEEDED_UNITS, NumberFormat
from nearwise._typing import Array

Format: TypeAlias = NumberFormat | DateFormat | TimeFormat
#: What an amount can measure, by the kind of its column.
MEASURES = {"number": "numbers", "date": "dates", "duration": "durations", "time": "times of day"}
#: In the order in which they are tried, since "5 pm" is also a number with a unit.
FORMATS: dict[str, type[Format]] = {"date": DateFormat, "time": TimeFormat, "number": NumberFormat}
#: How people mark an amount as missing, in `folded` form.
_BLANKS = frozenset(["", ".", "-", "--", "–", "—", "?", "#n/a", "n/a", "na", "nan", "nat", "null"])
#: A format is chosen on so many of a column's distinct texts.
_SAMPLE_SIZE = 300
#: A column of amounts may have this share of distinct texts that have digits and give none.
_MAX_LOST = 0.1
_DIGIT = re.compile(r"\d")
#: The range of the dates that a whole number can stand for, as in 20240131.
_FIRST_DIGITS, _LAST_DIGITS = 1900_01_01, 2099_12_31
_NO_DATES = 0, 9999_12_31
#: A later column is refused if most of its texts, and more than so many, are not as in training.
_MAX_STRAY_TEXTS = 4
#: A later reading is likely if it is within this factor of training's range.
_RANGE_SLACK = 3


class Reading(NamedTuple):
    measure: str
    #: None where the column's type gave the amounts.
    format: Format | None
    #: For each of the column's values: its number, or its microseconds for a time, or NaN.
    amounts: Array
    #: That of dates, if they have one.
    zone: str | None = None


def _as_typed(column: Column) -> Reading:
    measure = "number" if column.kind == "boolean" else column.kind
    return Reading(measure, None, times_to_numbers(column.values), column.zone)


def _parsed(column: Column, measure: str, form: Format) -> Reading:
    texts = labels_of(column)
    if isinstance(form, DateFormat):
        return Reading(measure, form, *form.parse_with_zone(texts))
    amounts = form.parse(texts)
    if measure == "number":  # those among the text that are numbers already need no format
        typed = [at for at, value in enumerate(column.values) if not isinstance(value, str)]
        amounts[typed] = column.values[typed]
    return Reading(measure, form, amounts)


def _count(amounts: Array) -> int:
    return int(np.count_nonzero(~np.isnan(amounts)))


def _distinct(readings: Sequence[Array]) -> list[int]:
    """The first of each set of equal readings."""
    first = {amounts.tobytes(): at for at, amounts in reversed(list(enumerate(readings)))}
    return sorted(first.values())


def _best_formats(texts: list[str], measure: str) -> list[Format]:
    """Those that read the most texts, each in another way. None unless they read over half."""
    found = FORMATS[measure].candidates(texts) if measure in FORMATS else []
    readings = [form.parse(texts) for form in found]
    most = max([len(texts) // 2 + 1, *map(_count, readings)])
    return [found[at] for at in _distinct(readings) if _count(readings[at]) == most]


def _formats_of(column: Column, measure: str) -> list[Format]:
    texts = [value for value in column.values if isinstance(value, str) and _DIGIT.search(value)]
    texts = sorted(texts or filter(_DIGIT.search, labels_of(column)))
    found = _best_formats(texts[:: len(texts) // _SAMPLE_SIZE + 1], measure)
    # One late cell may be all that tells the day from the month.
    return _best_formats(texts, measure) if len(found) > 1 and measure == "date" else found


def words_among(column: Column, amounts: Array) -> dict[int, str]:
    """The texts that gave no amount and are no blanks, in `folded` form, by their positions."""
    places = np.flatnonzero(np.isnan(amounts)).tolist() if column.kind == "text" else []
    words = {at: folded(str(column.values[at])) for at in places}
    return {at: word for at, word in words.items() if word not in _BLANKS}


def _as_dates(column: Column) -> Reading | None:
    """For whole numbers such as 20240131. Any that spells no date is missing."""
    if column.kind != "number" or (values := column.values).itemsize < 4:
        return None
    if not (is_inside := (values >= _FIRST_DIGITS) & (values <= _LAST_DIGITS)).any():
        return None
    distinct, places = np.unique(values[is_inside], return_inverse=True)
    amounts = np.full(len(values), np.nan)
    amounts[is_inside] = DateFormat().parse(labels_of(Column("number", distinct)))[places]
    return Reading("date", DateFormat(), amounts)


def _lost_numbers(column: Column, reading: Reading) -> list[str]:
    """Those that gave no date, and are not among the usual stand-ins for none."""
    values = column.values[np.isnan(reading.amounts) & ~np.isin(column.values, _NO_DATES)]
    return labels_of(Column("number", np.unique(values[values == values])))


def _typed_or_dates(column: Column) -> Reading:
    """Numbers are dates only if they all spell one. The first few spare parsing most amounts."""
    first = replace(column, values=column.values[:_SAMPLE_SIZE])
    is_ruled_out = (reading := _as_dates(first)) and _lost_numbers(first, reading)
    if is_ruled_out or not (reading := _as_dates(column)) or _lost_numbers(column, reading):
        return _as_typed(column)
    return reading


def _two_ways(name: str, column: Column, why: str) -> ValueError:
    return ValueError(
        f"X's column {name!r} can be read in two ways, as in {examples(labels_of(column))}: {why}. "
        "Convert it yourself, or if it holds categories, list it in `categorical` when fitting."
    )


_OPEN_ORDER = "none of its dates shows whether the day or the month comes first"


def detect(column: Column, name: str) -> Reading | None:
    """Find what a training column measures, and its format. None if it holds no amounts."""
    if column.kind != "text":
        return _typed_or_dates(column)
    texts = labels_of(column)
    n_digits = sum(map(bool, map(_DIGIT.search, texts)))
    if 2 * n_digits < len(texts) - len(_BLANKS):
        return None
    for measure in FORMATS:
        if not (found := _formats_of(column, measure)):
            continue
        reading = _parsed(column, measure, found[0])
        words = sorted(set(words_among(column, reading.amounts).values()))
        if len(words) >= _count(reading.amounts):
            continue
        if len(lost := list(filter(_DIGIT.search, words))) <= _MAX_LOST * n_digits:
            if len(found) > 1 and measure == "date":
                raise _two_ways(name, column, _OPEN_ORDER)
            return reading
        if n_digits > 1 / _MAX_LOST:  # fewer, such as "1", "2" and "3 or more", are categories
            warn(
                f"X's column {name!r} holds {MEASURES[measure]} in more than one format or unit, "
                f"such as {examples(lost)}, so it was read as text. Convert it yourself, or if it "
                "holds categories, list it in `categorical`."
            )
            break
    return None


class Expected(NamedTuple):
    """What a column was in training."""

    measure: str
    format: Format | None
    #: The least amount and the greatest.
    bounds: tuple[float, float]
    words: Collection[str]


def read_as(column: Column, expected: Expected, name: str) -> Reading:
    """Read a later column, which may come in another type or spelling than training's."""
    measure = expected.measure
    if column.kind == "text":
        readings = _readings_of_text(column, expected, name)
    else:
        readings = [_as_typed(column)]
        if measure == "date" and column.kind == "number":
            nothing = Reading(measure, None, np.full(len(column.values), np.nan))
            lost = _lost_numbers(column, dates := _as_dates(column) or nothing)
            if len(lost) <= _count(dates.amounts):
                readings = [dates]
                if lost:
                    warn_of_lost(name, measure, lost)
        if (found := readings[0].measure) != measure and _count(readings[0].amounts) > 0:
            raise ValueError(
                f"X's column {name!r} holds {MEASURES[found]}, but held {MEASURES[measure]} in fit."
            )
    if measure == "number":
        return _likely_numbers(column, readings, expected, name)
    if len(readings) > 1:
        raise _two_ways(name, column, _OPEN_ORDER)
    return readings[0]


def unit_of(form: Format | None) -> str:
    return form.unit if isinstance(form, NumberFormat) else ""


def _readings_of_text(column: Column, expected: Expected, name: str) -> list[Reading]:
    """In training's format, unless another reads more of it. Several if that is open."""
    measure, form, _, known = expected

    def unknown(reading: Reading) -> list[str]:
        words = words_among(column, reading.amounts)
        return sorted(str(column.values[at]) for at, word in words.items() if word not in known)

    nothing = Reading(measure, None, np.full(len(column.values), np.nan))
    readings = [nothing if form is None else _parsed(column, measure, form)]
    if not np.isnan(readings[0].amounts).any():
        return readings
    if unknown(readings[0]):
        found = [
            _parsed(column, measure, other)
            for other in _formats_of(column, measure)
            if not unit_of(form) or unit_of(other) in ("", unit_of(form))
        ]
        own = readings[0].amounts
        if found and _count(found[0].amounts) > _count(own):
            are_changed = (found[0].amounts != own) & ~np.isnan(own)
            if are_changed.any() and 2 * _count(own) > _count(found[0].amounts):
                raise _two_ways(
                    name,
                    column,
                    f"{examples(unknown(readings[0]))} do not fit the format of the fit, and "
                    "one that they fit would change other cells",
                )
            is_plain = found[0].format == NumberFormat() and "," not in "".join(labels_of(column))
            # Training had only whole numbers, so marks that can part thousands do.
            whole = [each for each in found if not np.any(each.amounts % 1 > 0)]
            was_whole = isinstance(form, NumberFormat) and not form.locale
            readings = found[:1] if is_plain else whole if was_whole and whole else found
    left_out = unknown(readings[0])
    if sum(map(bool, map(_DIGIT.search, left_out))) > max(
        _count(readings[0].amounts), _MAX_STRAY_TEXTS
    ):
        unit = f" in {unit_of(form)!r}" * bool(unit_of(form))
        raise ValueError(
            f"X's column {name!r} held {MEASURES[measure]}{unit} in fit, but has "
            f"{examples(left_out)}. Give them as fit had them."
        )
    if left_out:
        warn_of_lost(name, measure, left_out)
    return readings


def warn_of_lost(name: str, measure: str, texts: list[str]) -> None:
    warn(
        f"X's column {name!r} was read as {MEASURES[measure]}, and what is not one as "
        f"missing: {examples(texts)}."
    )


def _likely_numbers(
    column: Column, readings: list[Reading], expected: Expected, name: str
) -> Reading:
    """Where the marks, a per cent sign or a "k" leave their size open, training's decides."""
    first, was_percent = readings[0], unit_of(expected.format) == "%"
    is_percent = column.kind == "text" and "%" in "".join(labels_of(column))
    has_new_unit = (
        unit_of(first.format) != unit_of(expected.format) and unit_of(first.format) in NEEDED_UNITS
    )
    if (len(readings), is_percent, has_new_unit) == (1, was_percent, False):
        return first
    factors = [1.0] + ([100.0] if was_percent else [0.01]) * (was_percent != is_percent)
    options = [factor * each.amounts for each in readings for factor in factors]
    options = [options[at] for at in _distinct(options)]
    if (len(options) == 1 and not has_new_unit) or _count(first.amounts) == 0:
        return first
    low, high = expected.bounds
    least, most = (
        bound * _RANGE_SLACK ** (side * np.sign(bound))
        for bound, side in ((low, -1.0), (high, 1.0))
    )
    if len(likely := [each for each in options if least <= np.nanmedian(each) <= most]) != 1:
        why = f"it is not written as in fit, whose numbers were from {low:g} to {high:g}"
        raise _two_ways(name, column, why)
    return first._replace(amounts=likely[0])
