"""The columns' scales: which share one, which are dead, and one that no far row can move.

A dead column cannot be told from one in small units by its size: an embedding's unused output and
a length in kilometres look alike. So the test is whether it tells the groups apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import fdtrc

from nearwise._base.arrays import row_blocks
from nearwise._linalg.basis import feature_std
from nearwise._linalg.points import centred, dense, reciprocal, sample_rows, scaled
from nearwise._typing import Array, Points

#: Columns are taken to be in one unit if no standard deviation is this many times another. From
#: here on, one column of noise decides the Euclidean neighbours of hundreds of others.
_MAX_STD_RATIO = 30
#: Columns share a scale if this many are within this factor of it.
_MIN_SHARING_COLUMNS, _SCALE_TOLERANCE = 8, 3
#: A column is tiny under this fraction of that scale. Standardising it would magnify slight noise.
_MAX_TINY_RATIO = 1e-3
#: Where no scale is shared, it is tiny under this fraction of the median column's.
_MAX_TINY_RATIO_TO_MEDIAN = 1e-5
#: Under a shared scale, tiny columns are kept if they hold this share of the between-class signal.
_MIN_SIGNAL_SHARE = 0.05
#: The level of the F-tests.
_SIGNIFICANCE = 1e-3


def shared_scale(sizes: Array, many: int = _MIN_SHARING_COLUMNS) -> float:
    """The scale of the larger columns if many share it, as pixels and embeddings do, or else 0."""
    sizes = np.sort(sizes[sizes > 0])
    if len(sizes) < _MIN_SHARING_COLUMNS:
        return 0.0
    scale = sizes[-1 - len(sizes) // 10]
    is_near = (sizes > scale / _SCALE_TOLERANCE) & (sizes < scale * _SCALE_TOLERANCE)
    return float(scale) if np.count_nonzero(is_near) >= max(many, _MIN_SHARING_COLUMNS) else 0.0


def share_a_unit(std: Array) -> bool:
    """Whether the columns' spreads are all near enough for them to be in one unit."""
    return bool(std.max() < _MAX_STD_RATIO * std[std > 0].min())


