"""A wide map of float32 rows, computed in float32 and with no float64 copy of them."""

from typing import Any

import numpy as np

from nearwise._engine import Engine
from nearwise._typing import Array, Points

#: With fewer features or rows, the product is not what takes the time.
_MIN_FEATURES, _MIN_ROWS = 64, 64
#: Magnitudes within this factor of 1 are far from float32's limits.
_RANGE = 1e18


def suits_float32(X: Points, centre: Array, L: Any) -> bool:
    if not (isinstance(X, np.ndarray) and isinstance(L, np.ndarray) and X.dtype == np.float32):
        return False
    if len(X) < _MIN_ROWS or X.shape[1] < _MIN_FEATURES:
        return False
    weights = np.maximum(L.max(axis=0), -L.min(axis=0))
    is_in_range = (weights == 0) | ((weights > 1 / _RANGE) & (weights < _RANGE))
    return bool(is_in_range.all() and abs(centre).max() < _RANGE)


def map_in_float32(
    X: Array, origin: Array | None, centre: Array, L: Array, engine: Engine
) -> Array:
    """(X − origin) Lᵀ. It is summed about a centre near the rows, so no offset costs digits."""
    near = centre.astype(np.float32)
    offset = (L @ (near if origin is None else near - origin)).astype(np.float32)
    return engine.core.affine_map(
        X, near, np.ascontiguousarray(L, np.float32), offset, engine.threads
    )
