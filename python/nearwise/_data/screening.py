"""Finds the columns and rows that would spoil a fit: dead columns, placeholders and outliers.

A placeholder is a value such as −999, far from the rest of its column, that means "missing". An
outlier is a row so far from the rest that it would dominate a fit. A dead column cannot be told
from one in small units by its size: rounding residue, an embedding's unused output and a length in
kilometres look alike. So the test is whether it tells the groups apart.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.special import fdtrc

from nearwise._base.arrays import row_blocks
from nearwise._base.warnings import warn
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
#: Tiny columns are kept if they hold this share of the between-class signal, with F-tests that are
#: significant at this level.
_MIN_SIGNAL_SHARE, _SIGNIFICANCE = 0.05, 1e-3
#: A placeholder is this many quartile deviations out, and this many times as far as other values.
_MIN_DEVIATIONS, _MIN_GAP_RATIO = 20, 5
#: A column has at most this many distinct placeholders. More distant values are a tail, or a class.
_MAX_PLACEHOLDERS = 3
#: With fewer ordinary values than this, a gap after them can be chance.
_MIN_USUAL_VALUES = 16
#: A value up to the first is a flag or a pixel, not a placeholder, if the column's other values are
#: under the second times it, and so are only rounded zeros.
_MAX_PIXEL, _MAX_RESIDUE_RATIO = 255, 1e-5
#: A row is an outlier if its squared norm is this many times n typical rows' together.
_MIN_OUTLIER_RATIO = 100
#: Above this count and this fraction, distant rows are a second cluster, not outliers.
_MAX_OUTLIERS, _MAX_OUTLIER_FRACTION = 5, 0.03
#: Fewer rows than this do not show what is typical.
MIN_ROWS = 8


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
    return np.asarray((sizes > 0) & (sizes < _MAX_TINY_RATIO * shared_scale(sizes)))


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

    def stand_out(self, is_asked: Array) -> Array:
        """Which of some columns tell the groups apart clearly better than the others do."""
        signals = self._f_ratios() - 1
        usual = signals[~is_asked & (self.total > 0)].mean()
        return self._are_significant(is_asked & (signals > _SCALE_TOLERANCE * usual))

    def are_uninformative(self, is_asked: Array) -> Array:
        """Which of some columns tell too little about the groups to be missed."""
        f_ratios, is_significant = self._f_ratios(), self._are_significant(is_asked)
        others = f_ratios[~is_asked & (self.total > 0)]
        signal, rest = (f_ratios[is_significant] - 1).sum(), (others - 1).sum()
        if signal > max(0, _MIN_SIGNAL_SHARE * (signal + rest)):
            return np.asarray(is_asked & ~is_significant)
        # If the groups' means differ nowhere, what parts them may lie in any column.
        between, within = (dof * len(others) for dof in self._dofs)
        return np.asarray(is_asked & (fdtrc(between, within, others.mean()) < _SIGNIFICANCE))


def without_dead_columns(std: Array, anova: Callable[[], Anova]) -> Array:
    """`std`, with 0 for the tiny columns that are uninformative. `anova` is seldom needed."""
    tiny = is_tiny(std)
    return std * ~anova().are_uninformative(tiny) if tiny.any() else std


class Placeholder(NamedTuple):
    value: float
    column: int
    first_row: int
    n_rows: int


def _far_cells(lengths: Array, limits: Array) -> Array:
    """In each row of distances, those beyond a limit and a gap, if they hold most of its square."""
    longest = lengths.max(axis=1)
    is_far = lengths > np.maximum(longest / 2, limits)[:, None]
    usual = lengths * ~is_far
    is_apart = (longest > _MIN_GAP_RATIO * usual.max(axis=1)) & (
        (~is_far).sum(axis=1) >= _MIN_USUAL_VALUES
    )
    matters = (lengths**2).sum(axis=1) > 2 * (usual**2).sum(axis=1)
    return np.asarray(is_far & (is_apart & matters)[:, None])


class UsualValues:
    """The median and quartile deviation of each column's distinct values in a sample.

    A placeholder counts once among those, however many cells it fills.
    """

    def __init__(self, sample: Array, columns: Array) -> None:
        """`sample` has a row for each of the `columns`."""
        ordered = np.sort(sample, axis=1)
        is_new = np.ones(ordered.shape, bool)
        is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
        values, counts = ordered[is_new], is_new.sum(axis=1)
        middle, step = counts.cumsum() - 1 - counts // 2, (counts + 1) // 4
        medians = values[middle]
        units = np.minimum(medians - values[middle - step], values[middle + step] - medians)
        units[counts == 2] = (ordered[:, -1] - ordered[:, 0])[counts == 2]
        # Where columns share a scale, a value that is usual in the others is usual in all.
        limits = np.where(
            units > 0, _MIN_DEVIATIONS * np.maximum(units, shared_scale(units) / 2), np.inf
        )
        is_seen = np.maximum(medians - ordered[:, 0], ordered[:, -1] - medians) > limits
        del ordered, values
        if is_seen.any():
            lengths = abs(sample[is_seen] - medians[is_seen, None])
            is_seen[is_seen.copy()] = _far_cells(lengths, limits[is_seen]).any(axis=1)
        self._columns, self._medians, self._units, self._limits = columns, medians, units, limits
        #: A column is read if its variance passes this.
        self._variance_limits = np.where(
            is_seen, -np.inf, np.where(units > 0, 2 * sample.var(axis=1), np.inf)
        )

    def suspects(self, variances: Array | None) -> Array:
        """The columns where the sample shows some, or the whole table's variance is too large."""
        return np.flatnonzero(
            self._variance_limits < (np.inf if variances is None else variances[self._columns])
        )

    def placeholders(self, X: Points, variances: Array | None, start: int) -> list[Placeholder]:
        """Those in X, which is a block of the rows from `start` on."""
        return [p for suspect in self.suspects(variances) for p in self._in(X, suspect, start)]

    def _in(self, X: Points, suspect: int, start: int) -> list[Placeholder]:
        column = int(self._columns[suspect])
        values = dense(X[:, column : column + 1]).astype(np.float64).ravel()
        lengths = abs(values - self._medians[suspect])
        rows = np.flatnonzero(_far_cells(lengths[None], self._limits[[suspect]]))
        kinds, firsts, counts = np.unique(values[rows], return_index=True, return_counts=True)
        return [
            Placeholder(float(value), column, start + int(row), int(count))
            for value, row, count in zip(kinds, rows[firsts], counts, strict=True)
            if len(kinds) <= _MAX_PLACEHOLDERS
            and not self._units[suspect] / _MAX_RESIDUE_RATIO < abs(value) <= _MAX_PIXEL
        ]


