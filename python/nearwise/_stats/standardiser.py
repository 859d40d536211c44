"""Brings features to about unit size, whatever their units and outliers."""

from dataclasses import dataclass

import numpy as np

from nearwise._linalg.points import dense, evenly_spaced, reciprocal
from nearwise._stats.scales import Anova, without_dead_columns
from nearwise._typing import Array, Points
from nearwise._validation.arrays import check_memory, row_blocks
from nearwise._validation.state import Field, saved

#: The central 95% of a normal variable spans about four standard deviations.
_LEVELS, _SPAN = (0.025, 0.975), 4
_LIMIT = 8


@saved("Standardiser", centre=Field("f", "D"), scale=Field("f", "D"))
@dataclass(eq=False)
class Standardiser:
    centre: Array
    #: What a feature is multiplied by. It is 0 for one that is constant.
    scale: Array

    @classmethod
    def fit(cls, X: Points, codes: Array) -> "Standardiser":
        """By the span of the bulk: the standard deviation would blow up a rare indicator.

        The rows' classes tell a dead column from one in small units.
        """
        rows = evenly_spaced(X.shape[0], 4096)
        sample = dense(X[rows]).astype(np.float64)
        # Copies count once. Rows are quicker to sort as bytes.
        as_bytes = np.ascontiguousarray(sample).view(f"V{8 * X.shape[1]}").ravel()
        firsts = np.unique(as_bytes, return_index=True)[1]
        sample, codes = sample[firsts], codes[rows][firsts]
        low, high = np.quantile(sample, _LEVELS, axis=0, method="inverted_cdf")
        ranges = dense(X.max(axis=0)).astype(np.float64).ravel() - dense(X.min(axis=0)).ravel()
        centre, spans = (low + high) / 2, np.where(high > low, high - low, ranges)
        # What varies only in its last digits is rounding.
        spans[spans <= 2 * np.finfo(X.dtype).eps * np.abs(centre)] = 0
        alive = without_dead_columns(
            spans, lambda: Anova.of(sample - centre, codes, sample.var(axis=0))
        )
        return cls(centre, _SPAN * reciprocal(alive))

    def __call__(self, X: Points, dtype: type) -> Array:
        """A dense copy, with outliers clipped."""
        way_out = "Reduce its width first, as with TruncatedSVD."
        check_memory("X, made dense,", X.shape, np.dtype(dtype).itemsize, way_out)
        result: Array = np.empty(X.shape, dtype)
        with np.errstate(over="ignore"):
            for rows in row_blocks(*X.shape):
                result[rows] = ((dense(X[rows]) - self.centre) * self.scale).clip(-_LIMIT, _LIMIT)
        return result
