"""The encoding of a date: its instant, and its place in the day, the week and the year."""

import datetime as dt
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar
from zoneinfo import ZoneInfo

import numpy as np

from nearwise._base.column import Column
from nearwise._base.state import Field, saved
from nearwise._tables.date_format import DAY
from nearwise._tables.numbers import NumberEncoding
from nearwise._typing import Array

#: The seconds since 1970 that `datetime` can hold in any zone.
_RANGE = (-6e10, 2.5e11)
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.timezone.utc)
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
    # Not by `fromtimestamp`, which on Windows refuses times before 1970.
    offsets = ((_EPOCH + dt.timedelta(0, each)).astimezone(zone).utcoffset() for each in seconds)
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


def _phases(instants: Array, zone: str | None) -> dict[str, Array]:
    """The share of each cycle that has passed, on the zone's clocks, which people live by."""
    days, time_of_day = np.divmod(wall_clock(instants, zone or "UTC"), DAY)
    dates = days.astype(np.int64).view("M8[D]")
    day_of_year = (dates - dates.astype("M8[Y]")).astype(np.float64)
    return {"day": time_of_day / DAY, "week": days % 7 / 7, "year": day_of_year / 365.25}


@saved(
    "DateEncoding",
    instant=Field(NumberEncoding, holds=lambda self: self.instant.measure == "date"),
    cycles=Field(list, holds=lambda self: all(cycle in _CYCLES for cycle in self.cycles)),
    zone=Field(str | None, holds=lambda self: find_zone(self.zone) is not None),
)
@dataclass(eq=False)
class DateEncoding:
    kind: ClassVar[str] = "date"
    instant: NumberEncoding
    #: Those in which the training dates differ.
    cycles: list[str]
    #: The training column's, if it had one. An instant in another zone is moved into this one.
    zone: str | None

    @classmethod
    def fit(cls, instant: NumberEncoding, instants: Array, zone: str | None) -> "DateEncoding":
        zone = "UTC" if zone and not find_zone(zone) else zone
        phases = _phases(instants[~np.isnan(instants)], zone)
        cycles = [cycle for cycle in _CYCLES if (phases[cycle] != phases[cycle][:1]).any()]
        return cls(instant, cycles, zone)

    def suffixes(self) -> list[str]:
        waves = [f"_{cycle}_{wave}" for cycle in self.cycles for wave in ("sin", "cos")]
        return self.instant.suffixes() + waves

    def read(self, column: Column, name: str) -> Array:
        reading = self.instant.reading(column, name)
        zones = {self.zone, reading.zone}
        # In UTC the two readings agree.
        if None in zones and zones - {None, "UTC"} and not np.isnan(reading.amounts).all():
            had, has = (
                f"the zone {zone}" if zone else "no zone" for zone in (self.zone, reading.zone)
            )
            raise ValueError(
                f"X's column {name!r} has {has}, but had {had} in fit, so its times could be in "
                "UTC or on the local clock. Give both a time zone, or neither."
            )
        return self.instant.cells(column, reading)

    def is_known(self, cells: Array) -> Array:
        return self.instant.is_known(cells)

    def sketch(self, column: Column, cells: Array) -> Array:
        return self.instant.sketch(column, cells)

    def write(self, cells: Array, out: Array) -> None:
        first = len(out) - 2 * len(self.cycles)
        self.instant.write(cells, out[:first])
        is_missing = np.isnan(instants := self.instant.amounts(cells))
        phases = _phases(np.where(is_missing, 0.0, instants), self.zone)
        angles = 2 * np.pi * np.reshape([phases[cycle] for cycle in self.cycles], (-1, len(cells)))
        # The centre of each circle is equally far from every time.
        out[first::2], out[first + 1 :: 2] = np.where(
            is_missing, 0, [np.sin(angles), np.cos(angles)]
        )
