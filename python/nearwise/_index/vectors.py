"""Telling one query, given as a vector, from a table of queries."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearwise._base.values import computed_if_masked
from nearwise._index.metrics import is_plain, steps_of
from nearwise._typing import Table


def as_one_row(Q: Table, metric: Any) -> Table:
    """A vector of numbers as a table of one row. None for anything else, such as texts."""
    if isinstance(Q, list | tuple):
        is_vector = len(Q) > 0 and isinstance(Q[0], Real | np.bool_)
        return [Q] if is_vector and _takes_tables(metric) else None
    if len(getattr(Q, "shape", ())) != 1 or not _takes_tables(metric):
        return None
    if type(Q) is np.ndarray:
        return Q[None] if Q.dtype.kind in "biuf" else None
    if issparse(Q):
        return Q.reshape(1, -1).tocsr()
    if (values := np.asanyarray(computed_if_masked(Q))).dtype.kind not in "biuf" or values.ndim > 1:
        return None
    # A row of a pandas frame has the columns' names, which must be checked.
    is_named = hasattr(type(Q), "iloc") and list(Q.index) != list(range(len(Q)))
    return Q.to_frame().T if is_named else values[None]


def _takes_tables(metric: Any) -> bool:
    """A pipeline that was fitted on a vector takes each value of one as a query."""
    if is_plain(metric):
        return True
    first, *rest = steps_of(metric)
    return not rest or hasattr(first, "n_features_in_")
