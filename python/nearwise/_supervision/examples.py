"""Rows with a class or an amount and a weight, split into folds and drawn in batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearwise._supervision.amounts import quantile_bins
from nearwise._supervision.labels import stratified_folds
from nearwise._typing import Array, Indices

N_FOLDS = 6


@dataclass(frozen=True)
class Examples:
    """Either `labels` or `amounts` is None."""

    labels: Indices | None
    amounts: Array | None
    #: Each is positive.
    weights: Array
    #: Rows with equal features share a number. Each would give the other's target away.
    groups: Indices

    @property
    def task(self) -> str:
        return "regression" if self.labels is None else "classification"

    @property
    def targets(self) -> Array:
        return np.asarray(self.amounts if self.labels is None else self.labels)

    @cached_property
    def distinct(self) -> Array:
        """A row of each group."""
        return np.unique(self.groups, return_index=True)[1]

    def folds(self, random: np.random.Generator) -> Array:
        """Each row's, which its copies share. A row that is alone in its class has −1."""
        codes = strata(self.labels, self.amounts)[self.distinct]
        return np.asarray(stratified_folds(codes, N_FOLDS, random)[self.groups])


def strata(labels: Indices | None, amounts: Array | None) -> Array:
    """The classes, or else bins of the amounts."""
    return np.asarray(labels if amounts is None else quantile_bins(amounts).codes)


def resample(rows: Array, weights: Array, size: int, random: np.random.Generator) -> Array:
    """Draw rows in proportion to weights[rows], by systematic resampling, in a random order.

    With equal weights no row comes twice before every row has come.
    """
    rows = random.permutation(rows)
    totals = np.cumsum(weights[rows])
    places = (np.arange(size) + random.random()) * (totals[-1] / size)
    drawn = rows[np.searchsorted(totals, places).clip(max=len(rows) - 1)]
    return np.asarray(random.permutation(drawn), np.int32)


def batches(rows: Array, weights: Array, size: int, random: np.random.Generator) -> Iterator[Array]:
    """Batches without end, from one `resample` after another."""
    while True:
        count = max(1, len(rows) // size)
        yield from resample(rows, weights, count * size, random).reshape(count, size)
