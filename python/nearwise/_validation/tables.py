"""A table of mixed columns, each of which is read only when it is asked for."""

from collections import Counter
from typing import Any, Protocol

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_array

from nearwise._typing import Array, Table
from nearwise._validation.arrays import check_row_count
from nearwise._validation.cells import UnreadableColumn, read_array, read_frame_column
from nearwise._validation.column import Column
from nearwise._validation.frames import as_frame, column_names
from nearwise._validation.values import computed_if_masked


class Columns(Protocol):
    n_rows: int
    #: A frame's labels as text, or "x0", "x1" and so on.
    names: list[str]
    #: Whether the names are a frame's, and were text there.
    is_named: bool

    def column(self, at: int) -> Column: ...


def _as_grid(X: Table) -> Array:
    if issparse(X):
        raise TypeError("X is sparse, but a table of mixed columns must be dense. Use X.toarray().")
    X = computed_if_masked(X)
    if isinstance(X, list | tuple):
        # As objects, or one column of text would turn the others into text.
        X = np.array([list(row) if isinstance(row, np.ndarray) else row for row in X], object)
        if X.ndim == 1 and any(isinstance(row, list | tuple) for row in X):
            raise ValueError("X's rows differ in length. Give None for a missing cell.")
    grid = X if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    if grid.ndim != 2 or grid.shape[1] == 0:
        # For scikit-learn's messages, which its users know.
        check_array(grid, dtype=None, ensure_all_finite=False, input_name="X")
    return grid


class InputTable:
    """The `Columns` of a frame, an array or a list of rows. They may share its memory."""

    def __init__(self, X: Table) -> None:
        self._frame = as_frame(X)
        self._cells: Any = _as_grid(X) if self._frame is None else self._frame
        self.n_rows, n_columns = self._cells.shape
        check_row_count(self.n_rows, "X", min_rows=1)
        if n_columns == 0:
            raise ValueError("X has no columns.")
        labels = column_names(X) if self._frame is not None else None
        self.is_named = labels is not None and all(isinstance(label, str) for label in labels)
        self.names = list(map(str, labels)) if labels else default_names(n_columns)

    def column(self, at: int) -> Column:
        try:
            if self._frame is None:
                return read_array(self._cells[:, at])
            return read_frame_column(self._frame, at)
        except UnreadableColumn as fault:
            raise ValueError(f"X's column {self.names[at]!r} {fault}.") from None


def default_names(count: int) -> list[str]:
    return [f"x{at}" for at in range(count)]


def without_repeats(names: list[str]) -> list[str]:
    """Append an underscore to a name until it is new, since frames refuse repeated ones."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def find_columns(table: Columns, names: list[str]) -> list[int]:
    """Return the position of the column of each name."""
    if table.names == names:
        return list(range(len(names)))
    ours, theirs = Counter(names), Counter(table.names)
    if absent := [name for name in ours if name not in theirs]:
        listed = ", ".join(map(repr, absent[:5])) + (", ..." if len(absent) > 5 else "")
        raise ValueError(f"X lacks {len(absent)} of the columns seen in fit: {listed}.")
    if repeated := [name for name in ours if ours[name] + theirs[name] > 2]:
        raise ValueError(
            f"Several columns are named {repeated[0]!r}, so X's cannot be matched by name. Give "
            "them in the order of the fit."
        )
    places = {name: at for at, name in enumerate(table.names)}
    return [places[name] for name in names]
