"""Placeholders: values such as −999 that recur far from the rest of a column, for "missing"."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from nearwise._base.arrays import row_blocks
from nearwise._base.state import Field, saved
from nearwise._data.rows import Block, Rows
from nearwise._data.scales import Anova, shared_scale
from nearwise._linalg.points import dense, sample_rows, stack
from nearwise._typing import Array, Points

#: A placeholder is this many quartile deviations out, and this many times as far as other values.
_MIN_DEVIATIONS, _MIN_GAP_RATIO = 20, 5
#: At most so many distinct ones lie together, as 9995 to 9999 do. More are a tail, or a class.
_MAX_PLACEHOLDERS = 5
#: After fewer ordinary values than the first, a gap can be chance. The second will do for a value
#: that follows a gap in several columns.
_MIN_USUAL_VALUES, _MIN_SHARED_USUAL_VALUES = 16, 6
#: A value up to the first is a flag or a pixel, not a placeholder, if the column's other values are
#: under the second times it, and so are only rounded zeros.
_MAX_PIXEL, _MAX_RESIDUE_RATIO = 255, 1e-5
#: A cell matches a placeholder to float32's precision, since new rows may come in another.
_TOLERANCE = 2.0**-23
#: Gaps that tell the groups apart are filled up to this many standard deviations from the median.
_MAX_OFFSET = 6
#: Gaps in this share of the rows are also tested with each other column, on so many rows.
_MIN_COMMON_SHARE, _TESTED_ROWS = 0.05, 1000
#: Of so many tests some pass by chance, so one must also explain this share.
_MIN_JOINT_SHARE = 0.1


def _matches(cells: Array, values: Array) -> Array:
    slack = _TOLERANCE * abs(values)
    return np.asarray((cells >= values - slack) & (cells <= values + slack))


@saved(
    "Placeholders",
    columns=Field("i", "m", holds=lambda self: self.columns.min() >= 0),
    values=Field("f", "m"),
    fills=Field("f", "m"),
)
@dataclass(frozen=True)
class Placeholders:
    """In the column `columns[i]`, `fills[i]` replaces `values[i]`."""

    columns: Array
    values: Array
    fills: Array

    def __add__(self, other: "Placeholders") -> "Placeholders":
        return Placeholders(*map(np.append, vars(self).values(), vars(other).values()))

    def gaps(self, X: Points) -> Points:
        """A sparse table with a column for each i, and a 1 in the rows that have that value."""
        found = [csr_array((0, len(self.columns)))]
        if not issparse(X):
            for some in row_blocks(len(X), len(self.columns)):
                found.append(
                    csr_array(_matches(X[some][:, self.columns], self.values), dtype=float)
                )
            return stack(found)
        cells, zeros = X[:, self.columns].tocoo(), np.flatnonzero(self.values == 0)
        is_gap = _matches(cells.data, self.values[cells.col]) & (cells.data != 0)
        rows, places = np.nonzero(dense(X[:, self.columns[zeros]]) == 0)
        at = np.r_[cells.row[is_gap], rows], np.r_[cells.col[is_gap], zeros[places]]
        return csr_array((np.ones(len(at[0])), at), cells.shape)

    def fill(self, X: Points) -> Points:
        """A copy of X with them replaced, or X itself if it has none."""
        rows, places = self.gaps(X).nonzero()
        if len(rows) == 0:
            return X
        at, fills = (rows, self.columns[places]), self.fills[places].astype(X.dtype)
        if issparse(X):
            gaps = X.multiply(csr_array((np.ones_like(fills), at), X.shape))
            return csr_array(X - gaps + csr_array((fills, at), X.shape))
        X = X.copy()
        X[at] = fills
        return X


class _FarValue(NamedTuple):
    value: float
    column: int
    first_row: int
    n_rows: int
    #: How many of the column's values come before its first gap.
    n_usual: int


def _follow_a_gap(lengths: Array, limits: Array | float) -> Array:
    """In rows of ascending distances, those beyond a limit and many times the one before."""
    before = np.concatenate([np.zeros_like(lengths[..., :1]), lengths[..., :-1]], axis=-1)
    return np.asarray((lengths > _MIN_GAP_RATIO * before) & (lengths > limits))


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

    def far_values(self, rows: Rows, variances: Array) -> Iterator[_FarValue]:
        if len(suspects := self.suspects(variances)) == 0:
            return
        parts = rows.sum(lambda block: [[self._outer_cells(block, at) for at in suspects]])
        for suspect, own in zip(suspects, zip(*parts, strict=True), strict=True):
            values, numbers, squares = map(np.concatenate, zip(*own, strict=True))
            yield from self._between_gaps(suspect, values, numbers, squares.sum(), rows.shape[0])

    def _outer_cells(self, block: Block, suspect: int) -> tuple[Array, Array, Array]:
        """The values that could lie at a gap, their rows, and the others' squared distances."""
        column = self._columns[suspect]
        values = dense(block.X[:, column : column + 1]).astype(np.float64).ravel()
        lengths = abs(values - self._medians[suspect])
        is_outer = lengths > self._limits[suspect] / _MIN_GAP_RATIO
        squares = np.sum(lengths[~is_outer] ** 2, keepdims=True)
        return values[is_outer], block.start + np.flatnonzero(is_outer), squares

    def _between_gaps(
        self, suspect: int, values: Array, numbers: Array, squares: float, n_rows: int
    ) -> Iterator[_FarValue]:
        """The values between each gap and the next, if they are few and outweigh the usual ones."""
        order = np.argsort(lengths := abs(values - self._medians[suspect]), kind="stable")
        lengths, column = lengths[order], int(self._columns[suspect])
        gaps = np.flatnonzero(_follow_a_gap(lengths, self._limits[suspect]))
        for first, end in pairwise([*gaps, len(order)]):
            cells, own, usual = order[first:end], lengths[first:end], lengths[: gaps[0]]
            kinds, firsts, counts = np.unique(values[cells], return_index=True, return_counts=True)
            are_few = len(kinds) <= _MAX_PLACEHOLDERS and own[-1] < 2 * own[0]
            if not (are_few and own @ own > squares + usual @ usual):
                continue
            n_usual = n_rows - len(order) + len(usual)
            for value, row, count in zip(kinds, numbers[cells[firsts]], counts, strict=True):
                if not self._units[suspect] / _MAX_RESIDUE_RATIO < abs(value) <= _MAX_PIXEL:
                    yield _FarValue(float(value), column, int(row), int(count), n_usual)


