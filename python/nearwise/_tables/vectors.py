"""A table's columns of vectors, as a column of numbers for each coordinate.

"v[0]" takes the place of "v", and the others come last, so that no column changes its position.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nearwise._base.frames import (
    as_frame,
    column_names,
    unpack_vectors,
    vector_columns,
    with_blocks,
)
from nearwise._base.values import is_missing
from nearwise._base.vector_columns import (
    UnevenVectors,
    coordinate_names,
    holds_vectors,
    read_vectors,
)
from nearwise._tables.table import are_records, as_table
from nearwise._typing import Array, Table


def _columns(X: Table) -> dict[int, Any]:
    if not are_records(X):
        return vector_columns(X)
    columns = (np.fromiter((record[key] for record in X), object) for key in X[0])
    return {at: column for at, column in enumerate(columns) if holds_vectors(column)}


def _with_blocks(X: Table, blocks: dict[int, Array]) -> Table:
    if not blocks:
        return X
    if not are_records(X):
        return with_blocks(X, blocks, keeps_positions=True)
    keys, records = list(X[0]), [dict(record) for record in X]
    names = {at: coordinate_names(keys[at], block.shape[1]) for at, block in blocks.items()}
    order = [names[at][0] if at in blocks else key for at, key in enumerate(keys)]
    for at, block in blocks.items():
        order += names[at][1:]
        for record, row in zip(records, block.tolist(), strict=True):
            record.update(zip(names[at], row, strict=True))
    return [{key: record[key] for key in order} for record in records]


def unpacked(X: Table) -> Table:
    """`as_table`, for a fit. Lists of different lengths are left for the encoder to refuse."""
    if holds_vectors(X := as_table(X)):
        return unpack_vectors(X)
    blocks = {}
    for at, column in _columns(X).items():
        with suppress(UnevenVectors):
            blocks[at] = read_vectors(column, "")
    return _with_blocks(X, blocks)


def unpacked_as_fitted(X: Table, fitted_names: Sequence[str]) -> Table:
    """`as_table`, for a later table. Only the columns that had vectors in the fit are looked at."""
    if holds_vectors(X := as_table(X)):
        return unpack_vectors(X)
    if not any(name.endswith("[0]") for name in fitted_names):
        return X
    widths = Counter(
        found[1] for name in fitted_names if (found := re.fullmatch(r"(.*)\[\d+]", name))
    )
    names = list(map(str, X[0] if are_records(X) else column_names(X) or ()))
    columns, blocks = _columns(X), {}
    for at, name in enumerate(names):
        if name in widths and name not in fitted_names:
            blocks[at] = _as_fitted(X, at, columns.get(at), f"X's column {name!r}", widths[name])
    return _with_blocks(X, blocks)


def _as_fitted(X: Table, at: int, column: Any, name: str, width: int) -> Array:
    frame: Any = as_frame(X)
    if are_records(X):
        key = list(X[0])[at]
        is_empty = column is None and all(is_missing(record[key]) for record in X)
    else:
        is_empty = frame[:, at].null_count() == len(frame)
    if is_empty:
        return np.full((len(X), width), np.nan)
    if column is None:
        raise ValueError(f"{name} held vectors of {width} numbers in the fit, and now does not.")
    if (block := read_vectors(column, name)).shape[1] != width:
        raise ValueError(
            f"{name} has vectors of {block.shape[1]} numbers, but those of the fit had {width}. "
            "Embeddings must come from one model."
        )
    return block
