"""Checks of numeric targets, and of the weights of rows."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from nearwise._typing import Array, Indices, Table
from nearwise._validation.arrays import MAX_VALUE, quietly, warn
from nearwise._validation.labels import as_column, check_weights
from nearwise._validation.parameters import check_choice, check_real
from nearwise._validation.values import is_missing

#: With more whole numbers than this, only an unbroken run of them looks like classes.
_MANY_VALUES = 20


def check_amounts(y: Table, n_rows: int | None) -> Array:
    """Return a regression's targets in float64. Whole numbers are amounts like any others."""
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
        amounts = values.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            f"Unknown label type: y must hold numbers to regress on, but starts with "
            f"{values[:3].tolist()}. For classes, use a classifier."
        ) from None
    if (wrong := ~(np.abs(amounts) <= MAX_VALUE)).any():
        value = amounts[wrong.argmax()]
        kind = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
        raise ValueError(
            f"y contains {kind} at row {wrong.argmax()}, but every row needs a target of at most "
            f"{MAX_VALUE:g} in size. Drop such rows."
        )
    return amounts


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
    """Whether y holds classes or amounts. Whole numbers could be either."""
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
