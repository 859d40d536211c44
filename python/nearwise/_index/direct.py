"""A few queries among one segment under a named metric, with next to no Python around the core.

The general path takes longer than the search itself does in a small index. This one gives the same
results, or else None, and then that path searches or says what is wrong.
"""

from typing import Any

import numpy as np

from nearwise._base.arrays import MAX_VALUE
from nearwise._engine import Engine, engine_for
from nearwise._engine.extension import native
from nearwise._index.segments import Segment
from nearwise._typing import Array

#: With more, the general path's share of the time is small.
_MAX_QUERIES = 16
#: The squared distance at a cosine of 0.01. Nearer to 0, a cosine may have to be rounded to it.
_MAX_PLAIN_DISTANCE = 1.98
#: The core gives fewer multiply-adds to one thread, and to count the cores takes microseconds.
_MIN_SHARED, _ONE_THREAD = 2 * 10**6, Engine("native", 1)
#: numpy would take longer to convert a Python number than to do the arithmetic.
_ZERO, _HALF, _ONE = map(np.array, (0.0, 0.5, 1.0))


def search_directly(
    segment: Segment, is_cosine: bool, Q: Array, k: Any, n_jobs: int | None
) -> tuple[Array, Array] | None:
    (n_items, width), dtype = segment.items.shape, Q.dtype
    queries = Q[None] if Q.ndim == 1 else Q
    is_usual = (
        type(k) is int
        and 1 <= k <= n_items
        and dtype.char == ("d" if segment.items.itemsize == 8 else "f")
        and queries.shape[1:] == (width - is_cosine,)
        and 0 < (n_queries := len(queries)) <= _MAX_QUERIES
        and (dtype.char == "f" or abs(queries).max() <= MAX_VALUE)
    )
    if not is_usual:
        return None
    engine = (
        _ONE_THREAD
        if n_queries * segment.items.size < _MIN_SHARED
        else engine_for("native", n_jobs)
    )
    try:
        if is_cosine:
            native().unit_rows(queries, queries := np.empty((n_queries, width), dtype), 1)
        searcher, allowed = segment.searcher(engine), segment.allowed(None)
        distances, places = searcher.search(queries, k, engine.threads, allowed)
    except (TypeError, ValueError):  # the core refuses other layouts, NaN and far queries
        return None
    if is_cosine:
        # A query of zeros, which is at the origin, needs the general path too.
        for at in range(n_queries):
            if distances.item(at, -1) > _MAX_PLAIN_DISTANCE or queries.item(at, 0) == 0:
                return None
        scores = (_ONE - distances * _HALF).astype(dtype)
    else:
        scores = (_ZERO - distances).astype(dtype)
    rows = segment.numbers(places)
    return (scores, rows) if Q.ndim == 2 else (scores[0], rows[0])
