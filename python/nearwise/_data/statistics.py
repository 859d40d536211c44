"""From rows, and what is known of them, to sufficient statistics. A clean X is read once."""

from functools import partial
from typing import NamedTuple

import numpy as np

from nearwise._base.arrays import check_values
from nearwise._data.constraints import Constraints
from nearwise._data.duplicates import (
    DUPLICATE,
    distinct_groups,
    has_duplicates,
    probed_rows,
    without_duplicates,
)
from nearwise._data.far_rows import MIN_ROWS, far_beside
from nearwise._data.moments import (
    Moments,
    PartialMoments,
    SufficientStats,
    block_moments,
    listed_pair_moments,
    pair_moments,
    row_moments,
)
from nearwise._data.placeholders import Placeholders
from nearwise._data.rows import Block, LocalRows, Rows
from nearwise._data.screening import Survey, screen_similar, without_rows
from nearwise._data.supervision import Groups, Pairs, Similar
from nearwise._linalg.points import sample_rows, stack
from nearwise._typing import Array, Indices, Points

#: With variances above this, some value may be too large, infinite or NaN.
_MAX_VARIANCE = 1e250


class _Pass(NamedTuple):
    stats: SufficientStats
    #: The rows at `sample_rows`.
    sample: Points


def sufficient_stats(rows: Rows, supervision: Similar, *, count_once: bool) -> SufficientStats:
    """Of rows that have been screened. With `count_once`, copies and weights add no evidence."""
    return _checked(_read(rows, supervision, count_once).stats)


def screened_stats(
    rows: Rows, supervision: Similar, seen: SufficientStats | None, count_once: bool, is_exact: bool
) -> tuple[SufficientStats, Placeholders | None]:
    """Those of a batch, added to any `seen` before. X's values need not have been checked.

    The sums serve the screening too, so they are taken again only if it mends something.
    """
    stats, sample = _read(rows, supervision, count_once)
    survey = Survey(sample, (stats.grouped + stats.ungrouped).variances)
    mended, kept, placeholders = rows, supervision, None
    if seen is not None and rows.shape[0] < MIN_ROWS <= seen.n_rows:
        before = seen.grouped
        far_rows = far_beside(sample, before.mean, before.variances, int(before.count), is_exact)
        if len(far_rows) == rows.shape[0]:
            return seen, None
        mended, kept = without_rows(rows, supervision, far_rows)
    elif not survey.is_clean:
        mended, kept, placeholders = screen_similar(rows, supervision, is_exact, survey)
    if mended is not rows:
        stats = _read(mended, kept, count_once).stats
    return _checked(stats if seen is None else seen + stats), placeholders


def _checked(stats: SufficientStats) -> SufficientStats:
    if stats.grouped.count == 0:
        raise ValueError(
            "There are no similar pairs to learn from: no two rows share a group id in y, or are "
            "paired as similar."
        )
    return stats


@np.errstate(invalid="ignore", over="ignore")
def _centre(moments: Moments) -> Array:
    """The mean, rounded to about a quarter of each standard deviation.

    It is saved, and beside a later mean an exact one would give away the rows that came between.
    """
    variances = moments.variances
    steps = np.ldexp(1.0, np.frexp(np.sqrt(variances.clip(0)))[1] - 3)
    return np.where(variances > 0, (moments.mean / steps).round() * steps, moments.mean)


def _read(rows: Rows, supervision: Similar, count_once: bool) -> _Pass:
    n_rows = rows.shape[0]
    probed = probed_rows(n_rows) if count_once else np.empty(0, np.intp)
    if isinstance(supervision, Groups) and not isinstance(rows, LocalRows):
        # To fetch the probed rows by themselves would read every chunk.
        found, some = _of_groups(rows, supervision, probed)
        if not (count_once and has_duplicates(some, n_rows)):
            return found
        return _of_groups(rows, distinct_groups(rows, supervision), probed[:0])[0]

    if count_once and has_duplicates(rows.take(probed), n_rows):
        check_values(rows.take(slice(None)))
        supervision = without_duplicates(rows, supervision)
    if isinstance(supervision, Groups):
        return _of_groups(rows, supervision, probed[:0])[0]
    if isinstance(supervision, Pairs):
        return rows.sum(partial(_of_pairs, supervision, count_once))
    return rows.sum(partial(_of_listed, supervision))