def describe_placeholders(found: list[Placeholder], name: str) -> str:
    """Name the commonest. A value that only one row has is no placeholder."""
    by_value = defaultdict(list)
    for each in found:
        by_value[each.value].append(each)
    repeated = [
        same
        for same in by_value.values()
        if any(p.n_rows > 1 or p.first_row != same[0].first_row for p in same)
    ]
    if not repeated:
        return ""
    same = max(repeated, key=lambda same: sum(p.n_rows for p in same))
    columns = sorted({p.column for p in same})
    others = f" and {len(columns) - 1} more" if len(columns) > 1 else ""
    return (
        f"{name} has {same[0].value:.10g} in {sum(p.n_rows for p in same)} cells, of column "
        f"{columns[0]}{others}, so far from the other values that it drowns them. If it is a "
        "placeholder for missing values, impute them."
    )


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
    return np.where((units > 1e-13 * length) & ~is_tiny(units), units, length)


def _far_rows(ratios: Array, n_rows: int, start: int) -> Outliers:
    rows = np.flatnonzero(ratios > _MIN_OUTLIER_RATIO * n_rows)
    return [FarRow(float(ratios[row]), start + int(row)) for row in rows]


class RobustScale:
    """Scales each feature by its deviations' 90th percentile, so that none hides the others."""

    @np.errstate(over="ignore")
    def __init__(self, X: Points, centre: Array) -> None:
        self._X, self._centre = X, centre
        rows = X[sample_rows(X.shape[0])].astype(np.float64, copy=False)
        self._n_sampled, units = rows.shape[0], np.zeros(X.shape[1])
        filled = np.flatnonzero(10 * (centred(rows, centre) != 0).sum(axis=0) >= self._n_sampled)
        units[filled] = _upper_decile(abs(dense(rows[:, filled]) - centre[filled]).T)
        self._filled = filled
        length = float(_upper_decile(_squared_norms(rows, centre, np.ones_like(units)))) ** 0.5
        self.scale = reciprocal(_own_or_whole(units, length))
        #: The 90th percentile of the scaled rows' squared norms.
        self.typical = float(_upper_decile(_squared_norms(rows, centre, self.scale)))

    @cached_property
    def _usual(self) -> UsualValues:
        columns = dense(self._X[sample_rows(self._X.shape[0])][:, self._filled]).T
        columns = np.ascontiguousarray(columns, np.float64)
        return UsualValues(columns, self._filled)

    @np.errstate(over="ignore")
    def _allows_far_rows(self, variances: Array | None) -> bool:
        total = np.inf if variances is None else (variances * self.scale * self.scale).sum()
        has_scale = self._n_sampled >= MIN_ROWS and self.typical > 0
        return bool(has_scale and total >= _MIN_OUTLIER_RATIO * self.typical / 4)

    @np.errstate(over="ignore")
    def suspects_outliers(self, variances: Array) -> bool:
        """Whether the features' variances are large enough for any. If not, a pass is saved."""
        return self._allows_far_rows(variances) or len(self._usual.suspects(variances)) > 0

    @np.errstate(over="ignore", invalid="ignore")
    def outliers(
        self, X: Points, n_rows: int, start: int = 0, variances: Array | None = None
    ) -> Outliers:
        """Those in X, a block of `n_rows` rows from `start` on. `variances` can spare a pass."""
        found = self._usual.placeholders(X, variances, start)
        if not self._allows_far_rows(variances):
            return [*found]
        norms = _squared_norms(X, self._centre, self.scale)
        few = max(_MAX_OUTLIERS, int(_MAX_OUTLIER_FRACTION * len(norms)))
        # Placeholders can make any number of rows distant, and those are no second cluster.
        may_be_a_cluster = len(norms) > few and not describe_placeholders(found, "")
        typical = max(
            self.typical, np.partition(norms, -1 - few)[-1 - few] if may_be_a_cluster else 0
        )
        return [*found, *_far_rows(norms / typical, n_rows, start)]


def find_outliers(
    X: Points, centre: Array, variances: Array, n_rows: int, start: int = 0
) -> Outliers:
    """The same, on X's own scale."""
    return RobustScale(X, centre).outliers(X, n_rows, start, variances)


@np.errstate(over="ignore")
def outliers_beside(X: Points, mean: Array, variances: Array, n_seen: int) -> Outliers:
    """Those of a batch that is too small to have a scale, on that of the rows seen before."""
    variances = variances.clip(0)
    scale = reciprocal(_own_or_whole(np.sqrt(variances), np.sqrt(variances.sum())))
    typical = (variances * scale * scale).sum() or 1
    return _far_rows(_squared_norms(dense(X), mean, scale) / typical, n_seen + 1, 0)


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
