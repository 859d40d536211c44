"""What a file may hold, and the checks that its parts fit together."""

from dataclasses import fields
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.pipeline import Pipeline

from nearwise._fitting.evidence import Evidence
from nearwise._fitting.moments import Moments
from nearwise._learners.auto import AutoMetric
from nearwise._learners.base import Learner
from nearwise._learners.coding import CodingSimilarity
from nearwise._learners.fld import ConstraintFLD
from nearwise._learners.lmnn import LMNN
from nearwise._learners.mmc import MMC
from nearwise._learners.nca import NCA
from nearwise._learners.rca import RCA
from nearwise._neighbors.classifier import KNNClassifier
from nearwise._neighbors.energy import EnergyClassifier
from nearwise._neighbors.index import Index
from nearwise._neighbors.local_lmnn import LocalLMNN
from nearwise._neighbors.verification import PairClassifier

_LEARNERS = (NCA, LMNN, RCA, ConstraintFLD, CodingSimilarity, MMC, AutoMetric)
_CLASSIFIERS = (KNNClassifier, PairClassifier, EnergyClassifier, LocalLMNN)
ESTIMATORS: dict[str, Any] = {kind.__name__: kind for kind in (*_LEARNERS, *_CLASSIFIERS, Pipeline)}
RECORDS: dict[str, Any] = {"Evidence": Evidence, "Moments": Moments}
#: What any fitted estimator may have besides its `_fitted` attributes.
FEATURES = ("n_features_in_", "feature_names_in_")

#: Each array's kind of number, and a letter for each axis. In one object, a letter is one size.
_ARRAYS = {
    "components_": ("f", "dD"),
    "correlations_": ("f", "d"),
    "_directions": ("f", "dD"),
    "mean_": ("f", "D"),
    "_centre": ("f", "D"),
    "_spread": ("f", "D"),
    "loss_curve_": ("f", "t"),
    "targets_": ("i", "nk"),
    "classes_": ("biufSUOMm", "c"),
    "_labels": ("i", "n"),
    "regions_": ("i", "n"),
    "_points": ("f", "nd"),
    "_margins": ("f", "nk"),
    "feature_names_in_": ("O", "D"),
    "centre": ("f", "D"),
    "mean": ("f", "D"),
    "sums": ("f", "3mm"),
    "basis": ("f", "mD"),
}
_MAY_BE_SPARSE = ("components_", "basis")
_OTHERS: dict[str, Any] = {
    **dict.fromkeys(("n_features_in_", "n_iter_", "n_rows"), int),
    **dict.fromkeys(("alpha_", "shrinkage_", "threshold_", "count", "freedom"), int | float),
    **dict.fromkeys(("grouped", "loose"), Moments),
    "converged_": bool,
    "batch_size_": int | None,
    "best_name_": str,
    "cv_results_": dict,
    "learner_": Learner | Pipeline | None,
    "_evidence": Evidence,
    "_index": Index,
    "_indexes": list,
}


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def check_fitted(model: Any) -> None:
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            check_fitted(step)
    elif model not in (None, "passthrough"):
        model._require_fitted()


def record_state(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _check_array(name: str, array: Any, kinds: str, axes: str, sizes: dict[str, int]) -> None:
    is_array = isinstance(array, np.ndarray) or (issparse(array) and name in _MAY_BE_SPARSE)
    require(is_array and array.dtype.kind in kinds, f"{name} has the wrong type")
    require(array.ndim == len(axes) and 0 not in array.shape, f"{name} has the wrong shape")
    for letter, size in zip(axes, array.shape, strict=True):
        require(sizes.setdefault(letter, size) == size, f"{name} has the wrong shape")
    if kinds == "f":
        values = array.data if issparse(array) else array
        is_sound = np.isfinite(values) | ((values == -np.inf) & (name == "_margins"))
        require(is_sound.all(), f"{name} is not finite")


def check_state(kind: type, state: dict[str, Any]) -> None:
    sizes = {"3": 3} | ({"D": state["n_features_in_"]} if "n_features_in_" in state else {})
    for name, value in state.items():
        if name in _OTHERS:
            require(isinstance(value, _OTHERS[name]), f"{name} has the wrong type")
            require(not isinstance(value, float) or np.isfinite(value), f"{name} is not finite")
        elif name == "basis" and value is None:
            require(sizes["m"] == sizes["D"], "sums has the wrong shape")
        else:
            kinds, axes = _ARRAYS[name]
            axes = "rdD" if kind is LocalLMNN and name == "components_" else axes
            _check_array(name, value, kinds, axes, sizes)

    for name, letter in {"_labels": "c", "regions_": "r"}.items():
        if name in state:
            is_whole = np.array_equal(np.unique(state[name]), np.arange(sizes[letter]))
            require(is_whole, f"{name} is out of range")
    if "correlations_" in state:
        require((abs(state["correlations_"]) < 1).all(), "correlations_ is out of range")
    if "_index" in state:
        require(len(state["_index"]) == sizes["n"], "the index has the wrong rows")
    if "_indexes" in state:
        lengths = [isinstance(index, Index) and len(index) for index in state["_indexes"]]
        require(lengths == np.bincount(state["regions_"]).tolist(), "an index has the wrong rows")
    if kind in (PairClassifier, EnergyClassifier):
        require(state["learner_"] is not None, "learner_ is missing")
        require(kind is EnergyClassifier or sizes["c"] == 2, "classes_ has the wrong shape")
