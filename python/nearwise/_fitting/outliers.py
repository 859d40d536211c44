"""Finds rows so far from the rest that they decide a fit alone."""

import numpy as np
from scipy.sparse import issparse

from nearwise._fitting.points import centred, dense, sample_rows, scaled
from nearwise._fitting.span import feature_spread, reciprocal
from nearwise._typing import Array, Points, Rows
from nearwise._validation.arrays import row_blocks, warn

#: A row dominates if it holds this many times the sum of squares of as many typical rows as X has.
_DOMINANCE = 100


def _usual(sizes: Array) -> Array:
    """What nine rows in ten keep within."""
    return np.asarray(np.sort(sizes, axis=0)[int(0.9 * (len(sizes) - 1))])


class Yardstick:
    """Measures rows in each feature's usual deviation, so that a loud feature hides nothing."""

    def __init__(self, X: Points, centre: Array) -> None:
        self._centre = centre
        sample = abs(centred(sample_rows(X), centre))
        if issparse(sample):
            units = np.zeros(X.shape[1])
            filled = np.flatnonzero(10 * np.bincount(sample.indices) >= sample.shape[0])
            units[filled] = _usual(dense(sample[:, filled]))
        else:
            units = _usual(sample)
        # A feature that is mostly constant has no unit of its own, and takes a whole row's.
        length = np.sqrt(_usual((sample * sample).sum(axis=1)))
        self._scale = reciprocal(np.where(units > 1e-50 * length, units, length))
        sample = scaled(sample, self._scale)
        self._typical = float(_usual((sample * sample).sum(axis=1)))

    def is_suspect(self, variances: Array) -> bool:
        """Whether some row may dominate. Only then is a pass over the rows worth making."""
        with np.errstate(over="ignore"):
            total = float((variances * self._scale * self._scale).sum())
        return self._typical > 0 and total >= _DOMINANCE * self._typical / 4

    @np.errstate(over="ignore")
    def far_rows(self, X: Points, n_rows: int) -> tuple[Array, Array]:
        """The rows of X that would dominate among `n_rows`, and their squares over a usual one."""
        blocks = (scaled(centred(X[r], self._centre), self._scale) for r in row_blocks(*X.shape))
        ratios = np.concatenate([(block * block).sum(axis=1) for block in blocks]) / self._typical
        rows = np.flatnonzero(ratios > _DOMINANCE * n_rows)
        return rows, ratios[rows]


def report_far_rows(rows: Array, ratios: Array, name: str = "X") -> Array:
    if len(rows) > 0:
        others = f", as do {len(rows) - 1} more" if len(rows) > 1 else ""
        warn(
            f"Row {rows[ratios.argmax()]} of {name} lies {np.sqrt(ratios.max()):.2g} times as far "
            f"out as a typical row and can dominate the fit{others}. Drop or clip it if it is an "
            "error."
        )
    return rows


def dominating_rows(X: Points, centre: Array, variances: Array, name: str = "X") -> Array:
    """Return their numbers, with a warning. `variances` are the features'."""
    yardstick = Yardstick(X, centre)
    if not yardstick.is_suspect(variances):
        return np.empty(0, np.intp)
    return report_far_rows(*yardstick.far_rows(X, X.shape[0]), name)


def set_apart(labels: Rows, rows: Array) -> Rows:
    """Make each of some rows a class of its own, which neither NCA nor LMNN draws towards any."""
    if len(rows) == 0:
        return labels
    codes = labels.astype(np.int64)
    codes[rows] = len(labels) + rows
    apart = np.unique(codes, return_inverse=True)[1].astype(np.int32)
    return apart if apart.max() + 1 < len(labels) else labels


def robust_spread(X: Points, centre: Array) -> tuple[Array, Array]:
    """Return the features' standard deviations without the dominating rows, and those rows."""

    def variances(is_kept: Array) -> Array:
        sums = np.zeros((2, X.shape[1]))
        for rows in row_blocks(*X.shape):
            block = centred(X[rows][is_kept[rows]], centre)
            sums += block.sum(axis=0), (block * block).sum(axis=0)
        mean, mean_square = sums / is_kept.sum()
        return np.asarray(mean_square - mean**2)

    is_kept = np.ones(X.shape[0], bool)
    found = variances(is_kept)
    far = dominating_rows(X, centre, found)
    is_kept[far] = False
    return feature_spread(found if is_kept.all() else variances(is_kept), centre), far
