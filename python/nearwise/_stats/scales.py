"""Tells a column that is all but dead from one that is in small units.

Its size alone cannot: rounding residue, an embedding's unused output and a length in kilometres
look alike. Whether it tells the groups apart can.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import fdtrc

from nearwise._linalg.points import reciprocal
from nearwise._typing import Array, Points

#: Columns share a scale if this many are within this factor of it.
_MANY, _SPREAD = 8, 3
#: Stretched from under this fraction of that scale, a column would turn slight noise into distance.
_FAINT = 1e-3
#: Columns are missed if they hold this share of the signal, at this level of significance.
_SHARE, _LEVEL = 0.05, 1e-3


def shared_scale(sizes: Array, many: int = _MANY) -> float:
    """The scale of the larger columns if many share it, as pixels and embeddings do, or else 0."""
    sizes = np.sort(sizes[sizes > 0])
    if len(sizes) < _MANY:
        return 0.0
    scale = sizes[-1 - len(sizes) // 10]
    is_near = (sizes > scale / _SPREAD) & (sizes < scale * _SPREAD)
    return float(scale) if np.count_nonzero(is_near) >= max(many, _MANY) else 0.0


def is_faint(sizes: Array) -> Array:
    return np.asarray((sizes > 0) & (sizes < _FAINT * shared_scale(sizes)))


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

    def _are_clear(self, is_asked: Array) -> Array:
        is_clear = is_asked.copy()
        is_clear[is_asked] = fdtrc(*self._dofs, self._f_ratios()[is_asked]) < _LEVEL
        return is_clear

    def stand_out(self, is_asked: Array) -> Array:
        """Which of some columns tell the groups apart clearly better than the others do."""
        signals = self._f_ratios() - 1
        usual = signals[~is_asked & (self.total > 0)].mean()
        return self._are_clear(is_asked & (signals > _SPREAD * usual))

    def are_idle(self, is_asked: Array) -> Array:
        """Which of some columns tell too little about the groups to be missed."""
        f_ratios, is_clear = self._f_ratios(), self._are_clear(is_asked)
        others = f_ratios[~is_asked & (self.total > 0)]
        signal, rest = (f_ratios[is_clear] - 1).sum(), (others - 1).sum()
        if signal > max(0, _SHARE * (signal + rest)):
            return np.asarray(is_asked & ~is_clear)
        # If the groups' means differ nowhere, what parts them may lie in any column.
        between, within = (dof * len(others) for dof in self._dofs)
        return np.asarray(is_asked & (fdtrc(between, within, others.mean()) < _LEVEL))


def without_dead_columns(std: Array, anova: Callable[[], Anova]) -> Array:
    """`std`, with 0 for the columns that are both faint and idle. `anova` is seldom needed."""
    faint = is_faint(std)
    return std * ~anova().are_idle(faint) if faint.any() else std
