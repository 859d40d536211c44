"""What `KNNClassifier` and `KNNRegressor` share: the vote's options, and the search for voters."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from nearwise._estimators.common import LEARNER, LearnerWrapper
from nearwise._estimators.explaining import Explains
from nearwise._search.index import Index
from nearwise._search.metrics import is_plain, steps_of
from nearwise._search.soft_vote import Vote
from nearwise._typing import Array, Points, Table
from nearwise._validation.arrays import check_features
from nearwise._validation.parameters import check_choice, check_integer
from nearwise._validation.state import Field

#: A neighbour weighs exp(similarity / temperature). None is to be tuned.
_TEMPERATURES = {"uniform": np.inf, "softmax": 1.0, "auto": None}


class NeighborVote(Explains, LearnerWrapper):
    """Predicts from the rows of `_index` that are most similar to a query."""

    _state: ClassVar[dict[str, Field]] = LearnerWrapper._state | {
        "learner_": replace(LEARNER, may_be_none=True),
        "n_neighbors_": Field(
            int,
            may_be_none=True,
            holds=lambda self: self.n_neighbors_ is None or 0 < self.n_neighbors_ <= self._n_voters,
        ),
        "temperature_": Field(
            float,
            may_be_none=True,
            holds=lambda self: self.temperature_ is None or self.temperature_ > 0,
        ),
    }
    n_neighbors: int | str
    weights: str
    n_jobs: int | None
    _index: Index

    @property
    def _n_voters(self) -> int:
        """The number of training rows that can vote."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse &= not isinstance(self.learner, str | None)
        return tags

    @property
    def feature_importances_(self) -> Array:
        """The learner's, for each column of X. An encoded column has the sum of its outputs'."""
        self._require_fitted()
        lacks = f"This {type(self).__name__} has no feature_importances_"
        if is_plain(self.learner_):
            raise AttributeError(
                f"{lacks}: they are a learner's, and learner is {self.learner_!r}."
            )
        *steps, last = steps_of(self.learner_)
        shares = last.feature_importances_
        for step in reversed(steps):
            if hasattr(step, "output_columns_"):
                shares = np.bincount(step.output_columns_, shares, step.n_features_in_)
            elif not isinstance(step, OneToOneFeatureMixin):
                raise AttributeError(
                    f"{lacks}: {type(step).__name__} does not say which column each of its "
                    "outputs came from. The last step of learner_ has those of its own inputs."
                )
        return np.asarray(shares)

    def _fit_plain(self, X: Table, params: dict[str, Any]) -> Points:
        """In place of `_fit_learner`, where there is nothing to learn. Returns X, checked."""
        if params:
            raise TypeError(f"fit got {', '.join(params)}, but has no learner to pass that to.")
        self.learner_ = self.learner
        return check_features(self, X, reset=True, sparse=False)

    def _check_vote(self) -> tuple[int | None, float | None]:
        """The number of voters and the temperature, each None for "auto"."""
        temperature = _TEMPERATURES[check_choice("weights", self.weights, _TEMPERATURES)]
        if isinstance(self.n_neighbors, str):
            check_choice("n_neighbors", self.n_neighbors, ("auto",), ", or an integer")
            return None, temperature
        n_rows = self._n_voters
        k = check_integer("n_neighbors", self.n_neighbors, 1, n_rows, f"n_samples={n_rows}")
        return k, temperature

    def _keep_vote(self, tuned: Vote | None) -> None:
        k, temperature = self._check_vote()
        self.n_neighbors_ = tuned.n_neighbors if tuned and k is None else None
        self.temperature_ = tuned.temperature if tuned and temperature is None else None

    def _settled_vote(self) -> tuple[int, float]:
        """As `_check_vote`, with what `fit` chose for "auto"."""
        k, temperature = self._check_vote()
        k, temperature = k or self.n_neighbors_, temperature or self.temperature_
        if temperature is None or k is None:
            raise ValueError("'auto' is worked out by fit, and was set after it. Fit again.")
        return k, temperature

    def _check_count(self, X: Table, k: int | None) -> int:
        """How many neighbours `kneighbors` is to give."""
        most, why = self._n_voters - (X is None), f"n_samples={self._n_voters}"
        if k is None:
            k = self._settled_vote()[0]
            # The user did not ask for so many.
            k = min(k, max(most, 1)) if self.n_neighbors == "auto" else k
        return check_integer("n_neighbors", k, 1, most, why + ", less the query" * (X is None))

    def _queries(self, X: Table) -> Points:
        self._require_fitted()
        rows = check_features(self, X, reset=False) if is_plain(self.learner_) else X
        return self._index._check(rows, "X")

    def _search(self, queries: Points | None, k: int) -> tuple[Array, Array, Array]:
        self._index.n_jobs = self.n_jobs
        return self._index._neighbors(queries, min(k, len(self._index)))

    def _vote(self, X: Table) -> tuple[Array, Array, Array]:
        """Each query's voters' distances, rows in the index, and weights. The first weighs 1."""
        queries, (k, temperature) = self._queries(X), self._settled_vote()
        similarities, distances, found = self._search(queries, k)
        if self.weights == "uniform":
            return distances, found, np.ones(found.shape)
        falls = (similarities[:, :1] - similarities).astype(np.float64)
        return distances, found, np.exp(-falls / temperature)
