"""Checks of what users give for each row: classes, group ids, targets and weights."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from nearwise._base.arrays import MAX_VALUE, check_same_length
from nearwise._base.frames import read_series
from nearwise._base.parameters import check_choice, check_real
from nearwise._base.values import computed_if_masked, is_missing, masked_to_none
from nearwise._base.warnings import quietly, warn
from nearwise._typing import Array, Indices, Table

#: With more whole numbers than this, only an unbroken run of them looks like classes.
_MANY_VALUES = 20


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


def factorize(values: Array) -> tuple[Array, Indices]:
    """Return the distinct values in order, and each value's position among them."""
    if values.dtype.kind in "iu" and len(values) > 0:
        low, high = int(values.min()), int(values.max())
        if 0 <= low <= high < 4 * len(values):  # counting is several times faster than sorting
            present = np.zeros(high + 1, bool)
            present[values] = True
            codes = np.cumsum(present, dtype=np.int32)[values] - np.int32(1)
            return np.flatnonzero(present).astype(values.dtype), codes
    distinct, inverse = np.unique(values, return_inverse=True)
    return distinct, inverse.astype(np.int32)


def _encode(values: Array, name: str) -> tuple[Array, Indices]:
    try:
        classes, codes = factorize(values)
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
    return classes, codes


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


def check_numeric_targets(y: Table, n_rows: int | None) -> Array:
    """Return a regression's targets in float64. Whole numbers are not taken for classes."""
    values = as_column(y, n_rows)
    if values.dtype == object:
        values = np.array([np.nan if is_missing(value) else value for value in values], object)
    if values.dtype.kind in "mM":
        raise ValueError(
            "y holds dates or durations. Give them as numbers, in a unit of your choice."
        )
    is_text = values.dtype == object and any(isinstance(value, str | bytes) for value in values)
    try:
        if is_text or values.dtype.kind not in "biufO":
            raise TypeError
        targets = values.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            f"Unknown label type: y must hold numbers to regress on, but starts with "
            f"{values[:3].tolist()}. For classes, use a classifier."
        ) from None
    if (wrong := ~(np.abs(targets) <= MAX_VALUE)).any():
        value = targets[wrong.argmax()]
        kind = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
        raise ValueError(
            f"y contains {kind} at row {wrong.argmax()}, but every row needs a target of at most "
            f"{MAX_VALUE:g} in size. Drop such rows."
        )
    return targets


def check_row_weights(sample_weight: Table, n_rows: int) -> Array:
    """Return each row's weight, of which at least one is positive."""
    weights = check_weights(sample_weight, n_rows)
    if not weights.any():
        raise ValueError("Every sample weight is zero, but at least one row must count.")
    return weights


def with_class_weights(weights: Array, class_weight: Any, classes: Array, labels: Indices) -> Array:
    """Return the rows' weights, each times the factor of its class."""
    if class_weight is None:
        return weights
    weights = weights / weights.max()
    if not isinstance(class_weight, Mapping):
        check_choice("class_weight", class_weight, ("balanced",), ", a dict or None")
        totals = np.bincount(labels, weights)
        return np.asarray(weights / np.where(totals > 0, totals, 1)[labels])
    names = classes.tolist()
    # A fold of a cross-validation may lack a class. A class without its key is more likely a typo.
    unknown = [key for key in class_weight if key not in names]
    if unknown and any(name not in class_weight for name in names):
        raise ValueError(f"class_weight names {unknown}, but y's classes are {names[:20]}.")
    factors = [check_real(f"class_weight[{name!r}]", class_weight.get(name, 1)) for name in names]
    return check_row_weights(weights * np.array(factors)[labels], len(labels))


def guess_task(y: Table, n_rows: int) -> str:
    """Whether y holds classes or numeric targets. Whole numbers could be either."""
    with quietly():  # the caller reads y again
        values = as_column(y, n_rows)
    if values.dtype == object and all(isinstance(value, Real) for value in values):
        values = values.astype(np.float64)
    if values.dtype.kind not in "iuf":
        return "classification"
    distinct = np.unique(values).astype(np.float64)
    if (distinct != np.round(distinct))[np.isfinite(distinct)].any():
        return "regression"
    is_numbering = np.ptp(distinct) == len(distinct) - 1 and 2 * len(distinct) <= n_rows
    if len(distinct) <= _MANY_VALUES or is_numbering or not np.isfinite(distinct).all():
        return "classification"
    warn(
        f"y holds {len(distinct):,} different whole numbers, which are taken as amounts. To say "
        "which they are, pass task='regression' or task='classification'."
    )
    return "regression"
