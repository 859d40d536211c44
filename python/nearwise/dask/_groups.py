"""Numbers the groups of a y that is in blocks, without bringing it into this process."""

from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from nearwise._base.arrays import check_same_length
from nearwise._base.labels import as_column, factorize_groups, outline, settle_minus_one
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


def _count(y: Array, is_class: bool) -> tuple[Array, Array]:
    """A block's ids, and how many rows each has. `is_class` says whether −1 is one."""
    ids, codes = factorize_groups(y, "y", keeps_minus_one=is_class)
    return ids, np.bincount(codes + 1)[1:].astype(np.int32)


def _renumber(y: Array, spanning: Array, numbers: Array, n_spanning: int, is_class: bool) -> Array:
    """The block's `spanning` groups get the given numbers, and its others come after all those."""
    ids, codes = factorize_groups(y, "y", keeps_minus_one=is_class)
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

    labels = set().union(*dask.compute(*(task(outline, block) for block in column.blocks)))
    is_class = settle_minus_one(labels, "y")
    counted = dask.compute(*(task(_count, block, is_class=is_class) for block in column.blocks))
    ids, counts = zip(*counted, strict=True)
    codes = factorize_groups(np.concatenate(ids), "y", keeps_minus_one=True)[1]
    sizes = np.bincount(codes, np.concatenate(counts)).astype(np.int64)
    spans = check_spanning(codes, X.n_columns)
    numbers, blocks = np.cumsum(spans) - 1, []
    by_block = np.split(codes, np.cumsum([len(each) for each in ids[:-1]], dtype=np.intp))
    for block, own in zip(column.blocks, by_block, strict=True):
        spanning = np.flatnonzero(spans[own])
        fixed = {"spanning": spanning, "numbers": numbers[own[spanning]], "n_spanning": spans.sum()}
        blocks.append(task(_renumber, block, is_class=is_class, **fixed))
    return Groups(replace(column, blocks=blocks), sizes[spans], labels)
