"""The methods that all the classes have. They read no learned state but `components_`."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearwise._base.estimator import RestoredOnFailure
from nearwise._base.warnings import warn
from nearwise._learner import Distance
from nearwise._typing import Array, Points, Table
from nearwise.metric_learn._arguments import DEPRECATED, is_given
from nearwise.metric_learn._inputs import check_preprocessor, read_points, read_tuples

_Self = TypeVar("_Self", bound="Metric")


class Metric(RestoredOnFailure):
    """Each subclass lists its parameters in metric-learn's order."""

    #: Old names of parameters, and their new ones.
    _renamed: ClassVar[dict[str, str]] = {}
    components_: Array

    def __post_init__(self) -> None:
        for old, new in self._renamed.items():
            if is_given(old, getattr(self, old), new):
                setattr(self, new, getattr(self, old))
                setattr(self, old, DEPRECATED)

    def set_params(self: _Self, **params: Any) -> _Self:
        """Set parameters, by their new names or their old ones."""
        super().set_params(**params)
        self.__post_init__()
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def _training_points(self, X: Table) -> Array:
        self.preprocessor_ = check_preprocessor(self.preprocessor)
        points: Array = read_points(X, self.preprocessor_, min_rows=2)
        self.n_features_in_ = points.shape[1]
        return points

    def _training_tuples(self, tuples: Table, size: int) -> list[Array]:
        self.preprocessor_ = check_preprocessor(self.preprocessor)
        sides = read_tuples(tuples, size, self.preprocessor_)
        self.n_features_in_ = sides[0].shape[1]
        return sides

    def _tuples(self, tuples: Table, size: int) -> list[Array]:
        check_is_fitted(self)
        return read_tuples(tuples, size, self.preprocessor_)

    def _mapped(self, X: Points) -> Array:
        if X.shape[1] != self.components_.shape[1]:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.components_.shape[1]} features as input."
            )
        return np.asarray(X @ self.components_.T)

    def _distances(self, first: Array, second: Array) -> Array:
        return np.asarray(np.linalg.norm(self._mapped(first - second), axis=1))

    def transform(self, X: Table) -> Array:
        """Return `X @ components_.T`, for points or ids, in float64."""
        check_is_fitted(self)
        return self._mapped(read_points(X, self.preprocessor_, sparse=True))

    def pair_distance(self, pairs: Table) -> Array:
        """Return the distance within each pair: (n_pairs, 2, n_features), or (n_pairs, 2) ids."""
        return self._distances(*self._tuples(pairs, 2))

    def pair_score(self, pairs: Table) -> Array:
        """Return minus `pair_distance`, so that larger is more alike."""
        return -self.pair_distance(pairs)

    def score_pairs(self, pairs: Table) -> Array:
        """The old name of `pair_distance`."""
        warn("score_pairs is an old name. Use pair_distance.", FutureWarning)
        return self.pair_distance(pairs)

    def get_mahalanobis_matrix(self) -> Array:
        """Return M = LᵀL, of shape (n_features, n_features), with L the `components_`."""
        check_is_fitted(self)
        return self.components_.T @ self.components_

    def get_metric(self) -> Callable[..., float]:
        """Return a picklable function `(u, v, squared=False)` that later fits leave unchanged."""
        check_is_fitted(self)
        return Distance(self.components_)


class Transformer(TransformerMixin, Metric):  # type: ignore[misc]
    """A metric that is fitted on points, and so can be a step of a Pipeline."""
