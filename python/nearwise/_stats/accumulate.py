"""Takes the moments of groups and of pairs through the core, for tall, wide and sparse rows."""

from functools import reduce
from operator import add

import numpy as np
from scipy.sparse import issparse

from nearwise._engine import Engine
from nearwise._linalg.points import centred, dense, is_wide, sampled_median, stack
from nearwise._stats.moments import Moments, PartialMoments
from nearwise._typing import Array, Indices, Points
from nearwise._validation.arrays import check_span

#: Rows that must be copied go in batches of this many values, or of D² if that is more.
_BATCH_VALUES = 2**20


def _batches(n_rows: int, n_features: int) -> list[slice]:
    step = max(_BATCH_VALUES // n_features, n_features)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _bounds(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def list_groups(groups: Indices, min_size: int = 2) -> tuple[Indices, Array]:
    """The members and bounds of the groups with enough rows, equal sizes together."""
    sizes = np.bincount(groups + 1)
    sizes[0] = 0
    kept = np.flatnonzero(sizes >= min_size)
    kept = kept[np.argsort(sizes[kept], kind="stable")]
    ranks = np.full(len(sizes), len(kept), np.int64)
    ranks[kept] = np.arange(len(kept))
    bounds = _bounds(sizes[kept])
    # One sort of packed keys is several times faster than a stable argsort.
    keys = np.sort(ranks[groups + 1] << 32 | np.arange(len(groups)))
    return (keys[: bounds[-1]] & 0xFFFFFFFF).astype(np.int32), bounds


def group_moments(X: Points, members: Indices, bounds: Array, engine: Engine) -> Moments:
    """The moments of the groups members[bounds[g]:bounds[g + 1]]."""
    count, n_features = len(members), X.shape[1]
    if count == 0:
        return Moments.empty(n_features)
    check_span(min(count, n_features))
    origin = sampled_median(X)
    if is_wide(count, n_features):
        dual = group_moments(np.eye(count), np.arange(count, dtype=np.int32), bounds, engine)
        return dual.over(centred(X[members], origin), origin)
    if not issparse(X):
        sums = engine.core.group_sums(X, members, bounds, origin, engine.threads)
        return Moments.from_sums(sums, origin)

    sizes = np.diff(bounds)
    groups = np.arange(len(sizes)).repeat(sizes)
    parts = (
        _part_moments(dense(X[members[some]]), groups[some], sizes[groups[some]], engine)
        for some in _batches(count, n_features)
    )
    return reduce(add, parts).moments


def block_moments(X: Points, groups: Array, sizes: Array, engine: Engine) -> PartialMoments:
    """The moments of a block's groups, skipping −1.

    Group g has sizes[g] rows in all the blocks. Any past the end of `sizes` is whole here.
    """
    groups, none = groups.astype(np.int32, copy=False), sizes[:0]
    if len(sizes) > 0:
        seen = np.bincount(groups + 1, minlength=1 + len(sizes))[1:]
        sizes = np.concatenate([sizes, seen[len(sizes) :]])
        if ((seen > 0) & (seen < sizes)).any():
            return _part_moments(X, groups, sizes[groups], engine)
    moments = group_moments(X, *list_groups(groups, min_size=1), engine)
    return PartialMoments(moments, none, none, none, np.empty((0, X.shape[1])))


def _part_moments(X: Array, groups: Array, sizes: Array, engine: Engine) -> PartialMoments:
    """Row i is in `groups[i]`, which has `sizes[i]` rows here and elsewhere. −1 is skipped."""
    rows = np.flatnonzero(groups >= 0).astype(np.int32)
    rows = rows[np.lexsort((groups[rows], sizes[rows]))]
    starts = np.flatnonzero(np.diff(groups[rows], prepend=-1))
    seen, whole = np.diff(starts, append=len(rows)), sizes[rows[starts]]
    is_open = seen < whole

    # A part's weight depends on its group's size, so unfinished groups go one size at a time.
    kinds, moments = whole * is_open, Moments.empty(X.shape[1])
    for kind in np.unique(kinds).tolist():
        chosen = kinds == kind
        found = group_moments(X, rows[chosen.repeat(seen)], _bounds(seen[chosen]), engine)
        moments += found.as_parts(kind) if kind else found

    open_rows = X[rows[is_open.repeat(seen)]]
    totals = np.add.reduceat(open_rows, _bounds(seen[is_open])[:-1], dtype=np.float64)
    means = totals / seen[is_open, None]
    numbers = groups[rows[starts[is_open]]]
    return PartialMoments(moments, numbers, seen[is_open], whole[is_open], means)


def row_moments(X: Points, rows: Array, engine: Engine) -> Moments:
    """The moments of rows that are each a group of one."""
    return group_moments(X, rows.astype(np.int32), np.arange(len(rows) + 1, dtype=np.int64), engine)


def pair_moments(A: Points, B: Points, weights: Array, engine: Engine) -> Moments:
    """The moments of pairs of rows, each a group of two."""
    count, n_features = A.shape
    check_span(min(2 * count, n_features))
    origin = sampled_median(A)
    if is_wide(2 * count, n_features):
        first, second = np.split(np.eye(2 * count), 2)
        dual = pair_moments(first, second, weights, engine)
        return dual.over(centred(stack([A, B]), origin), origin)

    batches = _batches(count, n_features) if issparse(A) or issparse(B) else [slice(None)]
    sums = (
        engine.core.pair_sums(dense(A[some]), dense(B[some]), weights[some], origin, engine.threads)
        for some in batches
    )
    return reduce(add, (Moments.from_sums(each, origin) for each in sums))


def listed_pair_moments(X: Points, pairs: Array, engine: Engine) -> Moments:
    """The same for pairs of rows of X, given by number."""
    rows, places = np.unique(pairs, return_inverse=True)
    check_span(min(len(rows), X.shape[1]))
    if len(rows) > 0 and is_wide(len(rows), X.shape[1]):
        dual = listed_pair_moments(np.eye(len(rows)), places.reshape(-1, 2), engine)
        origin = sampled_median(X)
        return dual.over(centred(X[rows], origin), origin)

    batches = (pairs[some] for some in _batches(len(pairs), X.shape[1]))
    found = (pair_moments(X[b[:, 0]], X[b[:, 1]], np.ones(len(b)), engine) for b in batches)
    return reduce(add, found, Moments.empty(X.shape[1]))
