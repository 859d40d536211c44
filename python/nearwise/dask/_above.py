"""Every pair that reaches a threshold, among rows that are in chunks."""

from typing import Any

import dask
import numpy as np
from scipy.sparse import csr_array

from nearwise._base.selections import check_thresholds
from nearwise._base.warnings import warn
from nearwise._engine import Engine
from nearwise._index.parts import Hits
from nearwise._index.similarity import Similarity
from nearwise._index.thresholds import check_hits, drift_of, padded_radii, reaching
from nearwise._typing import Array, Table
from nearwise.dask._database import Database, extent_check
from nearwise.dask._join import pairs_within
from nearwise.dask._tasks import Lazy, task

#: What a pair takes, at the most, while a chunk's are ranked, and in the result as it is joined.
_RANKED_BYTES, _RESULT_BYTES = 96, 32


def _join(
    items: Array, queries: Array | None, radii_sq: Array, starts: tuple[int, int], engine: Engine
) -> Hits:
    """The pairs of a chunk of queries and one of items, which begin at the rows in `starts`."""
    found, count = [(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))], 0
    for owners, squares, rows in pairs_within(items, queries, radii_sq, engine):
        check_hits(len(radii_sq), count := count + len(rows), _RANKED_BYTES)
        found.append((owners + starts[0], squares, rows + starts[1]))
    owners, squares, rows = map(np.concatenate, zip(*found, strict=True))
    return owners, squares, rows


def _mirrored(hits: Hits) -> Hits:
    return hits[2], hits[1], hits[0]


def _ranked(
    queries: Array,
    similarity: Similarity,
    *parts: Hits,
    thresholds: Array,
    start: int,
    drift: float,
    skips_self: bool,
) -> tuple[Array, Array, Array]:
    """A chunk's similarities, their rows and each query's count, kept and ordered as by `Index`."""
    check_hits(len(queries), sum(len(part[0]) for part in parts), _RANKED_BYTES)
    numbers, squares, rows = map(np.concatenate, zip(*parts, strict=True))
    owners = numbers - start
    scores, is_kept = reaching(similarity, queries, owners, squares, thresholds, drift)
    if skips_self:
        is_kept &= rows != numbers
    squares[np.isin(owners, similarity.tied_queries(queries))] = 0
    order = np.lexsort((rows, squares, owners))
    order = order[is_kept[order]]
    return scores[order], rows[order], np.bincount(owners[order], minlength=len(queries))


def _gathered(chunks: list[Lazy], check: Lazy, shape: tuple[int, int], dtype: Any) -> Any:
    # The pairs are counted where they lie, so that too many are refused before they are sent.
    check, *chunks = dask.persist(check, *chunks)
    _, *sizes = dask.compute(check, *(chunk[1].size for chunk in chunks))
    check_hits(shape[0], sum(sizes), _RESULT_BYTES)
    kind = np.int32 if max(sum(sizes), *shape) < 2**31 else np.int64
    first = np.empty(0, dtype), np.empty(0, kind), [0]
    scores, rows, counts = map(np.concatenate, zip(first, *dask.compute(*chunks), strict=True))
    return csr_array((scores, rows.astype(kind), counts.cumsum().astype(kind)), shape)


def search_above(
    X: Any, Q: Any, threshold: Table, *, metric: Any = None, n_jobs: int | None = None
) -> Any:
    """Return what `Index(X, metric).search_above(Q, threshold)` would, from X's chunks.

    Parameters
    ----------
    X : Dask array of shape (n_samples, n_features)
    Q : Dask array or array-like of shape (n_queries, n_features), or None
        With None, each row of X is a query, and is left out of its own result.
    threshold : float, or array-like of shape (n_queries,)
        A similarity, as `search` gives them. For a distance r, that is −r².
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        With None, similarity is minus the squared Euclidean distance.
    n_jobs : int, optional
        The threads of each task. None is 1.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_queries, n_samples)
        Computed, whatever Q is. Each query's entries are stored best first.

    Examples
    --------
    >>> import dask.array as da
    >>> import nearwise as nw
    >>> X = da.from_array([[0.0], [1.0], [3.0], [7.0]], chunks=2)
    >>> found = nw.dask.search_above(X, None, -(2.5**2)).tocoo()  # within a distance of 2.5
    >>> print(found.row, found.col)
    [0 1 1 2] [1 0 2 1]
    """
    base = Database.of(X, metric, n_jobs)
    items, queries = base.items(), base.queries(Q)
    thresholds = check_thresholds(threshold, queries.shape[0], base.dtype)
    if fault := base.similarity.threshold_fault(thresholds.max(initial=0)):
        warn(fault)
    is_mutual = Q is None and base.similarity.is_symmetric and np.ptp(thresholds) == 0
    drift = drift_of(metric)
    joins: dict[tuple[int, int], Lazy] = {}
    chunks = []
    for i, (block, span) in enumerate(zip(queries.blocks, queries.ranges, strict=True)):
        own: dict[str, Any] = {"thresholds": thresholds[span], "drift": drift}
        radii_sq = task(padded_radii, block, base.shared, **own)
        for j, (some, columns) in enumerate(zip(items.blocks, items.ranges, strict=True)):
            if is_mutual and j < i:
                joins[i, j] = task(_mirrored, joins[j, i])
                continue
            asked = block if not is_mutual else None if i == j else items.blocks[i]
            starts = span.start, columns.start
            joins[i, j] = task(_join, some, asked, radii_sq, starts=starts, engine=items.engine)
        parts = [joins[i, j] for j in range(len(items.blocks))]
        chunks.append(
            task(_ranked, block, base.shared, *parts, start=span.start, skips_self=Q is None, **own)
        )
    return _gathered(chunks, extent_check(items), (queries.shape[0], items.shape[0]), base.dtype)
