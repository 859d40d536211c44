"""Rows so far from the rest that they would dominate a fit."""

from collections.abc import Callable

import numpy as np

from nearwise._base.arrays import row_blocks
from nearwise._base.warnings import warn
from nearwise._data.rows import Rows
from nearwise._data.scales import RobustScale, scale_of, squared_norms
from nearwise._linalg.points import dense
from nearwise._typing import Array, Points

#: A row is distant if its squared norm is this many times a typical row's.
_MIN_DISTANT_RATIO = 200
#: It is an error, and is named, if that is this many times as much as all the other rows have.
_MIN_ERROR_RATIO = 100
#: Otherwise it may be in a column's long tail, which new rows will have too. It is not if it is
#: still distant without its farthest few columns, or if the next row is this many times nearer.
_MAX_TAIL_COLUMNS, _MIN_GAP_RATIO = 3, 25
#: Above this count and this fraction, distant rows may be a second cluster, and no errors.
_MAX_OUTLIERS, _MAX_OUTLIER_FRACTION = 5, 0.03
#: Fewer rows than this do not show what is typical.
MIN_ROWS = 8


def row_of_X(row: int) -> str:
    return f"Row {row} of X"


@np.errstate(over="ignore")
def may_have_far_rows(robust: RobustScale, variances: Array) -> bool:
    """Whether the variances hold half a typical row more than the sample's usual rows do."""
    if len(robust.norms) < MIN_ROWS or not robust.typical > 0:
        return False
    usual = robust.norms[robust.norms <= _MIN_DISTANT_RATIO * robust.typical].mean()
    return bool((variances * robust.scale * robust.scale).sum() > usual + robust.typical / 2)


def find_far_rows(
    rows: Rows, codes: Array, robust: RobustScale, is_exact: bool, row_name: Callable[[int], str]
) -> Array:
    """Errors, with a warning, and unless the problem `is_exact` other rows that are in no tail.

    Those count only if together they outweigh the rest. `codes` are the rows' groups, or negative.
    """
    centre, scale, n_rows = robust.centre, robust.scale, len(codes)
    norms = np.concatenate(rows.sum(lambda block: [squared_norms(block.X, centre, scale)]))
    ratios = (norms / robust.typical).clip(max=1e300)
    distant = np.flatnonzero(ratios > _MIN_DISTANT_RATIO)
    distant = distant[np.argsort(-ratios[distant], kind="stable")]

    following = np.append(ratios[distant], np.delete(ratios, distant).max(initial=0))[1:]
    is_beyond_a_gap = np.logical_or.accumulate((ratios[distant] > _MIN_GAP_RATIO * following)[::-1])
    is_broad = _are_distant_in_many_columns(rows, distant, robust)
    few = max(_MAX_OUTLIERS, int(_MAX_OUTLIER_FRACTION * n_rows))
    far = _without_far_groups(
        distant[is_broad | is_beyond_a_gap[::-1] & (len(distant) <= few)], codes
    )

    suspects = ratios
    if len(distant) > few:
        # Beside a second cluster or a long tail, an error must be that far beyond them too.
        suspects = ratios / ratios[distant[few]]
        suspects[far] = ratios[far]
    errors = _named_errors(suspects > _MIN_ERROR_RATIO * n_rows, ratios, row_name)
    return errors if is_exact or ratios[far].sum() <= n_rows else np.union1d(errors, far)


def _are_distant_in_many_columns(rows: Rows, distant: Array, robust: RobustScale) -> Array:
    rests = np.empty(len(distant))
    for some in row_blocks(len(distant), rows.shape[1]):
        squares = ((dense(rows.take(distant[some])) - robust.centre) * robust.scale) ** 2
        rests[some] = np.sort(squares)[:, :-_MAX_TAIL_COLUMNS].sum(axis=1)
    return rests > _MIN_DISTANT_RATIO * robust.typical


def _without_far_groups(far: Array, codes: Array) -> Array:
    """Where most of a group is far, that is what tells it from the others."""
    groups = codes.clip(-1) + 1
    n_far, sizes = np.bincount(groups[far])[groups[far]], np.bincount(groups)[groups[far]]
    return np.asarray(far[(groups[far] == 0) | (n_far == 1) | (2 * n_far <= sizes)])


def _named_errors(is_error: Array, ratios: Array, row_name: Callable[[int], str]) -> Array:
    if len(errors := np.flatnonzero(is_error)) > 0:
        worst = errors[ratios[errors].argmax()]
        others = f", as do {len(errors) - 1} more" if len(errors) > 1 else ""
        warn(
            f"{row_name(int(worst))} lies {ratios[worst] ** 0.5:.2g} times as far out as a typical "
            f"row{others}. The fit leaves such rows out."
        )
    return errors


@np.errstate(over="ignore")
def far_beside(X: Points, mean: Array, variances: Array, n_seen: int, is_exact: bool) -> Array:
    """The far rows of a batch that is too small to have a scale, on that of the rows before it."""
    X, variances = dense(X), variances.clip(0)
    scale = scale_of(np.sqrt(variances), np.sqrt(variances.sum()))
    typical = (variances * scale * scale).sum() or 1
    ratios, spreads = (squared_norms(X, at, scale) / typical for at in (mean, X.mean(axis=0)))
    if len(X) > 1 and spreads.max() <= _MIN_DISTANT_RATIO / 4 < ratios.min():
        return np.empty(0, np.intp)  # they are near each other, so the stream has moved
    errors = _named_errors(ratios > _MIN_ERROR_RATIO * (n_seen + 1), ratios, row_of_X)
    return errors if is_exact else np.flatnonzero(ratios > max(_MIN_DISTANT_RATIO, n_seen))
