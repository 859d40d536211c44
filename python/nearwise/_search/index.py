"""Exact search for the most similar rows."""

from functools import reduce
from typing import Any

import numpy as np

from nearwise._engine import Engine, running
from nearwise._engine.protocol import Searcher
from nearwise._search.neighbors import Neighbors, merge_top_k, without_selves
from nearwise._search.similarity import Map, as_similarity, snapshot
from nearwise._typing import Array, Table
from nearwise._validation.arrays import MAX_ROWS, check_memory, check_points
from nearwise._validation.parameters import check_integer
from nearwise._validation.state import Field, require, saved


class _Segment:
    """Rows that are searched together. Each is at most half the size of the one before."""

    def __init__(self, items: Array, queries: Array) -> None:
        self.items = items
        #: The same rows as queries, which for a symmetric embedding is the same array.
        self.queries = queries
        self._searcher: Searcher | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Segment, (self.items, self.queries)

    def joined(self, other: "_Segment") -> "_Segment":
        items = np.vstack([self.items, other.items])
        is_symmetric = self.queries is self.items
        return _Segment(items, items if is_symmetric else np.vstack([self.queries, other.queries]))

    def searcher(self, engine: Engine) -> Searcher:
        if self._searcher is None:
            self._searcher = engine.core.searcher(self.items, len(self.items), engine.threads)
        return self._searcher


@saved(
    "Index",
    items=Field("f", "nd"),
    queries=Field("f", "nd", may_be_none=True),
    **dict.fromkeys(("metric", "columns", "n_jobs", "backend"), Field(object)),
)
class Index:
    """An exact index of rows under a learned similarity, or Euclidean distance.

    It keeps its own copies of the rows and of the metric. Threads may search one index at once.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows to search among. Float32 rows are searched in float32, and others in float64.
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
        self.n_jobs = n_jobs
        self._backend = backend
        self._metric = snapshot(metric)
        self._similarity = as_similarity(self._metric)
        self._segments: tuple[_Segment, ...] = ()
        self._columns = _column_names(X)
        self.add(X)

    def __len__(self) -> int:
        return sum(len(segment.items) for segment in self._segments)

    def __repr__(self) -> str:
        return f"<Index of {len(self)} rows under {self._metric or 'Euclidean distance'}>"

    def __getstate__(self) -> dict[str, Any]:
        # A similarity's maps need not be picklable, and the metric gives them again.
        return vars(self) | {"_similarity": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _similarity=as_similarity(state["_metric"]))

    def _saved_state(self) -> dict[str, Any]:
        whole = reduce(_Segment.joined, self._segments)
        return {
            "items": whole.items,
            "queries": None if whole.queries is whole.items else whole.queries,
            "metric": self._metric,
            "columns": self._columns,
            "n_jobs": self.n_jobs,
            "backend": self._backend,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.n_jobs, self._backend = state["n_jobs"], state["backend"]
        self._metric, self._columns = state["metric"], state["columns"]
        self._similarity = similarity = as_similarity(self._metric)
        items = check_points(state["items"], "items")
        queries = items if similarity.is_distance else check_points(state["queries"], "queries")
        fits = queries.dtype == items.dtype and similarity.n_components in (None, items.shape[1])
        require(fits, "the index's rows do not suit its metric")
        self._segments = (_Segment(items, queries),)

    def _coordinates(self, X: Table, name: str, *maps: Map) -> list[Array]:
        rows = self._similarity.check(X, name)
        known = self._segments[0].items if self._segments else rows
        if self._metric is None and rows.shape[1] != known.shape[1]:
            raise ValueError(
                f"{name} has {rows.shape[1]} features, but the index has {known.shape[1]}."
            )
        if self._columns is not None and _column_names(X) not in (None, self._columns):
            raise ValueError(f"{name}'s columns must be the index's, in order: {self._columns}.")
        return [map_(rows, known.dtype) for map_ in maps]

    def add(self, X: Table) -> "Index":
        """Append rows, which are numbered on from `len(self)`. Returns the index."""
        # A distance has one map for both sides.
        maps = dict.fromkeys([self._similarity.item_map, self._similarity.query_map])
        with running(self._backend, self.n_jobs) as engine:
            coordinates = self._coordinates(X, "X", *maps)
            if self._metric is None:
                coordinates = [coordinates[0].copy()]
            segments = [*self._segments, _Segment(coordinates[0], coordinates[-1])]
            if len(self) + len(coordinates[0]) > MAX_ROWS:
                raise ValueError(f"An index holds at most {MAX_ROWS:,} rows.")
            while len(segments) > 1 and 2 * len(segments[-1].items) > len(segments[-2].items):
                segments[-2:] = [segments[-2].joined(segments[-1])]
            segments[-1].searcher(engine)
        self._segments = tuple(segments)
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
        why = f"the index has {len(self)} rows"
        k = check_integer("k", k, 1, len(self) - (Q is None), why)
        with running(self._backend, self.n_jobs) as engine:
            if Q is None:
                queries = np.vstack([segment.queries for segment in self._segments])
                distances, rows = without_selves(
                    *self._nearest(queries, k + 1, engine), np.arange(len(queries))
                )
            else:
                (queries,) = self._coordinates(Q, "Q", self._similarity.query_map)
                distances, rows = self._nearest(queries, k, engine)
        return self._similarity.from_distances(queries, distances), rows

    def _nearest(self, queries: Array, k: int, engine: Engine) -> Neighbors:
        check_memory("The neighbours", (len(queries), k), 16, "Search for fewer queries at a time.")
        found, first_row = [], 0
        for segment in self._segments:
            size = len(segment.items)
            distances, rows = segment.searcher(engine).search(queries, min(k, size), engine.threads)
            found.append((distances, np.add(rows, first_row, out=rows)))
            first_row += size
        return merge_top_k(found, k)


def _column_names(X: Table) -> list[Any] | None:
    return list(X.columns) if hasattr(X, "columns") else None
