"""Duplicate rows: `row_groups` finds them, and the rest leaves them out of a fit.

A row's nearest neighbour is its duplicate under any metric, so duplicates teach a descent nothing.
In a closed form they would be counted as more evidence than there is.
"""

from dataclasses import replace
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from nearwise._base.arrays import row_blocks
from nearwise._base.labels import factorize
from nearwise._data.constraints import Constraints
from nearwise._data.rows import Block, LocalRows, Rows, gathered
from nearwise._data.scales import RobustScale
from nearwise._data.supervision import Groups, Labels, Similar
from nearwise._engine import NUMPY
from nearwise._linalg.coordinates import apply_map
from nearwise._linalg.points import (
    centred,
    ranks_in_runs,
    row_dots,
    sample_rows,
    sampled_median,
    stack,
)
from nearwise._typing import Array, Indices, Points

#: Rows are duplicates within this fraction of the distance between neighbours among evenly spread
#: rows. That is well above float32's rounding, and seldom joins distinct rows.
_TOLERANCE = 1e-3
#: One for each axis of the random projection. They are odd, so products keep every bit.
_HASH_FACTORS = np.array(
    [0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x27BB2EE687B0B0FD, 0x369DEA0F31A53F85]
)
#: A descent drops duplicates if they pass this fraction of the rows, or that of some class.
MAX_DUPLICATES, _MAX_DUPLICATES_IN_A_CLASS = 0.1, 0.5
#: A closed form searches more rows than this only if a sample shows that duplicates are common.
_MAX_UNSAMPLED_ROWS = 4096
#: The group code of a duplicate that is left out. A row in no group, which still counts, has −1.
DUPLICATE = -2


def row_groups(X: Points | Rows, tolerance: float = _TOLERANCE) -> Indices:
    """An id for each row, which its duplicates share. The ids run from 0 without gaps.

    The id is a locality-sensitive hash: the row's cell in a fine grid over a random projection of
    the robustly scaled features. With a tolerance of 0, which needs X in memory, only equal rows
    share an id, and the ids do not depend on the order of the rows.
    """
    if tolerance == 0:
        return _equal_rows(X)
    rows = LocalRows(X, NUMPY) if isinstance(X, np.ndarray) or issparse(X) else X
    n_rows, n_axes = rows.shape[0], len(_HASH_FACTORS)
    sample = rows.X if isinstance(rows, LocalRows) else rows.take(sample_rows(n_rows))
    centre = sampled_median(sample)
    robust = RobustScale(sample, centre)
    if robust.typical > 0:
        scale = robust.scale / np.sqrt(robust.typical)
    else:  # most rows are one point, and only the others show a scale
        farthest = max(rows.sum(lambda block: [abs(centred(block.X, centre)).max()]))
        scale = np.full(len(centre), 1 / (farthest or 1))
    side = tolerance * n_rows ** (-1 / np.clip(np.count_nonzero(scale), 1, n_axes))
    axes = np.random.default_rng(0).standard_normal((n_axes, len(scale))) * (scale / side)

    def hashes(block: Block) -> list[Array]:
        cells = apply_map(block.X, centre, axes, float).round().clip(-(2.0**62), 2.0**62)
        return [cells.astype(np.int64) @ _HASH_FACTORS]

    return factorize(np.concatenate(rows.sum(hashes)))[1]


def _equal_rows(X: Points) -> Indices:
    """Sort by a random projection, and compare the rows that tie in it."""
    ids = factorize(row_dots(X, np.random.default_rng(0).normal(size=X.shape[1])))[1]
    firsts = first_rows(ids)[ids]
    tied = np.flatnonzero(firsts != np.arange(len(ids)))
    blocks = (tied[some] for some in row_blocks(len(tied), X.shape[1]))
    unequal = [rows[np.ravel((X[rows] != X[firsts[rows]]).sum(axis=1)) > 0] for rows in blocks]
    if any(map(len, unequal)):
        # A huge value hid the other columns from the projection. It cancels in the differences.
        rows, ranks = np.concatenate(unequal), np.zeros(len(ids), np.int64)
        ranks[rows] = 1 + _equal_rows(X[rows].astype(np.float64) - X[firsts[rows]])
        ids = factorize(ranks + ids * np.int64(len(ids)))[1]
    return ids


def first_rows(ids: Array) -> Array:
    """The first row of each id, in the order of the ids."""
    return np.unique(ids, return_index=True)[1]


