"""Finds rows so far from the rest that they decide a fit alone."""

import numpy as np

from nearwise._fitting.points import centred, sample_rows, squared_lengths
from nearwise._fitting.span import feature_spread
from nearwise._typing import Array, Points
from nearwise._validation.arrays import row_blocks, warn

#: A row dominates if it holds this many times the sum of squares of as many typical rows as X has.
_DOMINANCE = 100


def typical_square(X: Points, centre: Array) -> float:
    """The squared distance from the centre that nine rows in ten keep within."""
    squares = np.sort(squared_lengths(sample_rows(X), centre))
    return float(squares[int(0.9 * (len(squares) - 1))])


def is_suspect(total_variance: float, typical: float) -> bool:
    """Whether some row may dominate. Only then is a pass over the rows worth making."""
    return typical > 0 and total_variance >= _DOMINANCE * typical / 2


def far_rows(X: Points, centre: Array, typical: float, n_rows: int) -> tuple[Array, Array]:
    """The rows of X that would dominate among `n_rows`, and their squares over a typical one."""
    squares = squared_lengths(X, centre)
    rows = np.flatnonzero(squares > _DOMINANCE * n_rows * typical)
    return rows, squares[rows] / typical


def report_far_rows(rows: Array, ratios: Array, name: str = "X") -> Array:
    if len(rows) > 0:
        others = f", as do {len(rows) - 1} more" if len(rows) > 1 else ""
        warn(
            f"Row {rows[ratios.argmax()]} of {name} lies {np.sqrt(ratios.max()):.2g} times as far "
            f"out as a typical row and can dominate the fit{others}. Drop or clip it if it is an "
            "error."
        )
    return rows


def dominating_rows(X: Points, centre: Array, total_variance: float, name: str = "X") -> Array:
    """Return their numbers, with a warning."""
    typical = typical_square(X, centre)
    if not is_suspect(total_variance, typical):
        return np.empty(0, np.intp)
    return report_far_rows(*far_rows(X, centre, typical, X.shape[0]), name)


def robust_spread(X: Points, centre: Array) -> Array:
    """Each feature's standard deviation without the dominating rows, in memory linear in them."""

    def variances(is_kept: Array) -> Array:
        sums = np.zeros((2, X.shape[1]))
        for rows in row_blocks(*X.shape):
            block = centred(X[rows][is_kept[rows]], centre)
            sums += block.sum(axis=0), (block * block).sum(axis=0)
        mean, mean_square = sums / is_kept.sum()
        return np.asarray(mean_square - mean**2)

    is_kept = np.ones(X.shape[0], bool)
    found = variances(is_kept)
    is_kept[dominating_rows(X, centre, float(found.sum()))] = False
    return feature_spread(found if is_kept.all() else variances(is_kept), centre)
