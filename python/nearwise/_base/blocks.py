"""Work on a table a block of rows at a time, so that only the answer grows with its length."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearwise._base.frames import as_frame
from nearwise._base.memory import check_memory
from nearwise._base.warnings import once_each
from nearwise._typing import Array, Points, Table

#: BLAS rounds the rows that are left over from whole tiles differently. Its tiles divide this.
TILE = 64
#: The values in a block that goes through a whole estimator, and in one that should stay in cache.
LARGE_BLOCK, SMALL_BLOCK = 2**21, 2**18
#: Shorter blocks would not repay an estimator's checks, and longer ones gain nothing.
_MIN_ROWS, _MAX_ROWS = 256, 2**15
_first_row = ContextVar("first_row", default=0)


def tiled_blocks(n_rows: int, width: int, size: int = SMALL_BLOCK) -> list[slice]:
    """Blocks of whole tiles, of about `size` values. The last also takes the rows left over.

    So BLAS rounds each row as it would if they were one block.
    """
    step = max(size // max(width, 1) // TILE, 1) * TILE
    starts = range(0, max(n_rows - TILE + 1, min(n_rows, 1)), step)
    return [slice(*ends) for ends in pairwise([*starts, n_rows])]


def uneven_blocks(sizes: Array, size: int) -> list[slice]:
    """For rows of these sizes: blocks that pass `size` by less than their last row."""
    starts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // size, prepend=-1))
    return [slice(*ends) for ends in pairwise([*starts.tolist(), len(sizes)])]


@dataclass(frozen=True)
class LazyPoints:
    """Stands for an array whose rows are made only when they are indexed."""

    #: Takes a slice or row numbers.
    read: Callable[[Any], Points]
    shape: tuple[int, int]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Points:
        return self.read(rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        dtype = np.dtype(dtype or self.dtype)
        way_out = "Use fewer rows or columns."
        check_memory(f"A copy of the rows in {dtype}", self.shape, dtype.itemsize, way_out)
        points = np.empty(self.shape, dtype)
        for rows in tiled_blocks(*self.shape):
            points[rows] = self.read(rows)
        return points


def first_row() -> int:
    """The number, in the user's table, of the first row of the block that is being worked on."""
    return _first_row.get()


def cut_rows(X: Table, rows: Any) -> Table:
    """In X's own type."""
    return X.iloc[rows] if hasattr(type(X), "iloc") else X[rows]


def count_rows(X: Table) -> int:
    """0 for what cannot be cut into rows, which may yet suit a pipeline's first step."""
    # The series of polars and Arrow have `slice`.
    is_array = isinstance(X, np.ndarray | LazyPoints) or issparse(X) or hasattr(type(X), "iloc")
    if not is_array and (
        isinstance(X, list | tuple) or hasattr(type(X), "slice") or as_frame(X) is not None
    ):
        return len(X)
    shape = X.shape if is_array else ()
    # The length of a Dask frame is not known.
    return shape[0] if shape and isinstance(shape[0], int) else 0


def _blocks_of(X: Table, width: int) -> list[slice]:
    # To cut a sparse frame costs about as much as to read all of it.
    if (n_rows := count_rows(X)) <= _MIN_ROWS or hasattr(X, "sparse"):
        return []
    own = X.nnz // n_rows if issparse(X) else int(np.prod(getattr(X, "shape", ())[1:]))
    step = min(max(LARGE_BLOCK // max(width, own, 1), _MIN_ROWS), _MAX_ROWS)
    return tiled_blocks(n_rows, 1, step)


def for_blocks(visit: Callable[[slice, Table], None], X: Table, width: int) -> None:
    """Call `visit(rows, X[rows])` for each block of any table, checked or not.

    `width` is the most values that the work holds for a row. Errors number the rows as X does, and
    a warning is given once.
    """
    if len(blocks := _blocks_of(X, width)) < 2:
        return visit(slice(0, None), X)
    X, outer = X.tocsr() if issparse(X) else X, _first_row.get()
    with once_each():
        for rows in blocks:
            token = _first_row.set(outer + rows.start)
            try:
                visit(rows, cut_rows(X, rows))
            finally:
                _first_row.reset(token)


def in_blocks(answer: Callable[[Table], Any], X: Table, width: int) -> Any:
    """`answer(X)`, by `for_blocks`. It is an array with a row for each of X's, or several."""
    whole: Any = None

    def visit(rows: slice, block: Table) -> None:
        nonlocal whole
        found = answer(block)
        if rows.stop is None:
            whole = found
            return
        parts = found if isinstance(found, tuple) else (found,)
        if whole is None:
            shape = count_rows(X), sum(part[:1].size for part in parts)
            bytes_each = max(part.itemsize for part in parts)
            check_memory("The result", shape, bytes_each, "Ask about fewer rows at a time.")
            arrays = tuple(np.empty((shape[0], *part.shape[1:]), part.dtype) for part in parts)
            whole = arrays if parts is found else arrays[0]
        for array, part in zip(whole if parts is found else (whole,), parts, strict=True):
            array[rows] = part

    for_blocks(visit, X, width)
    return whole
