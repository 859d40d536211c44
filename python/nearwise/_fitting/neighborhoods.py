"""What the nearest neighbours of some of the rows say of a map, and LMNN's targets."""

import numpy as np
from scipy.sparse import issparse

from nearwise._engine import Engine
from nearwise._fitting.points import centred, sampled_median, times_transposed
from nearwise._typing import Array, Points, Rows
from nearwise._validation.arrays import row_blocks

_PROBES = 2000
_NEIGHBORS = 10


def without_selves(distances: Array, rows: Array, selves: Array) -> tuple[Array, Array]:
    """Drop each query's own row from its neighbours, or else the last of them."""
    # Among duplicates a row need not come first in its own list, or be in it at all.
    dropped = rows == selves[:, None]
    dropped[~dropped.any(axis=1), -1] = True
    return distances[~dropped].reshape(len(rows), -1), rows[~dropped].reshape(len(rows), -1)


def choose_probes(n_rows: int) -> tuple[Array, int]:
    """The rows to look around, and how many neighbours to find for each, itself among them."""
    count = min(n_rows, _PROBES)
    return np.arange(count) * n_rows // count, min(_NEIGHBORS + 1, n_rows)


class Neighborhoods:
    def __init__(self, rows: Array, found: tuple[Array, Array], labels: Rows) -> None:
        self.rows = rows
        self.distances, neighbors = without_selves(*found, rows)
        self.closest = neighbors[:, :3]
        #: The share of the nearest three that are of a row's own class.
        self.purity = float((labels[self.closest] == labels[rows, None]).mean())

    @classmethod
    def probe(cls, Z: Array, labels: Rows, engine: Engine) -> "Neighborhoods":
        core, threads = engine
        rows, k = choose_probes(len(Z))
        return cls(rows, core.searcher(Z, len(rows), threads).search(Z[rows], k, threads), labels)

    @property
    def gap(self) -> float:
        """The median rise in squared distance from the first neighbour to the last, or 0."""
        gaps = self.distances[:, -1] - self.distances[:, 0]
        # Rows whose neighbours are all equally far, as on a grid, say nothing of the scale.
        gaps = np.sort(gaps[gaps > 1e-3 * self.distances[:, -1]])
        return float(gaps[len(gaps) // 2]) if len(gaps) > 0 else 0.0


def find_targets(X: Points, labels: Rows, anchors: Rows | None, k: int, engine: Engine) -> Array:
    """Each anchor's k nearest classmates, with −1 for the other rows and where there are few."""
    if not issparse(X):
        return engine.core.find_targets(X, labels, anchors, k, engine.threads)

    X = centred(X, sampled_median(X))
    squares = (X * X).sum(axis=1)
    targets = np.full((len(labels), k), -1, np.int64)
    for members in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        asking = members if anchors is None else np.intersect1d(members, anchors)
        classmates = X[members].tocsc()
        for some in row_blocks(len(asking), len(members)):
            rows = asking[some]
            excess = squares[members] - 2 * times_transposed(X[rows], classmates)
            excess[rows[:, None] == members] = np.inf
            best = np.argsort(excess, axis=1, kind="stable")[:, : min(k, len(members) - 1)]
            targets[rows, : best.shape[1]] = members[best]
    return targets
