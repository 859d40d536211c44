"""The screening that a fit's rows pass through: placeholders, rounding residue and far rows.

A sample and the columns' variances show whether there can be any, so a clean table is not read
again. Placeholders are filled and residue is flattened, in a copy. Far rows are only named here,
and the fit leaves them out. Copies of rows depend on the supervision, and are in `duplicates.py`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearwise._base.arrays import row_blocks
from nearwise._base.memory import check_memory
from nearwise._base.warnings import quietly, warn
from nearwise._data.constraints import Constraints
from nearwise._data.placeholders import (
    Placeholders,
    UsualValues,
    columns_for,
    fills_for,
    gaps_of,
    recurring,
    usual_ranges,
)
from nearwise._data.residue import Residue
from nearwise._data.rows import LocalRows, Rows, gathered
from nearwise._data.scales import RobustScale, column_sums, scale_of, squared_norms
from nearwise._data.supervision import Groups, Labels, Pairs, Similar
from nearwise._engine import Engine
from nearwise._linalg.points import dense, sample_rows, sampled_median, stack
from nearwise._typing import Array, Points

#: A row is distant if its squared norm is this many times a typical row's.
_MIN_DISTANT_RATIO = 200
#: It is an error, and is named, if that is this many times as much as all the other rows have.
_MIN_ERROR_RATIO = 100
#: Otherwise it may be in a column's long tail, which new rows will have too. It is not if it is
#: still distant without its farthest few columns, or if the next row is this many times nearer.
_MAX_TAIL_COLUMNS, _MIN_GAP_RATIO = 3, 25
#: Above this count and this fraction, distant rows are a second cluster, not outliers.
_MAX_OUTLIERS, _MAX_OUTLIER_FRACTION = 5, 0.03
#: Fewer rows than this do not show what is typical.
MIN_ROWS = 8


@dataclass(frozen=True)
class Survey:
    """What one pass shows of a table: the rows at `sample_rows`, and the columns' variances."""

    sample: Points
    variances: Array

    @classmethod
    def of(cls, rows: Rows) -> "Survey":
        centre = sampled_median(sample := rows.take(sample_rows(rows.shape[0])))
        mean, mean_square = rows.sum(lambda block: column_sums(block.X, centre)) / rows.shape[0]
        return cls(sample, mean_square - mean**2)

    @cached_property
    def robust(self) -> RobustScale:
        return RobustScale(self.sample, sampled_median(self.sample))

    @cached_property
    def usual(self) -> UsualValues:
        columns = dense(self.sample[:, self.robust.filled]).T
        return UsualValues(np.ascontiguousarray(columns, np.float64), self.robust.filled)

    @cached_property
    def residue(self) -> Residue:
        return Residue.suspected(self.sample, self.robust, self.variances)

    @cached_property
    def may_have_far_rows(self) -> bool:
        """Whether the variances hold half a typical row more than the sample's usual rows do."""
        robust = self.robust
        if len(robust.norms) < MIN_ROWS or not robust.typical > 0:
            return False
        usual = robust.norms[robust.norms <= _MIN_DISTANT_RATIO * robust.typical].mean()
        with np.errstate(over="ignore"):
            total = (self.variances * robust.scale * robust.scale).sum()
        return bool(total > usual + robust.typical / 2)

    @property
    def is_clean(self) -> bool:
        """If not, it may still be."""
        with np.errstate(over="ignore"):
            n_suspects = len(self.usual.suspects(self.variances))
        return not (n_suspects or len(self.residue.columns) or self.may_have_far_rows)


_may_fill = ContextVar("may_fill", default=True)


@contextmanager
def placeholders_as_amounts() -> Iterator[None]:
    """Fill none in this thread, for a caller that keeps only the map, and so cannot fill later."""
    token = _may_fill.set(False)
    try:
        yield
    finally:
        _may_fill.reset(token)


class Screened(NamedTuple):
    rows: Rows
    far_rows: Array
    #: For the fitted model to fill in new rows.
    placeholders: Placeholders | None


def _row_of_X(row: int) -> str:
    return f"Row {row} of X"


