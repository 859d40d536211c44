"""Identifiers, of which only the gaps say anything about new rows."""

import re
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearwise._base.column import Column
from nearwise._base.state import saved
from nearwise._typing import Array

#: Fewer values than this may all differ by chance, so they are not taken for identifiers.
MIN_IDENTIFIERS = 20
#: Whole numbers are counted out, not measured, if chance would have made so many pairs equal.
_MIN_EXPECTED_TIES = 9
_YEARS = 1700, 2200
#: Names for an identifier, and those that a counter may have.
_ID_NAME = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[dD]$")
_COUNTER_NAME = re.compile(
    r"(^|[\W_])(?i:no|nr|number|idx|key|row|rownames?|serial|unnamed: \d+)\W*$"
    r"|[a-z](No|Number|Key)$|^(?i:(row.?)?index)?\W*$"
)
#: Names for what may rise by one a row and still be an amount.
_AMOUNT_NAME = re.compile(
    r"(^|[\W_])(t|x|time|period|step|year|quarter|month|week|day|hour|minute|second|age|date"
    r"|quantity|qty|count|size|price|amount|dose|level|temp|temperature)s?($|[\W_\d])",
    re.IGNORECASE,
)


def is_row_number(column: Column, amounts: Array, name: str) -> bool:
    """Whether it has whole numbers that never repeat, and ascend or are named as a counter is."""
    values = amounts if column.codes is None else amounts[column.codes[column.codes >= 0]]
    is_id = bool(_ID_NAME.search(name))
    if values.dtype.kind == "f" and is_id:  # as text gives, and pandas where there are gaps
        values = values[np.isfinite(values)]
    elif values.dtype.kind not in "iu":
        return False
    if (n := len(values)) < MIN_IDENTIFIERS or (values % 1).any():
        return False
    low, high = int(values.min()), int(values.max())
    are_counted = n * n >= 2 * _MIN_EXPECTED_TIES * (high - low)
    if is_id or (are_counted and _COUNTER_NAME.search(name)):
        return len(np.unique(values)) == n
    are_years = _YEARS[0] <= low and high <= _YEARS[1]
    is_amount = are_years or low < 0 or bool(_AMOUNT_NAME.search(name))
    return are_counted and not is_amount and bool((values[1:] > values[:-1]).all())


@saved("GapEncoding")
@dataclass(eq=False)
class GapEncoding:
    """For an identifier that some rows lack."""

    kind: ClassVar[str] = "identifier"

    def suffixes(self) -> list[str]:
        return ["_missing"]

    def read(self, column: Column, name: str) -> Array:
        return column.by_row(column.values != column.values, True)

    def is_known(self, cells: Array) -> Array:
        return ~cells

    def sketch(self, column: Column, cells: Array) -> Array:
        return cells[:, None].astype(np.float64)

    def write(self, cells: Array, out: Array) -> None:
        out[0] = cells
