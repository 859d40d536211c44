"""What the predictors share: their saved state, and the handling of the learner that they wrap."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, clone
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
from nearwise._base.frames import as_frame
from nearwise._base.state import Field, is_numbering
from nearwise._base.warnings import quietly
from nearwise._data.pools import first_copies, group_equal_rows
from nearwise._index.metrics import as_similarity, final_learner, snapshot, steps_of
from nearwise._learner import LinearLearner
from nearwise._linear.mlkr import MLKR
from nearwise._typing import Array, Table

CLASSES = Field("biufSUOMm", "c")
LABELS = Field("i", "n", holds=lambda self: is_numbering(self._labels, len(self.classes_)))
# as_similarity refuses what is no learner, or is not fitted.
LEARNER = Field(BaseEstimator | str, holds=lambda self: as_similarity(self.learner_))
#: A target is cut into at most so many classes, of about so many rows or more.
_MAX_BINS, _ROWS_A_BIN = 8, 10


def is_frozen(learner: Any) -> bool:
    """Whether it is in a `FrozenEstimator`, so that a fit leaves it as other rows taught it."""
    return final_learner(clone(learner), "learner") is final_learner(learner, "learner")


def clone_for(task: str, learner: Any) -> Any:
    """A learner that would guess its task from y is told it: whole numbers could be either."""
    copy = clone(learner)
    last = final_learner(copy, "learner")
    if getattr(last, "task", None) == "auto" and not is_frozen(learner):
        last.set_params(task=task)
    return copy


def silent_clone(learner: Any) -> Any:
    """For a fit on a fold, which is to show no progress of its own."""
    copy = clone(learner)
    if hasattr(last := final_learner(copy, "learner"), "callback") and not is_frozen(learner):
        last.set_params(callback=None, verbose=False)
    return copy


class LearnerWrapper(Estimator):
    """An estimator that hands its input and its metadata to its `learner`."""

    _task = "classification"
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

    def _fit_learner(self, learner: Any, X: Table, y: Array, params: dict[str, Any]) -> None:
        """X goes on unchecked, since a pipeline may take what is not numeric."""
        final_learner(learner, "learner")
        fitted = clone_for(self._task, learner).fit(X, y, **self._learner_params(params))
        self._keep_learner(learner, fitted)

    def _keep_learner(self, learner: Any, fitted: Any) -> None:
        self.learner_ = snapshot(fitted) if is_frozen(learner) else fitted
        self._adopt_features(self.learner_)


class LearnerClassifier(ClassifierMixin, LearnerWrapper):  # type: ignore[misc]
    pass


def take_rows(X: Table, rows: Array) -> Table:
    """In X's own type. Older releases of scikit-learn cannot index Arrow's tables."""
    if (frame := as_frame(X)) is None or frame.implementation.is_pandas():
        return _safe_indexing(X, rows)
    return frame[rows].to_native()


def params_of_rows(params: dict[str, Any], rows: Array, n_rows: int) -> dict[str, Any]:
    """The arguments of a fit, for a fit on some of its rows."""

    def subset(value: Any) -> Any:
        return _safe_indexing(value, rows) if np.shape(value)[:1] == (n_rows,) else value

    # LMNN's targets are row numbers, which would not hold there.
    return {name: subset(value) for name, value in params.items() if not name.endswith("targets")}


def _needs_classes(learner: Any) -> bool:
    last = final_learner(learner, "learner")
    if hasattr(last, "task"):
        return bool(last.task == "classification")
    return isinstance(last, LinearLearner) and not isinstance(last, MLKR)


def _quantile_bins(y: Array) -> Array:
    """By mean ranks, so that a value that most rows share still leaves the others a class."""
    n_bins = np.clip(len(y) // _ROWS_A_BIN, 2, _MAX_BINS)
    return np.asarray((rankdata(y) - 0.5) * n_bins // len(y), int)


def _weight_parameter(learner: Any) -> str | None:
    """The name under which its fit takes the last step's sample weights, if it does."""
    if not isinstance(learner, Pipeline):
        return "sample_weight" if has_fit_parameter(learner, "sample_weight") else None
    if get_config()["enable_metadata_routing"]:
        is_wanted = get_routing_for_object(learner).consumes("fit", ["sample_weight"])
        return "sample_weight" if is_wanted else None
    name, last = learner.steps[-1]
    return (inner := _weight_parameter(last)) and f"{name}__{inner}"


def _distinct(X: Table, y: Array, weights: Array) -> tuple[Array, Array]:
    """One of each row and target, in an order of their own, with its copies' total weight."""
    try:
        with quietly():
            points = check_points(X, sparse=True)
    except (TypeError, ValueError):  # text or missing cells, which are the learner's to judge
        return np.arange(len(y)), weights
    order, sizes = group_equal_rows(points, y)
    firsts = first_copies(sizes, y[order])
    return order[firsts], np.add.reduceat(weights[order], firsts)


@dataclass(frozen=True)
class Lessons:
    """Training rows, all of positive weight, and the other arguments of the learner's fit."""

    X: Table
    y: Array
    weights: Array
    params: dict[str, Any]

    def subset(self, rows: Array) -> "Lessons":
        if len(rows) == len(self.y):
            return self
        params = params_of_rows(self.params, rows, len(self.y))
        return Lessons(take_rows(self.X, rows), self.y[rows], self.weights[rows], params)

    def teach(self, learner: Any) -> Any:
        """Fit it, to the same result whether a row has copies or a weight."""
        X, y, weights, params = self.X, self.y, self.weights, self.params
        if is_frozen(learner):
            return learner.fit(X, y, **params)
        # Other arguments may tell copies apart, or name rows by their numbers.
        if not params:
            rows, totals = _distinct(X, y, weights)
            if (totals != 1).any():  # or else the rows can stay as the user gave them
                X, y, weights = take_rows(X, rows), y[rows], totals
        if (weights != 1).any() and (name := _weight_parameter(learner)):
            params = {name: weights} | params
        return learner.fit(X, _quantile_bins(y) if _needs_classes(learner) else y, **params)
