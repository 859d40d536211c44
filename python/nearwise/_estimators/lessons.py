"""What a regressor shows its learner: which rows, with what targets, and with what weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from nearwise._estimators.common import is_frozen
from nearwise._estimators.vote_tuning import params_of_rows, take_rows
from nearwise._learners.base import LinearLearner
from nearwise._learners.mlkr import MLKR
from nearwise._search.metrics import final_learner
from nearwise._search.pools import first_copies, group_equal_rows
from nearwise._typing import Array, Table
from nearwise._validation.arrays import check_points, quietly

#: A target is cut into at most so many classes, of about so many rows or more.
_MAX_BINS, _ROWS_A_BIN = 8, 10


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
