"""Finds duplicates: rows that repeat another, exactly or to rounding."""

from typing import Any, NamedTuple

import numpy as np

from nearwise._data.rows import Rows
from nearwise._data.supervision import Labels
from nearwise._linalg.coordinates import apply_map
from nearwise._linalg.points import reciprocal
from nearwise._typing import Array, Points

#: One for each axis of the random projection. They are odd, so products keep every bit.
_HASH_FACTORS = np.array(
    [0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x27BB2EE687B0B0FD, 0x369DEA0F31A53F85]
)
#: A cell's side, as a fraction of the distance between neighbours among evenly spread rows.
_CELL = 1e-3
#: Copies matter when they pass this fraction of the rows, or that of some class.
_OF_ALL, _OF_A_CLASS = 0.1, 0.5


def fingerprints(X: Points, centre: Array, scale: Array, n_rows: int) -> Array:
    """An integer for each row, which duplicates share. X is a block of `n_rows` rows in all.

    It is a locality-sensitive hash: the row's cell in a fine grid over a random projection.
    `scale` brings the features to about unit size.
    """
    n_axes, n_features = len(_HASH_FACTORS), max(1, int(np.count_nonzero(scale)))
    side = _CELL * n_rows ** (-1 / min(n_features, n_axes)) * np.sqrt(n_features)
    axes = np.random.default_rng(0).standard_normal((n_axes, len(scale))) * (scale / side)
    cells = apply_map(X, centre, axes, float).round().clip(-(2.0**62), 2.0**62)
    return np.asarray(cells.astype(np.int64) @ _HASH_FACTORS)


def find_duplicates(keys: Array, codes: Array) -> Array:
    """Given fingerprints and classes, return the row that stands for each: itself if it is kept.

    A point that occurs in one class is kept once. One that occurs in several, as on a coarse grid,
    keeps the ratio of its classes, since that is all that such rows tell.
    """
    order = np.lexsort((codes, keys))
    is_new_point = np.r_[True, np.diff(keys[order]) != 0]
    if is_new_point.all():
        return np.arange(len(keys))
    starts = np.flatnonzero(is_new_point | np.r_[True, np.diff(codes[order]) != 0])
    counts = np.diff(starts, append=len(keys))
    rarest = np.minimum.reduceat(counts, np.flatnonzero(is_new_point[starts]))
    n_kept = np.rint(counts / rarest[is_new_point[starts].cumsum() - 1]).astype(int)
    firsts, originals = starts.repeat(counts), np.empty_like(order)
    originals[order] = order[firsts + (np.arange(len(keys)) - firsts) % n_kept.repeat(counts)]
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


def find_distinct(rows: Rows, labels: Labels, centre: Array, std: Array) -> Distinct | None:
    """None if the copies are too few to matter, or if no class would be left with two rows."""
    codes, n_rows, scale = labels.codes, len(labels), reciprocal(std)
    keys = rows.sum(lambda block: [fingerprints(block.X, centre, scale, n_rows)])
    originals = find_duplicates(np.concatenate(keys), codes)
    kept = np.flatnonzero(originals == np.arange(n_rows))
    if len(kept) in (n_rows, labels.n_classes):
        return None
    least_kept = (np.bincount(codes[kept]) / np.bincount(codes)).min()
    if len(kept) >= (1 - _OF_ALL) * n_rows and least_kept >= 1 - _OF_A_CLASS:
        return None
    return Distinct(kept, np.searchsorted(kept, originals))
