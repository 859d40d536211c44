"""Bounding boxes, and the refusal of points whose squared distances are out of a float's range."""

import numpy as np

from nearwise._base.arrays import row_blocks, widened
from nearwise._typing import Array

#: The squares of smaller differences lose their digits to underflow, even in float64.
_MIN_EXTENT = 1e-150
#: numpy reduces short rows slowly, so this many are laid end to end.
_JOINED_ROWS = 64


def bounding_box(points: Array) -> Array:
    """The lowest and the highest corner, as two rows. No points give no corners."""
    if points.dtype == np.float16:
        boxes = [bounding_box(widened(points[rows])) for rows in row_blocks(*points.shape)]
        return bounding_box(np.vstack([widened(points[:0]), *boxes]))
    if len(points) > _JOINED_ROWS * _JOINED_ROWS and points.shape[1] < _JOINED_ROWS:
        folded, rest = np.split(points, [len(points) // _JOINED_ROWS * _JOINED_ROWS])
        corners = bounding_box(folded.reshape(-1, _JOINED_ROWS * points.shape[1]))
        points = np.vstack([corners.reshape(-1, points.shape[1]), rest])
    return np.array([points.min(axis=0), points.max(axis=0)]) if len(points) else points


def check_extent(points: Array) -> None:
    """Refuse points that cannot all be compared. The corners of their boxes may stand for them."""
    if len(points) == 0:
        return
    low, high = bounding_box(points).astype(np.float64)
    with np.errstate(invalid="ignore"):
        sides = high - low
    diagonal = np.hypot.reduce(sides)
    # The core's limit on a coordinate, which then holds for any centre and rotation that it picks.
    if not diagonal < np.sqrt(np.finfo(points.dtype).max / (16 * len(sides))):
        axis = sides.argmax()
        raise ValueError(
            f"The rows would run from {low[axis]:.3g} to {high[axis]:.3g} in coordinate {axis}, so "
            f"far that squared distances in {points.dtype} may overflow; rescale them, or drop "
            "those that hold a fill value."
        )
    if 0 < diagonal < _MIN_EXTENT:
        raise ValueError(
            f"The rows are all within {diagonal:.3g} of each other, so near that their squared "
            "distances underflow; rescale them."
        )
