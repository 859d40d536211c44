"""Reading points and tuples of them, given as they are or by ids, and their labels."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse

from nearwise._base.arrays import check_points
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
        self.table = csr_array(table) if issparse(table) else as_array(table)

    def __call__(self, ids: Array) -> Array:
        return dense(self.table[ids])


def check_preprocessor(preprocessor: Any) -> Lookup:
    if preprocessor is None or callable(preprocessor):
        return preprocessor  # type: ignore[no-any-return]
    if np.ndim(preprocessor) == 0:
        raise ValueError(
            f"preprocessor must be a table of points, a function or None, not {preprocessor!r}."
        )
    return _RowsOf(preprocessor)


def _look_up(lookup: Callable[[Array], Table], ids: Array) -> Table:
    try:
        return lookup(ids)
    except Exception as error:
        raise PreprocessorError(f"The preprocessor raised {error!r}.") from error


def _wrong_shape(name: str, shape: Any, expected: str, lookup: Lookup) -> ValueError:
    ids = "Ids need a preprocessor." if lookup is None else "Ids have no axis of features."
    return ValueError(f"{name} must have shape ({expected}, n_features), not {shape}. {ids}")


def read_points(X: Table, lookup: Lookup, min_rows: int = 1, sparse: bool = False) -> Points:
    if lookup is not None and np.ndim(X) == 1:
        X = _look_up(lookup, np.asarray(X))
    if np.ndim(X) != 2:
        raise _wrong_shape("X", np.shape(X), "n_samples", lookup)
    return check_points(X, min_rows=min_rows, sparse=sparse)


def read_tuples(tuples: Table, size: int, lookup: Lookup) -> list[Array]:
    """Return the tuples' first points, their second points and so on, in float64."""
    name = {2: "pairs", 3: "triplets", 4: "quadruplets"}[size]
    refuse_masked(tuples, name, depth=2)
    stacked = as_array(tuples)
    are_ids = lookup is not None and stacked.ndim == 2
    if not (are_ids or stacked.ndim == 3) or stacked.shape[1] != size:
        raise _wrong_shape(name, stacked.shape, f"n_{name}, {size}", lookup)
    sides = list(stacked.swapaxes(0, 1))
    if lookup is not None and are_ids:
        sides = [_look_up(lookup, ids) for ids in sides]
    points = [check_points(side, f"{name}[:, {at}]") for at, side in enumerate(sides)]
    if any(side.shape != (len(stacked), points[0].shape[1]) for side in points):
        raise ValueError("The preprocessor must give one point for each id, all of one length.")
    return [side.astype(np.float64, copy=False) for side in points]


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
