"""Nearest neighbours among points as they are: of queries, within classes, and as a diagnostic."""

from typing import TypeAlias

import numpy as np
from scipy.sparse import issparse

from nearwise._engine import Engine
from nearwise._linalg.points import centred, evenly_spaced, sampled_median, times_transposed
from nearwise._typing import Array, Indices, Points
from nearwise._validation.arrays import row_blocks

#: Squared distances and row numbers, with a row of each for a query, nearest first.
Neighbors: TypeAlias = tuple[Array, Array]
#: An embedding is judged by about this many rows, and by at least that many of each class.
_QUERIES, _QUERIES_A_CLASS = 2000, 16
#: In a row's score each neighbour counts this much less than the one before.
_DISCOUNT = 0.8


def nearest(items: Array, queries: Array, k: int, engine: Engine, start: int = 0) -> Neighbors:
    """Each query's k nearest items, or all if they are fewer, numbered from `start`."""
    searcher = engine.core.searcher(items, len(queries), engine.threads)
    distances, rows = searcher.search(queries, min(k, len(items)), engine.threads)
    return distances, np.add(rows, start, out=rows)


def padding(n_queries: int, count: int) -> Neighbors:
    """What stands for neighbours that there are not."""
    return np.full((n_queries, count), np.inf), np.full((n_queries, count), -1, np.int64)


def merge_top_k(found: list[Neighbors], k: int) -> Neighbors:
    """Merge what was found in several parts of a database."""
    if len(found) == 1:
        return found[0]
    distances, rows = (np.hstack(parts) for parts in zip(*found, strict=True))
    best = np.lexsort((rows, distances))[:, :k]
    return np.take_along_axis(distances, best, 1), np.take_along_axis(rows, best, 1)


def without_selves(distances: Array, rows: Array, selves: Array) -> Neighbors:
    """Drop each query's own row from its neighbours, or else the last of them."""
    # Among duplicates a row need not come first in its own list, or be in it at all.
    dropped = rows == selves[:, None]
    dropped[~dropped.any(axis=1), -1] = True
    shape = len(rows), rows.shape[1] - 1
    return distances[~dropped].reshape(shape), rows[~dropped].reshape(shape)


class Neighborhoods:
    """What the ten nearest neighbours of some of the rows say of an embedding."""

    #: How many neighbours to find for a row, itself among them.
    SIZE = 11

    @staticmethod
    def choose(labels: Indices) -> Array:
        """The rows to query. One that is alone in its class could find no match."""
        sizes = np.bincount(labels)
        paired = np.flatnonzero(sizes[labels] >= min(2, sizes.max()))
        rows = paired[evenly_spaced(len(paired), _QUERIES)]
        if len(rows) < len(paired) and len(sizes) * _QUERIES_A_CLASS <= _QUERIES:
            # A rare class would otherwise have no say.
            is_rare = (sizes > 1) & (sizes * _QUERIES < _QUERIES_A_CLASS * len(paired))
            for code in np.flatnonzero(is_rare):
                members = np.flatnonzero(labels == code)
                rows = np.union1d(rows, members[evenly_spaced(len(members), _QUERIES_A_CLASS)])
        return rows

    def __init__(self, rows: Array, found: Neighbors, labels: Indices) -> None:
        distances, neighbors = without_selves(*found, rows)
        #: Each row with each of its nearest three, and the fraction of those pairs in one class.
        self.pairs = rows.repeat(neighbors[:, :3].shape[1]), neighbors[:, :3].ravel()
        is_match = labels[rows, None] == labels[neighbors]
        self.purity = float(is_match[:, :3].mean())
        self._scores = is_match @ _DISCOUNT ** np.arange(neighbors.shape[1])
        gaps = distances[:, -1] - distances[:, 0]
        # Rows whose neighbours are all equally far, as on a grid, give no scale.
        gaps = np.sort(gaps[gaps > 1e-3 * distances[:, -1]])
        #: The median rise in squared distance from the first neighbour to the last, or 0.
        self.gap = float(gaps[len(gaps) // 2]) if len(gaps) > 0 else 0.0

    def __len__(self) -> int:
        return len(self._scores)

    @property
    def score(self) -> float:
        """The mean number of matches among a row's neighbours, with the nearer counting more."""
        return float(self._scores.mean())

    def lead_over(self, other: "Neighborhoods") -> float:
        """By how many standard errors these are purer, in a paired test over the same rows."""
        gains = self._scores - other._scores
        return float(gains.sum() / (np.linalg.norm(gains) or 1))


def find_targets(
    X: Points, labels: Indices, anchors: Indices | None, k: int, engine: Engine
) -> Array:
    """Each anchor's k nearest of its class, with −1 for other rows and where there are too few."""
    if not issparse(X):
        return engine.core.find_targets(X, labels, anchors, k, engine.threads)

    X = centred(X, sampled_median(X))
    squares = (X * X).sum(axis=1)
    targets = np.full((len(labels), k), -1, np.int64)
    for members in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        queries = members if anchors is None else np.intersect1d(members, anchors)
        items = X[members].tocsc()
        for some in row_blocks(len(queries), len(members)):
            rows = queries[some]
            # The squared distances, less each query's own norm.
            scores = squares[members] - 2 * times_transposed(X[rows], items)
            scores[rows[:, None] == members] = np.inf
            best = np.argsort(scores, axis=1, kind="stable")[:, : min(k, len(members) - 1)]
            targets[rows, : best.shape[1]] = members[best]
    return targets
