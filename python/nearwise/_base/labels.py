"""Checks of what users give for each row: classes, group ids, targets and weights."""

import math
from collections.abc import Collection, Mapping
from decimal import Decimal
from enum import Enum
from fractions import Fraction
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
#: A database's NUMERIC arrives as Decimal, which is no Real.
_NUMBER = Real | Decimal


def _read(y: Table) -> Array:
    if isinstance(y := computed_if_masked(y), np.ndarray):
        return masked_to_none(y.astype(object) if y.dtype.kind == "T" else y)
    if (values := read_series(y)) is not None:
        return values
    if isinstance(y, list | tuple) and any(value is np.ma.masked for value in y):
        y = [None if value is np.ma.masked else value for value in y]
    if not hasattr(y, "__array__"):
        # numpy would pad all text to the longest, garble an enum, and turn a NaN or a -1 into text.
        objects = np.array(y, object)
        if any(issubclass(kind, str | bytes) for kind in set(map(type, objects.flat))):
            return objects
    values = np.asarray(y)
    if values.dtype == np.float64 and values.ndim > 0 and (np.abs(values) >= 2**53).any():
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


def _plain(label: Any) -> Any:
    """An equal value that files, frames and scikit-learn's scores can hold, if there is one."""
    if isinstance(label, Enum):
        return label.value if label == label.value else label
    return int(label) if isinstance(label, Decimal | Fraction) else label


def _factorize_objects(values: Array, name: str) -> tuple[Array, Indices]:
    """Only the distinct values are sorted, since each comparison is a call of Python's."""
    cells = values.tolist()
    try:
        places = dict.fromkeys(cells, 0)
        first: Any = next(iter(places), None)
        # The members of a plain enum cannot be compared, and keep the order of their definition.
        is_enum = isinstance(first, Enum) and first != first.value
        members = list(first.__class__) if is_enum else []
        distinct = sorted(places, key=members.index if is_enum else None)
    except (TypeError, ValueError):
        kinds = sorted({type(value).__name__ for value in cells})
        raise TypeError(f"{name} mixes the types {kinds}. Use labels of one type.") from None
    places.update(zip(distinct, range(len(distinct)), strict=True))
    codes = np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))
    return np.fromiter(distinct, object, len(distinct)), codes


def _encode(values: Array, name: str) -> tuple[Array, Indices]:
    are_objects = values.dtype == object
    classes, codes = _factorize_objects(values, name) if are_objects else factorize(values)
    if classes.dtype.kind in "fO":
        for label in classes.tolist():
            is_amount = isinstance(label, float | np.floating | Decimal | Fraction)
            if is_amount and (abs(label) == math.inf or label != int(label)):
                raise ValueError(
                    f"Unknown label type: {name} is continuous (it holds {label!r}), but must "
                    "name classes. Bin it first."
                )
    return np.fromiter(map(_plain, classes), object) if are_objects else classes, codes


def encode_labels(
    y: Table, n_rows: int | None, name: str = "y", *, may_be_codes: bool = False
) -> tuple[Array, Indices]:
    """Return the sorted classes and each row's code. Every value is a class.

    With `may_be_codes`, numbers from 0 to a few times the rows are not suspected as amounts. Ids
    look so, and so do the codes that a classifier gives its learner for labels of any kind.
    """
    values = as_column(y, n_rows, name)
    missing = _find_missing(values)
    if missing.any():
        raise ValueError(
            f"{name} is missing (None or NaN) at row {missing.argmax()}, but every row needs a "
            "class here. Drop such rows, or use RCA, which can skip them."
        )
    classes, codes = _encode(values, name)
    # scikit-learn's classifiers draw the line at the same place.
    are_many = len(values) > _MANY_VALUES and 2 * len(classes) > len(values) + 1
    is_number = are_many and classes.dtype.kind in "iufO" and isinstance(classes[0], Real)
    if is_number and not (may_be_codes and 0 <= classes[0] <= classes[-1] < 4 * len(values)):
        warn(
            f"{name} holds {len(classes):,} different whole numbers in {len(values):,} rows, and "
            "each is taken as a class. If they are amounts, use a regressor, or MLKR."
        )
    return classes, codes


def in_shared_codes(first: Array, second: Array) -> list[Array]:
    """Two columns of labels as numbers, which are equal where the labels are."""
    both = np.concatenate([first, second], dtype=object)
    with quietly():
        return np.split(encode_labels(both, None)[1], [len(first)])


def factorize_groups(
    values: Array, name: str, *, keeps_minus_one: bool = False
) -> tuple[Array, Indices]:
    """Return the sorted ids, and each row's code with −1 for no group: −1, None and NaN."""
    grouped = ~_find_missing(values)
    if values.dtype.kind in "ifO" and not keeps_minus_one:
        grouped[grouped] = values[grouped] != -1
    if grouped.all():
        return _encode(values, name)
    groups = np.full(len(values), -1, np.int32)
    ids, groups[grouped] = _encode(values[grouped], name)
    return ids, groups


