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

from nearwise._base.memory import check_memory
from nearwise._base.warnings import quietly, warn
from nearwise._data.constraints import Constraints
from nearwise._data.far_rows import find_far_rows, may_have_far_rows, row_of_X
from nearwise._data.placeholders import Placeholders, UsualValues, find_placeholders
from nearwise._data.residue import Residue
from nearwise._data.rows import LocalRows, Rows, gathered
from nearwise._data.scales import RobustScale, column_sums
from nearwise._data.supervision import Groups, Labels, Pairs, Similar
from nearwise._engine import Engine
from nearwise._linalg.points import dense, sample_rows, sampled_median, stack
from nearwise._typing import Array, Points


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

    @property
    def is_clean(self) -> bool:
        """If not, it may still be."""
        with np.errstate(over="ignore"):
            n_suspects = len(self.usual.suspects(self.variances))
        has_suspects = n_suspects > 0 or len(self.residue.columns) > 0
        return not (has_suspects or may_have_far_rows(self.robust, self.variances))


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


@np.errstate(over="ignore")
def screen(
    rows: Rows,
    codes: Array,
    is_exact: bool,
    survey: Survey | None = None,
    name: str = "X",
    row_name: Callable[[int], str] = row_of_X,
) -> Screened:
    """`codes` are the rows' groups, or negative for none.

    If the problem `is_exact`, as in a paper, no value is changed, and only errors count as far.
    """
    survey, placeholders = survey or Survey.of(rows), None
    if found := find_placeholders(rows, codes, survey.sample, survey.usual, survey.variances):
        are_kept = is_exact or not _may_fill.get()
        _warn_of(*found, name, are_kept)
        if not are_kept:
            rows = _edited(rows, (placeholders := found[0]).fill)
            survey = Survey.of(rows)
    if not is_exact and len((residue := survey.residue.confirmed(rows)).columns) > 0:
        rows = _edited(rows, residue.flatten)
        survey = Survey.of(rows)
    if not may_have_far_rows(survey.robust, survey.variances):
        return Screened(rows, np.empty(0, np.intp), placeholders)
    far_rows = find_far_rows(rows, codes, survey.robust, is_exact, row_name)
    return Screened(rows, far_rows, placeholders)


def _edited(rows: Rows, edit: Callable[[Points], Points]) -> Rows:
    if isinstance(rows, LocalRows) and isinstance(rows.X, np.ndarray):
        way_out = "Impute its placeholders and drop its columns of rounding residue first."
        check_memory("A mended copy of X", rows.shape, rows.X.itemsize, way_out)
    return rows.edited(edit)


def _warn_of(found: Placeholders, counts: Array, name: str, are_kept: bool) -> None:
    value = found.values[counts.argmax()]
    is_named = (found.values == value) & (counts > 0)
    first, *others = np.sort(found.columns[is_named])
    n_values = len(np.unique(found.values[counts > 0]))
    warn(
        f"{name} has {value:.10g} in {counts[is_named].sum()} cells, of column {first}"
        + f" and {len(others)} more" * bool(others)
        + ", far from the other values, as a placeholder would be. "
        + f"So are {n_values - 1} more values. " * (n_values > 1)
        + (
            "These settings use it as an amount, so impute it."
            if are_kept
            else "It counts as missing, in new rows too."
        )
    )


def usual_rows(n_rows: int, far_rows: Array) -> Any:
    """The others' numbers, or a slice if that is all of them."""
    return np.delete(np.arange(n_rows), far_rows) if len(far_rows) > 0 else slice(None)


def screen_labelled(
    rows: LocalRows, labels: Labels, is_exact: bool
) -> tuple[LocalRows, Labels, Placeholders | None, Any]:
    """Without the far rows, unless there would be nothing left to learn from.

    The last result selects the rows that are kept.
    """
    mended, far_rows, placeholders = screen(rows, labels.codes, is_exact)
    kept = usual_rows(len(labels), far_rows)
    if len(far_rows) > 0 and 1 < (others := labels.subset(kept)).n_classes < len(kept):
        mended, labels = mended[kept], others
    else:
        kept = slice(None)
    return LocalRows(mended.take(slice(None)), rows.engine), labels, placeholders, kept


def screen_tuples(
    tables: dict[str, Points], weights: Array, is_similar: Array, is_exact: bool, engine: Engine
) -> tuple[list[Points], Array, Placeholders | None]:
    """For tables that match row for row: the same mended, and a weight of 0 where a row is far.

    `is_similar` says which rows of the first table are similar to the second's.
    """
    names, used = list(tables), np.flatnonzero(weights)
    if len(used) == 0:
        return list(tables.values()), weights, None
    parts = [X if len(used) == len(weights) else X[used] for X in tables.values()]
    stacked = LocalRows(stack(parts), engine)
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