@np.errstate(over="ignore")
def screen(
    rows: Rows,
    codes: Array,
    is_exact: bool,
    survey: Survey | None = None,
    name: str = "X",
    row_name: Callable[[int], str] = _row_of_X,
) -> Screened:
    """`codes` are the rows' groups, or negative for none.

    If the problem `is_exact`, as in a paper, no value is changed, and only errors count as far.
    """
    survey, placeholders = survey or Survey.of(rows), None
    keeps_them = is_exact or not _may_fill.get()
    found = _find_placeholders(rows, codes, survey, name, keeps_them)
    if found is not None and not keeps_them:
        rows, placeholders = _edited(rows, found.fill), found
        survey = Survey.of(rows)
    if not is_exact and len((residue := survey.residue.confirmed(rows)).columns) > 0:
        rows = _edited(rows, residue.flatten)
        survey = Survey.of(rows)
    if not survey.may_have_far_rows:
        return Screened(rows, np.empty(0, np.intp), placeholders)
    # Placeholders that were left can make any number of rows distant, and those are no cluster.
    ratios = _ratios(rows, survey.robust, may_be_a_cluster=found is placeholders)
    far_rows = _named_errors(ratios, len(codes), row_name)
    if not is_exact:
        far_rows = np.union1d(far_rows, _lesser_far_rows(rows, ratios, codes, survey.robust))
    return Screened(rows, far_rows, placeholders)


def _edited(rows: Rows, edit: Callable[[Points], Points]) -> Rows:
    if isinstance(rows, LocalRows) and isinstance(rows.X, np.ndarray):
        way_out = "Impute its placeholders and drop its columns of rounding residue first."
        check_memory("A mended copy of X", rows.shape, rows.X.itemsize, way_out)
    return rows.edited(edit)


def _find_placeholders(
    rows: Rows, codes: Array, survey: Survey, name: str, is_exact: bool
) -> Placeholders | None:
    usual, variances = survey.usual, survey.variances
    if len(usual.suspects(variances)) == 0:
        return None
    found = rows.sum(lambda block: usual.far_values(block.X, variances, block.start))
    if not (values := recurring(found)):
        return None
    ranges, is_grouped, fills = usual_ranges(survey.sample, values), codes >= 0, []
    for value in values:
        columns = columns_for(value, found, survey.sample, ranges)
        gaps = stack(rows.sum(lambda block, v=value, c=columns: [gaps_of(block.X, v, c)]))
        fills.append(fills_for(value, columns, ranges, gaps[is_grouped], codes[is_grouped]))
        first, *others = columns[np.unique(gaps.indices)]
        warn(
            f"{name} has {value:.10g} in {gaps.nnz} cells, of column {first}"
            + f" and {len(others)} more" * bool(others)
            + ", far from the other values, as a placeholder would be. "
            + (
                "These settings use it as an amount, so impute it."
                if is_exact
                else "It counts as missing, in new rows too."
            )
        )
    return Placeholders(np.array(values), np.array(fills))


def _ratios(rows: Rows, robust: RobustScale, may_be_a_cluster: bool) -> Array:
    """Each row's squared norm, as a multiple of a typical row's."""
    centre, scale = robust.centre, robust.scale
    norms = np.concatenate(rows.sum(lambda block: [squared_norms(block.X, centre, scale)]))
    ratios = (norms / robust.typical).clip(max=1e300)
    few = max(_MAX_OUTLIERS, int(_MAX_OUTLIER_FRACTION * len(ratios)))
    if may_be_a_cluster and np.count_nonzero(ratios > _MIN_DISTANT_RATIO) > few:
        ratios /= np.partition(ratios, -1 - few)[-1 - few]
    return np.asarray(ratios)


def _named_errors(ratios: Array, n_rows: int, row_name: Callable[[int], str]) -> Array:
    if len(errors := np.flatnonzero(ratios > _MIN_ERROR_RATIO * n_rows)) > 0:
        others = f", as do {len(errors) - 1} more" if len(errors) > 1 else ""
        warn(
            f"{row_name(int(ratios.argmax()))} lies {ratios.max() ** 0.5:.2g} times as far out as "
            f"a typical row{others}. The fit leaves such rows out."
        )
    return errors


def _lesser_far_rows(rows: Rows, ratios: Array, codes: Array, robust: RobustScale) -> Array:
    """The distant rows that are in no tail, if together they outweigh all the others."""
    distant = np.flatnonzero(ratios > _MIN_DISTANT_RATIO)
    if len(distant) == 0:
        return distant
    distant = distant[np.argsort(-ratios[distant], kind="stable")]
    following = np.r_[ratios[distant[1:]], np.delete(ratios, distant).max(initial=0)]
    is_far = np.logical_or.accumulate((ratios[distant] > _MIN_GAP_RATIO * following)[::-1])[::-1]
    for some in row_blocks(len(distant), rows.shape[1]):
        squares = ((dense(rows.take(distant[some])) - robust.centre) * robust.scale) ** 2
        rest = np.sort(squares)[:, :-_MAX_TAIL_COLUMNS].sum(axis=1)
        is_far[some] |= rest > _MIN_DISTANT_RATIO * robust.typical
    # Where most of a group is far, that is what tells it from the others.
    far, groups = distant[is_far], codes.clip(-1) + 1
    n_far, sizes = np.bincount(groups[far])[groups[far]], np.bincount(groups)[groups[far]]
    far = far[(groups[far] == 0) | (n_far == 1) | (2 * n_far <= sizes)]
    return np.asarray(far if ratios[far].sum() > len(ratios) else far[:0])


