"""Exact search for the most similar rows."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from nearwise._base.arrays import check_points, is_narrow
from nearwise._base.blocks import SMALL_BLOCK, LazyPoints
from nearwise._base.frames import are_same_names, feature_names
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer, check_precision
from nearwise._base.selections import check_mask, check_row_numbers, check_thresholds
from nearwise._base.state import Field, saved
from nearwise._base.values import is_missing
from nearwise._base.warnings import warn
from nearwise._engine import engine_for, running
from nearwise._index.direct import search_directly
from nearwise._index.locks import ProcessLock
from nearwise._index.metrics import as_similarity, has_no_rows, is_plain, snapshot
from nearwise._index.neighbors import Found
from nearwise._index.scan import Scan, sparse_rows
from nearwise._index.segments import Segment, appended, check_half, joined
from nearwise._index.similarity import map_in_tiles
from nearwise._index.stored import restored_segments, segments_state
from nearwise._index.thresholds import drift_of
from nearwise._index.vectors import as_one_row
from nearwise._typing import Array, Points, Table

_DTYPES = ("float16", "float32", "float64")
#: A k that passes both this and the number of rows is a mistake, and would only fill memory.
_MAX_PADDED = 10**6


def _plain(name: Any) -> Any:
    """A column's name as a file can hold it. A date or an interval, say, is known by its text."""
    if isinstance(name, tuple):
        return tuple(map(_plain, name))
    if is_missing(name):
        return None
    is_plain_value = isinstance(name, str | int | float | np.bool_ | np.floating | np.integer)
    return name if is_plain_value and not isinstance(name, np.timedelta64) else str(name)


def _names_of(X: Table) -> list[Any] | None:
    names = feature_names(X)
    return names and [name if type(name) is str else _plain(name) for name in names]


