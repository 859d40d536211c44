"""How a column spells its dates or times of day. dateutil reads them, in one order of fields."""

import datetime as dt
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from dateutil import parser

from nearwise._base.frames import microseconds_since_1970, zone_name
from nearwise._base.state import Field, saved
from nearwise._tables.number_format import MAX_LENGTH
from nearwise._typing import Array

DAY = 86_400e6
#: The orders of a date's three numbers, where the year has two digits or comes last.
_ORDERS = ("dmy", "mdy", "ymd")
_THREE_NUMBERS = re.compile(r"(?<![\d:])(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
#: The other dates: the year first, a month and a year, or a month by its name.
_PLAIN_DATE = re.compile(
    r"\d{4}([-/.]) ?\d\d?\1 ?\d|^(19|20)\d\d([-/]\d\d?$|\d{4}\b|\d{4}T)|^\d\d?/\d{4}$"
    r"|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
    re.IGNORECASE,
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIME = re.compile(r"\d\d?((:\d\d){1,2}(\.\d+)?( ?[ap]\.?m\.?)?| ?[ap]m)", re.IGNORECASE)
#: dateutil would take "GMT+1" for an hour behind, as POSIX does and nobody else.
_NAMED_OFFSET = re.compile(r"(GMT|UTC)(?=[+-]\d)")
_EAST_ASIAN = str.maketrans("年月日", "-- ")
#: What a text leaves out comes from this, so one without a year shows.
_DEFAULT = dt.datetime(1, 1, 1)
#: The last year that two digits stand for, unless the column suggests another, as in POSIX.
_LAST_YEAR = 2068


def _cleaned(text: str) -> str:
    if len(text := text.strip()) > MAX_LENGTH:
        return ""
    return (
        text
        if text.isascii()
        else unicodedata.normalize("NFKC", text).translate(_EAST_ASIAN).rstrip("- ")
    )


class _Years(parser.parserinfo):
    """dateutil's own century for two digits moves with today's date."""

    last_year = _LAST_YEAR

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        is_whole = century_specified or year >= 100
        return year if is_whole else self.last_year - (self.last_year - year) % 100


@cache
def _parser(last_year: int) -> parser.parser:
    (years := _Years()).last_year = last_year
    return parser.parser(years)


def _fixed_zone(name: str | None, seconds: int | None) -> dt.tzinfo | None:
    """A name such as "CST" stands for several zones, so only its clock time is kept."""
    return None if seconds is None else dt.timezone(dt.timedelta(seconds=seconds))


@saved(
    "DateFormat",
    order=Field(str, holds=lambda self: self.order in (*_ORDERS, "")),
    last_year=Field(int, holds=lambda self: 1999 <= self.last_year < 2100),
)
@dataclass(frozen=True)
class DateFormat:
    #: Empty if the column's dates never left it open.
    order: str = ""
    last_year: int = _LAST_YEAR

    @classmethod
    def candidates(cls, texts: Sequence[str]) -> list["DateFormat"]:
        """One for each order that the texts could be in."""
        texts = list(map(_cleaned, texts))
        found = [match.groups() for text in texts if (match := _THREE_NUMBERS.search(text))]
        if not (found or any(map(_PLAIN_DATE.search, texts))):
            return []
        orders = [""]
        if found:
            first, marks, second, last = (set(part) for part in zip(*found, strict=True))
            # No country puts the month first between full stops.
            orders = ["dmy"] if marks == {"."} else ["dmy", "mdy"]
            if marks == {"."} and max(map(len, first)) == 1 and max(map(len, last)) == 2:
                return []  # versions, such as "1.2.10"
            # Dates of several years that are all on a 1st are the starts of months.
            if (
                len(last) > 1
                and (first != second)
                and {1} in (days := [{*map(int, it)} for it in (first, second)])
            ):
                orders = [_ORDERS[days.index({1})]]
            # A column has fewer years than days of the month.
            if max(map(int, first)) > 31 or (max(map(int, last)) <= 31 and len(last) > len(first)):
                orders = ["ymd"] if min(map(len, first)) == 2 and len(last) > 12 else orders
        return [cls(order)._with_century(texts) for order in orders]

    def _with_century(self, texts: Sequence[str]) -> "DateFormat":
        """Years of two digits lie together, so the century turns in the widest gap among them."""
        dates = filter(None, map(self._date, texts[:: len(texts) // 200 + 1]))
        if len(years := np.unique([date.year % 100 for date in dates])) == 0:
            return self
        widest = (gaps := np.diff(years, append=years[0] + 100)).argmax()
        return DateFormat(self.order, 2000 + int(years[widest] + gaps[widest] // 2) % 100)

    def parse(self, texts: Sequence[str]) -> Array:
        """Microseconds since 1970, in UTC. NaN for whatever is not in this format."""
        return self.parse_with_zone(texts)[0]

    def parse_with_zone(self, texts: Sequence[str]) -> tuple[Array, str | None]:
        """Also the commonest offset, or None. Texts that have no offset are taken to have that."""
        dates = [self._date(_cleaned(text)) for text in texts]
        zones = Counter(date.tzinfo for date in dates if date and date.tzinfo).most_common(1)
        if zone := zones[0][0] if zones else None:
            dates = [date and date.replace(tzinfo=date.tzinfo or zone) for date in dates]
        instants = [microseconds_since_1970(date) if date else np.nan for date in dates]
        return np.array(instants, np.float64), zone_name(zone)

    def _date(self, text: str) -> dt.datetime | None:
        if _ISO_DATE.match(text):
            try:
                return dt.datetime.fromisoformat(text)  # fifty times as fast as dateutil
            except ValueError:
                pass
        if numbers := _THREE_NUMBERS.search(text):
            fields = dict(zip(self.order, map(int, numbers.group(1, 3, 4)), strict=False))
            # dateutil would swap the day and the month of a date that is not in its order.
            if fields.get("m", 13) > 12 or fields["d"] > 31:
                return None
        elif not _PLAIN_DATE.search(text):
            return None
        try:
            date = _parser(self.last_year).parse(
                _NAMED_OFFSET.sub("", text),
                _DEFAULT,
                tzinfos=_fixed_zone,
                dayfirst=bool(numbers) and self.order == "dmy",
                yearfirst=bool(numbers) and self.order == "ymd",
            )
        except (ValueError, ArithmeticError):
            return None
        return date if date.year > _DEFAULT.year else None


@saved("TimeFormat")
@dataclass(frozen=True)
class TimeFormat:
    """A time of day, on a clock of 12 or 24 hours."""

    @classmethod
    def candidates(cls, texts: Sequence[str]) -> list["TimeFormat"]:
        return [cls()] if any(_TIME.fullmatch(_cleaned(text)) for text in texts) else []

    def parse(self, texts: Sequence[str]) -> Array:
        """Microseconds since midnight, or NaN."""
        return np.fromiter(map(self._time, map(_cleaned, texts)), np.float64, len(texts))

    def _time(self, text: str) -> float:
        try:
            time = _parser(_LAST_YEAR).parse(text if _TIME.fullmatch(text) else "", _DEFAULT)
        except (ValueError, ArithmeticError):
            return np.nan
        return (time - _DEFAULT) / dt.timedelta(microseconds=1)
