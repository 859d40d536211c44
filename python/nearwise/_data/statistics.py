"""From rows, and what is known of them, to sufficient statistics. X is read once."""

from functools import partial

import numpy as np

from nearwise._base.arrays import check_values
from nearwise._data.constraints import Constraints
from nearwise._data.duplicates import DUPLICATE, without_duplicates
from nearwise._data.moments import (
    Moments,
    PartialMoments,
    SufficientStats,
    block_moments,
    listed_pair_moments,
    pair_moments,
    row_moments,
)
from nearwise._data.rows import Block, LocalRows, Rows
from nearwise._data.screening import (
    MIN_ROWS,
    Outliers,
    find_outliers,
    outliers_beside,
    warn_of_outliers,
)
from nearwise._data.supervision import Groups, Pairs, Similar
from nearwise._linalg.points import sampled_median
from nearwise._typing import Array, Indices, Points


def sufficient_stats(
    rows: Rows, supervision: Similar, seen: SufficientStats | None, *, count_once: bool
) -> SufficientStats:
    """Those of a batch, added to any `seen` before. X's values need not have been checked.

    With `count_once`, neither copies nor weights add to the evidence. A cluster finds no copies.
    """
    if count_once and isinstance(rows, LocalRows):
        supervision = without_duplicates(rows.X, supervision)
    if isinstance(supervision, Groups):
        stats = _of_groups(rows, supervision)
    elif isinstance(supervision, Pairs):
        stats = rows.sum(partial(_of_pairs, supervision, count_once))
    else:
        stats = rows.sum(partial(_of_listed, supervision))
    if seen is not None and rows.shape[0] < MIN_ROWS <= seen.n_rows:
        X, before = rows.take(slice(None)), seen.grouped
        warn_of_outliers(outliers_beside(X, before.mean, before.variances, int(before.count)))
    stats = stats if seen is None else seen + stats
    if stats.grouped.count == 0:
        raise ValueError(
            "There are no similar pairs to learn from: no two rows share a group id in y, or are "
            "paired as similar."
        )
    return stats


def _of_groups(rows: Rows, groups: Groups) -> SufficientStats:
    n_rows, spanning = rows.shape[0], groups.spanning
    read = partial(_read_groups, spanning=spanning, n_rows=n_rows)
    grouped, ungrouped, dof, centres, outliers = rows.sum(read, groups.codes)
    warn_of_outliers(outliers)
    dof += int((spanning - 1).sum())
    return SufficientStats(grouped.moments, ungrouped, n_rows, dof, centres[0])


@np.errstate(invalid="ignore", over="ignore")
def _read_groups(
    block: Block, codes: Indices, spanning: Array, n_rows: int
) -> tuple[PartialMoments, Moments, int, list[Array], Outliers]:
    """The degrees of freedom are those of the groups that are whole in this block."""
    X, start, engine = block
    is_duplicate, codes = codes == DUPLICATE, codes.clip(-1)
    sizes = np.bincount(codes + 1)[1 + len(spanning) :]
    if (sizes == 1).any():
        codes = np.where(np.isin(codes, len(spanning) + np.flatnonzero(sizes == 1)), -1, codes)
    grouped = block_moments(X, codes, spanning, engine)
    ungrouped = row_moments(X, np.flatnonzero((codes < 0) & ~is_duplicate), engine)
    centre = sampled_median(X)
    outliers = _screen(X, "X", centre, (grouped.moments + ungrouped).variances, n_rows, start)
    return grouped, ungrouped, int((sizes - 1).clip(0).sum()), [centre] * (start == 0), outliers


def _of_pairs(pairs: Pairs, count_once: bool, block: Block) -> SufficientStats:
    A, B, engine = block.X, pairs.partners, block.engine
    similar, others = pairs.weights * pairs.is_similar, pairs.weights * ~pairs.is_similar
    grouped, centre = pair_moments(A, B, similar, engine), sampled_median(A)
    ungrouped = pair_moments(A, B, others, engine) if others.any() else Moments.empty(A.shape[1])
    variances = (grouped + ungrouped).variances
    for name, X in (("A", A), ("B", B)):
        warn_of_outliers(_screen(X, name, centre, variances, len(similar)), name)
    # Weights that are fractions, not counts, still leave the pairs Kish's effective sample size.
    relative = similar / (similar.max() or 1)
    dof = relative.sum() ** 2 / ((relative**2).sum() or 1)
    dof = dof if count_once else max(dof, similar.sum())
    return SufficientStats(grouped, ungrouped, 2 * len(similar), float(dof), centre)


def _of_listed(constraints: Constraints, block: Block) -> SufficientStats:
    """The similar pairs as they are given, with no closure taken."""
    X, n_rows = block.X, constraints.n_samples
    check_values(X)
    grouped, centre = listed_pair_moments(X, constraints.similar, block.engine), sampled_median(X)
    warn_of_outliers(_screen(X, "X", centre, grouped.variances, n_rows))
    # Pairs that share rows are not independent: a chunklet has one fewer than its rows.
    dof = len(np.unique(constraints.similar)) - (int(constraints.chunklets().max()) + 1)
    return SufficientStats(grouped, Moments.empty(X.shape[1]), n_rows, dof, centre)


def _screen(
    X: Points, name: str, centre: Array, variances: Array, n_rows: int, start: int = 0
) -> Outliers:
    """Look for bad values and outliers, reading the rows again only if `variances` show some."""
    if not variances.sum() < 1e250:
        check_values(X, name, start)
    return find_outliers(X, centre, variances, n_rows, start)
