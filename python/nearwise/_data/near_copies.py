"""Rows that are near copies, as a patient's visits are, and so give each other's targets away."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nearwise._engine import Engine
from nearwise._index.neighbors import nearest
from nearwise._linalg.points import sample_rows
from nearwise._typing import Array, Indices

#: A radius is looked for among so many neighbours of so many rows.
_N_NEIGHBORS, _N_QUERIES = 256, 400
#: Copies show as a gap: a ball this many times as wide holds at most this many times the rows.
#: Among evenly spread rows it would hold the former to the power of their dimension.
_GAP, _MAX_GROWTH = 1.5, 1.12
#: The least share of the rows that must have a copy.
MIN_SHARE = 0.3
#: Each row is linked to at most so many copies, which is plenty to connect them all.
_N_LINKS = 16


def copy_radius(points: Array, engine: Engine) -> float | None:
    """A radius within the gap between copies and other rows, if there is one. No two are equal."""
    if len(points) < _N_LINKS:
        return None
    queries = points[sample_rows(len(points), _N_QUERIES)]
    distances = np.sqrt(nearest(points, queries, _N_NEIGHBORS + 1, engine)[0][:, 1:])
    # From where enough rows have a copy, up to where the lists begin to end.
    least, most = np.quantile(distances[:, 0], MIN_SHARE), np.quantile(distances[:, -1], 0.1) / _GAP
    if not 0 < least < most:
        return None
    radii, ordered = np.geomspace(least, most, 100), np.sort(distances, axis=None)
    growth = np.searchsorted(ordered, _GAP * radii) / np.searchsorted(ordered, radii, "right")
    # The first gap is the copies'. Later ones lie between clusters.
    if len(gaps := np.flatnonzero(growth <= _MAX_GROWTH)) == 0:
        return None
    gap = gaps[gaps - gaps[0] == np.arange(len(gaps))]
    emptiest = radii[gap[growth[gap].argmin()]] * _GAP**0.5
    # A wide gap's far end also takes in a copy that has one cell changed.
    return float(max(emptiest, radii[gap[-1]] / _GAP**0.5))


def linked_groups(points: Array, radius: float, engine: Engine) -> Indices:
    """An id for each row, which it shares with all that steps within the radius lead to."""
    squares, found = nearest(points, points, _N_LINKS + 1, engine)
    rows, places = np.nonzero(squares <= radius**2)
    links = coo_array((np.ones(len(rows)), (rows, found[rows, places])), (len(points),) * 2)
    return np.asarray(connected_components(links, directed=False)[1], np.int32)