def is_tiny(sizes: Array) -> Array:
    ordered = np.sort(sizes[sizes > 0])
    median = ordered[len(ordered) // 2] if len(ordered) > 0 else 0
    limit = _MAX_TINY_RATIO * shared_scale(sizes) or _MAX_TINY_RATIO_TO_MEDIAN * median
    return np.asarray((sizes > 0) & (sizes < limit))


class Anova(NamedTuple):
    """Each column's variance and the part of it within groups, and their degrees of freedom."""

    total: Array
    within: Array
    dof_between: float
    dof_within: float

    @classmethod
    def of(cls, X: Points, codes: Array, variances: Array) -> "Anova":
        """From rows near the origin, their classes and their columns' variances."""
        codes, sizes = np.unique(codes, return_inverse=True, return_counts=True)[1:]
        n_rows = len(codes)
        members = csr_array((np.ones(n_rows), (codes, np.arange(n_rows))))
        sums = members @ X
        between = (1 / sizes) @ (sums * sums) / n_rows - (sums.sum(axis=0) / n_rows) ** 2
        return cls(variances, variances - between, len(sizes) - 1, n_rows - len(sizes))

    def _f_ratios(self) -> Array:
        fractions = (self.within * reciprocal(self.total)).clip(1e-9, 1)
        return np.asarray((1 / fractions - 1) * (self.total > 0) * self._dofs[1] / self._dofs[0])

    @property
    def _dofs(self) -> tuple[float, float]:
        return max(self.dof_between, 1), max(self.dof_within, 1)

    def _are_significant(self, is_asked: Array) -> Array:
        is_significant = is_asked.copy()
        is_significant[is_asked] = fdtrc(*self._dofs, self._f_ratios()[is_asked]) < _SIGNIFICANCE
        return is_significant

    def explained(self) -> Array:
        """Each column's share of variance between groups, or 0 if that may be chance."""
        excess, (between, within) = (self._f_ratios() - 1).clip(0), self._dofs
        shares = excess / (excess + 1 + within / between)
        return np.asarray(shares * self._are_significant(self.total > 0))

    def stand_out(self, is_asked: Array) -> Array:
        """Which of some columns tell the groups apart clearly better than the others do."""
        signals = self._f_ratios() - 1
        usual = signals[~is_asked & (self.total > 0)].mean()
        return self._are_significant(is_asked & (signals > _SCALE_TOLERANCE * usual))

    def are_uninformative(self, is_asked: Array, min_share: float) -> Array:
        """Which of some columns tell too little about the groups to be missed."""
        f_ratios, is_significant = self._f_ratios(), self._are_significant(is_asked)
        others = f_ratios[~is_asked & (self.total > 0)]
        signal, rest = (f_ratios[is_significant] - 1).sum(), (others - 1).sum()
        if signal > max(0, min_share * (signal + rest)):
            return np.asarray(is_asked & ~is_significant)
        # If the groups' means differ nowhere, what parts them may lie in any column.
        between, within = (dof * len(others) for dof in self._dofs)
        return np.asarray(is_asked & (fdtrc(between, within, others.mean()) < _SIGNIFICANCE))


def without_dead_columns(std: Array, anova: Callable[[], Anova]) -> Array:
    """`std`, with 0 for the tiny columns that are uninformative. `anova` is seldom needed."""
    if not (tiny := is_tiny(std)).any():
        return std
    min_share = _MIN_SIGNAL_SHARE if shared_scale(std) else 0
    return np.asarray(std * ~anova().are_uninformative(tiny, min_share))


def column_sums(X: Points, centre: Array) -> Array:
    """Of X − centre and of its squares, as two rows."""
    sums = np.zeros((2, X.shape[1]))
    for rows in row_blocks(*X.shape):
        block = centred(X[rows], centre)
        sums += block.sum(axis=0), (block * block).sum(axis=0)
    return sums


def column_std(X: Points, centre: Array, codes: Array) -> Array:
    """The standard deviations, with 0 for constant and dead columns. `codes` are the classes."""
    mean, mean_square = column_sums(X, centre) / X.shape[0]
    std = feature_std(mean_square - mean**2, centre)
    return without_dead_columns(std, lambda: Anova.of(centred(X, centre), codes, std**2))


def _upper_decile(values: Array) -> Array:
    return np.array(np.sort(values)[..., int(0.9 * (values.shape[-1] - 1))])


def squared_norms(X: Points, centre: Array, scale: Array) -> Array:
    blocks = (scaled(centred(X[rows], centre), scale) for rows in row_blocks(*X.shape))
    return np.concatenate([(block * block).sum(axis=1) for block in blocks])


def scale_of(units: Array, length: float) -> Array:
    """The inverse units. A column that is mostly constant has none, and takes a row's length."""
    has_unit = (units > 1e-13 * length) & ~is_tiny(units)
    return reciprocal(
        np.where(has_unit, units.clip(shared_scale(units) / _SCALE_TOLERANCE), length)
    )


class RobustScale:
    """Scales each feature by its deviations' 90th percentile, so that none hides the others."""

    @np.errstate(over="ignore")
    def __init__(self, X: Points, centre: Array) -> None:
        rows = X[sample_rows(X.shape[0])].astype(np.float64, copy=False)
        is_filled = 10 * (centred(rows, centre) != 0).sum(axis=0) >= rows.shape[0]
        #: The columns in which at least a tenth of the rows are off the centre.
        self.filled = filled = np.flatnonzero(is_filled)
        #: That percentile, or 0 for the others.
        self.units = units = np.zeros(X.shape[1])
        units[filled] = _upper_decile(abs(dense(rows[:, filled]) - centre[filled]).T)
        length = float(_upper_decile(squared_norms(rows, centre, np.ones_like(units)))) ** 0.5
        self.centre, self.scale = centre, scale_of(units, length)
        #: The sampled rows' squared norms once they are scaled, and the 90th percentile of those.
        self.norms = squared_norms(rows, centre, self.scale)
        self.typical = float(_upper_decile(self.norms))
