"""How to get a `Similarity` from whatever is passed as `metric=` or `learner=`."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

from scipy.sparse import issparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from nearwise._index.cosine import cosine_similarity
from nearwise._index.similarity import Similarity
from nearwise._typing import Points, Table


def is_plain(metric: Any) -> bool:
    """Whether it has nothing to learn: "cosine", or "euclidean" or None."""
    if isinstance(metric, str) and metric not in ("cosine", "euclidean"):
        raise ValueError(f"The metrics with a name are 'cosine' and 'euclidean', not {metric!r}.")
    return metric is None or isinstance(metric, str)


def _thawed(metric: Any) -> Any:
    return _thawed(metric.estimator) if isinstance(metric, FrozenEstimator) else metric


def steps_of(metric: Any) -> list[Any]:
    """The estimators that rows pass through, out of any pipelines and `FrozenEstimator`s."""
    metric = _thawed(metric)
    if not isinstance(metric, Pipeline):
        return [metric]
    *first, last = (step for _, nested in metric.steps for step in steps_of(nested))
    return [*(step for step in first if step not in (None, "passthrough")), last]


def final_learner(metric: Any, name: str) -> Any:
    """A learner is whatever can give a `Similarity`, by `__nearwise_similarity__`."""
    metric = steps_of(metric)[-1]
    if not hasattr(type(metric), "__nearwise_similarity__"):
        is_drop_in = type(metric).__module__.startswith("nearwise.metric_learn")
        origin = " of nearwise.metric_learn. Pass its transform of the rows" if is_drop_in else ""
        raise TypeError(
            f"{name} must be a nearwise learner or a Pipeline that ends in one, not {metric!r}"
            f"{origin}."
        )
    return metric


def as_similarity(metric: Any) -> Similarity:
    """That of a fitted learner, of a pipeline that ends in one, of a name or of None."""
    if is_plain(metric):
        return cosine_similarity() if metric == "cosine" else Similarity()
    similarity: Similarity = final_learner(metric, "metric").__nearwise_similarity__()
    return replace(similarity, check=partial(_check_after, steps_of(metric)[:-1], similarity.check))


def widest_row(metric: Any, X: Table) -> int:
    """The most values that a row of X has on its way through the metric."""
    *steps, last = steps_of(metric)
    widths = [as_similarity(last).width(0)]
    if steps or not issparse(X):
        widths += [getattr(step, "n_features_in_", 0) for step in (*steps, last)]
    return int(max(widths))


def has_no_rows(X: Table) -> bool:
    """Asked before `Similarity.check`, since a pipeline's steps refuse such a table."""
    is_arrow_array = hasattr(type(X), "slice") and not hasattr(X, "shape")
    return len(X) == 0 if is_arrow_array else bool(getattr(X, "shape", ())[:1] == (0,))


def _check_after(steps: list[Any], check: Any, X: Table, name: str) -> Points:
    for step in steps:
        X = step.transform(X)
    return check(X, name)


def snapshot(metric: Any) -> Any:
    """A copy that later fits of the metric leave unchanged."""
    # A callback need not be copyable, or want to be copied.
    learner = None if is_plain(metric) else final_learner(metric, "metric")
    callback = getattr(learner, "callback", None)
    return copy.deepcopy(_thawed(metric), {id(callback): callback})
