"""The encoding of a number: a robust z-score, and piecewise-linear bins at its quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nearwise._base.column import Column
from nearwise._base.state import Field, saved
from nearwise._tables.labels import are_labels
from nearwise._tables.readings import (
    FORMATS,
    MEASURES,
    Expected,
    Format,
    Reading,
    read_as,
    unit_of,
    words_among,
)
from nearwise._typing import Array

#: The z-score approaches this, and never passes it.
_SOFT_LIMIT = 3.0
#: That in a sketch, where a far value should show.
_SKETCH_LIMIT = 10.0
#: The interquartile range of a standard normal variable.
_NORMAL_IQR = 1.349
#: A value with this share of the weight, as zero often has, hides the others from the quantiles.
_HEAVY_SHARE = 0.5
#: The most edges that those others then get for themselves.
_EXTRA_EDGES = 4
#: Differences of values up to this size do not overflow.
_MAX_VALUE = 1e300
#: Shares that are closer than this are equal, so the weights' scale and order decide nothing.
_ROUNDING = 1e-10
#: A threshold's output jumps by this much, so that it outweighs the many columns that have none.
_STEP_HEIGHT = 2.0


def quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Invert the CDF of sorted values. A weight of 2 is then exactly a repeated value."""
    totals = np.cumsum(weights)
    return np.asarray(values[np.searchsorted(totals, (levels - _ROUNDING) * totals[-1])])


