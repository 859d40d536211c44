"""Finds rows so far from the rest that they decide a fit alone."""

import numpy as np

from nearwise._fitting.data import sample_rows
from nearwise._fitting.span import feature_spread
from nearwise._typing import Array
from nearwise._validation.arrays import row_blocks, warn

#: A row dominates if it holds this many times the sum of squares of as many typical rows as X has.
_DOMINANCE = 100


def dominating_rows(X: Array, centre: Array, total_variance: float, name: str = "X") -> Array:
    """Return their numbers, with a warning. X is scanned only if its variance is suspect."""
    squares = np.sort(((sample_rows(X) - centre) ** 2).sum(axis=1))
    typical = squares[int(0.9 * (len(squares) - 1))]
    if typical == 0 or total_variance < _DOMINANCE * typical / 2:
        return np.empty(0, np.intp)

    squares = np.concatenate(
        [((X[rows] - centre) ** 2).sum(axis=1) for rows in row_blocks(*X.shape)]
    )
    found = np.flatnonzero(squares > _DOMINANCE * len(X) * typical)
    if len(found) > 0:
        worst = squares.argmax()
        others = f", as do {len(found) - 1} more" if len(found) > 1 else ""
        warn(
            f"Row {worst} of {name} lies {np.sqrt(squares[worst] / typical):.2g} times as far out "
            f"as a typical row and can dominate the fit{others}. Drop or clip it if it is an error."
        )
    return found


def robust_spread(X: Array, centre: Array) -> Array:
    """Each feature's standard deviation without the dominating rows, in memory linear in them."""

    def variances(is_kept: Array) -> Array:
        sums = np.zeros((2, X.shape[1]))
        for rows in row_blocks(*X.shape):
            block = X[rows][is_kept[rows]] - centre
            sums += block.sum(axis=0), (block**2).sum(axis=0)
        mean, mean_square = sums / is_kept.sum()
        return np.asarray(mean_square - mean**2)

    is_kept = np.ones(len(X), bool)
    found = variances(is_kept)
    is_kept[dominating_rows(X, centre, float(found.sum()))] = False
    return feature_spread(found if is_kept.all() else variances(is_kept), centre)
