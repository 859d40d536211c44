"""Placeholders: values such as −999 that recur far from the rest of a column, for "missing"."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from nearwise._base.arrays import row_blocks
from nearwise._base.state import Field, saved
from nearwise._data.scales import Anova, shared_scale
from nearwise._linalg.points import dense, stack
from nearwise._typing import Array, Points

#: A placeholder is this many quartile deviations out, and this many times as far as other values.
_MIN_DEVIATIONS, _MIN_GAP_RATIO = 20, 5
#: A table has at most this many distinct placeholders. More distant values are a tail, or a class.
_MAX_PLACEHOLDERS = 3
#: With fewer ordinary values than this, a gap after them can be chance.
_MIN_USUAL_VALUES = 16
#: A value up to the first is a flag or a pixel, not a placeholder, if the column's other values are
#: under the second times it, and so are only rounded zeros.
_MAX_PIXEL, _MAX_RESIDUE_RATIO = 255, 1e-5
#: A cell matches a placeholder to float32's precision, since new rows may come in another.
_TOLERANCE = 2.0**-23
#: Gaps that tell the groups apart are filled up to this many standard deviations from the median.
_MAX_OFFSET = 6


def _matches(cells: Array, value: float) -> Array:
    slack = _TOLERANCE * abs(np.float64(value))
    with np.errstate(over="ignore"):
        return np.asarray((cells >= value - slack) & (cells <= value + slack))


@saved("Placeholders", values=Field("f", "k"), fills=Field("f", "kD", is_finite=False))
@dataclass(frozen=True)
class Placeholders:
    """`fills[i, j]` replaces `values[i]` in column j. It is NaN where that value is an amount."""

    values: Array
    fills: Array

    def __add__(self, other: "Placeholders") -> "Placeholders":
        return Placeholders(np.r_[self.values, other.values], np.r_[self.fills, other.fills])

    def fill(self, X: Points) -> Points:
        """A copy of X with them replaced, or X itself if it has none."""
        filled = X
        for value, fills in zip(self.values, self.fills, strict=True):
            if issparse(X):
                filled = _fill_sparse(filled, value, fills)
                continue
            for rows in row_blocks(*X.shape):
                if (is_gap := _matches(filled[rows], value) & ~np.isnan(fills)).any():
                    filled = (
                        X.astype(np.result_type(X.dtype, np.float32)) if filled is X else filled
                    )
                    np.copyto(filled[rows], fills, where=is_gap)
        return filled


def _fill_sparse(X: Points, value: float, fills: Array) -> Points:
    if value != 0:
        own = fills[X.indices]
        data = np.where(_matches(X.data, value) & ~np.isnan(own), own, X.data).astype(X.dtype)
        return csr_array((data, X.indices, X.indptr), X.shape)
    columns = np.flatnonzero(~np.isnan(fills))
    rows, places = np.nonzero(dense(X[:, columns]) == 0)
    return X + csr_array((fills[columns[places]], (rows, columns[places])), X.shape, X.dtype)


class FarValue(NamedTuple):
    value: float
    column: int
    first_row: int
    n_rows: int


def _follow_a_gap(lengths: Array, limits: Array | float) -> Array:
    """In rows of ascending distances, those beyond a limit and many times the one before."""
    follows = np.zeros(lengths.shape, bool)
    before, own = lengths[..., _MIN_USUAL_VALUES - 1 : -1], lengths[..., _MIN_USUAL_VALUES:]
    follows[..., _MIN_USUAL_VALUES:] = (own > _MIN_GAP_RATIO * before) & (own > limits)
    return follows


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
        limits = np.where(
            units > 0, _MIN_DEVIATIONS * np.maximum(units, shared_scale(units) / 2), np.inf
        )
        is_seen = np.maximum(medians - ordered[:, 0], ordered[:, -1] - medians) > limits
        del ordered, values
        if is_seen.any():
            lengths = np.sort(abs(sample[is_seen] - medians[is_seen, None]))
            is_seen[is_seen.copy()] = _follow_a_gap(lengths, limits[is_seen, None]).any(axis=1)
        self._columns, self._medians, self._units, self._limits = columns, medians, units, limits
        #: A column is read if its variance passes this.
        self._variance_limits = np.where(
            is_seen, -np.inf, np.where(units > 0, 2 * sample.var(axis=1), np.inf)
        )

    def suspects(self, variances: Array) -> Array:
        """The columns where the sample shows some, or the whole table's variance is too large."""
        return np.flatnonzero(self._variance_limits < variances[self._columns])

    def far_values(self, X: Points, variances: Array, start: int) -> list[FarValue]:
        """Those in X, which is a block of the rows from `start` on."""
        return [p for suspect in self.suspects(variances) for p in self._in(X, suspect, start)]

    def _in(self, X: Points, suspect: int, start: int) -> Iterator[FarValue]:
        """The values between each gap and the next, if they are few and outweigh those before."""
        column = int(self._columns[suspect])
        values = dense(X[:, column : column + 1]).astype(np.float64).ravel()
        order = np.argsort(lengths := abs(values - self._medians[suspect]), kind="stable")
        lengths = lengths[order]
        gaps = np.flatnonzero(_follow_a_gap(lengths, self._limits[suspect]))
        n_usual = gaps[0] if len(gaps) > 0 else 0
        for first, end in pairwise([*gaps, len(order)]):
            rows, own = order[first:end], lengths[first:end]
            kinds, firsts, counts = np.unique(values[rows], return_index=True, return_counts=True)
            are_few = len(kinds) <= _MAX_PLACEHOLDERS and own[-1] < 2 * own[0]
            if not (are_few and own @ own > lengths[:n_usual] @ lengths[:n_usual]):
                continue
            for value, row, count in zip(kinds, rows[firsts], counts, strict=True):
                if not self._units[suspect] / _MAX_RESIDUE_RATIO < abs(value) <= _MAX_PIXEL:
                    yield FarValue(float(value), column, start + int(row), int(count))


