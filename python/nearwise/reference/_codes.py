"""The lower bound by which the int8 filter rules pairs out. docs/sweep.md derives it."""

import numpy as np
from scipy.linalg import hadamard
from scipy.spatial.distance import cdist

from nearwise._typing import Array

_ITEM_LEVELS, _MIXED_AXES, _CENTRE_SAMPLE = 127, 16, 31


def _quantised(centred: Array, levels: int) -> tuple[Array, Array]:
    """Each row, rotated and then rounded to so many levels a side, and the norm of what it lost."""
    padded = np.pad(centred, [(0, 0), (0, -centred.shape[1] % _MIXED_AXES)])
    parts = padded.reshape(len(padded), _MIXED_AXES, -1)
    mixed = (hadamard(_MIXED_AXES) @ parts).reshape(padded.shape) / np.sqrt(_MIXED_AXES)
    # The axes that share a 16-bit sum: alternate pairs, in runs of 64.
    runs = np.pad(mixed, [(0, 0), (0, -mixed.shape[1] % 64)]).reshape(len(mixed), -1, 16, 2, 2)
    longest = np.sqrt((runs**2).sum(axis=(2, 4)).max(axis=(1, 2)))
    scales = np.maximum(abs(mixed).max(axis=1) / levels, longest / (2 * levels - 3))
    scales = scales.astype(np.float32)[:, None]
    rounded = np.rint(mixed / np.where(scales > 0, scales, 1)) * scales
    return rounded, np.linalg.norm(mixed - rounded, axis=1)


def bound_distances(points: Array, queries: Array, query_levels: int) -> Array:
    """A lower bound on every squared distance, with no allowance for the rounding of floats."""
    size = min(len(points), _CENTRE_SAMPLE)
    sample = points[np.arange(size) * len(points) // size].astype(np.float64)
    centre = np.sort(sample, axis=0)[size // 2]
    items, item_residuals = _quantised(points - centre, _ITEM_LEVELS)
    asked, query_residuals = _quantised(queries - centre, query_levels)
    bounds = cdist(asked, items) - query_residuals[:, None] - item_residuals
    return np.asarray(bounds.clip(0) ** 2)
