"""Finds placeholders: values such as −999, far from the rest of a column, that mean "missing"."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from nearwise._linalg.points import dense
from nearwise._stats.scales import shared_scale
from nearwise._typing import Array, Points

#: A placeholder is this many quartile deviations out, and this many times as far as other values.
_FAR, _GAP = 20, 5
#: A column has no more kinds of them than this. More are a tail, or a class.
_MAX_KINDS = 3
#: Beside fewer usual values than this, a gap can be chance.
_MIN_USUAL = 16
#: A flag or a pixel is at most this large, and dwarfs the rounding residue of zeros by more.
_LARGEST_PIXEL, _RESIDUE = 255, 1e-5


class Placeholder(NamedTuple):
    value: float
    column: int
    first_row: int
    n_rows: int


def _far_cells(lengths: Array, limits: Array) -> Array:
    """In each row of distances, those beyond a limit and a gap, if they hold most of its square."""
    longest = lengths.max(axis=1)
    is_far = lengths > np.maximum(longest / 2, limits)[:, None]
    usual = lengths * ~is_far
    is_apart = (longest > _GAP * usual.max(axis=1)) & ((~is_far).sum(axis=1) >= _MIN_USUAL)
    matters = (lengths**2).sum(axis=1) > 2 * (usual**2).sum(axis=1)
    return np.asarray(is_far & (is_apart & matters)[:, None])


class UsualValues:
    """The median and quartile deviation of each column's distinct values in a sample.

    A placeholder counts once among those, however many cells it fills.
    """

    def __init__(self, sample: Array, columns: Array) -> None:
        """`sample` has a row for each of the `columns`."""
        ordered = np.sort(sample, axis=1)
        is_new = np.ones(ordered.shape, bool)
        is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
        values, counts = ordered[is_new], is_new.sum(axis=1)
        middle, step = counts.cumsum() - 1 - counts // 2, (counts + 1) // 4
        medians = values[middle]
        units = np.minimum(medians - values[middle - step], values[middle + step] - medians)
        units[counts == 2] = (ordered[:, -1] - ordered[:, 0])[counts == 2]
        # Where columns share a scale, a value that is usual in the others is usual in all.
        limits = np.where(units > 0, _FAR * np.maximum(units, shared_scale(units) / 2), np.inf)
        is_seen = np.maximum(medians - ordered[:, 0], ordered[:, -1] - medians) > limits
        del ordered, values
        if is_seen.any():
            lengths = abs(sample[is_seen] - medians[is_seen, None])
            is_seen[is_seen.copy()] = _far_cells(lengths, limits[is_seen]).any(axis=1)
        self._columns, self._medians, self._units, self._limits = columns, medians, units, limits
        #: A column is read if its variance passes this.
        self._room = np.where(is_seen, -np.inf, np.where(units > 0, 2 * sample.var(axis=1), np.inf))

    def suspects(self, variances: Array | None) -> Array:
        """The columns where the sample shows some, or the whole table's variances leave room."""
        return np.flatnonzero(
            self._room < (np.inf if variances is None else variances[self._columns])
        )

    def placeholders(self, X: Points, variances: Array | None, start: int) -> list[Placeholder]:
        """Those in X, which is a block of the rows from `start` on."""
        return [p for suspect in self.suspects(variances) for p in self._in(X, suspect, start)]

    def _in(self, X: Points, suspect: int, start: int) -> list[Placeholder]:
        column = int(self._columns[suspect])
        values = dense(X[:, column : column + 1]).astype(np.float64).ravel()
        lengths = abs(values - self._medians[suspect])
        rows = np.flatnonzero(_far_cells(lengths[None], self._limits[[suspect]]))
        kinds, firsts, counts = np.unique(values[rows], return_index=True, return_counts=True)
        return [
            Placeholder(float(value), column, start + int(row), int(count))
            for value, row, count in zip(kinds, rows[firsts], counts, strict=True)
            if len(kinds) <= _MAX_KINDS
            and not self._units[suspect] / _RESIDUE < abs(value) <= _LARGEST_PIXEL
        ]


def describe_placeholders(found: list[Placeholder], name: str) -> str:
    """Name the commonest. A value that only one row has is no placeholder."""
    by_value = defaultdict(list)
    for each in found:
        by_value[each.value].append(each)
    repeated = [
        same
        for same in by_value.values()
        if any(p.n_rows > 1 or p.first_row != same[0].first_row for p in same)
    ]
    if not repeated:
        return ""
    same = max(repeated, key=lambda same: sum(p.n_rows for p in same))
    columns = sorted({p.column for p in same})
    others = f" and {len(columns) - 1} more" if len(columns) > 1 else ""
    return (
        f"{name} has {same[0].value:.10g} in {sum(p.n_rows for p in same)} cells, of column "
        f"{columns[0]}{others}, so far from the other values that it drowns them. If it is a "
        "placeholder for missing values, impute them."
    )
