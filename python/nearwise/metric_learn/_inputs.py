"""Reading points and tuples of them, given as they are or by ids, and their labels."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse

from nearwise._base.arrays import check_points, check_row_count, check_values, row_blocks
from nearwise._base.frames import unpack_vectors
from nearwise._base.labels import as_column
from nearwise._base.values import as_array, refuse_masked
from nearwise._linalg.points import dense
from nearwise._typing import Array, Points, Table
from nearwise.metric_learn.exceptions import PreprocessorError

#: From a vector of ids to their points, or None if there is no preprocessor.
Lookup: TypeAlias = Callable[[Array], Table] | None


class _RowsOf:
    """A class, where a closure could not be pickled."""

    def __init__(self, table: Table) -> None:
        refuse_masked(table, "preprocessor")
        table = unpack_vectors(table, "preprocessor")
        self.table = csr_array(table) if issparse(table) else as_array(table)

    def __call__(self, ids: Array) -> Array:
        return dense(self.table[ids])


def _with_shape(values: Table) -> Table:
    """An object that has only `__array__` may refuse numpy's other functions, such as `ndim`."""
    is_bare = hasattr(values, "__array__") and not hasattr(values, "shape")
    return np.asarray(values) if is_bare else values


def check_preprocessor(preprocessor: Any) -> Lookup:
    if preprocessor is None or callable(preprocessor):
        return preprocessor  # type: ignore[no-any-return]
    if np.ndim(_with_shape(preprocessor)) == 0:
        raise ValueError(
            f"preprocessor must be a table of points, a function or None, not {preprocessor!r}."
        )
    return _RowsOf(preprocessor)


def _look_up(lookup: Callable[[Array], Table], ids: Array) -> Table:
    try:
        return _with_shape(lookup(ids))
    except Exception as error:
        raise PreprocessorError(f"The preprocessor raised {error!r}.") from error


def _wrong_shape(name: str, shape: Any, expected: str, lookup: Lookup) -> ValueError:
    ids = "Ids need a preprocessor." if lookup is None else "Ids have no axis of features."
    return ValueError(
        f"{name} must have shape ({expected}, n_features), not {shape}. Reshape your data. {ids}"
    )


def read_points(X: Table, lookup: Lookup, min_rows: int = 1, sparse: bool = False) -> Points:
    shape = np.shape(X := _with_shape(unpack_vectors(X)))
    if lookup is not None and len(shape) == 1:
        shape = np.shape(X := _look_up(lookup, np.asarray(X)))
    if len(shape) != 2:
        raise _wrong_shape("X", shape, "n_samples", lookup)
    return check_points(X, min_rows=min_rows, sparse=sparse, lazy=sparse)


class Tuples:
    """Pairs, triplets or quadruplets, whose points are looked up and checked as they are read."""

    def __init__(self, tuples: Table, size: int, lookup: Lookup) -> None:
        self._name = name = {2: "pairs", 3: "triplets", 4: "quadruplets"}[size]
        if issparse(tuples):
            raise TypeError(f"{name} is sparse, but must be a dense array of points or ids.")
        refuse_masked(tuples, name, depth=2)
        self._given = given = as_array(tuples)
        self._lookup = lookup if given.ndim == 2 else None
        if (self._lookup is None and given.ndim != 3) or given.shape[1] != size:
            raise _wrong_shape(name, given.shape, f"n_{name}, {size}", lookup)
        check_row_count(len(given), name, min_rows=1)

    def __len__(self) -> int:
        return len(self._given)

    def sides(self, rows: slice = slice(0, None)) -> list[Array]:
        """Return the tuples' first points, their second points and so on, in float64."""
        given, sides = self._given[rows], []
        for at, side in enumerate(given.swapaxes(0, 1)):
            name = f"{self._name}[:, {at}]"
            found = side if self._lookup is None else _look_up(self._lookup, side)
            sides.append(check_points(found, name, scan=False).astype(np.float64, copy=False))
            check_values(sides[-1], name, rows.start)
        if any(side.shape != (len(given), sides[0].shape[1]) for side in sides):
            raise ValueError("The preprocessor must give one point for each id, all of one length.")
        return sides

    def blocks(self, n_features: int) -> Iterator[list[Array]]:
        """The `sides` of a few megabytes of the tuples at a time."""
        return map(self.sides, row_blocks(len(self), self._given.shape[1] * n_features))


def read_signs(y: Table, n_pairs: int) -> Array:
    """Return whether each pair is similar."""
    signs = as_column(y, n_pairs)
    if not np.isin(signs, (-1, 1)).all():
        raise ValueError("y must be +1 for a similar pair, and -1 for a dissimilar one.")
    return np.asarray(signs == 1)


def read_partial_labels(y: Table, n_rows: int | None, name: str = "y") -> Array:
    """Return whole numbers, of which a negative one is an unknown class."""
    values = as_column(y, n_rows, name)
    if values.dtype.kind in "biu":
        return values.astype(np.int64)
    message = f"{name} must hold whole numbers, with -1 for unknown. LabelEncoder gives them."
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(message) from None
    if not ((numbers == numbers.round()) & (abs(numbers) < 2**53)).all():
        raise ValueError(message)
    return numbers.astype(np.int64)
