"""Checks of tables of points and of lists of row numbers."""

import contextlib
import os
import sys
import warnings
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_array, validate_data

from nearwise._typing import Array, Rows, Table

MOST_ROWS = 2**31 - 1
#: Squares of larger values, summed over many rows, would overflow float64.
LARGEST_VALUE = 1e140
_OWN_CODE = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OWN_CODE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def row_blocks(n_rows: int, n_columns: int) -> list[slice]:
    """Cut the rows into blocks of a few megabytes."""
    step = max(64, 2**18 // max(n_columns, 1))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def check_values(X: Array, name: str = "X") -> None:
    """Refuse NaN, infinity and values too large to square, saying where the first one is."""
    largest = min(LARGEST_VALUE, float(np.finfo(X.dtype).max))
    for rows in row_blocks(*X.shape):
        block = X[rows]
        if block.min() >= -largest and block.max() <= largest:
            continue
        row, column = np.argwhere(~(np.abs(block) <= largest))[0]
        value, place = block[row, column], f"row {rows.start + row}, column {column}"
        if np.isfinite(value):
            raise ValueError(f"{name} has {value:g} at {place}, too large to square. Rescale it.")
        kind = "NaN" if np.isnan(value) else "infinity"
        raise ValueError(f"{name} contains {kind} at {place}. Impute it, or drop that row.")


def check_points(X: Table, name: str = "X", *, min_rows: int = 1, scan: bool = True) -> Array:
    """Return X as a C-contiguous matrix: float32 if it was, else float64. Copies only if it must.

    With `scan=False` the values are left for the caller to pass to `check_values`.
    """
    if scipy.sparse.issparse(X):
        raise TypeError(f"{name} is sparse, which is not supported here. Pass {name}.toarray().")
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2 and shape[0] > MOST_ROWS:
        raise ValueError(f"{name} has {shape[0]:,} rows, and the limit is {MOST_ROWS:,}.")
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError(f"{name} has masked values. Impute them, or drop those rows.")

    if isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.ndim == 2 and X.shape[1] > 0:
        dtype = np.float32 if X.dtype.itemsize == 4 else np.float64
        points: Array = np.ascontiguousarray(X, dtype=dtype)
    else:
        points = check_array(
            X,
            dtype=[np.float64, np.float32],
            order="C",
            ensure_all_finite=False,
            ensure_min_samples=0,
            input_name=name,
        )
    if len(points) < min_rows:
        raise ValueError(f"{name} has {len(points)} sample(s), but needs at least {min_rows}.")
    if not points.flags.aligned:
        points = points.copy()
    if scan:
        check_values(points, name)
    return points


def check_features(
    estimator: Any, X: Table, name: str = "X", *, reset: bool, **options: Any
) -> Array:
    """`check_points`, and record or compare the estimator's number and names of features."""
    points = check_points(X, name, **options)
    is_plain = isinstance(X, np.ndarray) and not hasattr(estimator, "feature_names_in_")
    if is_plain and reset:
        estimator.n_features_in_ = points.shape[1]
    elif not (is_plain and estimator.n_features_in_ == points.shape[1]):
        named = X if hasattr(X, "columns") else points
        validate_data(estimator, named, reset=reset, skip_check_array=True)
    return points


def check_same_length(first: str, n_first: int, second: str, n_second: int) -> None:
    if n_first != n_second:
        raise ValueError(
            f"{first} has {n_first} rows but {second} has {n_second}: inconsistent numbers of "
            "samples. They must match row for row."
        )


def check_map(L: Table, name: str, n_features: int) -> Array:
    """Return a linear map from `n_features` dimensions."""
    matrix = check_points(L, name)
    if matrix.shape[1] != n_features:
        raise ValueError(
            f"{name} has shape {matrix.shape}, but needs a column for each of X's {n_features}."
        )
    return matrix


def check_integers(values: Table, name: str) -> Array:
    numbers = np.asarray(values)
    is_whole = numbers.dtype.kind == "f" and bool(np.all(np.abs(numbers) < 2**53))
    if numbers.dtype.kind not in "iu" and not (is_whole and np.all(numbers == np.round(numbers))):
        raise TypeError(f"{name} must hold whole row numbers, not values of type {numbers.dtype}.")
    return numbers.astype(np.int64)


def check_targets(targets: Table, labels: Rows) -> Array:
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


def check_memory(what: str, shape: tuple[int, int], bytes_each: int, way_out: str) -> None:
    """Refuse at once a result that is larger than the machine's memory."""
    needed = shape[0] * shape[1] * bytes_each
    if needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise ValueError(
            f"{what} would be {shape[0]:,} × {shape[1]:,} and need {needed / 1e9:,.1f} GB, more "
            f"than this machine has. {way_out}"
        )


def split_pairs(pairs: Table, name: str) -> tuple[Array, Array]:
    """Return the first and the second points of an array of pairs."""
    stacked = np.asarray(pairs)
    if stacked.ndim != 3 or stacked.shape[1] != 2:
        raise ValueError(f"{name} must have shape (n_pairs, 2, n_features), not {stacked.shape}.")
    return stacked[:, 0], stacked[:, 1]