def recurring(found: list[FarValue]) -> list[float]:
    """The commonest few of the values that over one row has."""
    counts, first_rows, repeated = Counter[float](), dict[float, int](), set()
    for value, _, row, n_rows in found:
        counts[value] += n_rows
        if first_rows.setdefault(value, row) != row or n_rows > 1:
            repeated.add(value)
    return [value for value, _ in counts.most_common() if value in repeated][:_MAX_PLACEHOLDERS]


def gaps_of(X: Points, value: float, columns: Array) -> Points:
    """A sparse table with a 1 wherever those columns have the value."""
    blocks = (dense(X[rows][:, columns]) for rows in row_blocks(X.shape[0], len(columns)))
    return stack([csr_array(_matches(block, value), dtype=float) for block in blocks])


def usual_ranges(sample: Points, values: list[float]) -> Array:
    """Four rows: each column's least and largest other value, their median and their std."""
    columns = sample.T.tocsr() if issparse(sample) else sample.T
    parts = []
    for some in row_blocks(*columns.shape):
        cells = dense(columns[some]).astype(np.float64)
        is_gap = np.any([_matches(cells, value) for value in values], axis=0)
        cells[is_gap] = np.nan
        cells[is_gap.all(axis=1)] = 0
        measures = np.nanmin, np.nanmax, np.nanmedian, np.nanstd
        parts.append([measure(cells, axis=1) for measure in measures])
    return np.hstack(parts)


def columns_for(value: float, found: list[FarValue], sample: Points, ranges: Array) -> Array:
    """Those in which it was found, and others whose values it lies well outside.

    There are no others if it is usual in most of the columns that have it, as 0 and 255 can be.
    """
    low, high = ranges[:2]
    is_outside = (np.maximum(low - value, value - high) > (high - low) / 2) & (abs(value) > 1)
    holders = np.unique(gaps_of(sample, value, np.arange(len(low))).indices)
    is_outside &= 2 * np.count_nonzero(is_outside[holders]) >= len(holders)
    is_outside[[each.column for each in found if each.value == value]] = True
    return np.flatnonzero(is_outside)


def fills_for(value: float, columns: Array, ranges: Array, gaps: Points, codes: Array) -> Array:
    """Each column's median, moved towards the value as far as its gaps tell the groups apart."""
    median, std = ranges[2:, columns]
    shares = np.asarray(gaps.mean(axis=0)).ravel()
    explained = Anova.of(gaps, codes, shares * (1 - shares)).explained()
    reach = np.where(std > 0, _MAX_OFFSET * std, abs(value - median))
    fills = np.full(ranges.shape[1], np.nan)
    fills[columns] = median + (value - median).clip(-reach, reach) * np.sqrt(explained)
    return fills
