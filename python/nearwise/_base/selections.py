"""Checks of the arguments that pick rows out: masks, row numbers and thresholds."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearwise._base.arrays import check_integers
from nearwise._base.values import refuse_masked
from nearwise._typing import Array, Table


def check_mask(mask: Table, n_rows: int) -> Array | None:
    """Rows past its end are left out, since they may have been added after it was made."""
    if mask is None:
        return None
    refuse_masked(mask, "mask")
    flags = np.asarray(mask)
    if flags.dtype != bool and flags.size > 0:
        raise TypeError(
            f"mask must be True or False for each row, not of type {flags.dtype}. For a list of "
            "rows, pass np.isin(np.arange(len(index)), rows)."
        )
    if flags.ndim != 1 or len(flags) > n_rows:
        raise ValueError(
            f"mask has shape {flags.shape}, but needs ({n_rows},) or less: one value for each row "
            "of the index, counting those removed."
        )
    whole = np.zeros(n_rows, bool)
    whole[: len(flags)] = flags
    return whole


def check_row_numbers(rows: Table, n_rows: int, name: str = "rows") -> Array:
    """Return them as a vector, whatever shape they came in."""
    numbers = check_integers(
        list(rows) if isinstance(rows, set | frozenset) else rows, name
    ).ravel()
    if (is_outside := (numbers < 0) | (numbers >= n_rows)).any():
        raise ValueError(
            f"{name} holds {numbers[is_outside][0]}, but a row number must be at least 0 and below "
            f"{n_rows}."
        )
    return numbers


def check_thresholds(threshold: Table, n_queries: int, dtype: Any) -> Array:
    """Return one for each query. They are rounded as the similarities are, but held in float64."""
    refuse_masked(threshold, "threshold")
    values = np.asarray(threshold)
    if values.dtype.kind not in "iuf":
        raise TypeError(f"threshold must be a number, or one for each query, not {threshold!r}.")
    if values.shape not in ((), (n_queries,)):
        raise ValueError(f"threshold has shape {values.shape}, but there are {n_queries} queries.")
    if np.isnan(values).any():
        raise ValueError("threshold is NaN, which no similarity can be compared with.")
    largest = float(np.finfo(dtype).max)
    rounded = values.astype(np.float64).clip(-largest, largest).astype(dtype)
    return np.broadcast_to(rounded.astype(np.float64), n_queries)


def check_row_pairs(
    pairs: Table,
    n_first: int,
    n_second: int,
    name: str,
    sides: tuple[str, str] = ("queries", "items"),
    min_pairs: int = 1,
) -> tuple[Array, Array]:
    """Return the two columns of a list of pairs of row numbers."""
    wanted = f"{name} must have shape (n_pairs, 2): a row of {sides[0]} and a row of {sides[1]}"
    if issparse(pairs):
        raise TypeError(f"{wanted}. For a matrix, pass np.column_stack({name}.nonzero()).")
    if isinstance(pairs, list | tuple) and len(set(map(np.size, pairs))) > 1:
        raise ValueError(f"{wanted}. It cannot be a list of items for each query.")
    numbers = check_integers(pairs, name)
    numbers = numbers.reshape(0, 2) if numbers.size == 0 else numbers
    if numbers.ndim != 2 or numbers.shape[1] != 2:
        raise ValueError(f"{wanted}. It has shape {numbers.shape}.")
    if len(numbers) < min_pairs:
        raise ValueError(f"{wanted}, at least one. It has none.")
    return (
        check_row_numbers(numbers[:, 0], n_first, f"{name}'s column of {sides[0]}"),
        check_row_numbers(numbers[:, 1], n_second, f"{name}'s column of {sides[1]}"),
    )
