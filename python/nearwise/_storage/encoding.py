"""Turns a model into a tree that JSON can hold, and arrays named by their place in it."""

from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from nearwise._base.estimator import Estimator
from nearwise._base.state import SAVED_CLASSES
from nearwise._base.warnings import warn
from nearwise._storage.essentials import essentials
from nearwise._storage.text import UTF8, packed
from nearwise._storage.ticks import MARKER, reads_ticks
from nearwise._typing import Array


def _join(path: str, name: object) -> str:
    return f"{path}/{name}" if path else str(name)


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def encode(self, value: Any, path: str) -> Any:
        kind = type(value)
        if isinstance(value, np.generic) and value.dtype.kind in "biuU":
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.floating | Fraction):
            return float(value)
        if isinstance(value, np.ndarray) or issparse(value):
            return self._array(value, path)
        if kind is tuple:
            return {"type": "tuple", "items": self._items(value, path)}
        if kind is list:
            return {"type": "list", **self._sequence(value, path)}
        if kind is dict and all(isinstance(key, str) for key in value):
            return {"type": "dict", "state": self._fields(value, path)}
        if isinstance(value, Mapping):
            # JSON would turn keys such as a class's label into text.
            return {"type": "mapping", "items": self._items(value.items(), path)}
        if isinstance(value, np.dtype) or (
            isinstance(value, type) and issubclass(value, float | np.floating)
        ):
            return np.dtype(value).name
        if kind is np.random.Generator:
            return {"type": "Generator", "state": self._fields(value.bit_generator.state, path)}
        if kind is np.random.RandomState:
            return {"type": "RandomState", "state": self._fields(value.get_state(False), path)}
        if kind is Pipeline or kind in SAVED_CLASSES.values():
            return self._object(value, path)
        raise TypeError(
            f"Cannot save the {kind.__name__}{path and f' at {path}'}: without pickle, only plain "
            "values, Index and nearwise's estimators, other than nearwise.metric_learn's, can be. "
            "Use joblib.dump for this."
        )

    def _fields(self, values: Any, path: str) -> dict[str, Any]:
        return {name: self.encode(value, _join(path, name)) for name, value in values.items()}

    def _items(self, values: Any, path: str) -> list[Any]:
        return list(self._fields(dict(enumerate(values)), path).values())

    def _sequence(self, values: list[Any], path: str) -> dict[str, Any]:
        """Its texts go in two arrays, since there may be one for each row."""
        others = {at: value for at, value in enumerate(values) if not isinstance(value, str)}
        node: dict[str, Any] = {"items": list(self._fields(others, path).values())}
        if len(others) < len(values):
            for part, array in zip(("text", "lengths"), packed(values), strict=True):
                node[part] = self._array(array, _join(path, part))["name"]
        return node

    def _array(self, array: Any, path: str) -> dict[str, Any]:
        if issparse(array):
            rows = csr_array(array)
            parts = {name: getattr(rows, name) for name in ("data", "indices", "indptr")}
            state = self._fields({**parts, "shape": np.array(rows.shape)}, path)
            return {"type": "csr_array", "state": state}
        if array.dtype.hasobject:
            node = {"type": "objects", **self._sequence(array.ravel().tolist(), path)}
            return node if array.ndim == 1 else node | {"shape": list(array.shape)}
        if array.dtype.kind == "U":
            return self._array(np.char.encode(array, *UTF8), path) | {"is_text": True}
        self.arrays[path] = np.asarray(array)
        return {"type": "array", "name": path}

    def _object(self, value: Any, path: str) -> dict[str, Any]:
        node: dict[str, Any] = {"type": getattr(value, "_saved_name", "Pipeline")}
        if isinstance(value, Estimator | Pipeline):
            node["parameters"] = self._fields(_parameters(value), _join(path, "parameters"))
            # scikit-learn has no public way to read what set_output was told.
            node["output"] = getattr(value, "_sklearn_output_config", {}).get("transform")
        return node | {"state": self._fields(_state(value), path)}


def _parameters(model: Any) -> dict[str, Any]:
    parameters: dict[str, Any] = model.get_params(deep=False)
    if parameters.get("callback") is not None:
        warn("A callback cannot be saved, so the loaded model will have none.")
        parameters["callback"] = None
    if isinstance(listed := parameters.get("categorical"), Collection) and not isinstance(
        listed, str
    ):
        parameters["categorical"] = list(listed)
    if isinstance(model, Pipeline):
        return parameters
    return {name: _argument(value) for name, value in parameters.items()}


def _argument(value: Any) -> Any:
    if isinstance(value, Estimator | Pipeline):
        # A fit starts from a clone, so what the given one had learned, from other rows, is unused.
        return clone(value)
    is_table = hasattr(value, "__array__") and not isinstance(value, np.generic | np.ndarray | type)
    return np.asarray(value) if is_table else value


def _state(value: Any) -> dict[str, Any]:
    """The declared fields, under their saved names."""
    is_unfitted = isinstance(value, Estimator) and not value.__sklearn_is_fitted__()
    if is_unfitted or isinstance(value, Pipeline):
        return {}
    values = essentials(value)
    state = {f.saved_as or name: values[name] for name, f in value._state.items() if name in values}
    return state | {MARKER: True} if reads_ticks(value) else state
