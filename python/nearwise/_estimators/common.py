"""What the predictors share: their saved state, and the handling of the learner that they wrap."""

from typing import Any

from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from nearwise._learners.estimator import Estimator
from nearwise._search.metrics import as_similarity, final_learner, snapshot, steps_of
from nearwise._typing import Array, Table
from nearwise._validation.state import Field, is_numbering

CLASSES = Field("biufSUOMm", "c")
LABELS = Field("i", "n", holds=lambda self: is_numbering(self._labels, len(self.classes_)))
# as_similarity refuses what is no learner, or is not fitted.
LEARNER = Field(BaseEstimator | str, holds=lambda self: as_similarity(self.learner_))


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
