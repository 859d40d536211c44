"""Exact search for the most similar rows."""

from functools import reduce
from typing import Any

import numpy as np

from nearwise._engine import Engine, running
from nearwise._engine.protocol import Searcher
from nearwise._fitting.neighborhoods import without_selves
from nearwise._neighbors.metric import Metric
from nearwise._typing import Array, Table
from nearwise._validation.arrays import MOST_ROWS, check_memory, check_points
from nearwise._validation.parameters import check_integer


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
        self._metric = Metric.snapshot(metric)
        self._segments: tuple[_Segment, ...] = ()
        self._columns = _column_names(X)
        self.add(X)

    def __len__(self) -> int:
        return sum(len(segment.items) for segment in self._segments)

    def __repr__(self) -> str:
        return f"<Index of {len(self)} rows under {self._metric.model or 'Euclidean distance'}>"

    def _state(self) -> dict[str, Any]:
        """What `_restore` takes."""
        whole = reduce(_Segment.joined, self._segments)
        return {
            "items": whole.items,
            "queries": None if whole.queries is whole.items else whole.queries,
            "metric": self._metric.model,
            "columns": self._columns,
            "n_jobs": self.n_jobs,
            "backend": self._backend,
        }

    @classmethod
    def _restore(
        cls, items: Array, queries: Array | None, metric: Any, columns: Any, **options: Any
    ) -> "Index":
        index = cls.__new__(cls)
        index.n_jobs, index._backend = options["n_jobs"], options["backend"]
        index._metric, index._columns = Metric(metric), columns
        items, learner = check_points(items, "items"), index._metric.learner
        is_symmetric = learner is None or learner._is_symmetric
        queries = items if is_symmetric else check_points(queries, "queries")
        width = items.shape[1] if learner is None else learner._n_features_out
        if (queries.shape, queries.dtype) != (items.shape, items.dtype) or items.shape[1] != width:
            raise ValueError("the index's rows do not suit its metric")
        index._segments = (_Segment(items, queries),)
        return index

    def _coordinates(self, X: Table, name: str, sides: tuple[str, ...]) -> list[Array]:
        rows = self._metric.check(X, name)
        if not self._segments:
            return [self._metric.coordinates(rows, side, rows.dtype) for side in sides]
        known = self._segments[0].items
        if self._metric.learner is None and rows.shape[1] != known.shape[1]:
            raise ValueError(
                f"{name} has {rows.shape[1]} features, but the index has {known.shape[1]}."
            )
        if self._columns is not None and _column_names(X) not in (None, self._columns):
            raise ValueError(f"{name}'s columns must be the index's, in order: {self._columns}.")
        return [self._metric.coordinates(rows, side, known.dtype) for side in sides]

    def add(self, X: Table) -> "Index":
        """Append rows, which are numbered on from `len(self)`. Returns the index."""
        learner = self._metric.learner
        sides = ("item",) if learner is None or learner._is_symmetric else ("item", "query")
        with running(self._backend, self.n_jobs) as engine:
            coordinates = self._coordinates(X, "X", sides)
            if learner is None:
                coordinates = [coordinates[0].copy()]
            segments = [*self._segments, _Segment(coordinates[0], coordinates[-1])]
            if len(self) + len(coordinates[0]) > MOST_ROWS:
                raise ValueError(f"An index holds at most {MOST_ROWS:,} rows.")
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
                (queries,) = self._coordinates(Q, "Q", ("query",))
                distances, rows = self._nearest(queries, k, engine)
        return self._metric.similarities(queries, distances), rows

    def _nearest(self, queries: Array, k: int, engine: Engine) -> tuple[Array, Array]:
        check_memory("The neighbours", (len(queries), k), 16, "Search for fewer queries at a time.")
        found, first_row = [], 0
        for segment in self._segments:
            size = len(segment.items)
            distances, rows = segment.searcher(engine).search(queries, min(k, size), engine.threads)
            found.append((distances, np.add(rows, first_row, out=rows)))
            first_row += size
        return found[0] if len(found) == 1 else best_of(found, k)


def best_of(found: list[tuple[Array, Array]], k: int) -> tuple[Array, Array]:
    """Merge the distances and rows found in several parts of a database."""
    distances, rows = (np.hstack(parts) for parts in zip(*found, strict=True))
    best = np.lexsort((rows, distances))[:, :k]
    return np.take_along_axis(distances, best, 1), np.take_along_axis(rows, best, 1)


def _column_names(X: Table) -> list[Any] | None:
    return list(X.columns) if hasattr(X, "columns") else None
