"""What every estimator and every learner shares."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Concatenate, ParamSpec, TypeVar

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError

from nearwise._fitting.points import apply_map, dense
from nearwise._typing import Array, Points, Table
from nearwise._validation.arrays import (
    check_features,
    check_memory,
    check_same_length,
    row_blocks,
    split_pairs,
)
from nearwise._validation.parameters import check_choice

_Self = TypeVar("_Self")
_Arguments = ParamSpec("_Arguments")


def all_or_nothing(
    fit: Callable[Concatenate[_Self, _Arguments], _Self],
) -> Callable[Concatenate[_Self, _Arguments], _Self]:
    """Put the estimator back as it was if the fit fails. Fits rebind attributes, never mutate."""

    @wraps(fit)
    def guarded(self: _Self, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Self:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return guarded


class Estimator(BaseEstimator):  # type: ignore[misc]
    #: The attributes that a fit sets, besides the number and names of the features.
    _fitted: ClassVar[tuple[str, ...]] = ()

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name in self._fitted)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _adopt_features(self, inner: Any) -> None:
        """Take the number and names of the features from an estimator that this one wraps."""
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(inner, name):
                setattr(self, name, getattr(inner, name))

    def _check_input(self, X: Table, name: str = "X") -> Points:
        self._require_fitted()
        return check_features(self, X, name, reset=False)


class Learner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """A learned similarity: offset(query) − ‖query coordinates − item coordinates‖²."""

    _fitted: ClassVar[tuple[str, ...]] = ("components_", "_centre", "_spread")
    #: Whether a row has the same coordinates on both sides.
    _is_symmetric: ClassVar[bool] = True
    components_: Any
    _centre: Array
    #: Each feature's standard deviation.
    _spread: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.components_.shape[0])

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the stretch that the map gives to one standard deviation of it.

        The shares sum to 1, and do not depend on the features' units.
        """
        self._require_fitted()
        stretches = self.components_ * self._spread
        squares = np.asarray((stretches * stretches).sum(axis=0)).ravel()
        return np.asarray(squares / (squares.sum() or 1))

    def _side_map(self, side: str) -> Any:
        """The linear map that gives centred rows their coordinates on one side."""
        return self.components_

    def _offsets(self, queries: Array) -> Array:
        """Each query's offset, from its coordinates."""
        return np.zeros(len(queries))

    def _symmetric_form(self, X: Points) -> tuple[Array, Array, Array]:
        """Points z, signs and offsets o, such that −similarity = Σ signs (z − z′)² + o + o′."""
        return self._coordinates(X, "item"), np.ones(self._n_features_out), np.zeros(X.shape[0])

    def _coordinates(self, X: Points, side: str, dtype: Any = np.float64) -> Array:
        return apply_map(X, self._centre, self._side_map(side), dtype)

    def transform(self, X: Table) -> Any:
        """Map rows into the learned space, as `X @ components_.T`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Float32 if X is, else float64. It is a CSR array if X is sparse and the map diagonal.
        """
        X = self._check_input(X)
        if issparse(X) and issparse(self.components_):
            return (X @ self.components_.T).astype(X.dtype)
        return apply_map(X, None, self.components_, X.dtype)

    def embed(self, X: Table, side: str) -> Array:
        """Return coordinates in which Euclidean search ranks items as `similarity` does.

        They are centred, which keeps float32 search libraries accurate.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        side : {"query", "item"}
            Whether the rows will be searched for or searched among.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        check_choice("side", side, ("query", "item"))
        X = self._check_input(X)
        return self._coordinates(X, side, X.dtype)

    def similarity(self, X: Table, Y: Table = None) -> Array:
        """Return the similarity of every row of X to every row of Y. Larger is more alike.

        Parameters
        ----------
        X : array-like of shape (n_x, n_features)
        Y : array-like of shape (n_y, n_features), default=X

        Returns
        -------
        ndarray of shape (n_x, n_y)
        """
        X = self._check_input(X)
        Y = X if Y is None else self._check_input(Y, "Y")
        dtype = np.result_type(X.dtype, Y.dtype)
        shape = X.shape[0], Y.shape[0]
        way_out = "Use nearwise.Index for the most similar rows, or paired_similarity."
        check_memory("The similarity matrix", shape, dtype.itemsize, way_out)

        items = self._coordinates(Y, "item")
        item_norms = np.einsum("ij,ij->i", items, items)
        result = np.empty(shape, dtype)
        for rows in row_blocks(*result.shape):
            queries = self._coordinates(X[rows], "query")
            norms = np.einsum("ij,ij->i", queries, queries)[:, None] + item_norms
            distances = norms - 2 * queries @ items.T
            # Where that has cancelled most digits, the differences are taken instead.
            for row in np.flatnonzero((lost := distances < 1e-6 * norms).any(axis=1)):
                distances[row, lost[row]] = ((queries[row] - items[lost[row]]) ** 2).sum(axis=1)
            result[rows] = self._offsets(queries)[:, None] - distances
        return result

    def paired_similarity(self, X: Table, Y: Table) -> Array:
        """Return the similarity of each row of X to the same row of Y.

        Parameters
        ----------
        X, Y : array-like of shape (n_pairs, n_features)

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        X, Y = self._check_input(X), self._check_input(Y, "Y")
        check_same_length("X", X.shape[0], "Y", Y.shape[0])
        result = np.empty(X.shape[0], np.result_type(X.dtype, Y.dtype))
        for rows in row_blocks(*X.shape):
            queries = self._coordinates(X[rows], "query")
            differences = queries - self._coordinates(Y[rows], "item")
            result[rows] = self._offsets(queries) - (differences**2).sum(axis=1)
        return result


class _Distance:
    """A class, where a closure could not be pickled."""

    def __init__(self, components: Any) -> None:
        self._components = components.copy()

    def __call__(self, u: Table, v: Table, squared: bool = False) -> float:
        u, v = (np.asarray(dense(x), float).ravel() for x in (u, v))
        if not len(u) == len(v) == self._components.shape[1]:
            raise ValueError(
                f"u and v have {len(u)} and {len(v)} values, but the metric has "
                f"{self._components.shape[1]} features."
            )
        difference = self._components @ (u - v)
        square = float(difference @ difference)
        return square if squared else square**0.5


class MahalanobisLearner(Learner):
    """A learner whose similarity is minus the squared distance after `transform`."""

    def get_mahalanobis_matrix(self) -> Array:
        """Return M = LᵀL, of shape (n_features, n_features), with L the `components_`."""
        self._require_fitted()
        size = self.n_features_in_
        check_memory("The Mahalanobis matrix", (size, size), 8, "Use components_ instead.")
        return dense(self.components_.T @ self.components_)

    def pair_distance(self, pairs: Table) -> Array:
        """Return the distance, not squared, within each of (n_pairs, 2, n_features) pairs."""
        return np.sqrt(np.abs(self.paired_similarity(*split_pairs(pairs, "pairs"))))

    def get_metric(self) -> Callable[..., float]:
        """Return a picklable function `(u, v, squared=False)` that later fits leave unchanged."""
        self._require_fitted()
        return _Distance(self.components_)
