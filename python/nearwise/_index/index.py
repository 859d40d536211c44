"""Exact search for the most similar rows."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from nearwise._base.arrays import check_points, is_half_table, widened
from nearwise._base.frames import are_same_names, column_names
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer, check_precision
from nearwise._base.selections import check_mask, check_row_numbers, check_thresholds
from nearwise._base.state import Field, saved
from nearwise._base.values import is_missing
from nearwise._base.warnings import warn
from nearwise._engine import engine_for, running
from nearwise._index.metrics import as_similarity, has_no_rows, is_plain, snapshot, steps_of
from nearwise._index.neighbors import Found
from nearwise._index.scan import Scan, sparse_rows
from nearwise._index.segments import (
    Segment,
    appended,
    check_half,
    joined,
    restored_segments,
    segments_state,
)
from nearwise._index.similarity import map_in_tiles
from nearwise._typing import Array, Points, Table

_DTYPES = ("float16", "float32", "float64")
#: BLAS rounds a mapped query differently in another batch, by less than this much of its length.
_MAX_BATCH_ROUNDING = 1e-12


def _plain(name: Any) -> Any:
    """A column's name as a file can hold it. A date or an interval, say, is known by its text."""
    if isinstance(name, tuple):
        return tuple(map(_plain, name))
    if is_missing(name):
        return None
    is_plain_value = isinstance(name, str | int | float | np.bool_ | np.floating | np.integer)
    return name if is_plain_value and not isinstance(name, np.timedelta64) else str(name)


def _names_of(X: Table) -> list[Any] | None:
    names = column_names(X)
    return names and [name if type(name) is str else _plain(name) for name in names]


