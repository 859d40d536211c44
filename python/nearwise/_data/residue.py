"""Rounding residue, such as a total less its parts, which a fit would scale up like any column.

It can depend on the class, and be a billion times larger in rows from another program. What tells
it from a column in tiny units is that most of its values have few significant bits.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import issparse

from nearwise._base.arrays import row_blocks
from nearwise._data.rows import Rows
from nearwise._data.scales import RobustScale
from nearwise._linalg.points import dense
from nearwise._typing import Array, Points

#: Cancellation leaves at most this many bits, unless one part is 100,000 times another.
_MAX_BITS = 16
#: Larger values with few bits are counts, flags or simple fractions, whatever is beside them.
_MAX_SIZE = 2.0**-10
#: It is at most this fraction of the largest column's values, which is 4 steps of float32.
_MAX_FRACTION = 2.0**-21
#: Float16, or float32 with an offset, leaves real values few bits too. Such a column is spared if
#: the sample has over so many distinct values.
_MAX_LEVELS = 32
#: A value that was printed with six digits lies within this fraction of one with half the bits.
_PRINTING_ERROR = 1e-5
#: A cell of such a column is residue up to this many times the most that is usual there.
_MAX_CELL_RATIO = 8


@dataclass(frozen=True)
class Residue:
    """In these columns, the cells that lie within `size` of the column's centre."""

    columns: Array
    centres: Array
    size: float

    @classmethod
    def suspected(cls, sample: Points, robust: RobustScale, variances: Array) -> "Residue":
        """The tiny columns that the sample does not clear, as it does an embedding's dead ones."""
        sizes = np.where(robust.units > 0, robust.units, np.sqrt(variances.clip(0)))
        limit = _MAX_FRACTION * (abs(robust.centre) + sizes).max()
        columns = np.flatnonzero((sizes > 0) & (sizes < min(limit, _MAX_SIZE)))
        steps = np.diff(np.sort(dense(sample[:, columns]), axis=0), axis=0)
        may_be_coarse = (sizes > np.finfo(np.float16).smallest_subnormal) | (
            abs(robust.centre) > _MAX_LEVELS * sizes
        )
        columns = columns[~may_be_coarse[columns] | (np.count_nonzero(steps, axis=0) < _MAX_LEVELS)]
        tiny = cls(columns, robust.centre[columns], min(_MAX_CELL_RATIO * limit, _MAX_SIZE))
        return tiny._having_few_bits(tiny._count(sample)) if len(columns) > 0 else tiny

    def confirmed(self, rows: Rows) -> "Residue":
        if len(self.columns) == 0:
            return self
        return self._having_few_bits(rows.sum(lambda block: self._count(block.X)))

    def _count(self, X: Points) -> Array:
        """For each column, its values that are off the centre, and those of them with many bits."""
        counts = np.zeros((2, len(self.columns)))
        for rows in row_blocks(X.shape[0], 8 * len(self.columns)):
            digits = np.frexp(dense(X[rows][:, self.columns]) - self.centres)[0]
            whole, half = digits * 2**_MAX_BITS, digits * 2 ** (_MAX_BITS // 2)
            is_long = (whole != whole.round()) & (
                abs(half - half.round()) > _PRINTING_ERROR * abs(half)
            )
            counts += (digits != 0).sum(axis=0), is_long.sum(axis=0)
        return counts

    def _having_few_bits(self, counts: Array) -> "Residue":
        are_kept = 2 * counts[1] <= counts[0]
        return replace(self, columns=self.columns[are_kept], centres=self.centres[are_kept])

    def flatten(self, X: Points) -> Points:
        """A copy in which those cells are equal. Larger ones, such as real discrepancies, stay."""
        X = X.copy()
        for column, centre in zip(self.columns, self.centres, strict=True):
            own = np.flatnonzero(X.indices == column) if issparse(X) else np.s_[:, column]
            values = X.data if issparse(X) else X
            level = centre if abs(centre) > self.size else 0
            values[own] = np.where(abs(values[own] - centre) <= self.size, level, values[own])
        return X