@np.errstate(over="ignore")
def far_beside(X: Points, mean: Array, variances: Array, n_seen: int, is_exact: bool) -> Array:
    """The far rows of a batch that is too small to have a scale, on that of the rows before it."""
    variances = variances.clip(0)
    scale = scale_of(np.sqrt(variances), np.sqrt(variances.sum()))
    ratios = squared_norms(dense(X), mean, scale) / ((variances * scale * scale).sum() or 1)
    errors = _named_errors(ratios, n_seen + 1, _row_of_X)
    return errors if is_exact else np.flatnonzero(ratios > max(_MIN_DISTANT_RATIO, n_seen))


def usual_rows(n_rows: int, far_rows: Array) -> Any:
    """The others' numbers, or a slice if that is all of them."""
    return np.delete(np.arange(n_rows), far_rows) if len(far_rows) > 0 else slice(None)


def screen_labelled(
    rows: LocalRows, labels: Labels, is_exact: bool
) -> tuple[LocalRows, Labels, Placeholders | None]:
    """Without the far rows, unless there would be nothing left to learn from."""
    mended, far_rows, placeholders = screen(rows, labels.codes, is_exact)
    kept = usual_rows(len(labels), far_rows)
    if len(far_rows) > 0 and 1 < (others := labels.subset(kept)).n_classes < len(kept):
        mended, labels = mended[kept], others
    return LocalRows(mended.take(slice(None)), rows.engine), labels, placeholders


def screen_tuples(
    tables: dict[str, Points], weights: Array, is_similar: Array, is_exact: bool, engine: Engine
) -> tuple[list[Points], Array, Placeholders | None]:
    """For tables that match row for row: the same mended, and a weight of 0 where a row is far.

    `is_similar` says which rows of the first table are similar to the second's.
    """
    names, used = list(tables), np.flatnonzero(weights)
    if len(used) == 0:
        return list(tables.values()), weights, None
    stacked = LocalRows(stack([X[used] for X in tables.values()]), engine)
    codes = np.full((len(names), len(used)), -1)
    codes[:2] = np.where(is_similar[used], np.arange(len(used)), -1)

    def row_name(row: int) -> str:
        return f"Row {used[row % len(used)]} of {names[row // len(used)]}"

    mended, far_rows, placeholders = screen(
        stacked, codes.ravel(), is_exact, None, " or ".join(names), row_name
    )
    weights = weights.copy()
    weights[used[far_rows % len(used)]] = 0
    if mended is stacked:
        return list(tables.values()), weights, None
    # A row that does not count takes the place of one that does.
    places = np.searchsorted(used, np.arange(len(weights))).clip(max=len(used) - 1)
    return [mended.take(places + at * len(used)) for at in range(len(names))], weights, placeholders


def screen_similar(
    rows: Rows, supervision: Similar, is_exact: bool, survey: Survey | None = None
) -> tuple[Rows, Similar, Placeholders | None]:
    """Without the far rows. If there is nothing to mend, they are the same objects."""
    if isinstance(supervision, Pairs):
        tables = {"A": rows.take(slice(None)), "B": supervision.partners}
        (A, B), weights, placeholders = screen_tuples(
            tables, supervision.weights, supervision.is_similar, is_exact, rows.engine
        )
        if A is tables["A"] and np.array_equal(weights, supervision.weights):
            return rows, supervision, None
        mended: Rows = LocalRows(A, rows.engine)
        pairs = replace(supervision, partners=B)
        return *without_rows(mended, pairs, np.flatnonzero(weights == 0)), placeholders

    codes = (
        supervision.chunklets()
        if isinstance(supervision, Constraints)
        else gathered(supervision).codes
    )
    mended, far_rows, placeholders = screen(rows, codes, is_exact, survey)
    return *without_rows(mended, supervision, far_rows), placeholders


def without_rows(rows: Rows, supervision: Similar, dropped: Array) -> tuple[Rows, Similar]:
    if len(dropped) == 0:
        return rows, supervision
    kept = usual_rows(rows.shape[0], dropped)
    if isinstance(supervision, Groups):
        return rows[kept], Groups(gathered(supervision).codes[kept])
    with quietly():  # any contradiction has been named
        return rows[kept], supervision.subset(kept)