@saved(
    "Index",
    # These may have no rows, so `restored_segments` checks their shapes.
    **dict.fromkeys(("items", "queries", "numbers"), Field(np.ndarray, may_be_none=True)),
    **dict.fromkeys(("metric", "columns", "n_jobs", "backend", "dtype"), Field(object)),
    n_rows=Field(int),
)
class Index:
    """An exact index of rows under a learned similarity, cosine, or Euclidean distance.

    It keeps its own copies of the rows and of the metric. Threads may search, add and remove at
    once. Rows are numbered in the order in which they came, and no number ever changes. `len` is
    the number that the next row will get, so it counts those that were removed.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), optional
        The rows to search among, if any yet.
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        With None, similarity is minus the squared Euclidean distance.
    dtype : {"float16", "float32", "float64"}, optional
        How the rows are stored, after the metric's map. Searches are exact on those values. None is
        float32 if the first rows are, and else float64. With float16, queries and similarities are
        float32.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.
    """

    def __init__(
        self,
        X: Table = None,
        metric: Any = None,
        *,
        dtype: Any = None,
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self._start(snapshot(metric), _names_of(X), dtype, n_jobs, backend)
        if X is not None:
            self.add(X)

    def _start(
        self, metric: Any, columns: Any, dtype: Any, n_jobs: int | None, backend: str
    ) -> None:
        engine_for(backend, n_jobs)
        self.n_jobs, self._backend, self._metric, self._columns = n_jobs, backend, metric, columns
        self._dtype = None if dtype is None else check_precision(dtype, _DTYPES)
        self._similarity = as_similarity(metric)
        self._segments: tuple[Segment, ...] = ()
        self._locks: dict[int, threading.Lock] = {}

    @property
    def _lock(self) -> threading.Lock:
        # One for each process, since a forked child would wait for ever for a thread of its parent.
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def __len__(self) -> int:
        return segments[-1].end if (segments := self._segments) else 0

    def __repr__(self) -> str:
        return f"<Index of {len(self)} rows under {self._metric or 'Euclidean distance'}>"

    def __getstate__(self) -> dict[str, Any]:
        # A similarity's maps need not be picklable, and the metric gives them again.
        return vars(self) | {"_similarity": None, "_locks": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _similarity=as_similarity(state["_metric"]))

    def _saved_state(self) -> dict[str, Any]:
        return segments_state(self._segments) | {
            "metric": self._metric,
            "columns": self._columns,
            "dtype": self._dtype,
            "n_jobs": self.n_jobs,
            "backend": self._backend,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._start(*(state[name] for name in ("metric", "columns", "dtype", "n_jobs", "backend")))
        self._segments = restored_segments(state, self._similarity)

    def _check(self, X: Table, name: str) -> Points:
        # A metric that knows its columns decides which it needs.
        is_ours = self._columns is not None and not hasattr(self._metric, "feature_names_in_")
        if is_ours and (names := _names_of(X)) and not are_same_names(names, self._columns):
            raise ValueError(f"{name}'s columns must be the index's, in order: {self._columns}.")
        if is_half_table(X) and len(X) > 0 and len(steps_of(self._metric)) == 1:
            # As float64, they would take four times the memory that they came in.
            self._check(np.zeros((1, X.shape[1])), name)
            return check_points(X, name, keep_half=True)
        if not is_plain(self._metric):
            return np.empty((0, X.shape[-1])) if has_no_rows(X) else self._similarity.check(X, name)
        rows = check_points(X, name, min_rows=0)
        if self._segments:
            width = self._segments[0].items.shape[1] - self._similarity.width(0)
            if rows.shape[1] != width:
                raise ValueError(f"{name} has {rows.shape[1]} features, but the index has {width}.")
        return rows

    def _precision(self, rows: Points) -> np.dtype[Any]:
        """That in which the rows are stored, or would be if these were the first."""
        if len(self) > 0:
            return self._segments[0].items.dtype
        return self._dtype or np.dtype(np.float32 if rows.dtype == np.float32 else np.float64)

    def _segment(self, rows: Points) -> Segment:
        maps, dtype = self._similarity.stored_maps, self._precision(rows)
        if rows.shape[0] == 0:
            shape = 0, self._similarity.width(rows.shape[1])
            return Segment([np.empty(shape, dtype) for _ in maps], 0)
        with np.errstate(over="ignore"):  # `appended` and `check_half` refuse what overflows
            sides = [map_in_tiles(map_, rows, dtype) for map_ in maps]
        segment = Segment(sides, len(self) + rows.shape[0])
        if dtype == np.float16:
            earlier = self._segments[0].items if self._segments else segment.items[:0]
            check_half(segment, rows, maps[0], earlier)
        return segment

    def add(self, X: Table) -> "Index":
        """Append rows, numbered on from `len(self)`, or none if it fails. Returns the index."""
        return self._add(X, "X")

    def _add(self, X: Table, name: str) -> "Index":
        with running(self._backend, self.n_jobs) as engine, self._lock:
            rows, end = self._check(X, name), len(self)
            columns = self._columns if self._segments else _names_of(X)
            if rows.shape[0] == 0:
                self._segments, self._columns = self._segments or (self._segment(rows),), columns
                return self
            # The segments that were joined are let go before the searcher takes its memory.
            self._segments, self._columns = appended(self._segments, self._segment(rows)), columns
            *earlier, last = self._segments
            try:
                last.searcher(engine)
            except BaseException:
                self._segments = *earlier, last.before(end)
                raise
        return self

    def remove(self, rows: Table) -> "Index":
        """Take rows out, by number, or none if it fails. Returns the index.

        No other row's number changes, and theirs are not used again. To remove a row twice does no
        harm.
        """
        with self._lock:
            numbers = check_row_numbers(rows, len(self))
            self._segments = tuple(segment.without(numbers) for segment in self._segments)
        return self

    def search(self, Q: Table = None, k: int = 10, *, mask: Table = None) -> tuple[Array, Array]:
        """Return the similarities and the rows of each query's k most similar, best first.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_features), optional
            With None, each indexed row is a query, and is left out of its own result. A removed
            row then finds nothing.
        k : int, default=10
        mask : array-like of bool, of shape (len(self),), optional
            Only rows for which it is True are ranked.

        Returns
        -------
        similarities : ndarray of shape (n_queries, k)
        rows : ndarray of shape (n_queries, k)
            Ties go to the lower row. Where a mask or removals leave fewer than k, the rest are row
            −1, with a similarity of −inf.
        """
        scan, queries, selves = self._begin(self._check_queries(Q, k), mask)
        distances, rows = scan.nearest(queries, k, selves)
        similarities = self._similarity.from_distances(queries, distances)
        if selves is None or len(selves) == scan.n_rows:
            return similarities, rows
        check_memory("The neighbours", (scan.n_rows, k), 16, "Pass the queries as Q.")
        return _at_numbers(similarities, selves, scan, -np.inf), _at_numbers(rows, selves, scan, -1)

    def search_above(self, Q: Table, threshold: Table, *, mask: Table = None) -> Any:
        """Return every similarity that is at least `threshold`, as a sparse array.

        Parameters
        ----------
        Q, mask
            As in `search`.
        threshold : float, or array-like of shape (n_queries,)
            A similarity, as `search` gives them. For a distance r, that is −r².

        Returns
        -------
        scipy.sparse.csr_array of shape (n_queries, len(self))
            Each query's entries are stored best first, and so are similarities of 0. Read them from
            `indices`, `indptr` and `data`, since a dense array cannot tell those from no entry.
        """
        scan, queries, selves = self._begin(None if Q is None else self._check(Q, "Q"), mask)
        n_queries = len(queries) if selves is None else scan.n_rows
        thresholds = check_thresholds(threshold, n_queries, queries.dtype)
        if fault := self._similarity.threshold_fault(thresholds.max(initial=0)):
            warn(fault)
        drift = 0 if is_plain(self._metric) else _MAX_BATCH_ROUNDING
        own = thresholds if selves is None else thresholds[selves]
        similarities, rows, counts = scan.above(queries, own, selves, drift)
        return sparse_rows(similarities, rows, _at_numbers(counts, selves, scan, 0), scan.n_rows)

    def kneighbors_graph(self, Q: Table = None, k: int = 10) -> Any:
        """Return the distances to each query's k nearest rows, for `metric="precomputed"`.

        A distance is not squared. For a cosine it is 1 less the cosine, and for coding similarity
        it is that between the rows as `embed` gives them.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_features), optional
            With None, each indexed row is a query. It then has itself first, at 0, and k others, as
            scikit-learn expects. A removed row has no entries.
        k : int, default=10

        Returns
        -------
        scipy.sparse.csr_array of shape (n_queries, len(self))
            Each query's entries are stored nearest first.
        """
        scan, queries, selves = self._begin(self._check_queries(Q, k), None)
        squares, rows = scan.nearest(queries, k, selves)
        distances = self._similarity.plain_distances(queries, squares)
        if selves is not None:
            distances, rows = np.pad(distances, ((0, 0), (1, 0))), np.column_stack([selves, rows])
        is_found = rows >= 0
        counts = _at_numbers(is_found.sum(axis=1), selves, scan, 0)
        return sparse_rows(distances[is_found], rows[is_found], counts, scan.n_rows)

    def _check_queries(self, Q: Table, k: int) -> Points | None:
        asked = None if Q is None else self._check(Q, "Q")
        if (n_rows := len(self)) == 0:
            raise ValueError("The index has 0 rows. Add some before you search it.")
        check_integer("k", k, 1, n_rows - (Q is None), f"the index has {n_rows} rows")
        return asked

    def _scan(self, mask: Table) -> Scan:
        engine = engine_for(self._backend, self.n_jobs)
        with self._lock:
            return Scan(self._segments, self._similarity, check_mask(mask, len(self)), engine)

    def _running(self) -> AbstractContextManager[Any]:
        # Only a learner calls BLAS, and to limit its threads takes a fifth of a lone query's time.
        return nullcontext() if is_plain(self._metric) else running(self._backend, self.n_jobs)

    def _mapped(self, asked: Points) -> Array:
        dtype = np.promote_types(self._precision(asked), np.float32)
        if asked.shape[0] == 0:
            return np.empty((0, self._similarity.width(asked.shape[1])), dtype)
        with self._running():
            return self._similarity.query_map(asked, dtype)

    def _begin(self, asked: Points | None, mask: Table) -> tuple[Scan, Array, Array | None]:
        """A scan, the queries' coordinates and, if they are the index's own rows, their numbers."""
        scan = self._scan(mask)
        if asked is not None:
            return scan, self._mapped(asked), None
        with self._running():
            return scan, *scan.own_queries()


def _at_numbers(results: Array, selves: Array | None, scan: Scan, filler: float) -> Array:
    """Put the results of an index's own rows at their numbers."""
    if selves is None:
        return results
    placed = np.full((scan.n_rows, *results.shape[1:]), filler, results.dtype)
    placed[selves] = results
    return placed


# The rest of the package uses an index through these, which are not part of its public interface.


def index_of(
    X: Table,
    metric: Any,
    choose: Callable[[Array], Array] | None = None,
    name: str = "X",
    **options: Any,
) -> Index:
    """An index of X, or of the rows that `choose` lists when it is given all their coordinates."""
    index = Index(None, metric, **options)
    if choose is None:
        return index._add(X, name)
    index._columns = _names_of(X)
    with running(index._backend, index.n_jobs) as engine:
        sides = index._segment(index._check(X, name)).sides
        order = choose(sides[0])
        sides = [side[order] for side in sides]
        index._segments = appended((), Segment(sides, len(order)))
        index._segments[0].searcher(engine)
    return index


def query_coordinates(index: Index, Q: Table, name: str = "X") -> Array:
    return index._mapped(index._check(Q, name))


def own_coordinates(index: Index, rows: Any = slice(None)) -> Array:
    """Those of the index's own rows as queries. None may have been removed."""
    with index._running():
        return index._similarity.as_queries(widened(joined(index._segments).sides[-1][rows]))


def find_neighbors(index: Index, queries: Array, k: int, mask: Array | None = None) -> Found:
    """The k nearest rows to some coordinates, or all if they are fewer."""
    squares, rows = index._scan(mask).nearest(queries, min(k, len(index)), None)
    similarity = index._similarity
    dissimilarities = similarity.top - similarity.from_distances(queries, squares).astype(float)
    return Found(dissimilarities, similarity.plain_distances(queries, squares), rows)
