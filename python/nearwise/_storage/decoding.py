"""Rebuilds a model from its tree. Only the classes in the schema can come of it."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearwise._neighbors.index import Index
from nearwise._neighbors.metric import Metric
from nearwise._storage.archive import Archive, Refusal
from nearwise._storage.schema import (
    ESTIMATORS,
    FEATURES,
    RECORDS,
    check_fitted,
    check_state,
    require,
)

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_MALFORMED = (TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def decode(archive: Archive) -> Any:
    try:
        model = _decode(archive.model, archive)
        if not isinstance(model, Index):
            require(type(model) in ESTIMATORS.values(), "it holds no model")
            check_fitted(model)
    except ValueError as error:
        raise Refusal(f"is damaged: {str(error).rstrip('.')}") from None
    except _MALFORMED:
        raise Refusal("is damaged: its header does not describe a model") from None
    return model


def _decode(node: Any, archive: Archive) -> Any:
    if node is None or isinstance(node, bool | int | float | str):
        return node
    kind = node["type"]
    if kind == "array":
        return archive.take(node["name"])
    if kind in ("list", "tuple", "objects"):
        items = [_decode(item, archive) for item in node["items"]]
        if kind == "objects":
            return np.fromiter(items, object, len(items))
        return items if kind == "list" else tuple(items)

    state = _fields(node["state"], archive)
    if kind == "dict":
        return state
    if kind == "csr_array":
        return _sparse(**state)
    if kind in ("Generator", "RandomState"):
        return getattr(np.random, kind)(_bit_generator(state))
    if kind == "Index":
        return Index._restore(**state)
    if kind in RECORDS:
        check_state(RECORDS[kind], state)
        return RECORDS[kind](**state)
    require(kind in ESTIMATORS, f"{kind!r} is not a class that can be loaded")
    model = ESTIMATORS[kind](**_fields(node["parameters"], archive))
    return _fill(model, state, node["output"])


def _fields(nodes: dict[str, Any], archive: Archive) -> dict[str, Any]:
    return {name: _decode(node, archive) for name, node in nodes.items()}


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


def _fill(model: Any, state: dict[str, Any], output: str | None) -> Any:
    if state:
        # A pipeline that begins with "passthrough" does not know its number of features.
        learner = state.get("learner_")
        knows_features = learner is None or hasattr(learner, "n_features_in_")
        required = {*model._fitted} | ({"n_features_in_"} if knows_features else set())
        missing = sorted(required - set(state))
        require(not missing, f"the {type(model).__name__} lacks {', '.join(missing)}")
        require(set(state) <= required | set(FEATURES), "it has attributes that do not belong")
        check_state(type(model), state)
        Metric(state.get("learner_"))  # refuses one that is not fitted
        vars(model).update(state)
    require(output in (None, "default", "pandas", "polars"), "set_output's choice is unknown")
    return model if output is None else model.set_output(transform=output)