def outline(values: Array) -> set[int]:
    """As much of some labels as tells what −1 means among them. Those of batches can be united.

    It has each label from −2 to 1, with −3 for any below those, and 2 for any other.
    """
    if values.dtype == object:
        present = [value for value in values.tolist() if not is_missing(value)]
        values = np.array([min(max(v, -3), 2) if isinstance(v, _NUMBER) else 2 for v in present])
    if values.dtype.kind not in "biufO":
        return {2}
    clipped = values.astype(np.float64).clip(-3, 2)
    return {label for label in range(-3, 3) if (clipped == label).any()}


def _is_minus_one_a_class(labels: set[int]) -> bool:
    return labels == {-1, 1} or -2 in labels


def settle_minus_one(labels: set[int], name: str, earlier: Collection[int] = ()) -> bool:
    """Whether −1 is a class among labels with this `outline`, and those of any `earlier` batches.

    It is in a pair of signs, and on a scale that goes on to −2. Among ids it means no group.
    """
    together = labels.union(earlier)
    is_class = _is_minus_one_a_class(together)
    if -1 in earlier and is_class != _is_minus_one_a_class(set(earlier)):
        warn(
            f"{name}'s label -1 was read as {'no group' if is_class else 'a class'} in earlier "
            "batches, but this one's labels suggest otherwise. Number the classes from 0, give "
            "None or NaN for no group, and fit again."
        )
    elif -1 in labels and not is_class and (together == {-1, 0, 1} or -3 in together):
        others = "other negative labels" if -3 in together else "0 and 1 alone"
        warn(
            f"{name} holds -1 beside {others}, so -1 could be a class. It is read as 'in no "
            "group'. To say which it is, number the classes from 0, or give None or NaN for no "
            "group."
        )
    return is_class


def read_groups(
    y: Table, n_rows: int | None, name: str = "y", earlier: Collection[int] = ()
) -> tuple[Array, Indices, set[int]]:
    """Return the sorted ids, each row's code or −1, and the `outline` with that of `earlier`."""
    labels = outline(values := as_column(y, n_rows, name))
    is_class = settle_minus_one(labels, name, earlier)
    return *factorize_groups(values, name, keeps_minus_one=is_class), labels.union(earlier)


def encode_groups(y: Table, n_rows: int | None, name: str = "y") -> Indices:
    """Return each row's group code, or −1."""
    return read_groups(y, n_rows, name)[1]


def encode_scored(y: Table, n_rows: int | None, name: str = "y") -> tuple[Array, Indices]:
    """Return the sorted classes, and codes that go on past them: one for each row in no group."""
    classes, codes, _ = read_groups(y, n_rows, name)
    lone = np.flatnonzero(codes < 0)
    codes[lone] = len(classes) + np.arange(len(lone))
    return classes, codes


def are_chunklet_ids(classes: Array, codes: Array) -> bool:
    """Whether −1 is the lowest and the commonest of more than three labels of a classifier."""
    is_lowest = len(classes) > 3 and classes[:1].tolist() == [-1]
    return is_lowest and bool(np.bincount(codes).argmax() == 0)


def check_pair_labels(y: Table, n_pairs: int) -> Array:
    """Return whether each pair is similar."""
    if y is None:
        return np.ones(n_pairs, bool)
    column = as_column(y, n_pairs)
    with quietly():  # of amounts, which are refused below
        values, codes = encode_labels(column, None)
    if not set(values.tolist()) <= {-1, 0, 1}:
        raise ValueError(
            "y must be 1 or True for a similar pair, and -1, 0 or False for a dissimilar one, "
            f"but it holds {values.tolist()[:5]}."
        )
    if len(values) == 3:
        warn(
            "y holds -1, 0 and 1, and both -1 and 0 are read as dissimilar. If one of them means "
            "that a pair was not judged, drop those pairs. Otherwise pass y == 1."
        )
    return np.asarray((values == 1)[codes], bool)


def check_weights(sample_weight: Table, n_pairs: int, name: str = "sample_weight") -> Array:
    """Return each pair's weight."""
    if sample_weight is None:
        return np.ones(n_pairs)
    column = as_column(sample_weight, n_pairs, name)
    if column.dtype == object:
        cells = np.where(_find_missing(column), np.nan, column).tolist()
        column = np.array([float(cell) if isinstance(cell, _NUMBER) else cell for cell in cells])
    if column.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, not values of type {column.dtype}.")
    weights = column.astype(np.float64)
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        raise ValueError(
            f"{name} is {weights[wrong.argmax()]} at row {wrong.argmax()}, but must be "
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
            f"{values[:3].tolist()}. Convert any text to numbers. For classes, use a classifier."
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


def as_counts(weights: Array) -> Array | None:
    """Whole weights count observations. None for any others."""
    return weights.astype(np.int64) if not (weights % 1).any() and weights.sum() <= 2**53 else None


def check_groups(groups: Table, n_rows: int, kept: Any = slice(None)) -> Indices | None:
    """Number the groups of the `kept` rows from 0. A row without a label is a group by itself."""
    if groups is None:
        return None
    ids = factorize_groups(
        as_column(groups, n_rows, "groups")[kept], "groups", keeps_minus_one=True
    )[1]
    ids[ids < 0] = ids.max() + 1 + np.arange(np.count_nonzero(ids < 0))
    if ids.max() == 0:
        raise ValueError("groups has only one label, but one group must be held out from another.")
    return ids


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
    if values.dtype == object and all(isinstance(value, _NUMBER) for value in values):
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
