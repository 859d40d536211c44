"""Whether float16 can hold an index's rows."""

import numpy as np

from nearwise._linalg.points import evenly_spaced
from nearwise._search.segments import Segment
from nearwise._search.similarity import Map
from nearwise._typing import Array, Points
from nearwise._validation.arrays import warn

#: Rounding moves centred rows by about 1/5,000 of their spread.
_MAX_ERROR = 0.02
_SAMPLE = 64


def check_half(new: Segment, rows: Points, item_map: Map, earlier: Array) -> None:
    """`new` holds `rows` under the map, and `earlier` are some rows that the index has."""
    if not np.isfinite(new.corners).all():
        raise ValueError(
            "The rows have coordinates beyond 65,504, which float16 cannot hold. Rescale them, or "
            "use dtype='float32'."
        )
    some = evenly_spaced(len(new), _SAMPLE)
    exact = item_map(rows[some], np.float64)
    known = np.vstack([exact, earlier[evenly_spaced(len(earlier), _SAMPLE)]])
    error = np.linalg.norm(exact - new.items[some], axis=1).mean()
    spread = np.linalg.norm(known - known[0], axis=1).mean()
    if 0 < _MAX_ERROR * spread < error:
        warn(
            f"float16 moves the rows by about {error:.2g}, and they are only about {spread:.2g} "
            "apart, so their neighbours may change. Centre and scale them, or use dtype='float32'."
        )
