"""Mapping and searching rows that are in chunks."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from nearwise._fitting.neighborhoods import without_selves
from nearwise._fitting.points import dense
from nearwise._learners.base import Learner
from nearwise._neighbors.index import best_of
from nearwise._neighbors.metric import Metric
from nearwise._typing import Array
from nearwise._validation.arrays import check_memory, check_points, check_values
from nearwise._validation.parameters import check_integer
from nearwise.dask._shards import (
    Kernels,
    Lazy,
    Shards,
    check_shards,
    check_table,
    merged_in_tree,
    task,
)

Found = tuple[Array, Array]


def _check_width(model: Any, name: str, n_columns: float) -> None:
    expected = getattr(model, "n_features_in_", n_columns)
    if n_columns != expected and not np.isnan(n_columns):
        raise ValueError(f"{name} has {n_columns} features, but the model has {expected}.")


def _transform_block(block: Array, first_row: Array, model: Any, width: int, kind: Any) -> Array:
    if block.shape[0] == 0:
        return np.empty((0, width), kind)
    if isinstance(model, Learner):  # a pipeline may impute
        name = "X" if first_row[0] >= 0 else "A chunk of X"
        check_values(check_points(block, name, scan=False), name, max(0, int(first_row[0])))
    return np.asarray(model.transform(block), kind)


def transform(learner: Any, X: Any) -> Any:
    """Return `learner.transform(X)` as a Dask array, with X's chunks of rows. Nothing is computed.

    Parameters
    ----------
    learner : fitted learner or Pipeline that ends in one
    X : Dask array of shape (n_samples, n_features)
    """
    final = Metric(learner).learner
    if final is None:
        raise TypeError("learner must be a fitted nearwise learner, not None.")
    check_table(X, "X")
    _check_width(learner, "X", X.shape[1])
    dtype, width = np.float32 if X.dtype == np.float32 else np.float64, final._n_features_out
    # A copy, since the learner may be fitted again before the array is computed.
    model = dask.delayed(Metric.snapshot(learner).model, traverse=False)
    starts = np.nan_to_num(np.cumsum([0, *X.chunks[0][:-1]]), nan=-1).astype(np.int64)
    return da.blockwise(
        partial(_transform_block, width=width, kind=dtype), "ik",
        X, "ij", da.from_array(starts, 1), "i", model, None,
        new_axes={"k": width}, concatenate=True, align_arrays=False,
        adjust_chunks={"i": X.chunks[0]}, meta=np.empty((0, 0), dtype),
    )  # fmt: skip


def _search_block(items: Array, queries: Array, k: int, first_row: int, kernels: Kernels) -> Found:
    with kernels.running() as (core, threads):
        searcher = core.searcher(items, len(queries), threads)
        distances, rows = searcher.search(queries, min(k, len(items)), threads)
    return distances, rows + first_row


def _better_of(first: Found, second: Found, k: int) -> Found:
    return best_of([first, second], k)


def nearest(items: Shards, queries: Lazy, k: int) -> Lazy:
    """The squared distances and rows of the k items nearest to each query."""
    found = [
        task(
            _search_block,
            block,
            queries,
            k=k,
            first_row=rows.start,
            kernels=items.kernels,
            on=items.seat(at),
        )
        for at, (block, rows) in enumerate(zip(items.blocks, items.ranges, strict=True))
    ]
    return merged_in_tree(partial(_better_of, k=k), found)


def _place(block: Array, metric: Metric, name: str, side: str, first_row: int, dtype: Any) -> Array:
    rows = check_points(block, name, scan=False)
    check_values(rows, name, first_row)
    return metric.coordinates(metric.check(rows, name), side, dtype)


def _coordinates(rows: Shards, metric: Lazy, name: str, side: str, dtype: Any) -> list[Lazy]:
    return [
        task(_place, block, metric, name=name, side=side, first_row=span.start, dtype=dtype)
        for block, span in zip(rows.blocks, rows.ranges, strict=True)
    ]


def _finish(found: Found, queries: Array, metric: Metric, selves: slice | None) -> Found:
    if selves is not None:
        found = without_selves(*found, np.arange(selves.start, selves.stop))
    return metric.similarities(queries, found[0]), found[1]


def _as_chunks(Q: Any, metric: Any) -> Any:
    names = getattr(metric, "feature_names_in_", None)
    if names is not None and list(getattr(Q, "columns", names)) != list(names):
        raise ValueError(f"Q's columns must be those of the fit, in its order: {list(names)}.")
    return da.from_array(dense(check_points(Q, "Q", sparse=True)), ("auto", -1), name=False)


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
    metric : fitted learner or Pipeline that ends in one, optional
        With None, similarity is minus the squared Euclidean distance.
    n_jobs : int, optional
        The threads of each task. None is 1.

    Returns
    -------
    similarities, rows : arrays of shape (n_queries, k)
        Computed if Q is an ordinary array, and otherwise Dask arrays with the queries' chunks.
    """
    kernels, view = Kernels.choose("native", n_jobs), Metric.snapshot(metric)
    items = check_shards(X, kernels)
    n_items = items.shape[0]
    k = check_integer("k", k, 1, n_items - (Q is None), f"X has {n_items} rows")
    is_lazy = Q is None or isinstance(Q, da.Array)
    asked = Q if is_lazy else _as_chunks(Q, metric)
    if Q is not None:
        check_table(asked, "Q")
    queries = items if Q is None else Shards.of(asked, kernels)
    _check_width(metric, "X", items.n_columns)
    if queries.n_columns != items.n_columns or not queries.blocks:
        raise ValueError(
            f"Q has the shape {queries.shape}, but needs rows of X's {items.n_columns} features."
        )
    if not is_lazy:
        check_memory("The neighbours", (queries.shape[0], k), 16, "Pass Q as a Dask array.")

    dtype, shared = (
        np.float32 if X.dtype == np.float32 else np.float64,
        dask.delayed(view, traverse=False),
    )
    placed = Shards(_coordinates(items, shared, "X", "item", dtype), items.bounds, 0, kernels)
    columns: tuple[list[Any], list[Any]] = [], []
    for block, rows in zip(
        _coordinates(queries, shared, "Q", "query", dtype), queries.ranges, strict=True
    ):
        found = nearest(placed, block, k + (Q is None))
        result = task(_finish, found, block, shared, selves=rows if Q is None else None)
        for at, kind in enumerate((dtype, np.int64)):
            columns[at].append(da.from_delayed(result[at], (rows.stop - rows.start, k), kind))
    similarities, neighbors = map(da.concatenate, columns)
    return (similarities, neighbors) if is_lazy else dask.compute(similarities, neighbors)
