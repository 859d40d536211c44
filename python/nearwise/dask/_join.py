"""The pairs of two chunks that are within a radius, in pieces of bounded size."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from nearwise._engine import Engine
from nearwise._index.cosine import Cosine
from nearwise._index.index import Index
from nearwise._index.similarity import Similarity
from nearwise._typing import Array

#: Each pair's query, item and squared distance.
Hits: TypeAlias = tuple[Array, Array, Array]
#: A piece has at most so many pairs, unless it has only the fewest queries that the core searches
#: efficiently.
_MAX_PAIRS, _MIN_QUERIES = 2**21, 96
#: One row in so many is tried before a self-join. A clump that fills a piece is missed 1 in 10¹⁰.
_PILOT_SPACING = 64
#: A self-join costs half a search, so it pays only if it rules out about this share of the rows.
_MIN_LONE_SHARE = 0.3


def has_one_map(similarity: Similarity) -> bool:
    """Whether a pair has the same distance, to the bit, whichever of the two is the query."""
    if isinstance(similarity, Cosine):
        return similarity.item_components is similarity.query_components
    return similarity.is_distance


def lengths(points: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", points, points, dtype=np.float64)))


def padded_radii(queries: Array, similarity: Similarity, thresholds: Array, drift: float) -> Array:
    """Squared radii that hold all that reach the thresholds, though both rows of a pair move.

    `drift` bounds that move, relative to a row's length.
    """
    with np.errstate(over="ignore"):  # a radius may be infinite
        radii = np.sqrt(np.maximum(similarity.radii_sq(queries, thresholds), 0))
        radii_sq = (radii * (1 + 2 * drift + 1e-15) + 2 * drift * lengths(queries)) ** 2
    # Rows of zeros are close to each other, but have a cosine of 0.
    tied = similarity.tied_queries(queries)
    scores = similarity.from_distances(queries[tied], np.zeros(len(tied)), np.s_[:])
    radii_sq[tied] = np.where(scores >= thresholds[tied], np.inf, 0)
    return np.asarray(radii_sq)


def _pieces(items: Array, queries: Array, radii_sq: Array, engine: Engine) -> Iterator[Hits]:
    if len(items) == 0:
        return
    # The core's own distances, since an index ranks by them and gives them only rounded.
    searcher = engine.core.searcher(items, len(queries), engine.threads)
    step = max(_MAX_PAIRS // len(items), _MIN_QUERIES)
    for start in range(0, len(queries), step):
        some = slice(start, start + step)
        counts, squares, rows = searcher.search_within(
            queries[some], radii_sq[some], engine.threads
        )
        yield np.arange(start, start + len(counts)).repeat(counts), rows, squares


def _paired_rows(points: Array, radii_sq: Array, engine: Engine) -> Array:
    """The rows that may be near another: by a self-join, if a pilot shows that few pairs are."""
    rows = np.flatnonzero(radii_sq > 0)
    if len(rows) < _PILOT_SPACING:
        return rows
    # At random, since copies may come at regular intervals.
    pilot = np.random.default_rng(0).choice(rows, len(rows) // _PILOT_SPACING, replace=False)
    counts = np.zeros(len(pilot), np.int64)
    for owners, _, _ in _pieces(points, points[pilot], radii_sq[pilot], engine):
        counts += np.bincount(owners, minlength=len(pilot))
    if counts.sum() * _PILOT_SPACING > _MAX_PAIRS or np.mean(counts <= 1) < _MIN_LONE_SHARE:
        return rows
    graph = Index(points[rows], n_jobs=engine.threads).search_above(None, -radii_sq.max())
    return np.asarray(rows[np.diff(graph.indptr) > 0])


def pairs_within(
    items: Array, queries: Array | None, radii_sq: Array, engine: Engine
) -> Iterator[Hits]:
    """With no queries they are the items, and a row's pair with itself may or may not be listed."""
    if queries is not None:
        yield from _pieces(items, queries, radii_sq, engine)
        return
    rows = _paired_rows(items, radii_sq, engine)
    points = items if len(rows) == len(items) else items[rows]
    for owners, found, squares in _pieces(points, points, radii_sq[rows], engine):
        yield rows[owners], rows[found], squares