def _representatives(ids: Array, codes: Array) -> Array:
    """Given row ids and classes, return the row that stands for each: itself if it is kept.

    A point that occurs in one class is kept once. One that occurs in several, as on a coarse grid,
    keeps the ratio of its classes, since that is all that such rows tell.
    """
    order = np.lexsort((codes, ids))
    is_new_point = np.r_[True, np.diff(ids[order]) != 0]
    if is_new_point.all():
        return np.arange(len(ids))
    starts = np.flatnonzero(is_new_point | np.r_[True, np.diff(codes[order]) != 0])
    counts = np.diff(starts, append=len(ids))
    rarest = np.minimum.reduceat(counts, np.flatnonzero(is_new_point[starts]))
    n_kept = np.rint(counts / rarest[is_new_point[starts].cumsum() - 1]).astype(int)
    firsts, originals = starts.repeat(counts), np.empty_like(order)
    originals[order] = order[firsts + (np.arange(len(ids)) - firsts) % n_kept.repeat(counts)]
    return originals


class Distinct(NamedTuple):
    """Which rows of X a fit has kept, and which of those stands for each row of X."""

    kept: Any = slice(None)
    positions: Any = slice(None)

    def targets_in_X(self, targets: Array) -> Array:
        """A table of kept rows for each kept row, as one of rows of X for each row of X."""
        if isinstance(self.kept, slice):
            return targets
        return np.asarray(np.where(targets >= 0, self.kept[targets], -1)[self.positions])


def find_distinct(X: Points | Rows, labels: Labels) -> Distinct | None:
    """None if the duplicates are too few to matter, or if no class would be left with two rows."""
    codes, n_rows = labels.codes, len(labels)
    representatives = _representatives(row_groups(X), codes)
    kept = np.flatnonzero(representatives == np.arange(n_rows))
    if len(kept) in (n_rows, labels.n_classes):
        return None
    least_kept = (np.bincount(codes[kept]) / np.bincount(codes)).min()
    if len(kept) >= (1 - MAX_DUPLICATES) * n_rows and least_kept >= 1 - _MAX_DUPLICATES_IN_A_CLASS:
        return None
    return Distinct(kept, np.searchsorted(kept, representatives))


def without_duplicates(rows: Rows, supervision: Similar) -> Similar:
    """The same supervision, with repeated rows, groups and pairs counted once."""
    if isinstance(supervision, Groups):
        return distinct_groups(rows, supervision)
    X = rows.take(slice(None))
    if isinstance(supervision, Constraints):
        similar = supervision.similar
        return Constraints(supervision.n_samples, similar[_distinct_pairs(row_groups(X)[similar])])
    ids, weights = row_groups(stack([X, supervision.partners])), supervision.weights.copy()
    for is_of_kind in supervision.is_similar, ~supervision.is_similar:
        used = np.flatnonzero(is_of_kind & (weights > 0))
        weights[used] *= _distinct_pairs(ids.reshape(2, -1).T[used])
    return replace(supervision, weights=weights)


def probed_rows(n_rows: int) -> Array:
    """Those among which `has_duplicates` looks, in order."""
    if n_rows <= _MAX_UNSAMPLED_ROWS:
        return np.arange(n_rows)
    # If each row occurs twice, this many hold 12 duplicates on average.
    return np.sort(np.random.default_rng(0).choice(n_rows, 5 * isqrt(n_rows), replace=False))


@np.errstate(all="ignore")
def has_duplicates(probed: Points, n_rows: int) -> bool:
    """From the `probed_rows` of so many, whose values need not have been checked."""
    needed = 1 if probed.shape[0] == n_rows else 6
    return bool(probed.shape[0] - 1 - row_groups(probed).max() >= needed)


def distinct_groups(rows: Rows, groups: Groups) -> Groups:
    ids, groups = row_groups(rows), gathered(groups)
    is_kept = _representatives(ids, groups.codes) == np.arange(len(ids))
    used = np.flatnonzero(is_kept & (groups.codes >= 0))
    codes, members = factorize(groups.codes[used])
    if len(codes) == len(used):
        return groups  # no group would be left with two rows
    # Groups of the same rows get the same sum.
    sums = np.zeros(len(codes), np.int64)
    salts = np.random.default_rng(0).integers(2**62, size=len(ids))
    np.add.at(sums, members, salts[ids[used]])
    is_kept[used] = _are_first(sums, ids[used])[members]
    return Groups(np.where(is_kept, groups.codes, DUPLICATE))


def _distinct_pairs(ids: Indices) -> Array:
    """Which of some pairs of row ids are to be kept. The order within a pair does not count."""
    return _are_first(np.sort(ids) @ np.array([2**31, 1], np.int64), ids)


def _are_first(keys: Array, ids: Indices) -> Array:
    """Which pairs or groups, given their keys and the ids of all their rows, repeat no earlier one.

    Where they outnumber the points, as on a coarse grid, they recur by chance, and their counts are
    information. There the counts are only divided by their common factor.
    """
    _, firsts, kinds, counts = np.unique(keys, True, True, True)
    if len(firsts) <= len(np.unique(ids)):
        return np.asarray(firsts[kinds] == np.arange(len(keys)))
    ranks = np.empty(len(keys), np.intp)
    ranks[np.argsort(kinds, kind="stable")] = ranks_in_runs(counts)
    return np.asarray(ranks % np.gcd.reduce(counts) == 0)
