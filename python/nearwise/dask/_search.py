"""Mapping and searching rows that are in chunks."""

from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from nearwise._learners.base import Learner
from nearwise._linalg.points import dense
from nearwise._search.neighbors import Neighbors, merge_top_k, nearest, without_selves
from nearwise._search.similarity import Similarity, as_similarity, snapshot
from nearwise._typing import Array
from nearwise._validation.arrays import check_memory, check_points, check_values
from nearwise._validation.parameters import check_integer
from nearwise.dask._rows import DaskRows, check_rows, check_table
from nearwise.dask._tasks import task, task_engine, tree_sum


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
    width = as_similarity(learner).n_components
    if width is None:
        raise TypeError("learner must be a fitted nearwise learner, not None.")
    check_table(X, "X")
    _check_width(learner, "X", X.shape[1])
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


def _embed(block: Array, similarity: Similarity, name: str, start: int, dtype: Any) -> Array:
    """X is on the items' side, and Q on the queries'."""
    rows = check_points(block, name, scan=False)
    check_values(rows, name, start)
    map_ = similarity.item_map if name == "X" else similarity.query_map
    return map_(similarity.check(rows, name), dtype)


def _finish(found: Neighbors, queries: Array, similarity: Similarity, selves: Any) -> Neighbors:
    if selves is not None:
        found = without_selves(*found, np.arange(selves.start, selves.stop))
    return similarity.from_distances(queries, found[0]), found[1]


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
    engine, similarity = task_engine("native", n_jobs), as_similarity(snapshot(metric))
    items = check_rows(X, engine)
    n_items = items.shape[0]
    k = check_integer("k", k, 1, n_items - (Q is None), f"X has {n_items} rows")
    is_lazy = Q is None or isinstance(Q, da.Array)
    asked = Q if is_lazy else _as_chunks(Q, metric)
    if Q is not None:
        check_table(asked, "Q")
    queries = items if Q is None else DaskRows.of(asked, engine)
    _check_width(metric, "X", items.n_columns)
    if queries.n_columns != items.n_columns or not queries.blocks:
        raise ValueError(
            f"Q has the shape {queries.shape}, but needs rows of X's {items.n_columns} features."
        )
    if not is_lazy:
        check_memory("The neighbours", (queries.shape[0], k), 16, "Pass Q as a Dask array.")

    dtype = np.float32 if X.dtype == np.float32 else np.float64
    shared, depth = dask.delayed(similarity, traverse=False), k + (Q is None)

    def embedded(rows: DaskRows, name: str) -> DaskRows:
        embed = partial(task, _embed, name=name, dtype=dtype)
        blocks = zip(rows.blocks, rows.ranges, strict=True)
        return replace(rows, blocks=[embed(b, shared, start=r.start) for b, r in blocks])

    items, queries = embedded(items, "X"), embedded(queries, "Q")
    columns: tuple[list[Any], list[Any]] = [], []
    for block, rows in zip(queries.blocks, queries.ranges, strict=True):
        parts = [
            task(nearest, some, block, k=depth, engine=engine, start=span.start)
            for some, span in zip(items.blocks, items.ranges, strict=True)
        ]
        found = tree_sum(parts, lambda *both: merge_top_k(list(both), depth))
        result = task(_finish, found, block, shared, selves=rows if Q is None else None)
        for at, kind in enumerate((dtype, np.int64)):
            columns[at].append(da.from_delayed(result[at], (rows.stop - rows.start, k), kind))
    similarities, neighbors = map(da.concatenate, columns)
    return (similarities, neighbors) if is_lazy else dask.compute(similarities, neighbors)
