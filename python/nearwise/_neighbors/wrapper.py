"""What the predictors share: their saved state, and the handling of the learner that they wrap."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from nearwise._base.arrays import check_points
from nearwise._base.estimator import Estimator
from nearwise._base.frames import as_frame, frame_rows
from nearwise._base.labels import are_chunklet_ids
from nearwise._base.state import Field, is_numbering
from nearwise._base.vector_columns import holds_vectors
from nearwise._base.warnings import quietly
from nearwise._data.duplicates import row_groups
from nearwise._data.pools import Pools
from nearwise._data.supervision import quantile_bins
from nearwise._index.metrics import as_similarity, final_learner, snapshot, steps_of
from nearwise._learner import LinearLearner
from nearwise._linear.from_pairs import PairLearner
from nearwise._linear.mlkr import MLKR
from nearwise._typing import Array, Table

CLASSES = Field("biufSUOMm", "c")
POOLED_CLASSES = Field(
    Pools,
    holds=lambda self: (
        self._pools.are_classes and is_numbering(self._pools.targets, len(self.classes_))
    ),
)
POOLED_NUMBERS = Field(Pools, holds=lambda self: not self._pools.are_classes)
# as_similarity refuses what is no learner, or is not fitted.
LEARNER = Field(BaseEstimator | str, holds=lambda self: as_similarity(self.learner_))


#: For a learner of classes, a numeric target is cut into at most so many, of so many rows or more.
_MAX_BINS, _MIN_BIN_ROWS = 8, 10


def is_frozen(learner: Any) -> bool:
    """Whether it is in a `FrozenEstimator`, so that a fit leaves it as other rows taught it."""
    return final_learner(clone(learner), "learner") is final_learner(learner, "learner")


def silent_clone(learner: Any) -> Any:
    """For a fit on a fold, which is to show no progress of its own."""
    copy = clone(learner)
    if hasattr(last := final_learner(copy, "learner"), "callback") and not is_frozen(learner):
        last.set_params(callback=None, verbose=False)
    return copy


class LearnerWrapper(Estimator):
    """An estimator that hands its input and its metadata to its `learner`."""

    learner: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # A pipeline's own tags do not say what its first step takes.
        if isinstance(first := steps_of(self.learner)[0], BaseEstimator):
            theirs = get_tags(first)
            for name in ("sparse", "allow_nan", "string", "categorical", "positive_only"):
                setattr(tags.input_tags, name, getattr(theirs.input_tags, name))
            # These pass NaN on unseen, perhaps to an imputer.
            if theirs.no_validation or isinstance(first, ColumnTransformer | FeatureUnion):
                tags.input_tags.allow_nan = True
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the router by which `fit` passes metadata to the learner."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        fit_to_fit = MethodMapping().add(caller="fit", callee="fit")
        return router.add(learner=self.learner, method_mapping=fit_to_fit)

    def _learner_params(self, params: dict[str, Any]) -> dict[str, Any]:
        if get_config()["enable_metadata_routing"]:
            return dict(process_routing(self, "fit", **params)["learner"]["fit"])
        return params

    def _keep_learner(self, learner: Any, fitted: Any) -> None:
        self.learner_ = snapshot(fitted) if is_frozen(learner) else fitted
        self._adopt_features(self.learner_)


def take_rows(X: Table, rows: Array) -> Table:
    """In X's own type. scikit-learn refuses repeated names, and its older releases Arrow."""
    if holds_vectors(X) and hasattr(type(X), "take"):
        return X.take(rows)
    return _safe_indexing(X, rows) if as_frame(X) is None else frame_rows(X, rows)


def _needs_classes(learner: Any) -> bool:
    last = final_learner(learner, "learner")
    if hasattr(last, "task"):
        return bool(last.task == "classification")
    return isinstance(last, LinearLearner) and not isinstance(last, MLKR)


def _parameter(learner: Any, name: str) -> str | None:
    """The name under which its fit takes an argument for the last step, if that is not routed."""
    if not isinstance(learner, Pipeline):
        return name if has_fit_parameter(learner, name) else None
    step, last = learner.steps[-1]
    return (inner := _parameter(last, name)) and f"{step}__{inner}"


def _groups_argument(learner: Any, groups: Array | None) -> dict[str, Any]:
    """For a copy of a learner, which gets them if it takes them and has not declined them."""
    if groups is None or (name := _parameter(learner, "groups")) is None:
        return {}
    if not get_config()["enable_metadata_routing"]:
        return {name: groups}
    last = final_learner(learner, "learner")
    if get_routing_for_object(last).fit.requests.get("groups") not in (None, True):
        return {}
    last.set_fit_request(groups=True)
    return {"groups": groups}


