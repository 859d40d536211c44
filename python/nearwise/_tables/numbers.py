"""The encoding of a number: a robust z-score, and piecewise-linear bins at its quantiles."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearwise._base.column import Column
from nearwise._base.state import Field, saved
from nearwise._tables.readings import MEASURES, read_amounts
from nearwise._typing import Array

#: The z-score approaches this, and never passes it.
_SOFT_LIMIT = 3.0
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
)
@dataclass(eq=False)
class NumberEncoding:
    kind: ClassVar[str] = "number"
    measure: str
    centre: float
    #: None for a column of one or two values, which has no z-score.
    scale: float | None
    edges: Array
    flags_missing: bool

    @classmethod
    def fit(
        cls, amounts: Array, weights: Array | None, measure: str, n_bins: int
    ) -> "NumberEncoding":
        amounts = amounts.astype(np.float64, copy=False)
        values, totals = _tally(amounts, weights)
        if len(values) == 0:
            return cls(measure, 0.0, None, np.zeros(1), False)
        flags_missing = bool(np.isnan(amounts).any())
        if len(values) <= 2:
            median = float(quantiles(values, totals, np.array(0.5)))
            return cls(measure, median, None, values, flags_missing)
        edges = _bin_edges(values, totals, n_bins)
        return cls(measure, *_centre_and_scale(values, totals), edges, flags_missing)

    def suffixes(self) -> list[str]:
        bins = [f"_bin{at}" for at in range(1, len(self.edges))]
        amount = [""] * len(bins) if self.scale is None else ["", *bins]
        return amount + ["_missing"] * self.flags_missing

    def read(self, column: Column, name: str) -> Array:
        return read_amounts(column, self.measure, name)

    def write(self, cells: Array, out: Array) -> None:
        """Fill a row of `out` for each output."""
        x = cells.astype(np.float64)
        is_missing = np.isnan(x)
        x[is_missing] = self.centre
        if self.flags_missing:
            out[-1], out = is_missing, out[:-1]
        with np.errstate(over="ignore"):
            if self.scale is not None:
                # Bounded first, so that an infinity reaches the limit and gives no NaN.
                z = np.clip((x - self.centre) / self.scale, -1e9, 1e9)
                out[0], out = z / np.sqrt(1 + (z / _SOFT_LIMIT) ** 2), out[1:]
            ramps = x - self.edges[:-1, None]
            ramps /= np.diff(self.edges)[:, None]
        np.clip(ramps, 0, 1, out=out)
