"""The pairs of two chunks that are within a radius, in pieces of bounded size."""

from collections.abc import Iterator

import numpy as np

from nearwise._engine import Engine
from nearwise._index.parts import Hits
from nearwise._typing import Array

#: A piece has at most so many pairs, unless it has only the fewest queries that the core searches
#: efficiently.
_MAX_PAIRS, _MIN_QUERIES = 2**21, 96


def pairs_within(
    items: Array, queries: Array | None, radii_sq: Array, engine: Engine
) -> Iterator[Hits]:
    """With no queries they are the items, and a row's pair with itself may or may not be listed."""
    if len(items) == 0:
        return
    # The core's own distances, since an index ranks by them and gives them only rounded.
    searcher = engine.core.searcher(items, len(radii_sq), engine.threads)
    asked, limit = np.arange(len(radii_sq)), max(_MAX_PAIRS // len(items), 1)
    if queries is None:
        # A self-join serves the rows that have few pairs, and the others are searched again.
        counts, squares, rows = searcher.search_within(None, radii_sq, engine.threads, None, limit)
        is_whole = (counts < limit).repeat(counts)
        yield asked.repeat(counts)[is_whole], squares[is_whole], rows[is_whole]
        queries, asked = items, asked[counts == limit]
    step = max(limit, _MIN_QUERIES)
    for start in range(0, len(asked), step):
        some = asked[start : start + step]
        counts, squares, rows = searcher.search_within(
            queries[some], radii_sq[some], engine.threads
        )
        yield some.repeat(counts), squares, rows
