"""Nearest neighbours among points as they are: of queries, and within classes."""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import issparse

from nearwise._base.arrays import row_blocks
from nearwise._base.memory import check_memory
from nearwise._engine import Engine
from nearwise._linalg.points import centred, sampled_median, times_transposed
from nearwise._typing import Array, Indices, Points

#: Squared distances and row numbers, with a row of each for a query, nearest first.
Neighbors: TypeAlias = tuple[Array, Array]


class Found(NamedTuple):
    """Each query's neighbours in an index, as a row of each of these, nearest first."""

    #: Minus the similarities, or 1 minus the cosines.
    dissimilarities: Array
    #: Not squared. For a cosine, 1 minus the cosine.
    distances: Array
    rows: Array


def nearest(items: Array, queries: Array, k: int, engine: Engine, start: int = 0) -> Neighbors:
    """Each query's k nearest items, or all if they are fewer, numbered from `start`."""
    check_memory("The neighbours", (len(queries), min(k, len(items))), 24, "Ask for fewer.")
    searcher = engine.core.searcher(items, len(queries), engine.threads)
    distances, rows = searcher.search(queries, min(k, len(items)), engine.threads)
    return distances, np.add(rows, start, out=rows)


def padding(n_queries: int, count: int) -> Neighbors:
    """What stands for neighbours that there are not."""
    return np.full((n_queries, count), np.inf), np.full((n_queries, count), -1, np.int64)


def padded(found: Neighbors, k: int) -> Neighbors:
    """With at least k columns."""
    if (missing := k - found[1].shape[1]) <= 0:
        return found
    distances, rows = map(np.hstack, zip(found, padding(len(found[1]), missing), strict=True))
    return distances, rows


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


def find_targets(X: Points, labels: Indices, k: int, engine: Engine) -> Array:
    """Each row's k nearest of its class, with −1 where there are too few."""
    if not issparse(X):
        return engine.core.find_targets(X, labels, None, k, engine.threads)

    X = centred(X, sampled_median(X))
    squares = (X * X).sum(axis=1)
    targets = np.full((len(labels), k), -1, np.int64)
    for members in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        items = X[members].tocsc()
        for some in row_blocks(len(members), len(members)):
            rows = members[some]
            # The squared distances, less each query's own norm.
            scores = squares[members] - 2 * times_transposed(X[rows], items)
            scores[rows[:, None] == members] = np.inf
            best = np.argsort(scores, axis=1, kind="stable")[:, : min(k, len(members) - 1)]
            targets[rows, : best.shape[1]] = members[best]
    return targets
