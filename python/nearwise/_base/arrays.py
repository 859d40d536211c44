"""Checks of tables of points and of lists of row numbers."""

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_array

from nearwise._base.blocks import LARGE_BLOCK, SMALL_BLOCK, LazyPoints, cut_rows, first_row
from nearwise._base.frames import as_frame, read_frame, unpack_vectors, vector_columns
from nearwise._base.memory import check_memory
from nearwise._base.values import as_array, refuse_masked, times_to_numbers
from nearwise._base.vector_columns import holds_vectors
from nearwise._typing import Array, Indices, Points, Table

MAX_ROWS = 2**31 - 1
#: Squares of larger values, summed over many rows, would overflow float64.
MAX_VALUE = 1e140
#: A fit solves dense eigenproblems of size min(rows, features), in cubic time.
MAX_SPAN = 10_000
_FEWER_FEATURES = "Put PCA or TruncatedSVD before the learner."


def row_blocks(n_rows: int, n_columns: int) -> list[slice]:
    """Cut the rows into blocks of a few megabytes."""
    step = max(64, SMALL_BLOCK // max(n_columns, 1))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def widened(X: Array) -> Array:
    """float16 as float32, in which numpy and the core compute. Other types are left as they are."""
    return X.astype(np.float32) if X.dtype == np.float16 else X


def _first_bad_value(X: Points) -> tuple[int, int] | None:
    largest = min(MAX_VALUE, float(np.finfo(X.dtype).max))
    if scipy.sparse.issparse(X):
        for place in np.flatnonzero(~(np.abs(X.data) <= largest))[:1]:
            return int(np.searchsorted(X.indptr, place, "right")) - 1, X.indices[place]
        return None
    for rows in row_blocks(*X.shape):
        block = widened(X[rows])
        if not (block.min() >= -largest and block.max() <= largest):
            row, column = np.argwhere(~(np.abs(block) <= largest))[0]
            return rows.start + row, column
    return None


def check_values(X: Points, name: str = "X", start: int = 0) -> None:
    """Refuse NaN, infinity and values too large to square, saying where the first one is."""
    if (found := _first_bad_value(X)) is None:
        return
    row, column = found
    value, place = X[row : row + 1][0, column], f"row {first_row() + start + row}, column {column}"
    if np.isfinite(value):
        raise ValueError(f"{name} has {value:g} at {place}, too large to square. Rescale it.")
    kind = "NaN" if np.isnan(value) else "infinity"
    raise ValueError(f"{name} contains {kind} at {place}. Impute it, or drop that row.")


def check_row_count(n_rows: int, name: str, min_rows: int = 0) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(f"{name} has {n_rows:,} rows, and the limit is {MAX_ROWS:,}.")
    if n_rows < min_rows:
        raise ValueError(f"{name} has {n_rows} sample(s), but needs at least {min_rows}.")


def _to_numbers(X: Table, name: str, sparse: bool) -> Table:
    """Read what numpy and scikit-learn would misread, and leave the rest to them."""
    refuse_masked(X, name)
    if (frame := as_frame(X)) is not None:
        return read_frame(frame, name, sparse)
    if isinstance(X, list | tuple):
        X = as_array(X)
        return X.astype(np.float64, copy=False) if X.dtype.kind == "f" else times_to_numbers(X)
    may_hold_times = getattr(getattr(X, "dtype", None), "kind", None) in ("m", "M", "O")
    return times_to_numbers(np.asarray(X)) if may_hold_times else X


class _FrameReader:
    """Reads ahead, since each read of a frame pays again for every column's type."""

    def __init__(self, frame: Any, name: str) -> None:
        self._frame, self._name = frame, name
        self._start, self._ahead = 0, np.empty(0)

    def __call__(self, rows: Any) -> Points:
        if not isinstance(rows, slice):
            return read_frame(self._frame[np.asarray(rows)], self._name, False)
        start, stop, _ = rows.indices(len(self._frame))
        if start < self._start or stop > self._start + len(self._ahead):
            end = max(stop, start + LARGE_BLOCK // self._frame.shape[1])
            self._start, self._ahead = start, read_frame(self._frame[start:end], self._name, False)
        return self._ahead[start - self._start : stop - self._start]


def _unconverted(X: Table, name: str, narrow: bool) -> LazyPoints | None:
    """None unless X is a large dense array or frame, and `_convert` would copy it."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) != 2 or shape[0] * shape[1] <= SMALL_BLOCK or hasattr(X, "sparse"):
        return None
    if (frame := as_frame(X)) is not None:
        if shape[0] * shape[1] <= 2 * LARGE_BLOCK:  # it is about one block, and is read only once
            return None
        # Two reads share their memory where the frame only wraps a suitable array.
        first, second = (read_frame(frame[:2], name, False) for _ in range(2))
        is_view = np.may_share_memory(first, second)
        if is_view:
            return None
        read, dtype = _FrameReader(frame, name), first.dtype
        dtype = np.dtype(np.float32) if narrow and is_narrow(X) else dtype
        return LazyPoints(lambda rows: read(rows).astype(dtype, copy=False), shape, dtype)
    if type(X) not in (np.ndarray, np.memmap) or X.dtype.kind not in "biufmMO":
        return None
    X = np.asarray(X)
    dtype = _convert(X[:1], name, False).dtype
    if X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned:
        return None
    if X.dtype.kind in "biuf":
        dtype = np.dtype(np.float32) if narrow and is_narrow(X) else dtype
        return LazyPoints(lambda rows: np.array(X[rows], dtype, order="C"), shape, dtype)
    return LazyPoints(lambda rows: _convert(X[rows], name, False), shape, dtype)


def is_narrow(X: Table) -> bool:
    """Whether float32 holds every value of X's type."""
    if holds_vectors(X) or vector_columns(X):
        X = unpack_vectors(cut_rows(X, slice(1)))
    if (frame := as_frame(X)) is not None:
        # Any pandas frame converts, and early releases of narwhals do not know its float16.
        kinds = [] if frame.implementation.is_pandas() else frame.schema.dtypes()
        if not all(kind.is_numeric() for kind in kinds):
            return False
        X = np.asarray(cut_rows(X, slice(1)))
    dtype = getattr(X, "dtype", None)
    return isinstance(dtype, np.dtype) and bool(np.can_cast(dtype, np.float32))


def _convert(X: Table, name: str, sparse: bool) -> Points:
    if not (type(X) is np.ndarray and X.dtype.kind == "f"):
        X = _to_numbers(X, name, sparse)
    if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "biuf":
        # scikit-learn's message would print every value.
        raise ValueError(
            f"Expected 2D array, got 1D array instead: {name} has shape {X.shape}. Reshape your "
            f"data, as [{name}] for one row, or {name}.reshape(-1, 1) for one feature."
        )
    points: Points
    if isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.ndim == 2 and X.shape[1] > 0:
        points = np.ascontiguousarray(X, np.float32 if X.dtype.itemsize == 4 else np.float64)
    else:
        points = check_array(
            X,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            order="C",
            ensure_all_finite=False,
            ensure_min_samples=0,
            input_name=name,
        )
    if isinstance(points, np.ndarray):
        return points if points.flags.aligned else points.copy()
    # SciPy tidies a matrix in place when it needs to, and the input must not change.
    rows = scipy.sparse.csr_array(points, copy=not points.has_canonical_format)
    rows.sum_duplicates()
    return rows


def check_points(
    X: Table,
    name: str = "X",
    *,
    min_rows: int = 1,
    scan: bool = True,
    sparse: bool = False,
    lazy: bool = False,
    narrow: bool = False,
) -> Points:
    """Return X as a C-contiguous or CSR matrix, in float32 if it was, else in float64.

    It is copied only if it must be. With `scan=False` the caller must use `check_values`.
    With `lazy`, for a caller that takes a block at a time, `LazyPoints` stand for a large copy.
    With `narrow`, a large copy is in float32 if that holds X's type exactly.
    """
    if scipy.sparse.issparse(X) and not sparse:
        raise TypeError(
            f"{name} is sparse, and sparse input is supported only through a learner. Pass "
            f"{name}.toarray(), or if that is too large, reduce it by scikit-learn's TruncatedSVD."
        )
    X = unpack_vectors(X, name)
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2:
        check_row_count(shape[0], name)
    points: Points = _unconverted(X, name, narrow)
    if points is None:
        points = _convert(X, name, sparse)
    elif not lazy:
        points = np.asarray(points)
    check_row_count(points.shape[0], name, min_rows)
    if scan and not (isinstance(X, np.ndarray) and X.dtype.kind in "biu"):
        check_values(points, name)
    return points


def check_span(size: int) -> None:
    if size > MAX_SPAN:
        raise ValueError(
            f"X has at least {size:,} rows and as many features, and a fit needs one of the two to "
            f"be at most {MAX_SPAN:,}. {_FEWER_FEATURES}"
        )
    check_memory("The fit's eigenproblem", (size, size), 160, _FEWER_FEATURES)


def check_map_size(tables: list[Points], n_components: Any) -> None:
    """Refuse a linear fit that could not hold its map, or the axes of wide rows."""
    n_rows, n_features = sum(X.shape[0] for X in tables), tables[0].shape[1]
    is_given = isinstance(n_components, Integral) and 0 < int(n_components) <= n_features
    if is_given:
        check_memory("The map", (int(n_components), n_features), 10, "Use fewer n_components.")
    if n_rows >= n_features or n_rows > MAX_SPAN:  # `check_span` covers these
        return
    if not all(map(scipy.sparse.issparse, tables)):
        shape = n_rows, n_features
        check_memory("The axes of the rows", shape, 60 if is_given else 80, _FEWER_FEATURES)
    else:
        shape = min(int(n_components), n_rows) if is_given else n_rows, n_features
        check_memory("The map", shape, 56, "Set a lower n_components.")


def check_same_length(first: str, n_first: int, second: str, n_second: int) -> None:
    if n_first != n_second:
        raise ValueError(
            f"{first} has {n_first} rows but {second} has {n_second}: inconsistent numbers of "
            "samples. They must match row for row."
        )


def check_map(L: Table, name: str, n_features: int) -> Array:
    """Return a linear map from `n_features` dimensions."""
    matrix: Array = check_points(L, name)
    if matrix.shape[1] != n_features:
        raise ValueError(
            f"{name} has shape {matrix.shape}, but needs a column for each of X's {n_features}."
        )
    return matrix


def check_integers(values: Table, name: str) -> Array:
    refuse_masked(values, name)
    numbers = np.asarray(values)
    is_whole = numbers.dtype.kind == "f" and bool(np.all(np.abs(numbers) < 2**53))
    if numbers.dtype.kind not in "iu" and not (is_whole and np.all(numbers == np.round(numbers))):
        way_out = " To look up ids, use pandas.Index(all_ids).get_indexer(ids)."
        raise TypeError(
            f"{name} must hold whole row numbers, not values of type {numbers.dtype}."
            + (way_out if numbers.dtype.kind in "OSUT" else "")
        )
    return numbers.astype(np.int64)


def check_targets(targets: Table, labels: Indices) -> Array:
    """Return each row's target neighbours, which must be other rows of its class, or −1."""
    rows = check_integers(targets, "targets")
    if rows.ndim != 2 or rows.shape[0] != len(labels) or rows.shape[1] == 0:
        raise ValueError(f"targets must have shape ({len(labels)}, k), not {rows.shape}.")
    wrong = (rows < -1) | (rows >= len(labels))
    if not wrong.any():
        is_self = rows == np.arange(len(rows))[:, None]
        wrong = (rows >= 0) & (is_self | (labels[rows] != labels[:, None]))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"targets[{row}, {column}] is {rows[row, column]}, but must be another row of the "
            f"class of row {row}, or -1 for none."
        )
    return rows


def split_pairs(pairs: Table, name: str) -> tuple[Array, Array]:
    """Return the first and the second points of an array of pairs, or of two columns of vectors."""
    if len(columns := vector_columns(pairs)) == 2 == pairs.shape[1]:
        first, second = (unpack_vectors(column, name) for column in columns.values())
        if first.shape != second.shape:
            raise ValueError(
                f"{name}'s vectors have {first.shape[1]} and {second.shape[1]} values."
            )
        return first, second
    refuse_masked(pairs, name, depth=2)
    stacked = as_array(pairs)
    if stacked.ndim != 3 or stacked.shape[1] != 2:
        raise ValueError(
            f"{name} must have shape (n_pairs, 2, n_features), not {stacked.shape}. For pairs in "
            "two arrays, pass np.stack([A, B], axis=1)."
        )
    return stacked[:, 0], stacked[:, 1]
