"""Finds outliers: rows so far from the rest that they would dominate a fit."""

from typing import NamedTuple, TypeAlias

import numpy as np

from nearwise._linalg.basis import feature_std
from nearwise._linalg.points import centred, dense, evenly_spaced, reciprocal, scaled
from nearwise._stats.moments import Moments
from nearwise._stats.placeholders import Placeholder, UsualValues, describe_placeholders
from nearwise._stats.scales import Anova, is_faint, without_dead_columns
from nearwise._typing import Array, Points
from nearwise._validation.arrays import row_blocks, warn

#: A row is an outlier if its squared norm is this many times n typical rows' together.
_DOMINANCE = 100
#: Far rows that pass both this count and this share are the data, and the others are quiet.
_FEW, _FEW_SHARE = 5, 0.03
#: Fewer rows than this do not show what is typical.
MIN_ROWS = 8


class FarRow(NamedTuple):
    #: Its squared norm, as a multiple of a typical row's.
    ratio: float
    row: int


Outliers: TypeAlias = list[FarRow | Placeholder]


def _upper_decile(values: Array) -> Array:
    return np.array(np.sort(values)[..., int(0.9 * (values.shape[-1] - 1))])


def _squared_norms(X: Points, centre: Array, scale: Array) -> Array:
    blocks = (scaled(centred(X[rows], centre), scale) for rows in row_blocks(*X.shape))
    return np.concatenate([(block * block).sum(axis=1) for block in blocks])


def _own_or_whole(units: Array, length: float) -> Array:
    """A feature that is mostly constant, to rounding, has no unit, and takes a row's length."""
    return np.where((units > 1e-13 * length) & ~is_faint(units), units, length)


def _far_rows(ratios: Array, n_rows: int, start: int) -> Outliers:
    rows = np.flatnonzero(ratios > _DOMINANCE * n_rows)
    return [FarRow(float(ratios[row]), start + int(row)) for row in rows]


class RobustScale:
    """Scales each feature by its deviations' 90th percentile, so that none hides the others."""

    @np.errstate(over="ignore")
    def __init__(self, X: Points, centre: Array) -> None:
        self._centre = centre
        rows = X[evenly_spaced(X.shape[0])].astype(np.float64, copy=False)
        n_rows, units = rows.shape[0], np.zeros(X.shape[1])
        filled = np.flatnonzero(10 * (centred(rows, centre) != 0).sum(axis=0) >= n_rows)
        columns = np.ascontiguousarray(dense(rows[:, filled]).T)
        units[filled] = _upper_decile(abs(columns - centre[filled, None]))
        self._usual = UsualValues(columns, filled)
        del columns  # on wide rows it is as large as X
        length = float(_upper_decile(_squared_norms(rows, centre, np.ones_like(units)))) ** 0.5
        self.scale = reciprocal(_own_or_whole(units, length))
        typical = _upper_decile(_squared_norms(rows, centre, self.scale))
        self._typical = float(typical) if n_rows >= MIN_ROWS else 0

    @np.errstate(over="ignore")
    def _has_room(self, variances: Array | None) -> bool:
        total = np.inf if variances is None else (variances * self.scale * self.scale).sum()
        return bool(self._typical > 0 and total >= _DOMINANCE * self._typical / 4)

    def suspects_outliers(self, variances: Array) -> bool:
        """Whether the features' variances leave room for any. If not, a pass can be saved."""
        return self._has_room(variances) or len(self._usual.suspects(variances)) > 0

    @np.errstate(over="ignore", invalid="ignore")
    def outliers(
        self, X: Points, n_rows: int, start: int = 0, variances: Array | None = None
    ) -> Outliers:
        """Those in X, a block of `n_rows` rows from `start` on. `variances` can spare a pass."""
        found = self._usual.placeholders(X, variances, start)
        if not self._has_room(variances):
            return [*found]
        norms = _squared_norms(X, self._centre, self.scale)
        few = max(_FEW, int(_FEW_SHARE * len(norms)))
        # Placeholders can make any number of rows far, and those are never the data.
        is_told = len(norms) > few and not describe_placeholders(found, "")
        typical = max(self._typical, np.partition(norms, -1 - few)[-1 - few] if is_told else 0)
        return [*found, *_far_rows(norms / typical, n_rows, start)]


def find_outliers(
    X: Points, centre: Array, variances: Array, n_rows: int, start: int = 0
) -> Outliers:
    """The same, on X's own scale."""
    return RobustScale(X, centre).outliers(X, n_rows, start, variances)


@np.errstate(over="ignore")
def outliers_beside(seen: Moments, X: Points) -> Outliers:
    """Those of a batch that is too small to have a scale, on that of the rows seen before."""
    variances = seen.variances.clip(0)
    scale = reciprocal(_own_or_whole(np.sqrt(variances), np.sqrt(variances.sum())))
    typical = (variances * scale * scale).sum() or 1
    return _far_rows(_squared_norms(dense(X), seen.mean, scale) / typical, int(seen.count) + 1, 0)


def warn_of_outliers(outliers: Outliers, name: str = "X") -> Array:
    """Return the far rows' numbers. Placeholders are only named."""
    far = [each for each in outliers if isinstance(each, FarRow)]
    message = describe_placeholders([p for p in outliers if isinstance(p, Placeholder)], name)
    if far:
        ratio, row = max(far)
        others = f", as do {len(far) - 1} more" if len(far) > 1 else ""
        message = (
            f"Row {row} of {name} lies {np.sqrt(ratio):.2g} times as far out as a typical row and "
            f"can dominate the fit{others}. Drop or clip it if it is an error. {message}"
        )
    if message:
        warn(message.rstrip())
    return np.array([each.row for each in far], np.intp)


def robust_std(X: Points, centre: Array, codes: Array | None = None) -> tuple[Array, Array]:
    """Return the features' standard deviations without the outliers, and those, with a warning.

    Given the rows' classes as `codes`, dead columns get 0.
    """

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
    std = feature_std(found if is_kept.all() else variances(is_kept), centre)
    if codes is not None:
        std = without_dead_columns(
            std, lambda: Anova.of(centred(X[is_kept], centre), codes[is_kept], std**2)
        )
    return std, outliers
