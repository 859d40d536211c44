"""The encoding of a date: its instant, and its place in the day, the week and the year."""

import datetime as dt
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar
from zoneinfo import ZoneInfo

import numpy as np

from nearwise._base.column import Column
from nearwise._base.state import Field, saved
from nearwise._tables.numbers import NumberEncoding
from nearwise._typing import Array

DAY = 86_400e6
#: The seconds since 1970 that `datetime` can hold on every system, in any zone.
_RANGE = (-6e10, 2.5e11)
_CYCLES = ("day", "week", "year")


def find_zone(name: str) -> dt.tzinfo | None:
    """From an offset such as "+01:00", or an IANA name. None if this system does not know it."""
    if name == "UTC":
        return dt.timezone.utc
    with suppress(ValueError):
        return dt.datetime.strptime(name, "%z").tzinfo
    with suppress(ValueError, LookupError, OSError):
        return ZoneInfo(name)
    return None


def _offsets(instants: Array, zone: dt.tzinfo | None) -> Array:
    seconds = np.clip(instants // 1e6, *_RANGE).tolist()
    offsets = (dt.datetime.fromtimestamp(second, zone).utcoffset() for second in seconds)
    return np.array([offset.total_seconds() * 1e6 if offset else 0.0 for offset in offsets])


def wall_clock(instants: Array, name: str) -> Array:
    """Turn microseconds since 1970 in UTC into the same on the zone's clocks."""
    if name == "UTC":
        return instants
    zone = find_zone(name)
    days, places = np.unique(instants // DAY * DAY, return_inverse=True)
    offsets = _offsets(days, zone)[places]
    # Only on a day when the clocks change does each instant need a look-up of its own.
    is_changing = offsets != _offsets(days + DAY, zone)[places]
    offsets[is_changing] = _offsets(instants[is_changing], zone)
    return np.asarray(instants + offsets)


def _phases(instants: Array, zone: str) -> dict[str, Array]:
    """The share of each cycle that has passed, on the zone's clocks, which people live by."""
    days, time_of_day = np.divmod(wall_clock(instants, zone), DAY)
    dates = days.astype(np.int64).view("M8[D]")
    day_of_year = (dates - dates.astype("M8[Y]")).astype(np.float64)
    return {"day": time_of_day / DAY, "week": days % 7 / 7, "year": day_of_year / 365.25}


@saved(
    "DateEncoding",
    instant=Field(NumberEncoding, holds=lambda self: self.instant.measure == "date"),
    cycles=Field(list, holds=lambda self: all(cycle in _CYCLES for cycle in self.cycles)),
    zone=Field(str, holds=lambda self: find_zone(self.zone) is not None),
)
@dataclass(eq=False)
class DateEncoding:
    kind: ClassVar[str] = "date"
    instant: NumberEncoding
    #: Those in which the training dates differ.
    cycles: list[str]
    #: The training column's. An instant that comes in another zone is moved into this one.
    zone: str

    @classmethod
    def fit(
        cls, instants: Array, weights: Array | None, zone: str | None, n_bins: int
    ) -> "DateEncoding":
        zone = zone if zone and find_zone(zone) else "UTC"
        phases = _phases(instants[~np.isnan(instants)], zone)
        cycles = [cycle for cycle in _CYCLES if (phases[cycle] != phases[cycle][:1]).any()]
        return cls(NumberEncoding.fit(instants, weights, "date", n_bins), cycles, zone)

    def suffixes(self) -> list[str]:
        waves = [f"_{cycle}_{wave}" for cycle in self.cycles for wave in ("sin", "cos")]
        return self.instant.suffixes() + waves

    def read(self, column: Column, name: str) -> Array:
        return self.instant.read(column, name)

    def write(self, cells: Array, out: Array) -> None:
        first = len(out) - 2 * len(self.cycles)
        self.instant.write(cells, out[:first])
        is_missing = np.isnan(cells)
        phases = _phases(np.where(is_missing, 0.0, cells), self.zone)
        for at, cycle in enumerate(self.cycles):
            angles = 2 * np.pi * phases[cycle]
            out[first + 2 * at], out[first + 2 * at + 1] = np.sin(angles), np.cos(angles)
        # The centre of each circle is equally far from every time.
        out[first:, is_missing] = 0