def _of_groups(rows: Rows, groups: Groups, probed: Array) -> tuple[_Pass, Points]:
    """Also return the `probed` rows."""
    n_rows, codes, spanning = rows.shape[0], groups.codes, groups.spanning
    if isinstance(codes, np.ndarray) and not isinstance(rows, LocalRows):
        # Any group of over one row may span blocks.
        sizes = np.bincount(codes.clip(-1) + 1)[1:]
        numbers = np.where(sizes > 1, np.cumsum(sizes > 1) - 1, -1)
        codes, spanning = np.r_[numbers, DUPLICATE, -1][codes], sizes[sizes > 1]
    read = partial(_read_groups, spanning=spanning, wanted=(sample_rows(n_rows), probed))
    grouped, ungrouped, dof, sample, some = rows.sum(read, codes)
    dof, sample = dof + int((spanning - 1).sum()), stack(sample)
    stats = SufficientStats(grouped.moments, ungrouped, n_rows, dof, _centre(grouped.moments))
    return _Pass(stats, sample), stack(some)


@np.errstate(invalid="ignore", over="ignore")
def _read_groups(
    block: Block, codes: Indices, spanning: Array, wanted: tuple[Array, Array]
) -> tuple[PartialMoments, Moments, int, list[Points], list[Points]]:
    """The degrees of freedom are those of the groups that are whole in this block."""
    X, start, engine = block
    is_duplicate, codes = codes == DUPLICATE, codes.clip(-1)
    sizes = np.bincount(codes + 1)[1 + len(spanning) :]
    if (sizes == 1).any():
        codes = np.where(np.isin(codes, len(spanning) + np.flatnonzero(sizes == 1)), -1, codes)
    grouped = block_moments(X, codes, spanning, engine)
    ungrouped = row_moments(X, np.flatnonzero((codes < 0) & ~is_duplicate), engine)
    if not (grouped.moments + ungrouped).variances.sum() < _MAX_VARIANCE:
        check_values(X, "X", start)
    first, second = (
        X[rows[(rows >= start) & (rows < start + len(codes))] - start] for rows in wanted
    )
    return grouped, ungrouped, int((sizes - 1).clip(0).sum()), [first], [second]


def _of_pairs(pairs: Pairs, count_once: bool, block: Block) -> _Pass:
    A, B, engine = block.X, pairs.partners, block.engine
    similar, others = pairs.weights * pairs.is_similar, pairs.weights * ~pairs.is_similar
    grouped, sample = pair_moments(A, B, similar, engine), A[sample_rows(len(similar))]
    ungrouped = pair_moments(A, B, others, engine) if others.any() else Moments.empty(A.shape[1])
    # Weights that are fractions, not counts, still leave the pairs Kish's effective sample size.
    relative = similar / (similar.max() or 1)
    dof = relative.sum() ** 2 / ((relative**2).sum() or 1)
    dof = dof if count_once else max(dof, similar.sum())
    stats = SufficientStats(grouped, ungrouped, 2 * len(similar), float(dof), _centre(grouped))
    return _Pass(stats, stack([sample, B[sample_rows(len(similar))]]))


def _of_listed(constraints: Constraints, block: Block) -> _Pass:
    """The similar pairs as they are given, with no closure taken."""
    X, n_rows = block.X, constraints.n_samples
    check_values(X)
    grouped, sample = (
        listed_pair_moments(X, constraints.similar, block.engine),
        X[sample_rows(n_rows)],
    )
    # Pairs that share rows are not independent: a chunklet has one fewer than its rows.
    dof = len(np.unique(constraints.similar)) - (int(constraints.chunklets().max()) + 1)
    stats = SufficientStats(grouped, Moments.empty(X.shape[1]), n_rows, dof, _centre(grouped))
    return _Pass(stats, sample)
