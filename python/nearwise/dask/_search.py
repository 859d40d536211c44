"""Mapping and searching rows that are in chunks."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from nearwise._base.arrays import check_points, check_values
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer
from nearwise._index.cosine import unit_rows
from nearwise._index.metrics import as_similarity, is_plain, snapshot
from nearwise._index.neighbors import Neighbors, merge_top_k, nearest, without_selves
from nearwise._index.similarity import Similarity
from nearwise._typing import Array
from nearwise.dask._database import Database, check_width, extent_check, has_steps
from nearwise.dask._rows import check_table
from nearwise.dask._tasks import task, tree_sum


def _transform_block(block: Array, first_row: Array, model: Any, width: int, kind: Any) -> Array:
    if block.shape[0] == 0:
        return np.empty((0, width), kind)
    if not has_steps(model):
        name = "X" if first_row[0] >= 0 else "A chunk of X"
        check_values(check_points(block, name, scan=False), name, max(0, int(first_row[0])))
    if is_plain(model):
        rows = check_points(block, scan=False)
        return unit_rows(rows, None, kind) if model == "cosine" else np.asarray(rows, kind)
    return np.asarray(model.transform(block), kind)


def transform(learner: Any, X: Any) -> Any:
    """Return `learner.transform(X)` as a Dask array, with X's chunks of rows. Nothing is computed.

    Parameters
    ----------
    learner : fitted learner, Pipeline that ends in one, "cosine" or "euclidean"
        "cosine" scales the rows to unit length, and "euclidean" leaves them as they are.
    X : Dask array of shape (n_samples, n_features)

    Returns
    -------
    Dask array of shape (n_samples, n_components)

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> Z = nw.dask.transform(nw.RCA(2).fit(X, y), da.from_array(X, chunks=(100, -1)))
    >>> print(Z.chunks, Z.compute().shape)
    ((100, 78), (2,)) (178, 2)
    """
    if learner is None:
        raise TypeError(
            "learner must be a fitted nearwise learner, 'cosine' or 'euclidean', not None."
        )
    similarity = as_similarity(learner)
    check_table(X, "X")
    width = similarity.n_components or X.shape[1]
    check_width(learner, "X", X.shape[1])
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    # A copy, since the learner may be fitted again before the array is computed.
    model = dask.delayed(snapshot(learner), traverse=False)
    starts = np.nan_to_num(np.cumsum([0, *X.chunks[0][:-1]]), nan=-1).astype(np.int64)
    return da.blockwise(
        partial(_transform_block, width=width, kind=dtype), "ik",
        X, "ij", da.from_array(starts, 1), "i", model, None,
        new_axes={"k": width}, concatenate=True, align_arrays=False,
        adjust_chunks={"i": X.chunks[0]}, meta=np.empty((0, 0), dtype),
    )  # fmt: skip


def _finish(
    found: Neighbors, queries: Array, similarity: Similarity, _check: None, selves: Any
) -> Neighbors:
    found = found[0], found[1].copy()  # another task may read the original
    found[1][similarity.tied_queries(queries)] = np.arange(found[1].shape[1])
    if selves is not None:
        found = without_selves(*found, np.arange(selves.start, selves.stop))
    return similarity.from_distances(queries, found[0]), found[1]


def search(
    X: Any, Q: Any = None, k: int = 10, *, metric: Any = None, n_jobs: int | None = None
) -> tuple[Any, Any]:
    """Return what `Index(X, metric).search(Q, k)` would, searching each chunk where it lies.

    Parameters
    ----------
    X : Dask array of shape (n_samples, n_features)
    Q : Dask array or array-like of shape (n_queries, n_features), optional
        With None, each row of X is a query, and is left out of its own result.
    k : int, default=10
        How many rows to find for each query.
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        With None, similarity is minus the squared Euclidean distance.
    n_jobs : int, optional
        The threads of each task. None is 1.

    Returns
    -------
    similarities, rows : arrays of shape (n_queries, k)
        Computed if Q is an ordinary array, and otherwise Dask arrays with the queries' chunks.

    Examples
    --------
    >>> import dask.array as da
    >>> import nearwise as nw
    >>> X = da.from_array([[0.0], [1.0], [3.0], [7.0]], chunks=2)
    >>> similarities, rows = nw.dask.search(X, [[2.5]], k=2)
    >>> print(rows.tolist(), similarities.round(2).tolist())
    [[2, 1]] [[-0.25, -2.25]]
    """
    base = Database.of(X, metric, n_jobs)
    items, dtype, engine = base.items(), base.dtype, base.rows.engine
    n_items = items.shape[0]
    k = check_integer("k", k, 1, n_items - (Q is None), f"X has {n_items} rows")
    queries, depth = base.queries(Q), k + (Q is None)
    is_lazy = Q is None or isinstance(Q, da.Array)
    if not is_lazy:
        check_memory("The neighbours", (queries.shape[0], k), 24, "Pass Q as a Dask array.")
    if not queries.blocks:
        empty = da.empty if is_lazy else np.empty
        return empty((0, k), dtype=dtype), empty((0, k), dtype=np.int64)

    check = extent_check(items)
    columns: tuple[list[Any], list[Any]] = [], []
    for block, rows in zip(queries.blocks, queries.ranges, strict=True):
        parts = [
            task(nearest, some, block, k=depth, engine=engine, start=span.start)
            for some, span in zip(items.blocks, items.ranges, strict=True)
        ]
        found = tree_sum(parts, lambda *both: merge_top_k(list(both), depth))
        result = task(_finish, found, block, base.shared, check, selves=rows if Q is None else None)
        for at, kind in enumerate((dtype, np.int64)):
            columns[at].append(da.from_delayed(result[at], (rows.stop - rows.start, k), kind))
    similarities, neighbors = map(da.concatenate, columns)
    return (similarities, neighbors) if is_lazy else dask.compute(similarities, neighbors)
