"""The time on a zone's clocks."""

import datetime as dt
from contextlib import suppress
from zoneinfo import ZoneInfo

import numpy as np

from nearwise._typing import Array

DAY = 86_400e6
#: The seconds since 1970 that `datetime` can hold on every system, in any zone.
_RANGE = (-6e10, 2.5e11)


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