def _weight_request(learner: Any) -> bool | None:
    """Whether it has asked for the sample weights or declined them, by metadata routing."""
    if not get_config()["enable_metadata_routing"]:
        return None
    if get_routing_for_object(learner).consumes("fit", ["sample_weight"]):
        return True
    requests = get_routing_for_object(final_learner(learner, "learner")).fit.requests
    # An alias asks for other weights than these.
    return None if requests.get("sample_weight") is None else False


def _fit_with_weights(learner: Any, X: Table, y: Array, weights: Array, params: Any) -> Any:
    """A learner that takes weights, and has made no request, gets them as without routing."""
    name = "sample_weight" if _weight_request(learner) else _parameter(learner, "sample_weight")
    if name is None:
        return learner.fit(X, y, **params)
    if get_config()["enable_metadata_routing"] and name != "sample_weight":
        if not params:
            with config_context(enable_metadata_routing=False):
                return learner.fit(X, y, **{name: weights})
        name = "sample_weight"  # beside other metadata, scikit-learn's error asks for a request
    return learner.fit(X, y, **{name: weights} | params)


@dataclass(frozen=True)
class TrainingRows:
    """The arguments of a learner's fit. Every weight is positive, and integers in y are classes."""

    X: Table
    y: Array
    weights: Array
    params: dict[str, Any]
    #: The labels that those integers stand for.
    classes: Array | None = None
    #: Rows that belong together share a number.
    groups: Array | None = None

    def subset(self, rows: Array) -> "TrainingRows":
        """`rows` are in ascending order."""
        if len(rows) == len(self.y):
            return self
        params = {
            name: _safe_indexing(value, rows) if np.shape(value)[:1] == self.y.shape else value
            for name, value in self.params.items()
        }
        dropped = np.setdiff1d(np.arange(len(self.y)), rows)
        for name, value in params.items():
            if name.endswith("targets") and value is not None:  # LMNN's, which are row numbers
                renumbered = value - np.searchsorted(dropped, value)
                params[name] = np.where(np.isin(value, dropped), -1, renumbered)
        X, groups = take_rows(self.X, rows), None if self.groups is None else self.groups[rows]
        return TrainingRows(X, self.y[rows], self.weights[rows], params, self.classes, groups)

    def fit_weighted(self, learner: Any) -> Any:
        """Fit it, with the weights if it takes them, and with the targets in the form it needs."""
        X, y, weights, params = self.X, self.y, self.weights, self.params
        if is_frozen(learner):
            return learner.fit(X, y, **params)
        params = params | _groups_argument(learner, self.groups)
        is_regression = y.dtype.kind == "f"
        if getattr(last := final_learner(learner, "learner"), "task", None) == "auto":
            # It would guess from y, where whole numbers could be either.
            last.set_params(task="regression" if is_regression else "classification")
        if is_declined := _weight_request(learner) is False:
            weights = np.ones(len(y))
        # Other arguments may tell duplicates apart, or name rows by their numbers.
        if is_regression and not params:
            X, y, weights = replace(self, weights=weights)._merged()
        if is_regression and _needs_classes(learner):
            y = quantile_bins(y, _MAX_BINS, _MIN_BIN_ROWS).codes
        classes = self.classes if isinstance(last, PairLearner) else None
        if classes is not None and are_chunklet_ids(classes, y):
            # The others start at 2, so that the learner cannot take -1 for a class.
            y = np.where(y == 0, -1, y + 1)
        if is_declined or (weights == 1).all():
            return learner.fit(X, y, **params)
        return _fit_with_weights(learner, X, y, weights, params)

    def _merged(self) -> tuple[Table, Array, Array]:
        """Each row and target once, with its total weight, so that duplicates equal a weight."""
        try:
            with quietly():
                ids = row_groups(check_points(self.X, sparse=True), tolerance=0)
        except (TypeError, ValueError):  # text or missing cells, which are the learner's to judge
            return self.X, self.y, self.weights
        pools = Pools.of_groups(ids, self.y, self.weights)
        totals = np.add.reduceat(self.weights[pools.rows], pools.by_target.starts)
        if (totals == 1).all():  # the rows can stay in the user's order
            return self.X, self.y, self.weights
        return (
            take_rows(self.X, pools.rows[pools.by_target.starts]),
            pools.by_target.targets,
            totals,
        )
