"""Leaves out the copies of rows, groups and pairs, which would pass for more evidence."""

from dataclasses import replace
from math import isqrt

import numpy as np

from nearwise._linalg.points import centred, reciprocal, sampled_median
from nearwise._stats.duplicates import find_duplicates, fingerprints
from nearwise._stats.outliers import RobustScale
from nearwise._stats.scales import is_faint
from nearwise._supervision.constraints import Constraints
from nearwise._supervision.labels import Groups
from nearwise._supervision.pairs import Similar
from nearwise._typing import Array, Points
from nearwise._validation.arrays import check_values

#: The group code of a row that is left out. A row in no group, which still counts, has −1.
COPY = -2
#: More rows than this are searched only if a sample shows that copies are common.
_FEW_ROWS = 4096


@np.errstate(all="ignore")
def _may_repeat(X: Points) -> bool:
    """X's values need not have been checked."""
    n_rows, sample, needed = X.shape[0], X, 1
    if n_rows > _FEW_ROWS:
        # If each row occurs twice, this many hold 12 copies on average.
        rows = np.random.default_rng(0).choice(n_rows, 5 * isqrt(n_rows), replace=False)
        sample, needed = X[rows], 6
    centre = sampled_median(head := sample[:64])
    sizes = abs(centred(head, centre)).mean(axis=0)
    scale = reciprocal(np.where((sizes == 0) | is_faint(sizes), sizes.max(), sizes))
    keys = np.sort(fingerprints(sample, centre, scale, n_rows))
    return bool(np.count_nonzero(keys[1:] == keys[:-1]) >= needed)


def _keys(*tables: Points) -> list[Array]:
    check_values(first := tables[0])
    centre = sampled_median(first)
    scale = RobustScale(first, centre).scale
    return [fingerprints(X, centre, scale, X.shape[0]) for X in tables]


def kinds_of_rows(X: Points) -> Array:
    """A number for each row, from 0 without gaps, which its copies share."""
    if not _may_repeat(X):
        return np.arange(X.shape[0])
    return np.asarray(np.unique(_keys(X)[0], return_inverse=True)[1])


def _are_first(keys: Array, points: Array) -> Array:
    """Which pairs or groups, given their keys and those of all their rows, repeat no earlier one.

    Where they outnumber the points, as on a coarse grid, they recur by chance, and how often is
    what they tell. There the counts are only divided by their common factor.
    """
    _, firsts, kinds, counts = np.unique(keys, True, True, True)
    if len(firsts) <= len(np.unique(points)):
        return np.asarray(firsts[kinds] == np.arange(len(keys)))
    order = np.argsort(kinds, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(keys)) - (counts.cumsum() - counts).repeat(counts)
    return np.asarray(turns % np.gcd.reduce(counts) == 0)


def _in_groups(keys: Array, groups: Groups) -> Groups:
    codes = groups.codes
    is_kept = find_duplicates(keys, codes) == np.arange(len(keys))
    rows = np.flatnonzero(is_kept & (codes >= 0))
    ids, members = np.unique(codes[rows], return_inverse=True)
    if len(ids) == len(rows):
        return groups  # their rows differ so little that they all pass for copies
    sums = np.zeros(len(ids), np.int64)
    np.add.at(sums, members, _mixed(keys[rows]))
    is_kept[rows] = _are_first(sums, keys[rows])[members]
    return Groups(np.where(is_kept, codes, COPY))


def _mixed(keys: Array) -> Array:
    """Fingerprints are linear in the rows, so their plain sums would match where the means do."""
    return np.asarray((keys ^ keys >> 31) * keys)


def _distinct_pairs(first: Array, second: Array) -> Array:
    return _are_first(_mixed(first) + _mixed(second), np.append(first, second))


def without_copies(X: Points, known: Similar) -> Similar:
    if not _may_repeat(X):
        return known
    if isinstance(known, Groups):
        return _in_groups(_keys(X)[0], known)
    if isinstance(known, Constraints):
        similar = known.similar
        if len(similar) > 0:
            similar = similar[_distinct_pairs(*_keys(X)[0][similar.T])]
        return Constraints(known.n_samples, similar)
    first, second = _keys(X, known.partners)
    weights = known.weights.copy()
    for is_of_kind in known.is_similar, ~known.is_similar:
        if len(rows := np.flatnonzero(is_of_kind & (weights > 0))) > 0:
            weights[rows] *= _distinct_pairs(first[rows], second[rows])
    return replace(known, weights=weights)
