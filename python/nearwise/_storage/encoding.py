"""Turns a model into a tree that JSON can hold, and arrays named by their place in it."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.pipeline import Pipeline

from nearwise._neighbors.index import Index
from nearwise._storage.schema import ESTIMATORS, FEATURES, RECORDS, record_state
from nearwise._typing import Array
from nearwise._validation.arrays import warn


def _join(path: str, name: object) -> str:
    return f"{path}/{name}" if path else str(name)


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def encode(self, value: Any, path: str) -> Any:
        kind = type(value)
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) or issparse(value):
            return self._array(value, path)
        if kind in (list, tuple):
            return {"type": kind.__name__, "items": self._items(value, path)}
        if kind is dict:
            return {"type": "dict", "state": self._fields(value, path)}
        if isinstance(value, np.dtype) or (
            isinstance(value, type) and issubclass(value, float | np.floating)
        ):
            return np.dtype(value).name
        if kind is np.random.Generator:
            return {"type": "Generator", "state": self._fields(value.bit_generator.state, path)}
        if kind is np.random.RandomState:
            return {"type": "RandomState", "state": self._fields(value.get_state(False), path)}
        if kind is Index:
            return {"type": "Index", "state": self._fields(value._state(), path)}
        if kind in RECORDS.values():
            return {"type": kind.__name__, "state": self._fields(record_state(value), path)}
        if kind in ESTIMATORS.values():
            return self._estimator(value, path)
        raise TypeError(
            f"Cannot save the {kind.__name__} at {path or 'the top'}: without pickle, only "
            "nearwise's own estimators, Index and plain values can be. Use joblib.dump for this."
        )

    def _fields(self, values: Any, path: str) -> dict[str, Any]:
        return {name: self.encode(value, _join(path, name)) for name, value in values.items()}

    def _items(self, values: Any, path: str) -> list[Any]:
        return list(self._fields(dict(enumerate(values)), path).values())

    def _array(self, array: Any, path: str) -> dict[str, Any]:
        if issparse(array):
            rows = csr_array(array)
            parts = {name: getattr(rows, name) for name in ("data", "indices", "indptr")}
            state = self._fields({**parts, "shape": np.array(rows.shape)}, path)
            return {"type": "csr_array", "state": state}
        if array.dtype.hasobject:
            return {"type": "objects", "items": self._items(array.tolist(), path)}
        self.arrays[path] = np.asarray(array)
        return {"type": "array", "name": path}

    def _estimator(self, model: Any, path: str) -> dict[str, Any]:
        parameters = model.get_params(deep=False)
        if parameters.get("callback") is not None:
            warn("A callback cannot be saved, so the loaded model will have none.")
            parameters["callback"] = None
        if hasattr(parameters.get("init"), "columns"):
            parameters["init"] = np.asarray(parameters["init"])
        is_fitted = not isinstance(model, Pipeline) and model.__sklearn_is_fitted__()
        names = (*FEATURES, *model._fitted) if is_fitted else ()
        return {
            "type": type(model).__name__,
            "parameters": self._fields(parameters, _join(path, "parameters")),
            "state": self._fields({n: getattr(model, n) for n in names if hasattr(model, n)}, path),
            # scikit-learn has no public way to read what set_output was told.
            "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
        }
