"""Numbers the groups of a y that is in blocks, without bringing it into this process."""

from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from nearwise._base.arrays import check_same_length
from nearwise._base.labels import (
    as_column,
    count_missing,
    encode_labels,
    factorize_groups,
    warn_of_signs,
)
from nearwise._data.supervision import Groups
from nearwise._typing import Array
from nearwise.dask._rows import DaskRows
from nearwise.dask._tasks import task

#: A task carries a mean for each group that spans chunks, and those may take this many bytes.
_MAX_CARRIED_BYTES = 2**28


def check_spanning(codes: Array, n_features: int) -> Array:
    """From all the blocks' distinct codes, return which groups span blocks. Refuse too many."""
    spans: Array = np.bincount(codes) > 1
    if 8 * spans.sum() * n_features > _MAX_CARRIED_BYTES:
        raise ValueError(
            f"{spans.sum():,} values of y have rows in more than one chunk, and the limit for "
            f"{n_features} features is {_MAX_CARRIED_BYTES // (8 * n_features):,}. Sort the rows "
            "by y, so that few span chunks."
        )
    return spans


def _count(y: Array) -> tuple[Array, Array, int]:
    """A block's ids, how many rows each has, and how many rows have None or NaN."""
    ids, codes = factorize_groups(y, "y")
    return ids, np.bincount(codes + 1)[1:].astype(np.int32), count_missing(y)


def _renumber(y: Array, spanning: Array, numbers: Array, n_spanning: int) -> Array:
    """The block's `spanning` groups get the given numbers, and its others come after all those."""
    ids, codes = factorize_groups(y, "y")
    table = np.append(n_spanning + np.arange(len(ids)), -1)  # the last serves the code −1
    table[spanning] = numbers
    return np.asarray(table[codes], np.int32)


def check_groups(y: Any, X: DaskRows) -> Groups:
    n_rows = X.shape[0]
    if not isinstance(y, da.Array):
        y = da.from_array(as_column(y, n_rows), (tuple(np.diff(X.bounds).tolist()),), name=False)
    if y.ndim != 1:
        raise ValueError(f"y should be a 1d array, one value a row, not shape {y.shape}.")
    column = DaskRows.of(y, X.engine)
    check_same_length("X", n_rows, "y", column.shape[0])
    column = column.recut(X.bounds)

    counted = dask.compute(*(task(_count, block) for block in column.blocks))
    ids, counts, missing = zip(*counted, strict=True)
    names, codes = encode_labels(np.concatenate(ids), None)
    sizes = np.bincount(codes, np.concatenate(counts)).astype(np.int64)
    if sizes.sum() < n_rows and not any(missing):
        warn_of_signs(names, "y")
    spans = check_spanning(codes, X.n_columns)
    numbers, blocks = np.cumsum(spans) - 1, []
    by_block = np.split(codes, np.cumsum([len(each) for each in ids[:-1]], dtype=np.intp))
    for block, own in zip(column.blocks, by_block, strict=True):
        spanning = np.flatnonzero(spans[own])
        fixed = {"spanning": spanning, "numbers": numbers[own[spanning]], "n_spanning": spans.sum()}
        blocks.append(task(_renumber, block, **fixed))
    return Groups(replace(column, blocks=blocks), sizes[spans])
