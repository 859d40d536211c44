"""Rebuilds a model from its tree. Only `@saved` classes and pipelines can come of it."""

from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array
from sklearn.pipeline import Pipeline

from nearwise._base.estimator import Estimator
from nearwise._base.state import SAVED_CLASSES, require
from nearwise._index.index import Index
from nearwise._index.stored import MAPPED_FIELDS
from nearwise._storage.archive import Refusal
from nearwise._storage.migrations import Record, migrated
from nearwise._storage.text import UTF8, unpacked
from nearwise._storage.ticks import MARKER, read_ticks
from nearwise._typing import Array

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_MALFORMED = (TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class Contents(Protocol):
    """Those of a file, or of one that is about to be written."""

    model: Any
    format: int

    def take(self, name: str, *, may_map: bool = False) -> Array: ...


def check_fitted(model: Any) -> None:
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            check_fitted(step)
    elif model not in (None, "passthrough"):
        model._require_fitted()


def decode(archive: Contents) -> Any:
    try:
        model = _decode(archive.model, archive)
        require(isinstance(model, Estimator | Pipeline | Index), "it holds no model")
        if not isinstance(model, Index):
            check_fitted(model)
    except ValueError as error:
        raise Refusal(f"is damaged: {str(error).rstrip('.')}") from None
    except _MALFORMED:
        raise Refusal("is damaged: its header does not describe a model") from None
    return model


def _decode(node: Any, archive: Contents, may_map: bool = False) -> Any:
    if node is None or isinstance(node, bool | int | float | str):
        return node
    kind = node["type"]
    if kind == "array":
        array = archive.take(node["name"], may_map=may_map)
        return np.char.decode(array, *UTF8) if node.get("is_text") else array
    if kind in ("list", "tuple", "mapping", "objects"):
        items = [_decode(item, archive) for item in node["items"]]
        if "text" in node:
            text, lengths = (archive.take(node[part]) for part in ("text", "lengths"))
            items = list(unpacked(text, lengths, items))
        if kind == "objects":
            return np.fromiter(items, object, len(items)).reshape(node.get("shape", -1))
        return {"list": list, "tuple": tuple, "mapping": dict}[kind](items)

    if kind == "dict":
        return {name: _decode(part, archive, may_map) for name, part in node["state"].items()}
    state = _fields(node["state"], archive, MAPPED_FIELDS if kind == "Index" else ())
    if kind == "csr_array":
        return _sparse(**state)
    if kind in ("Generator", "RandomState"):
        return getattr(np.random, kind)(_bit_generator(state))
    parameters = _fields(node["parameters"], archive) if "parameters" in node else None
    model = _rebuild(migrated(Record(kind, parameters, state), archive.format))
    output = None if parameters is None else node["output"]
    require(output in (None, "default", "pandas", "polars"), "set_output's choice is unknown")
    return model if output is None else model.set_output(transform=output)


def _fields(
    nodes: dict[str, Any], archive: Contents, mapped: tuple[str, ...] = ()
) -> dict[str, Any]:
    return {name: _decode(node, archive, name in mapped) for name, node in nodes.items()}


def _sparse(data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
    matrix = csr_array((data, indices, indptr), tuple(shape.tolist()))
    # SciPy's own check passes over these when there are no entries.
    require((np.diff(matrix.indptr) >= 0).all(), "a sparse array's rows are out of order")
    matrix.check_format(full_check=True)
    return matrix


def _bit_generator(state: dict[str, Any]) -> Any:
    require(state["bit_generator"] in _BIT_GENERATORS, "random_state is of an unknown kind")
    # numpy would read wherever these positions point.
    is_inside = 0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4
    require(is_inside, "random_state is out of range")
    bits = getattr(np.random, state["bit_generator"])()
    bits.state = state
    return bits


def _rebuild(record: Record) -> Any:
    kind: Any = Pipeline if record.type == "Pipeline" else SAVED_CLASSES.get(record.type)
    require(kind is not None, f"{record.type!r} is not a class that can be loaded")
    is_estimator = issubclass(kind, Estimator | Pipeline)
    model = kind(**record.parameters) if is_estimator else kind.__new__(kind)
    if is_estimator and not record.state:
        return model

    stored, state, sizes = dict(record.state), {}, dict[str, int]()
    if stored.pop(MARKER, False) is True:
        read_ticks(model)
    for name, field in kind._state.items():
        if (saved_name := field.saved_as or name) in stored:
            value = stored.pop(saved_name)
            state[name] = _rebuild(value) if isinstance(value, Record) else value
            field.check(saved_name, state[name], sizes)
        else:
            require(not field.required, f"the {record.type} lacks {saved_name}")
    require(not stored, "it has attributes that do not belong")
    # A pipeline that begins with "passthrough" does not know its number of features.
    inner = state.get("learner_")
    if is_estimator and (isinstance(inner, str | None) or hasattr(inner, "n_features_in_")):
        require("n_features_in_" in state, f"the {record.type} lacks n_features_in_")

    (model._restore if kind is Index else vars(model).update)(state)
    for name, field in kind._state.items():
        if field.holds is not None and state.get(name) is not None:
            require(field.holds(model), f"{name} is out of range")
    return model
