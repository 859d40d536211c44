"""Supervision that gives each row an amount: a regression's target."""

import numpy as np

from nearwise._supervision.labels import Labels
from nearwise._typing import Array

#: There are at most so many bins, of about this many rows or more.
_MAX_BINS, _ROWS_A_BIN = 5, 4
#: The bulk of the amounts leaves out this fraction at each end.
_TAIL = 0.05


def quantile_bins(amounts: Array) -> Labels:
    """Classes of about equal size, for the starts and samples that need some.

    Equal amounts share a bin, and any that differ fill at least two.
    """
    _, kinds, counts = np.unique(amounts, return_inverse=True, return_counts=True)
    n_bins = min(max(len(amounts) // _ROWS_A_BIN, 2), _MAX_BINS)
    twice_ranks = 2 * counts.cumsum() - counts
    bins = np.unique(twice_ranks * n_bins // (2 * len(amounts)), return_inverse=True)[1]
    return Labels(bins[kinds].astype(np.int32))


def winsorized(amounts: Array) -> Array:
    """Clip at one width of the bulk beyond it, or a few amounts could be all that a loss sees."""
    ends = []
    # The distinct values count too, or where most rows share one value it would be the whole bulk.
    for values in np.sort(amounts), np.unique(amounts):
        skipped = min(max(1, int(_TAIL * len(values))), (len(values) - 1) // 2)
        ends += [values[skipped], values[-1 - skipped]]
    low, high = min(ends), max(ends)
    reach = high - low
    return amounts.clip(low - reach, high + reach) if reach > 0 else amounts


def standardised(amounts: Array) -> Array:
    """With mean 0 and variance 1. They must not all be equal."""
    # Their squares could overflow or vanish in their own units.
    unit = (amounts - amounts.min()) / np.ptp(amounts)
    return np.asarray((unit - unit.mean()) / unit.std())
