"""What every estimator shares: its declared state, and its rollback when a fit fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import validate_data

from nearwise._base.arrays import check_map, check_points, check_same_length
from nearwise._base.frames import (
    as_frame,
    check_order,
    check_same_columns,
    column_names,
    unpack_vectors,
)
from nearwise._base.labels import as_column, check_row_weights, in_shared_codes
from nearwise._base.state import Field
from nearwise._base.warnings import quietly
from nearwise._typing import Array, Points, Table

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # `typing` has it only from Python 3.11
    dataclass_transform = lambda **_: lambda decorator: decorator  # noqa: E731

_Self = TypeVar("_Self")
_Arguments = ParamSpec("_Arguments")


@dataclass_transform(eq_default=False)
def with_parameters(kind: type[_Self]) -> type[_Self]:
    """Give a class the `__init__` that scikit-learn expects, from its annotated attributes.

    It does not stay a dataclass, since Dask would copy and hash one without its fitted state.
    """
    dataclass(eq=False, repr=False, match_args=False)(kind)
    delattr(kind, "__dataclass_fields__")
    return kind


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


class RestoredOnFailure(BaseEstimator):  # type: ignore[misc]
    """Every method of a subclass whose name starts with "fit" is made `all_or_nothing`."""

    def __init_subclass__(cls, **options: Any) -> None:
        for name, method in list(vars(cls).items()):
            if name.startswith("fit") and isinstance(method, FunctionType):
                setattr(cls, name, all_or_nothing(method))
        super().__init_subclass__(**options)


class Estimator(RestoredOnFailure):
    #: The attributes that a fit sets and `save` writes. `@saved` adds a class's own to its base's.
    _state: ClassVar[dict[str, Field]] = {
        "n_features_in_": Field(int, "D", required=False),
        "feature_names_in_": Field("O", "D", required=False),
        # A frame's labels as text, where they were not all text and so are no feature names.
        "_column_labels": Field("O", "D", required=False),
    }

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name, field in self._state.items() if field.required)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _adopt_features(self, inner: Any) -> None:
        """Take the number and names of the features from an estimator that this one wraps."""
        for name in Estimator._state:
            self.__dict__.pop(name, None)
            if hasattr(inner, name):
                setattr(self, name, getattr(inner, name))

    def _check_features(
        self, X: Table, name: str = "X", *, reset: bool, sparse: bool = True, **options: Any
    ) -> Points:
        """`check_points`, and record or compare the number and the names of the features."""
        if reset:
            self.__dict__.pop("_column_labels", None)
        if labels := column_names(X := unpack_vectors(X, name)):
            # The names come first, since a wrong column explains wrong values.
            self._check_names(X, labels, name, reset)
            return check_points(X, name, sparse=sparse, **options)
        points = check_points(X, name, sparse=sparse, **options)
        is_unnamed = isinstance(X, np.ndarray) and not hasattr(self, "feature_names_in_")
        if is_unnamed and reset:
            self.n_features_in_ = points.shape[1]
        elif not (is_unnamed and self.n_features_in_ == points.shape[1]):
            validate_data(self, points, reset=reset, skip_check_array=True)
        return points

    def _check_names(self, X: Table, labels: list[Any], name: str, reset: bool) -> None:
        """scikit-learn checks only names that are text and distinct, so others are checked here."""
        names = list(map(str, labels))
        is_usual = set(map(type, labels)) == {str} and len(set(names)) == len(names)
        known = getattr(self, "_column_labels", None)
        if known is None and not is_usual:
            known = getattr(self, "feature_names_in_", None)
        if known is not None and not reset:
            if list(known) == names:
                return
            check_order(known, names, name)
        frame = as_frame(X) if is_usual else None
        shown = np.empty((0, len(names))) if frame is None else frame.to_native()
        validate_data(self, shown, reset=reset, skip_check_array=True)
        if reset and not is_usual:
            is_text = all(isinstance(label, str) for label in labels)
            kept_as = "feature_names_in_" if is_text else "_column_labels"
            setattr(self, kept_as, np.array(names, object))

    def _check_map(self, L: Table, name: str) -> Array:
        """A parameter with a column for each feature. If it names them, the names must agree."""
        known = getattr(self, "feature_names_in_", getattr(self, "_column_labels", None))
        check_order(known, column_names(L), name)
        return check_map(L, name, self.n_features_in_)

    def _check_tables(
        self, tables: dict[str, Table], *, row_for_row: bool = True, **options: Any
    ) -> list[Points]:
        """Those of one fit, by name. The first sets the features, and perhaps the rows."""
        (first, X), *others = tables.items()
        checked = [self._check_features(X, first, reset=True, **options)]
        for name, X in others:
            shape: tuple[int, ...] = getattr(X := unpack_vectors(X, name), "shape", ())
            if len(shape) == 2 and shape[1] != self.n_features_in_:
                raise ValueError(
                    f"{name} has {shape[1]} features, but {first} has {self.n_features_in_}. Both "
                    "must have the same columns, and embeddings must come from one model."
                )
            # scikit-learn's message would not say which table is wrong.
            check_order(getattr(self, "feature_names_in_", None), column_names(X), name)
            checked.append(self._check_features(X, name, reset=False, **options))
            if row_for_row:
                check_same_length(first, checked[0].shape[0], name, checked[-1].shape[0])
        return checked

    def _check_input(self, X: Table, name: str = "X") -> Points:
        self._require_fitted()
        return self._check_features(X, name, reset=False, lazy=True)

    def _check_inputs(self, X: Table, Y: Table) -> tuple[Points, Points]:
        """Two tables whose rows are to be compared."""
        check_same_columns("X", X, "Y", Y, self)
        return self._check_input(X), self._check_input(Y, "Y")


class Classifier(ClassifierMixin):  # type: ignore[misc]
    """Its score reads labels as a fit does, where scikit-learn's would garble enums."""

    def score(self, X: Table, y: Table, sample_weight: Table = None) -> float:
        """Return the share of the rows whose class is predicted rightly.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The true classes.
        sample_weight : array-like of shape (n_samples,), optional
        """
        predicted = self.predict(X)
        with quietly():  # scikit-learn's scores take a column as it is
            labels = as_column(y, len(predicted))
        if np.dtype(object) in (labels.dtype, predicted.dtype):
            labels, predicted = in_shared_codes(labels, predicted)
        weights = None if sample_weight is None else check_row_weights(sample_weight, len(labels))
        return float(accuracy_score(labels, predicted, sample_weight=weights))
