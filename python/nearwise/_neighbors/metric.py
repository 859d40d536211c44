"""One view of whatever is passed as `metric=`: a learner, a pipeline that ends in one, or None."""

import copy
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from nearwise._learners.base import Learner
from nearwise._typing import Array, Points, Table
from nearwise._validation.arrays import check_points


def final_learner(metric: Any, name: str) -> Learner:
    while isinstance(metric, Pipeline):
        metric = metric[-1]
    if not isinstance(metric, Learner):
        raise TypeError(
            f"{name} must be a nearwise learner, a Pipeline that ends in one, or None for "
            f"Euclidean distance, not {metric!r}."
        )
    return metric


def learner_input(metric: Any, X: Table) -> Table:
    """X as a pipeline's last step would get it."""
    while isinstance(metric, Pipeline):
        for _, step in metric.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
        metric = metric[-1]
    return X


class Metric:
    """Similarity is offset(query) − ‖query coordinates − item coordinates‖²."""

    def __init__(self, metric: Any) -> None:
        self.model = metric
        self.learner = None if metric is None else final_learner(metric, "metric")
        if self.learner is not None:
            self.learner._require_fitted()

    @classmethod
    def snapshot(cls, metric: Any) -> "Metric":
        """A view that later fits of the metric leave unchanged."""
        # A callback need not be copyable, or want to be copied.
        callback = getattr(cls(metric).learner, "callback", None)
        return cls(copy.deepcopy(metric, {id(callback): callback}))

    def check(self, X: Table, name: str = "X") -> Points:
        """Return checked rows, taken through any steps before the learner."""
        if self.learner is None:
            return check_points(X, name)
        return self.learner._check_input(learner_input(self.model, X), name)

    def coordinates(self, rows: Points, side: str, dtype: Any) -> Array:
        if self.learner is None:
            return np.asarray(rows, dtype)
        return self.learner._coordinates(rows, side, dtype)

    def similarities(self, queries: Array, distances: Array) -> Array:
        """From the queries' coordinates and a row of squared distances for each."""
        offsets = 0 if self.learner is None else self.learner._offsets(queries)[:, None]
        # Straight into the distances' precision, with no float64 copy of a large result.
        result: Array = np.subtract(offsets, distances, out=np.empty_like(distances))
        return result

    def symmetric_form(self, rows: Points) -> tuple[Array, Array, Array]:
        if self.learner is None:
            return rows.astype(np.float64, copy=False), np.ones(rows.shape[1]), np.zeros(len(rows))
        return self.learner._symmetric_form(rows)
