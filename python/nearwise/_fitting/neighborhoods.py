"""What the nearest neighbours of a sample of the rows say of a map."""

import numpy as np

from nearwise._engine import Engine
from nearwise._typing import Array, Rows

_PROBES = 2000
_NEIGHBORS = 10


def without_selves(distances: Array, rows: Array, selves: Array) -> tuple[Array, Array]:
    """Drop each query's own row from its neighbours, or else the last of them."""
    # Among duplicates a row need not come first in its own list, or be in it at all.
    dropped = rows == selves[:, None]
    dropped[~dropped.any(axis=1), -1] = True
    return distances[~dropped].reshape(len(rows), -1), rows[~dropped].reshape(len(rows), -1)


class Neighborhoods:
    def __init__(self, Z: Array, labels: Rows, engine: Engine) -> None:
        core, threads = engine
        self.rows = np.arange(min(len(Z), _PROBES)) * len(Z) // min(len(Z), _PROBES)
        searcher = core.searcher(Z, len(self.rows), threads)
        found = searcher.search(Z[self.rows], min(_NEIGHBORS + 1, len(Z)), threads)
        self.distances, rows = without_selves(*found, self.rows)
        self.closest = rows[:, :3]
        #: The share of the nearest three that are of a row's own class.
        self.purity = float((labels[self.closest] == labels[self.rows, None]).mean())

    @property
    def gap(self) -> float:
        """The median rise in squared distance from the first neighbour to the last, or 0."""
        gaps = self.distances[:, -1] - self.distances[:, 0]
        # Rows whose neighbours are all equally far, as on a grid, say nothing of the scale.
        gaps = np.sort(gaps[gaps > 1e-3 * self.distances[:, -1]])
        return float(gaps[len(gaps) // 2]) if len(gaps) > 0 else 0.0
