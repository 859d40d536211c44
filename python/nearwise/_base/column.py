"""One column of a table, in a form that does not depend on the library that it came from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearwise._base.state import Field, saved
from nearwise._typing import Array

#: The `dtype.kind` of each kind's values. A time of day is the duration since midnight.
_DTYPES = {"number": "iuf", "boolean": "b", "text": "O", "date": "M", "duration": "m", "time": "m"}
#: What a file can hold as objects. Text has numbers among it where a column mixed the two.
PLAIN = (str, bool, int, float)


def _is_sound(column: "Column") -> bool:
    values, codes = column.values, column.codes
    if values.ndim != 1 or values.dtype.kind not in _DTYPES[column.kind]:
        return False
    if column.kind == "text" and not all(isinstance(value, PLAIN) for value in values):
        return False
    return codes is None or bool(codes.min() >= -1 and codes.max() < len(values))


@saved(
    "Column",
    kind=Field(str),
    values=Field(np.ndarray, holds=_is_sound),
    codes=Field("i", "n", may_be_none=True),
    zone=Field(str, may_be_none=True),
    is_categorical=Field(bool),
)
@dataclass(eq=False)
class Column:
    kind: str
    #: NaN and NaT are missing values.
    values: Array
    #: Each row's place in `values`, or −1 where it is missing. None if each row has its own value.
    codes: Array | None = None
    #: The time zone of dates, whose values are in UTC.
    zone: str | None = None
    #: Whether the column's type declared it to hold categories.
    is_categorical: bool = False

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def by_row(self, by_value: Array, missing: Any) -> Array:
        """Give each row what was computed for its value."""
        return by_value if self.codes is None else np.concatenate([by_value, [missing]])[self.codes]

    def indexed(self, codes: Array) -> "Column":
        """The column that has row `codes[i]` of this one at row i, and is missing at −1."""
        if self.codes is not None:
            codes = np.append(self.codes, -1)[codes]
        return replace(self, codes=codes.astype(np.int32, copy=False))

    def take(self, rows: Array) -> "Column":
        """These rows, with only the values that they use."""
        if self.codes is None:
            return replace(self, values=self.values[rows])
        used, codes = in_use(self.codes[rows], len(self.values))
        return replace(self, values=self.values[used], codes=codes)

    def distinct(self) -> "Column":
        """The same cells, with codes into values that are neither missing nor repeated."""
        if self.kind == "text" and self.codes is not None:
            return self
        is_present = self.values == self.values
        values, places = np.unique(self.values[is_present], return_inverse=True)
        codes = np.full(len(self.values), -1)
        codes[is_present] = places
        return replace(self, values=values, codes=self.by_row(codes, -1))


def in_use(codes: Array, count: int) -> tuple[Array, Array]:
    """Those of so many values that the codes point to, and codes into them alone. −1 stays."""
    is_used, places = np.zeros(count + 1, bool), np.empty(count + 1, np.int32)
    is_used[codes] = True
    used = np.flatnonzero(is_used[:-1])
    places[used], places[-1] = np.arange(len(used)), -1
    return used, places[codes]


def with_gaps(present: Column, is_missing: Array) -> Column:
    """Spread a column's cells over the rows that are not missing."""
    if not is_missing.any():
        return present
    return present.indexed(np.where(is_missing, -1, np.cumsum(~is_missing) - 1))
