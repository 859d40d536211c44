"""Finds outliers: rows so far from the rest that they would dominate a fit."""

from operator import itemgetter
from typing import TypeAlias

import numpy as np
from scipy.sparse import issparse

from nearwise._linalg.basis import feature_std
from nearwise._linalg.points import centred, dense, evenly_spaced, reciprocal, scaled
from nearwise._typing import Array, Points
from nearwise._validation.arrays import row_blocks, warn

#: A row is an outlier if its squared norm is this many times n typical rows' together.
_DOMINANCE = 100
#: Row numbers, each with its squared norm as a multiple of a typical row's.
Outliers: TypeAlias = list[tuple[int, float]]


def _upper_decile(values: Array) -> Array:
    return np.asarray(np.sort(values, axis=0)[int(0.9 * (len(values) - 1))])


class RobustScale:
    """Scales each feature by its deviations' 90th percentile, so that none hides the others."""

    def __init__(self, X: Points, centre: Array) -> None:
        self._centre = centre
        sample = abs(centred(X[evenly_spaced(X.shape[0])].astype(np.float64), centre))
        if issparse(sample):
            units = np.zeros(X.shape[1])
            filled = np.flatnonzero(10 * np.bincount(sample.indices) >= sample.shape[0])
            units[filled] = _upper_decile(dense(sample[:, filled]))
        else:
            units = _upper_decile(sample)
        # A feature that is mostly constant has no scale of its own, and takes a whole row's.
        length = np.sqrt(_upper_decile((sample * sample).sum(axis=1)))
        self._scale = reciprocal(np.where(units > 1e-50 * length, units, length))
        sample = scaled(sample, self._scale)
        self._typical = float(_upper_decile((sample * sample).sum(axis=1)))

    @np.errstate(over="ignore")
    def suspects_outliers(self, variances: Array) -> bool:
        """Whether the features' variances leave room for one. If not, a pass can be saved."""
        total = float((variances * self._scale * self._scale).sum())
        return self._typical > 0 and total >= _DOMINANCE * self._typical / 4

    @np.errstate(over="ignore")
    def outliers(self, X: Points, n_rows: int, start: int = 0) -> Outliers:
        """Those in X, which is a block of `n_rows` rows from `start` on."""
        blocks = (scaled(centred(X[r], self._centre), self._scale) for r in row_blocks(*X.shape))
        ratios = np.concatenate([(block * block).sum(axis=1) for block in blocks]) / self._typical
        rows = np.flatnonzero(ratios > _DOMINANCE * n_rows)
        return list(zip((start + rows).tolist(), ratios[rows].tolist(), strict=True))


def find_outliers(
    X: Points, centre: Array, variances: Array, n_rows: int, start: int = 0
) -> Outliers:
    """The same, on X's own scale, and reading X only if its `variances` call for it."""
    scale = RobustScale(X, centre)
    return scale.outliers(X, n_rows, start) if scale.suspects_outliers(variances) else []


def warn_of_outliers(outliers: Outliers, name: str = "X") -> Array:
    """Return their row numbers."""
    if outliers:
        row, ratio = max(outliers, key=itemgetter(1))
        others = f", as do {len(outliers) - 1} more" if len(outliers) > 1 else ""
        warn(
            f"Row {row} of {name} lies {np.sqrt(ratio):.2g} times as far out as a typical row and "
            f"can dominate the fit{others}. Drop or clip it if it is an error."
        )
    return np.array([row for row, _ in outliers], np.intp)


def robust_std(X: Points, centre: Array) -> tuple[Array, Array]:
    """Return the features' standard deviations without the outliers, and those, with a warning."""

    def variances(is_kept: Array) -> Array:
        sums = np.zeros((2, X.shape[1]))
        for rows in row_blocks(*X.shape):
            block = centred(X[rows][is_kept[rows]], centre)
            sums += block.sum(axis=0), (block * block).sum(axis=0)
        mean, mean_square = sums / is_kept.sum()
        return np.asarray(mean_square - mean**2)

    is_kept = np.ones(X.shape[0], bool)
    found = variances(is_kept)
    outliers = warn_of_outliers(find_outliers(X, centre, found, X.shape[0]))
    is_kept[outliers] = False
    return feature_std(found if is_kept.all() else variances(is_kept), centre), outliers