def _tally(amounts: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the distinct finite values in order, and their weights."""
    is_finite = np.isfinite(amounts)
    finite = np.clip(amounts[is_finite], -_MAX_VALUE, _MAX_VALUE)
    if weights is None:
        return np.unique(finite, return_counts=True)
    values, places = np.unique(finite, return_inverse=True)
    return values, np.bincount(places, weights[is_finite])


def _is_heavy(weights: Array) -> bool:
    return bool(weights.max() >= (_HEAVY_SHARE - 4 * _ROUNDING) * weights.sum())


def _centre_and_scale(values: Array, weights: Array) -> tuple[float, float]:
    low, median, high = quantiles(values, weights, np.array([0.25, 0.5, 0.75]))
    if high > low and not _is_heavy(weights):
        return float(median), float(high - low) / _NORMAL_IQR
    # The quartiles say little here, so take the median deviation of the values that deviate.
    deviations = np.abs(values - median)
    order = np.argsort(deviations)[1:]
    return float(median), float(quantiles(deviations[order], weights[order], np.array(0.5)))


def _bin_edges(values: Array, weights: Array, n_bins: int) -> Array:
    edges = np.unique(quantiles(values, weights, np.arange(n_bins + 1) / max(n_bins, 1)))
    n_extra = min(n_bins + 1 - len(edges), _EXTRA_EDGES)
    if n_extra > 0 and _is_heavy(weights) and (others := ~np.isin(values, edges)).any():
        extra = quantiles(values[others], weights[others], np.arange(n_extra) / n_extra)
        return np.union1d(edges, extra)
    return edges


@saved(
    "NumberEncoding",
    measure=Field(str, holds=lambda self: self.measure in MEASURES),
    centre=Field(float, holds=lambda self: abs(self.centre) <= _MAX_VALUE),
    scale=Field(float | None, holds=lambda self: self.scale > 0),
    edges=Field(
        "f",
        "e",
        holds=lambda self: (
            float(np.abs(self.edges).max()) <= _MAX_VALUE and (np.diff(self.edges) > 0).all()
        ),
    ),
    flags_missing=Field(bool),
    format=Field(
        Format | None, required=False, holds=lambda it: type(it.format) is FORMATS[it.measure]
    ),
    words=Field(tuple, required=False, holds=lambda self: are_labels(self.words)),
    thresholds=Field("f", "t", required=False, may_be_none=True),
)
@dataclass(eq=False)
class NumberEncoding:
    """A cell is read as its amount, and if there are `words`, its place among them."""

    kind: ClassVar[str] = "number"
    measure: str
    centre: float
    #: None for a column of one or two values, which has no z-score.
    scale: float | None
    edges: Array
    flags_missing: bool
    #: That of the training column, if it was text.
    format: Format | None = None
    #: The texts that stood for no amount, such as "basement" among floors.
    words: tuple[str, ...] = ()
    #: Where the target changes sharply.
    thresholds: Array | None = None

    @classmethod
    def fit(
        cls,
        column: Column,
        reading: Reading,
        weights: Array | None,
        n_bins: int,
        words: tuple[str, ...],
    ) -> "NumberEncoding":
        amounts = column.by_row(reading.amounts, np.nan).astype(np.float64, copy=False)
        values, totals = _tally(amounts, weights)
        if len(values) == 0:
            return cls(reading.measure, 0.0, None, np.zeros(1), False)
        flags_missing = bool(np.isnan(amounts).any())
        scale, edges = None, values
        if len(values) <= 2:
            centre = float(quantiles(values, totals, np.array(0.5)))
        else:
            (centre, scale), edges = (
                _centre_and_scale(values, totals),
                _bin_edges(values, totals, n_bins),
            )
        return cls(reading.measure, centre, scale, edges, flags_missing, reading.format, words)

    def suffixes(self) -> list[str]:
        bins = [f"_bin{at}" for at in range(1, len(self.edges))]
        amount = [""] * len(bins) if self.scale is None else ["", *bins]
        steps = [f">{threshold:g}" for threshold in _thresholds(self)]
        return amount + steps + ["_missing"] * self.flags_missing + [f"={w}" for w in self.words]

    def reading(self, column: Column, name: str) -> Reading:
        low, high = self.edges[[0, -1]].tolist() if len(self.edges) > 1 else (-np.inf, np.inf)
        return read_as(column, Expected(self.measure, self.format, (low, high), self.words), name)

    def cells(self, column: Column, reading: Reading) -> Array:
        amounts = column.by_row(reading.amounts, np.nan)
        if not self.words:
            return amounts
        places = np.full(len(column.values), -1.0)
        for at, word in words_among(column, reading.amounts).items():
            places[at] = self.words.index(word) if word in self.words else -1
        return np.column_stack([amounts, column.by_row(places, -1)])

    def read(self, column: Column, name: str) -> Array:
        return self.cells(column, self.reading(column, name))

    def amounts(self, cells: Array) -> Array:
        return (cells[:, 0] if self.words else cells).astype(np.float64)

    def filled(self, cells: Array) -> Array:
        """The amounts, all finite, with the centre where one is missing."""
        amounts = self.amounts(cells).clip(-_MAX_VALUE, _MAX_VALUE)
        return np.where(np.isnan(amounts), self.centre, amounts)

    def is_known(self, cells: Array) -> Array:
        return np.asarray(~np.isnan(self.amounts(cells)))

    def sketch(self, column: Column, cells: Array) -> Array:
        sketch = self._alone.sketch(self.amounts(cells)[None])
        return np.column_stack([sketch, cells[:, 1]]) if self.words else sketch

    @property
    def is_plain(self) -> bool:
        """Whether a later column of typed numbers is read as it is."""
        return self.measure == "number" and not self.words and unit_of(self.format) != "%"

    @cached_property
    def _alone(self) -> "NumberBlock":
        return NumberBlock([self], [0])

    def write(self, cells: Array, out: Array) -> None:
        """Fill a row of `out` for each output."""
        self._alone.write(self.amounts(cells)[None], out)
        if self.words:
            out[-len(self.words) :] = cells[:, 1] == np.arange(len(self.words))[:, None]


def _thresholds(encoding: NumberEncoding) -> list[float]:
    return [] if encoding.thresholds is None else list(encoding.thresholds.tolist())


def _z_scores(amounts: Array, centre: Any, scale: Any, limit: float = _SOFT_LIMIT) -> Array:
    with np.errstate(over="ignore"):
        # Bounded first, so that an infinity reaches the limit and gives no NaN.
        z = np.minimum(np.maximum((amounts - centre) / scale, -1e9), 1e9)
    return np.asarray(z / np.sqrt(1 + (z / limit) ** 2))


class NumberBlock:
    """Writes several columns' amounts at once, so that one row of many columns takes few calls."""

    def __init__(self, encodings: Sequence[NumberEncoding], starts: Sequence[int]) -> None:
        """`starts` are the positions of their first outputs."""
        entries: list[list[tuple[int, int, float, float]]] = [[], [], [], []]
        scores, ramps, steps, flags = entries
        for column, (each, at) in enumerate(zip(encodings, starts, strict=True)):
            outputs = count(at)
            if each.scale is not None:
                scores.append((next(outputs), column, each.centre, each.scale))
            for low, high in pairwise(each.edges.tolist()):
                ramps.append((next(outputs), column, low, high - low))
            steps += [(next(outputs), column, threshold, 0) for threshold in _thresholds(each)]
            flags += [(next(outputs), column, 0, 0)] if each.flags_missing else []
        self._centres = np.array([each.centre for each in encodings])[:, None]
        self._scales = np.array([each.scale or np.ptp(each.edges) or 1 for each in encodings])[
            :, None
        ]
        self._scores, self._ramps, self._steps, self._flags = map(_Outputs.of, entries)

    def sketch(self, amounts: Array) -> Array:
        """Each column's z-score, or a constant for a missing cell. A row for each row."""
        scores = _z_scores(amounts, self._centres, self._scales, _SKETCH_LIMIT)
        return np.where(np.isnan(amounts), np.e, scores).T

    def write(self, amounts: Array, out: Array) -> None:
        """`amounts` has a row for each column, and `out` one for each output."""
        is_missing = np.isnan(amounts)
        amounts = np.where(is_missing, self._centres, amounts)
        at, columns, centres, scales = self._scores
        out[at] = _z_scores(amounts[columns], centres, scales)
        at, columns, lows, widths = self._ramps
        with np.errstate(over="ignore"):
            ramps = amounts[columns]
            ramps -= lows
            ramps /= widths
        out[at] = np.minimum(np.maximum(ramps, 0, out=ramps), 1, out=ramps)
        at, columns, thresholds, _ = self._steps
        out[at] = _STEP_HEIGHT * (amounts[columns] > thresholds)
        out[self._flags.positions] = is_missing[self._flags.columns]


class _Outputs(NamedTuple):
    """Some outputs of one sort: where each goes, its column, and its two constants."""

    positions: Array
    columns: Array
    origins: Array
    sizes: Array

    @classmethod
    def of(cls, entries: list[tuple[int, int, float, float]]) -> "_Outputs":
        positions, columns, origins, sizes = np.reshape(entries, (-1, 4)).T
        return cls(
            positions.astype(np.intp), columns.astype(np.intp), origins[:, None], sizes[:, None]
        )
