"""The methods that all the classes have. They read no learned state but `components_`.

Each public method calls the one that it calls in metric-learn, so that a subclass's override has
the same reach: `predict`, `decision_function`, `pair_score`, `pair_distance`, `transform`.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearwise._base.estimator import RestoredOnFailure
from nearwise._base.memory import check_memory
from nearwise._base.warnings import warn
from nearwise._learner import Distance
from nearwise._linalg.coordinates import apply_map
from nearwise._typing import Array, Table
from nearwise.metric_learn._arguments import DEPRECATED, is_given, whole
from nearwise.metric_learn._inputs import Tuples, check_preprocessor, read_points

_Self = TypeVar("_Self", bound="Metric")
#: A fit holds its tuples' points up to so many times, and so many more bytes for each.
_TUPLE_COPIES, _BYTES_PER_POINT = 4, 128


class Metric(RestoredOnFailure):
    """Each subclass lists its parameters in metric-learn's order."""

    #: Old names of parameters, and their new ones.
    _renamed: ClassVar[dict[str, str]] = {}
    #: A fit holds up to so many arrays of its map's size, however few the rows.
    _map_copies: ClassVar[int] = 2
    components_: Array

    def __post_init__(self) -> None:
        for old in self._renamed:
            self._move_to_new_name(old)

    def _move_to_new_name(self, old: str) -> None:
        if is_given(old, getattr(self, old), self._renamed[old]):
            setattr(self, self._renamed[old], getattr(self, old))
            setattr(self, old, DEPRECATED)

    def set_params(self: _Self, **params: Any) -> _Self:
        """Set parameters, by their new names or their old ones. Given both, the new one counts.

        Parameters
        ----------
        **params
            The new values.
        """
        super().set_params(**params)
        for old in self._renamed.keys() & params.keys():
            if self._renamed[old] in params:
                # scikit-learn requires that `get_params` then gives both back as they were passed.
                is_given(old, params[old], self._renamed[old])
            else:
                self._move_to_new_name(old)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def _set_features(self, size: int) -> None:
        """Refuse a map that there is no room to fit."""
        self.n_features_in_, asked = size, whole(getattr(self, "n_components", None))
        shape = min(int(asked), size) if isinstance(asked, Integral) else size, size
        way_out = "Put PCA before it, or use nearwise's own learner, which works in the rows' span."
        check_memory("The map", shape, 8 * self._map_copies, way_out)

    def _check_room(self, n_points: int, way_out: str) -> None:
        shape = n_points, self.n_features_in_
        bytes_each = 8 * _TUPLE_COPIES + _BYTES_PER_POINT // self.n_features_in_
        check_memory("The tuples' points", shape, bytes_each, way_out)

    def _training_points(self, X: Table) -> Array:
        self.preprocessor_ = check_preprocessor(self.preprocessor)
        points: Array = read_points(X, self.preprocessor_, min_rows=2)
        self._set_features(points.shape[1])
        return points

    def _training_tuples(self, tuples: Table, size: int) -> list[Array]:
        self.preprocessor_ = check_preprocessor(self.preprocessor)
        given = Tuples(tuples, size, self.preprocessor_)
        self._set_features(given.sides(slice(0, 1))[0].shape[1])
        self._check_room(len(given) * size, "Pass fewer tuples.")
        return given.sides()

    def _over_tuples(self, measure: Callable[..., Array], tuples: Table, size: int) -> Array:
        """`measure` takes the sides of some of the tuples, and gives a value for each tuple."""
        check_is_fitted(self)
        blocks = Tuples(tuples, size, self.preprocessor_).blocks(self.components_.shape[1])
        return np.concatenate([measure(*sides) for sides in blocks])

    def transform(self, X: Table) -> Array:
        """Return `X @ components_.T`, for points or ids, in float64.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        """
        check_is_fitted(self)
        points, L = read_points(X, self.preprocessor_, sparse=True), self.components_
        if points.shape[1] != L.shape[1]:
            raise ValueError(
                f"X has {points.shape[1]} features, but {type(self).__name__} is expecting "
                f"{L.shape[1]} features as input."
            )
        return apply_map(points, None, L, np.float64)

    def pair_distance(self, pairs: Table) -> Array:
        """Return the distance, not squared, within each pair.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) ids
        """
        return self._over_tuples(
            lambda a, b: np.linalg.norm(self.transform(b - a), axis=1), pairs, 2
        )

    def pair_score(self, pairs: Table) -> Array:
        """Return minus `pair_distance`, so that larger is more alike.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) ids
        """
        return -self.pair_distance(pairs)

    def score_pairs(self, pairs: Table) -> Array:
        """The old name of `pair_distance`.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) ids
        """
        warn("score_pairs is an old name. Use pair_distance.", FutureWarning)
        return self.pair_distance(pairs)

    def get_mahalanobis_matrix(self) -> Array:
        """Return M = LᵀL, of shape (n_features, n_features), with L the `components_`."""
        check_is_fitted(self)
        size = self.components_.shape[1]
        check_memory("The Mahalanobis matrix", (size, size), 8, "Use components_ instead.")
        return self.components_.T @ self.components_

    def get_metric(self) -> Callable[..., float]:
        """Return a picklable function `(u, v, squared=False)` that later fits leave unchanged."""
        check_is_fitted(self)
        return Distance(self.components_)


class Transformer(TransformerMixin, Metric):  # type: ignore[misc]
    """A metric that is fitted on points, and so can be a step of a Pipeline."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