def _recurring(found: list[_FarValue]) -> dict[float, list[int]]:
    """The values that over one row has, and their columns."""
    by_value, by_rows = defaultdict(list), defaultdict(set)
    for each in found:
        by_rows[each.first_row, each.n_rows].add(each.value)
    for each in found:
        # Many values in the same rows are those of one far row, which may have copies.
        if len(by_rows[each.first_row, each.n_rows]) <= _MAX_PLACEHOLDERS:
            by_value[each.value].append(each)
    return {
        value: [each.column for each in same]
        for value, same in by_value.items()
        if any(each.n_rows > 1 or each.first_row != same[0].first_row for each in same)
        and same[0].n_usual >= (_MIN_SHARED_USUAL_VALUES if same[1:] else _MIN_USUAL_VALUES)
    }


def _usual_ranges(sample: Points, values: Array) -> Array:
    """Four rows: each column's least and largest other value, their median and their std."""
    columns, parts = sample.T.tocsr() if issparse(sample) else sample.T, []
    for some in row_blocks(*columns.shape):
        cells = dense(columns[some]).astype(np.float64)
        is_gap = np.isin(cells, values)
        cells[is_gap] = np.nan
        cells[is_gap.all(axis=1)] = 0
        measures = np.nanmin, np.nanmax, np.nanmedian, np.nanstd
        parts.append([measure(cells, axis=1) for measure in measures])
    return np.hstack(parts)


def _columns_for(value: float, found: list[int], sample: Points, ranges: Array) -> Array:
    """Those in which it was found, and others whose values it lies well outside.

    There are no others if it is usual in most of the columns that have it, as 0 and 255 can be.
    """
    low, high = ranges[:2]
    is_outside = (np.maximum(low - value, value - high) > (high - low) / 2) & (abs(value) > 1)
    if is_outside.any():
        holders = np.unique((sample == value).nonzero()[1])
        is_outside &= 2 * np.count_nonzero(is_outside[holders]) >= len(holders)
    is_outside[found] = True
    return np.flatnonzero(is_outside)


def _explained(gaps: Points, rows: Rows, codes: Array) -> Array:
    """Each column of `gaps`' share of variance between groups, alone or times one of X."""
    grouped = np.flatnonzero(codes >= 0)
    if len(grouped) == 0:
        return np.zeros(gaps.shape[1])
    shares = np.asarray(gaps[grouped].mean(axis=0)).ravel()
    explained = Anova.of(gaps[grouped], codes[grouped], shares * (1 - shares)).explained()
    if len(common := np.flatnonzero(shares >= _MIN_COMMON_SHARE)) > 0:
        tested = grouped[sample_rows(len(grouped), _TESTED_ROWS)]
        X = rows.take(tested)
        X = dense(X[:, np.flatnonzero(10 * (X != 0).sum(axis=0) >= len(tested))])
        sides = np.sign(X - np.median(X, axis=0))
        for at in common:
            products = sides * (dense(gaps[:, [at]][tested]) - shares[at])
            most = (
                Anova.of(products, codes[tested], products.var(axis=0)).explained().max(initial=0)
            )
            explained[at] = max(explained[at], most * (most > _MIN_JOINT_SHARE))
    return explained


def find_placeholders(
    rows: Rows, codes: Array, sample: Points, usual: UsualValues, variances: Array
) -> tuple[Placeholders, Array] | None:
    """Also return how many cells have each. `codes` are the rows' groups, or negative for none.

    A fill is the column's median, moved towards the value as far as its gaps tell the groups apart.
    """
    if not (found := _recurring(list(usual.far_values(rows, variances)))):
        return None
    ranges = _usual_ranges(sample, np.array(list(found)))
    # A value in one column of many is that column's own, as after a scaler.
    is_shared = len(found) <= _MAX_PLACEHOLDERS
    lists = [
        _columns_for(value, own, sample, ranges) if is_shared or own[1:] else own
        for value, own in found.items()
    ]
    columns, values = np.concatenate(lists), np.repeat(list(found), list(map(len, lists)))
    median, std = ranges[2:, columns]
    plain = Placeholders(columns, values, median)
    gaps = stack(rows.sum(lambda block: [plain.gaps(block.X)]))

    # The values on one side of a column keep their order, so that they stay apart.
    offsets, ranks, seen = values - median, np.empty(len(values)), Counter[tuple[int, bool]]()
    for at in np.argsort(abs(offsets)):
        seen[side := (columns[at], offsets[at] > 0)] += 1
        ranks[at] = seen[side]
    reach = np.where(std > 0, _MAX_OFFSET * std * ranks, abs(offsets))
    fills = median + offsets.clip(-reach, reach) * np.sqrt(_explained(gaps, rows, codes))
    return replace(plain, fills=fills), np.asarray(gaps.sum(axis=0), int).ravel()
