"""Exact search for the most similar rows."""

import os
import threading
from contextlib import nullcontext
from typing import Any

import numpy as np

from nearwise._engine import engine_for, running
from nearwise._search.neighbors import merge_top_k, without_selves
from nearwise._search.segments import Segment, appended, joined
from nearwise._search.similarity import as_similarity, has_no_rows, map_in_tiles, snapshot
from nearwise._search.voting import voting_order
from nearwise._typing import Array, Indices, Points, Table
from nearwise._validation.arrays import check_memory, check_points, check_same_length
from nearwise._validation.frames import are_same_names, column_names
from nearwise._validation.parameters import check_integer
from nearwise._validation.state import Field, require, saved


@saved(
    "Index",
    # These may have no rows, so `_restore` checks their shapes.
    items=Field(np.ndarray),
    queries=Field(np.ndarray, may_be_none=True),
    **dict.fromkeys(("metric", "columns", "n_jobs", "backend"), Field(object)),
    _raw_times=Field(bool),
)
class Index:
    """An exact index of rows under a learned similarity, or Euclidean distance.

    It keeps its own copies of the rows and of the metric. Threads may search and add at once.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows to search among, if any yet. The index works in float32 if its first rows are
        float32, and else in float64.
    metric : fitted learner or Pipeline that ends in one, optional
        With None, similarity is minus the squared Euclidean distance.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.
    """

    def __init__(
        self, X: Table, metric: Any = None, *, n_jobs: int | None = None, backend: str = "native"
    ) -> None:
        self._start(snapshot(metric), column_names(X), n_jobs, backend)
        self.add(X)

    def _start(self, metric: Any, columns: Any, n_jobs: int | None, backend: str) -> None:
        self.n_jobs, self._backend, self._metric, self._columns = n_jobs, backend, metric, columns
        self._similarity = as_similarity(metric)
        self._segments: tuple[Segment, ...] = ()
        self._locks: dict[int, threading.Lock] = {}
        self._raw_times = False

    @classmethod
    def _of_voters(
        cls, X: Table, labels: Indices, metric: Any, n_jobs: int | None
    ) -> tuple["Index", Indices]:
        """An index of the rows in `voting_order`, and their labels in that order."""
        index = cls.__new__(cls)
        index._start(snapshot(metric), column_names(X), n_jobs, "native")
        with running("native", n_jobs) as engine:
            segment = index._segment(index._check(X, "X"))
            check_same_length("X", len(segment), "y", len(labels))
            order = voting_order(segment.items, labels)
            segment = segment[order]
            index._segments = appended((), segment)
            segment.searcher(engine)
        return index, labels[order]

    @property
    def _lock(self) -> threading.Lock:
        # One for each process, since a forked child would wait for ever for a thread of its parent.
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def __len__(self) -> int:
        return sum(map(len, self._segments))

    def __repr__(self) -> str:
        return f"<Index of {len(self)} rows under {self._metric or 'Euclidean distance'}>"

    def __getstate__(self) -> dict[str, Any]:
        # A similarity's maps need not be picklable, and the metric gives them again.
        return vars(self) | {"_similarity": None, "_locks": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _similarity=as_similarity(state["_metric"]))

    def _saved_state(self) -> dict[str, Any]:
        whole = joined(self._segments)
        return {
            "items": whole.items,
            "queries": None if whole.queries is whole.items else whole.queries,
            "metric": self._metric,
            "columns": self._columns,
            "n_jobs": self.n_jobs,
            "backend": self._backend,
            "_raw_times": self._raw_times,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._start(state["metric"], state["columns"], state["n_jobs"], state["backend"])
        names = ["items"] if self._similarity.is_distance else ["items", "queries"]
        sides = [check_points(state[name], name, min_rows=0) for name in names]
        fits = len({(side.shape, side.dtype) for side in sides}) == 1
        width = self._similarity.n_components
        require(
            fits and width in (None, sides[0].shape[1]), "the index's rows do not suit its metric"
        )
        self._segments, self._raw_times = (Segment(*sides),), state["_raw_times"]

    def _check(self, X: Table, name: str) -> Points:
        # A metric that knows its columns decides which it needs.
        is_ours = self._columns is not None and not hasattr(self._metric, "feature_names_in_")
        if is_ours and (names := column_names(X)) and not are_same_names(names, self._columns):
            raise ValueError(f"{name}'s columns must be the index's, in order: {self._columns}.")
        if self._metric is not None:
            return np.empty((0, X.shape[-1])) if has_no_rows(X) else self._similarity.check(X, name)
        rows = check_points(X, name, min_rows=0, raw_times=self._raw_times)
        if self._segments and rows.shape[1] != (width := self._segments[0].items.shape[1]):
            raise ValueError(f"{name} has {rows.shape[1]} features, but the index has {width}.")
        return rows

    def _segment(self, rows: Points) -> Segment:
        # A distance has one map for both sides.
        maps = dict.fromkeys([self._similarity.item_map, self._similarity.query_map])
        if rows.shape[0] == 0:
            width = self._similarity.n_components or rows.shape[1]
            return Segment(*(np.empty((0, width)) for _ in maps))
        dtype = self._segments[0].items.dtype if len(self) > 0 else rows.dtype
        with np.errstate(over="ignore"):  # `appended` refuses what overflows
            return Segment(*(map_in_tiles(map_, rows, dtype) for map_ in maps))

    def add(self, X: Table) -> "Index":
        """Append rows, numbered on from `len(self)`, or none if it fails. Returns the index."""
        rows = self._check(X, "X")
        with running(self._backend, self.n_jobs) as engine, self._lock:
            if rows.shape[0] == 0:
                self._segments = self._segments or (self._segment(rows),)
                return self
            # The segments that were joined are let go before the searcher takes its memory.
            self._segments = appended(self._segments, self._segment(rows))
            *earlier, last = self._segments
            try:
                last.searcher(engine)
            except BaseException:
                self._segments = *earlier, last[: -rows.shape[0]]
                raise
        return self

    def search(self, Q: Table = None, k: int = 10) -> tuple[Array, Array]:
        """Return the similarities and the rows of each query's k most similar, best first.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_features), optional
            With None, each indexed row is a query, and is left out of its own result.
        k : int, default=10

        Returns
        -------
        similarities : ndarray of shape (n_queries, k)
        rows : ndarray of shape (n_queries, k)
            Ties go to the lower row.
        """
        asked = None if Q is None else self._check(Q, "Q")
        engine = engine_for(self._backend, self.n_jobs)
        with self._lock:
            segments, n_rows = [each for each in self._segments if len(each)], len(self)
            k = check_integer("k", k, 1, n_rows - (Q is None), f"the index has {n_rows} rows")
            searchers = [segment.searcher(engine) for segment in segments]
        queries, depth = self._queries(asked, segments), k + (Q is None)
        way_out = "Search for fewer queries at a time."
        check_memory("The neighbours", (len(queries), depth), 24, way_out)
        found, first_row = [], 0
        for searcher, size in zip(searchers, map(len, segments), strict=True):
            distances, rows = searcher.search(queries, min(depth, size), engine.threads)
            found.append((distances, np.add(rows, first_row, out=rows)))
            first_row += size
        distances, rows = merge_top_k(found, depth)
        if Q is None:
            distances, rows = without_selves(distances, rows, np.arange(n_rows))
        return self._similarity.from_distances(queries, distances), rows

    def _queries(self, rows: Points | None, segments: list[Segment]) -> Array:
        if rows is None:
            return np.vstack([segment.queries for segment in segments])
        items = segments[0].items
        if rows.shape[0] == 0:
            return items[:0]
        # Only a metric calls BLAS, and to limit its threads takes a fifth of a lone query's time.
        with nullcontext() if self._metric is None else running(self._backend, self.n_jobs):
            return self._similarity.query_map(rows, items.dtype)
