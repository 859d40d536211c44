"""The rows that are searched, and the coordinates of their chunks and of queries under a metric."""

from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from nearwise._base.arrays import check_points, check_row_count, check_values, is_narrow
from nearwise._index.extent import bounding_box, check_extent
from nearwise._index.metrics import as_similarity, has_no_rows, is_plain, snapshot, steps_of
from nearwise._index.similarity import Similarity, map_in_tiles
from nearwise._linalg.points import dense
from nearwise._typing import Array
from nearwise.dask._rows import DaskRows, check_table
from nearwise.dask._tasks import Lazy, task, task_engine, tree_sum


def has_steps(metric: Any) -> bool:
    """Steps before the learner decide which columns and values they take."""
    return len(steps_of(metric)) > 1


def check_width(model: Any, name: str, n_columns: float) -> None:
    expected = getattr(model, "n_features_in_", n_columns)
    if n_columns != expected and not np.isnan(n_columns) and not has_steps(model):
        raise ValueError(f"{name} has {n_columns} features, but the model has {expected}.")


def _embed(
    block: Array, similarity: Similarity, name: str, is_item: bool, start: int | None, dtype: Any
) -> Array:
    """A `start` has bad values refused by row."""
    if start is not None:
        check_values(check_points(block, name, scan=False), name, start)
    rows = similarity.check(block, name)
    if name == "Q":
        return similarity.query_map(rows, dtype)
    if is_item:
        return map_in_tiles(similarity.item_map, rows, dtype)
    return similarity.as_queries(map_in_tiles(similarity.stored_maps[-1], rows, dtype))


def extent_check(items: DaskRows) -> Lazy:
    """A task that fails where an `Index` of all the items would."""
    boxes = [task(bounding_box, block) for block in items.blocks]
    return task(check_extent, tree_sum(boxes, lambda *both: bounding_box(np.vstack(both))))


@dataclass(frozen=True)
class Database:
    rows: DaskRows
    metric: Any
    similarity: Similarity
    #: The similarity as one task, so that it is sent to a worker once.
    shared: Lazy
    dtype: Any

    @classmethod
    def of(cls, X: Any, metric: Any, n_jobs: int | None) -> "Database":
        engine, metric = task_engine("native", n_jobs), snapshot(metric)
        similarity = as_similarity(metric)
        check_table(X, "X")
        rows = DaskRows.of(X, engine)
        check_row_count(rows.shape[0], "X", 1)
        check_width(metric, "X", rows.n_columns)
        dtype = np.float32 if is_narrow(X) else np.float64
        return cls(rows, metric, similarity, dask.delayed(similarity, traverse=False), dtype)

    def _embedded(self, rows: DaskRows, name: str, is_item: bool) -> DaskRows:
        starts = [None if has_steps(self.metric) else span.start for span in rows.ranges]
        blocks = [
            task(_embed, block, self.shared, name=name, is_item=is_item, start=at, dtype=self.dtype)
            for block, at in zip(rows.blocks, starts, strict=True)
        ]
        return replace(rows, blocks=blocks)

    def items(self) -> DaskRows:
        return self._embedded(self.rows, "X", is_item=True)

    def queries(self, Q: Any) -> DaskRows:
        """Q is a Dask array, any other table, or None for the rows themselves."""
        if Q is None:
            return self._embedded(self.rows, "X", is_item=False)
        if isinstance(Q, da.Array):
            check_table(Q, "Q")
            queries = self._embedded(DaskRows.of(Q, self.rows.engine), "Q", is_item=False)
            check_width(self.metric, "Q", queries.n_columns)
            shape = queries.shape
        elif has_no_rows(Q):
            return self.rows[np.arange(0)]
        else:
            # Here, and not in chunks, since a pipeline may need a frame.
            asked = self.similarity.check(dense(Q) if is_plain(self.metric) else Q, "Q")
            mapped, shape = self.similarity.query_map(asked, self.dtype), asked.shape
            queries = DaskRows.of(da.from_array(mapped, ("auto", -1), name=False), self.rows.engine)
        if is_plain(self.metric) and shape[1] != (width := self.rows.n_columns):
            raise ValueError(f"Q has the shape {shape}, but needs rows of X's {width} features.")
        return queries
