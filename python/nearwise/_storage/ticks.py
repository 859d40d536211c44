"""A model of format 1 reads dates and durations as ticks of whatever unit they come in.

Later ones read microseconds. `load` replaces, on that one object, the methods that read rows, and
they stay replaced until it is fitted afresh. A warm start goes on from the old map, in its unit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_array

from nearwise._base.arrays import check_points
from nearwise._base.frames import as_frame
from nearwise._base.values import holds_times
from nearwise._index.index import Index
from nearwise._index.metrics import is_plain
from nearwise._linalg.points import dense
from nearwise._typing import Points, Table

#: The entry that marks such a model in a file.
MARKER = "_raw_times"


def read_ticks(model: Any) -> None:
    """Partial functions, since a pickle or a deep copy of the model must keep them."""
    if isinstance(model, Index):
        vars(model)["_check"] = partial(_index_rows, model)
        return
    vars(model)["_check_features"] = partial(_estimator_rows, model)
    if hasattr(model, "get_metric"):
        vars(model)["get_metric"] = partial(_get_metric, model)


def reads_ticks(model: Any) -> bool:
    return bool({"_check", "_check_features"} & set(vars(model)))


def reader_for_fit(model: Any) -> Callable[..., Points]:
    """What a fit of the model is to use for `check_points`."""
    if not getattr(model, "warm_start", False):
        for name in "_check_features", "get_metric":
            vars(model).pop(name, None)
    return _check_ticks if reads_ticks(model) else check_points


def _has_times(X: Table) -> bool:
    if (frame := as_frame(X)) is None:
        return not issparse(X) and holds_times(np.asarray(X))
    others = (name for name, kind in frame.schema.items() if not kind.is_numeric())
    return any(holds_times(frame.get_column(name).to_numpy()) for name in others)


def _check_ticks(X: Table, name: str = "X", **options: Any) -> Points:
    if _has_times(X):
        check_points(X, name, min_rows=0)  # refuses NaT, which would become a number
        X = check_array(X, dtype=np.float64, ensure_min_samples=0)
    return check_points(X, name, **options)


def _estimator_rows(
    model: Any, X: Table, name: str = "X", *, reset: bool, **options: Any
) -> Points:
    rows = type(model)._check_features(model, X, name, reset=reset, **options)
    read = reader_for_fit(model) if reset else _check_ticks
    return read(X, name, **options) if _has_times(X) else rows


def _index_rows(index: Index, X: Table, name: str) -> Points:
    rows = Index._check(index, X, name)
    return _check_ticks(X, name, min_rows=0) if is_plain(index._metric) and _has_times(X) else rows


def _get_metric(model: Any) -> Callable[..., float]:
    return partial(_distance, type(model).get_metric(model))


def _distance(metric: Callable[..., float], u: Table, v: Table, squared: bool = False) -> float:
    return metric(*(np.asanyarray(dense(x), float) for x in (u, v)), squared)
