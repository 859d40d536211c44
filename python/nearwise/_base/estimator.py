"""What every estimator shares: its declared state, and its rollback when a fit fails."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Concatenate, ParamSpec, TypeVar

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from nearwise._base.arrays import check_features
from nearwise._base.state import Field
from nearwise._typing import Points, Table

_Self = TypeVar("_Self")
_Arguments = ParamSpec("_Arguments")


def all_or_nothing(
    fit: Callable[Concatenate[_Self, _Arguments], _Self],
) -> Callable[Concatenate[_Self, _Arguments], _Self]:
    """Put the estimator back as it was if the fit fails. Fits rebind attributes, never mutate."""

    @wraps(fit)
    def guarded(self: _Self, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Self:
        before = dict(vars(self))
        # A warm start goes on from the last map, and so in that map's unit of time.
        if not getattr(self, "warm_start", False):
            vars(self).pop("_raw_times", None)
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return guarded


class Estimator(BaseEstimator):  # type: ignore[misc]
    #: The attributes that a fit sets and `save` writes. `@saved` adds a class's own to its base's.
    _state: ClassVar[dict[str, Field]] = {
        "n_features_in_": Field(int, "D", required=False),
        "feature_names_in_": Field("O", "D", required=False),
        # Set on a model of format 1 until it is fitted afresh. See `check_points`.
        "_raw_times": Field(bool, required=False),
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

    def _check_input(self, X: Table, name: str = "X") -> Points:
        self._require_fitted()
        return check_features(self, X, name, reset=False)