@saved(
    "Index",
    # These may have no rows, so `restored_segments` checks their shapes.
    **dict.fromkeys(("items", "queries", "numbers"), Field(np.ndarray, may_be_none=True)),
    **dict.fromkeys(("metric", "columns", "n_jobs", "backend", "dtype"), Field(object)),
    n_rows=Field(int),
    corners=Field(np.ndarray, required=False),
    codes=Field(dict, required=False),
)
class Index:
    """An exact index of rows under a learned similarity, cosine, or Euclidean distance.

    It keeps its own copies of the rows and of the metric. Threads may search, add and remove at
    once, and a search never waits for a change: it sees the rows as they were when it began. Rows
    are numbered in the order in which they came, and no number ever changes. `len` is the number
    that the next row will get, so it counts those that were removed, and `n_active` does not.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), optional
        The rows to search among, if any yet.
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        With None, similarity is minus the squared Euclidean distance. Under a cosine, a row of
        zeros scores 0 against every row.
    dtype : {"float16", "float32", "float64"}, optional
        How the rows are stored, after the metric's map. Searches are exact on those values. None is
        float32 if that holds the first rows' type exactly, as it does float16 and integers of up to
        16 bits, and else float64. With float16, queries and similarities are float32.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    n_active : int
        The number of rows that were not removed.

    See Also
    --------
    KNeighborsTransformer : The graph of neighbours, as a step of a pipeline.
    nearwise.dask.search : Searches rows that are in a Dask array.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> import nearwise as nw
    >>> X, y = load_iris(return_X_y=True)
    >>> index = nw.Index(X, nw.RCA().fit(X, y))
    >>> similarities, rows = index.search([6.9, 3.1, 5.8, 2.3], k=5)
    >>> print(y[rows])
    [2 2 2 2 2]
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
        # Only ever replaced, by segments that are ready to search. So only changes take the lock.
        self._segments: tuple[Segment, ...] = ()
        self._lock = ProcessLock()

    @property
    def n_active(self) -> int:
        """The number of rows that were not removed."""
        return sum(segment.n_live for segment in self._segments)

    def __len__(self) -> int:
        return segments[-1].end if (segments := self._segments) else 0

    def __repr__(self) -> str:
        return f"<Index of {len(self)} rows under {self._metric or 'Euclidean distance'}>"

    def __getstate__(self) -> dict[str, Any]:
        # A similarity's maps need not be picklable, and the metric gives them again.
        return vars(self) | {"_similarity": None, "_lock": ProcessLock()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _similarity=as_similarity(state["_metric"]))

    def _saved_state(self) -> dict[str, Any]:
        with running(self._backend, self.n_jobs) as engine:
            state = segments_state(self._segments, engine)
        return state | {
            "metric": self._metric,
            "columns": self._columns,
            "dtype": self._dtype,
            "n_jobs": self.n_jobs,
            "backend": self._backend,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._start(*(state[name] for name in ("metric", "columns", "dtype", "n_jobs", "backend")))
        engine = engine_for(self._backend, self.n_jobs)
        self._segments = restored_segments(state, self._similarity, engine)

    def _check(self, X: Table, name: str) -> Points:
        # A metric that knows its columns decides which it needs.
        is_ours = self._columns is not None and not hasattr(self._metric, "feature_names_in_")
        if is_ours and (names := _names_of(X)) and not are_same_names(names, self._columns):
            raise ValueError(f"{name}'s columns must be the index's, in order: {self._columns}.")
        if not is_plain(self._metric):
            if has_no_rows(X):
                return np.empty((0, getattr(X, "shape", (1,))[-1]))
            return self._similarity.check(X, name)
        if not (segments := self._segments):
            return check_points(X, name, min_rows=0, lazy=True)
        width = segments[0].items.shape[1] - self._similarity.width(0)
        # An empty column of vectors may not know their length.
        if has_no_rows(X) and getattr(X, "shape", ())[1:] in ((), (1,)):
            return np.empty((0, width))
        if (rows := check_points(X, name, min_rows=0, lazy=True)).shape[1] != width:
            raise ValueError(f"{name} has {rows.shape[1]} features, but the index has {width}.")
        return rows

    def _precision(self, rows: Points, narrow: bool = False) -> np.dtype[Any]:
        """That in which the rows are stored, or would be if these were the first."""
        if (segments := self._segments) and segments[-1].end > 0:
            return segments[0].items.dtype
        return self._dtype or np.dtype("f4" if narrow or rows.dtype == np.float32 else "f8")

    def _segment(self, rows: Points, narrow: bool = False) -> Segment:
        maps, dtype = self._similarity.stored_maps, self._precision(rows, narrow)
        if rows.shape[0] == 0:
            shape = 0, self._similarity.width(rows.shape[1])
            return Segment([np.empty(shape, dtype) for _ in maps], 0)
        with np.errstate(over="ignore"):  # `appended` and `check_half` refuse what overflows
            # Plain cosine calls no BLAS, so its rounding does not depend on the batch.
            is_direct = self._metric == "cosine"
            sides = [m(rows, dtype) if is_direct else map_in_tiles(m, rows, dtype) for m in maps]
        segment = Segment(sides, len(self) + rows.shape[0])
        if dtype == np.float16:
            earlier = self._segments[0].items if self._segments else segment.items[:0]
            check_half(segment, rows, maps[0], earlier)
        return segment

    def add(self, X: Table) -> "Index":
        """Append rows, numbered on from `len(self)`, or none if it fails.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        Index
            This index.

        Examples
        --------
        >>> import nearwise as nw
        >>> index = nw.Index().add([[0.0], [1.0]]).add([[5.0]])
        >>> print(len(index), index.search([4.0], k=1)[1])
        3 [2]
        """
        return self._add(X, "X", is_narrow(X))

    def _add(self, X: Table, name: str, narrow: bool = False) -> "Index":
        with running(self._backend, self.n_jobs) as engine, self._lock.here():
            rows, segments = self._check(X, name), self._segments
            columns = self._columns if segments else _names_of(X)
            if rows.shape[0] == 0:
                segments = segments or (self._segment(rows),)
            else:
                # The new rows' own segment is let go, if joined, before the searcher takes memory.
                segments = appended(segments, self._segment(rows, narrow))
                segments[-1].searcher(engine)
            self._columns, self._segments = columns, segments
        return self

    def remove(self, rows: Table) -> "Index":
        """Take rows out, by number, or none if it fails.

        No other row's number changes, and theirs are not used again. To remove a row twice does no
        harm.

        Parameters
        ----------
        rows : array-like of int

        Returns
        -------
        Index
            This index.

        Examples
        --------
        >>> import nearwise as nw
        >>> index = nw.Index([[0.0], [1.0], [3.0]]).remove([0])
        >>> print(len(index), index.n_active, index.search([0.0], k=2)[1])
        3 2 [1 2]
        """
        with self._lock.here():
            numbers = check_row_numbers(rows, len(self))
            segments = tuple(segment.without(numbers) for segment in self._segments)
            for old, new in zip(self._segments, segments, strict=True):
                if 0 < len(new) < len(old):
                    with running(self._backend, self.n_jobs) as engine:
                        new.searcher(engine)
            self._segments = segments
        return self

    def search(self, Q: Table = None, k: int = 10, *, mask: Table = None) -> tuple[Array, Array]:
        """Return the similarities and the rows of each query's k most similar, best first.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_features) or (n_features,), optional
            With None, each indexed row is a query, and is left out of its own result. A removed
            row then finds nothing.
        k : int, default=10
            How many rows to find for each query.
        mask : array-like of bool, of shape (len(self),), optional
            Only rows for which it is True are ranked. If it is shorter, the rows past its end are
            left out, so it stays valid while rows are added.

        Returns
        -------
        similarities : ndarray of shape (n_queries, k), or (k,) if Q is a vector
        rows : ndarray of the same shape
            Ties go to the lower row. Where there are fewer than k to find, the rest are row −1,
            with a similarity of −inf.

        Examples
        --------
        >>> import nearwise as nw
        >>> index = nw.Index([[0.0], [1.0], [3.0], [7.0]])
        >>> similarities, rows = index.search([[6.0]], k=2)
        >>> print(rows.tolist(), similarities.round(2).tolist())
        [[3, 2]] [[-1.0, -9.0]]
        >>> index.search([[6.0]], k=3, mask=[True, True, False, False])[1].tolist()
        [[1, 0, -1]]
        """
        if type(Q) is np.ndarray and mask is None and (found := self._search_directly(Q, k)):
            return found
        row = as_one_row(Q, self._metric)
        scan, queries, selves = self._begin(Q if row is None else row, mask)
        count = _count_to_find(k, scan)
        similarities, rows = scan.scored(queries, count, selves, self._similarity.from_distances)
        n_queries = len(rows) if selves is None else scan.n_rows
        if rows.shape != (n_queries, k):
            check_memory("The neighbours", (n_queries, k), 16, "Use a lower k, or fewer queries.")
            similarities = _padded(similarities, selves, (n_queries, k), -np.inf)
            rows = _padded(rows, selves, (n_queries, k), -1)
        return (similarities, rows) if row is None else (similarities[0], rows[0])

    def _search_directly(self, Q: Array, k: int) -> tuple[Array, Array] | None:
        segments, metric = self._segments, self._metric
        if len(segments) == 1 and self._backend == "native" and is_plain(metric):
            return search_directly(segments[0], metric == "cosine", Q, k, self.n_jobs)
        return None

    def search_above(self, Q: Table, threshold: Table, *, mask: Table = None) -> Any:
        """Return every similarity that is at least `threshold`, as a sparse array.

        Parameters
        ----------
        Q, mask
            As in `search`, but Q is always a table.
        threshold : float, or array-like of shape (n_queries,)
            A similarity, as `search` gives them. For a distance r, that is −r².

        Returns
        -------
        scipy.sparse.csr_array of shape (n_queries, len(self))
            Each query's entries are stored best first, and so are similarities of 0. Read them from
            `indices`, `indptr` and `data`, since a dense array cannot tell those from no entry.

        Examples
        --------
        >>> import nearwise as nw
        >>> index = nw.Index([[0.0], [1.0], [3.0], [7.0]])
        >>> found = index.search_above([[2.5]], -(2.0**2))  # within a distance of 2
        >>> print(found.indices.tolist(), found.data.round(2).tolist())
        [2, 1] [-0.25, -2.25]
        """
        scan, queries, selves = self._begin(Q, mask)
        n_queries = len(queries) if selves is None else scan.n_rows
        thresholds = check_thresholds(threshold, n_queries, queries.dtype)
        if fault := self._similarity.threshold_fault(thresholds.max(initial=0)):
            warn(fault)
        own = thresholds if selves is None else thresholds[selves]
        similarities, rows, counts = scan.above(queries, own, selves, drift_of(self._metric))
        return sparse_rows(similarities, rows, _at_numbers(counts, selves, scan), scan.n_rows)

    def kneighbors_graph(self, Q: Table = None, k: int = 10) -> Any:
        """Return the distances to each query's k nearest rows, for `metric="precomputed"`.

        A distance is not squared. For a cosine it is 1 minus the cosine, and for coding similarity
        it is that between the rows as `embed` gives them.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_features), optional
            With None, each indexed row is a query. It then has itself first, at 0, and k others, as
            scikit-learn expects. A removed row has no entries.
        k : int, default=10
            How many rows to find for each query.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_queries, len(self))
            Each query's entries are stored nearest first.

        Examples
        --------
        >>> import nearwise as nw
        >>> index = nw.Index([[0.0], [1.0], [3.0], [7.0]])
        >>> index.kneighbors_graph([[6.0]], k=2).toarray().round(2).tolist()
        [[0.0, 0.0, 3.0, 1.0]]
        """
        scan, queries, selves = self._begin(Q, None)
        count = _count_to_find(k, scan)
        distances, rows = scan.scored(queries, count, selves, self._similarity.plain_distances)
        if selves is not None:
            distances, rows = np.pad(distances, ((0, 0), (1, 0))), np.column_stack([selves, rows])
        is_found = rows >= 0
        counts = _at_numbers(is_found.sum(axis=1), selves, scan)
        return sparse_rows(distances[is_found], rows[is_found], counts, scan.n_rows)

    def _scan(self, mask: Table) -> Scan:
        segments, engine = self._segments, engine_for(self._backend, self.n_jobs)
        flags = check_mask(mask, segments[-1].end if segments else 0)
        return Scan(segments, self._similarity, flags, engine)

    def _running(self) -> AbstractContextManager[Any]:
        # Only a learner calls BLAS, and to limit its threads takes a fifth of a lone query's time.
        return nullcontext() if is_plain(self._metric) else running(self._backend, self.n_jobs)

    def _mapped(self, asked: Points) -> Array:
        dtype = np.promote_types(self._precision(asked), np.float32)
        if asked.shape[0] == 0:
            return np.empty((0, self._similarity.width(asked.shape[1])), dtype)
        with self._running():
            return self._similarity.query_map(asked, dtype)

    def _begin(self, Q: Table, mask: Table) -> tuple[Scan, Points, Array | None]:
        """A scan, the queries' coordinates and, if they are the index's own rows, their numbers."""
        # The scan is first: an add that fixed the width after Q's check would otherwise be in it.
        scan = self._scan(mask)
        if Q is not None:
            asked = self._check(Q, "Q")
            shape = asked.shape[0], self._similarity.width(asked.shape[1])
            if shape[0] * shape[1] <= SMALL_BLOCK:
                return scan, self._mapped(asked), None
            dtype = self._mapped(asked[:0]).dtype
            return scan, LazyPoints(lambda rows: self._mapped(asked[rows]), shape, dtype), None
        with self._running():
            return scan, *scan.own_queries()


def _count_to_find(k: int, scan: Scan) -> int:
    """k, or the number of rows if that is less."""
    n_rows = max(scan.n_rows, 1)
    if type(k) is not int or not 1 <= k <= n_rows:
        k = check_integer("k", k, 1, max(n_rows, _MAX_PADDED), f"the index has {scan.n_rows} rows")
    return min(k, n_rows)


def _padded(found: Array, selves: Array | None, shape: tuple[int, int], filler: float) -> Array:
    """Fill in for rows that were removed, and for neighbours that there are not."""
    padded = np.full(shape, filler, found.dtype)
    padded[slice(None) if selves is None else selves, : found.shape[1]] = found
    return padded


def _at_numbers(counts: Array, selves: Array | None, scan: Scan) -> Array:
    """Put the counts of an index's own rows at their numbers."""
    return counts if selves is None else _padded(counts[:, None], selves, (scan.n_rows, 1), 0)[:, 0]


# The rest of the package uses an index through these, which are not part of its public interface.


def index_of(
    X: Table,
    metric: Any,
    choose: Callable[[Array], Array] | None = None,
    name: str = "X",
    **options: Any,
) -> Index:
    """An index of X, or of the rows that `choose` lists when it is given all their coordinates.

    Narrow rows are stored in float64, in which estimators read them and their queries.
    """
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
        return index._similarity.as_queries(joined(index._segments).sides[-1][rows])


def item_coordinates(index: Index) -> Array:
    """Those of the index's rows as it stores them. None may have been removed."""
    return joined(index._segments).items


def dissimilarities(index: Index, queries: Array, squares: Array) -> Array:
    """As in `Found`, from a row of squared distances for each query."""
    similarity = index._similarity
    return np.asarray(similarity.top - similarity.from_distances(queries, squares).astype(float))


def find_neighbors(index: Index, queries: Array, k: int, mask: Array | None = None) -> Found:
    """The k nearest rows to some coordinates, or all if they are fewer."""
    squares, rows = index._scan(mask).nearest(queries, min(k, len(index)), None)
    distances = index._similarity.plain_distances(queries, squares)
    return Found(dissimilarities(index, queries, squares), distances, rows)
