"""Finds duplicates: rows that repeat another, exactly or to rounding."""

import numpy as np

from nearwise._linalg.coordinates import apply_map
from nearwise._typing import Array, Points

#: One for each axis of the random projection. They are odd, so products keep every bit.
_HASH_FACTORS = np.array(
    [0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x27BB2EE687B0B0FD, 0x369DEA0F31A53F85]
)
#: A cell's side, as a fraction of the distance between neighbours among evenly spread rows.
_CELL = 1e-3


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
