"""Checks of numeric targets, and of the weights of rows."""

import numpy as np

from nearwise._typing import Array, Table
from nearwise._validation.arrays import MAX_VALUE
from nearwise._validation.labels import as_column, check_weights
from nearwise._validation.values import is_missing


def check_amounts(y: Table, n_rows: int | None) -> Array:
    """Return a regression's targets in float64. Whole numbers are amounts like any others."""
    values = as_column(y, n_rows)
    if values.dtype == object:
        values = np.array([np.nan if is_missing(value) else value for value in values], object)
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
