"""Checks of what users give for each row: class labels, group ids, pair labels and weights."""

import numpy as np
from sklearn.exceptions import DataConversionWarning

from nearwise._typing import Array, Indices, Table
from nearwise._validation.arrays import check_same_length, warn
from nearwise._validation.frames import read_series
from nearwise._validation.values import computed_if_masked, is_missing, masked_to_none


def _read(y: Table) -> Array:
    if isinstance(y := computed_if_masked(y), np.ndarray):
        return masked_to_none(y)
    if (values := read_series(y)) is not None:
        return values
    if isinstance(y, list | tuple) and any(value is np.ma.masked for value in y):
        y = [None if value is np.ma.masked else value for value in y]
    values = np.asarray(y)
    if values.dtype.kind in "US" and isinstance(y, list | tuple):
        # numpy would have turned a NaN or a -1 among strings into text.
        mixed = np.asarray(y, dtype=object)
        if not all(isinstance(value, str | bytes) for value in mixed.flat):
            return mixed
    elif values.dtype == np.float64 and values.ndim > 0 and (np.abs(values) >= 2**53).any():
        # It may have rounded long ids, to hold them with a NaN or a -1.
        exact = np.array(list(y), object)
        if any(isinstance(value, int | np.integer) for value in exact.flat):
            return exact
    return values


def as_column(y: Table, n_rows: int | None, name: str = "y") -> Array:
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    values = _read(y)
    if values.ndim == 2 and values.shape[1] == 1:
        message = f"A column-vector {name} was passed when a 1d array was expected."
        warn(message, DataConversionWarning)
        values = values[:, 0]
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {name} is complex.")
    if values.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, one value a row, not shape {values.shape}.")
    if n_rows is not None:
        check_same_length("X", n_rows, name, len(values))
    return values


def _find_missing(values: Array) -> Array:
    if values.dtype == object:
        return np.fromiter(map(is_missing, values), bool, len(values))
    return np.asarray(values != values)


def _encode(values: Array, name: str) -> tuple[Array, Indices]:
    if values.dtype.kind in "iu" and len(values) > 0:
        low, high = int(values.min()), int(values.max())
        if 0 <= low <= high < 4 * len(values):  # counting is several times faster than sorting
            present = np.zeros(high + 1, bool)
            present[values] = True
            codes = np.cumsum(present, dtype=np.int32)[values] - np.int32(1)
            return np.flatnonzero(present).astype(values.dtype), codes
    try:
        classes, inverse = np.unique(values, return_inverse=True)
    except TypeError:
        kinds = sorted({type(value).__name__ for value in values})
        raise TypeError(f"{name} mixes the types {kinds}. Use labels of one type.") from None

    if classes.dtype.kind in "fO":
        for label in classes.tolist():
            if isinstance(label, float) and not label.is_integer():
                raise ValueError(
                    f"Unknown label type: {name} is continuous (it holds {label!r}), but must "
                    "name classes. Bin it first."
                )
    return classes, inverse.astype(np.int32)


def encode_labels(y: Table, n_rows: int | None, name: str = "y") -> tuple[Array, Indices]:
    """Return the sorted classes and each row's code. Every value is a class."""
    values = as_column(y, n_rows, name)
    missing = _find_missing(values)
    if missing.any():
        raise ValueError(
            f"{name} is missing (None or NaN) at row {missing.argmax()}, but every row needs a "
            "class here. Drop such rows, or use RCA, which can skip them."
        )
    return _encode(values, name)


def factorize_groups(values: Array, name: str) -> tuple[Array, Indices]:
    """Return the sorted ids, and each row's code with −1 for no group: −1, None and NaN."""
    grouped = ~_find_missing(values)
    if values.dtype.kind in "ifO":
        grouped[grouped] = values[grouped] != -1
    if grouped.all():
        return _encode(values, name)
    groups = np.full(len(values), -1, np.int32)
    ids, groups[grouped] = _encode(values[grouped], name)
    return ids, groups


def count_missing(values: Array) -> int:
    return int(_find_missing(values).sum())


def warn_of_signs(ids: Array, name: str) -> None:
    """For labels in which all the rows without a group have −1."""
    if len(ids) == 1 and ids[0] == 1:
        warn(
            f"{name} holds only -1 and +1, and -1 means 'in no group' here. If they are two "
            f"classes, pass {name} > 0."
        )


def encode_groups(y: Table, n_rows: int | None, name: str = "y") -> Indices:
    """Return each row's group code, or −1."""
    values = as_column(y, n_rows, name)
    ids, groups = factorize_groups(values, name)
    if len(ids) == 1 and groups.min() < 0 and count_missing(values) == 0:
        warn_of_signs(ids, name)
    return groups


def encode_scored(y: Table, n_rows: int | None, name: str = "y") -> tuple[Array, Indices]:
    """Return the sorted classes, and codes that go on past them: one for each row in no group.

    Labels that are all −1 or +1 are two classes.
    """
    values = as_column(y, n_rows, name)
    classes, codes = factorize_groups(values, name)
    if classes.tolist() == [1] and count_missing(values) == 0:
        return _encode(values, name)
    lone = np.flatnonzero(codes < 0)
    codes[lone] = len(classes) + np.arange(len(lone))
    return classes, codes


def check_pair_labels(y: Table, n_pairs: int) -> Array:
    """Return whether each pair is similar."""
    if y is None:
        return np.ones(n_pairs, bool)
    values, codes = encode_labels(y, n_pairs)
    if not set(values.tolist()) <= {-1, 0, 1}:
        raise ValueError(
            "y must be 1 or True for a similar pair, and -1, 0 or False for a dissimilar one, "
            f"but it holds {values.tolist()[:5]}."
        )
    return np.asarray((values == 1)[codes], bool)


def check_weights(sample_weight: Table, n_pairs: int) -> Array:
    """Return each pair's weight."""
    if sample_weight is None:
        return np.ones(n_pairs)
    column = as_column(sample_weight, n_pairs, "sample_weight")
    if column.dtype == object:
        column = np.array(np.where(_find_missing(column), np.nan, column).tolist())
    if column.dtype.kind not in "biuf":
        raise TypeError(f"sample_weight must hold numbers, not values of type {column.dtype}.")
    weights = column.astype(np.float64)
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        raise ValueError(
            f"sample_weight is {weights[wrong.argmax()]} at row {wrong.argmax()}, but must be "
            "finite and not negative."
        )
    return weights
