"""Nearest-neighbour classification and regression under a learned similarity."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, OneToOneFeatureMixin, RegressorMixin, clone
from sklearn.utils import indexable

from nearwise._adapter.adapter import EmbeddingAdapter
from nearwise._base.arrays import check_features
from nearwise._base.estimator import all_or_nothing
from nearwise._base.labels import check_amounts, check_row_weights, encode_labels
from nearwise._base.parameters import check_choice, check_integer
from nearwise._base.state import Field, is_numbering, saved
from nearwise._data.pools import Pools, group_equal_rows
from nearwise._index.index import Index
from nearwise._index.metrics import final_learner, is_plain, steps_of
from nearwise._index.neighbors import without_selves
from nearwise._neighbors.explain import Explains, Voters
from nearwise._neighbors.held_out import cross_fitted, distinct_rows, left_out
from nearwise._neighbors.vote import majority_vote, vote_fractions
from nearwise._neighbors.wrapper import (
    CLASSES,
    LABELS,
    LEARNER,
    LearnerWrapper,
    Lessons,
    clone_for,
    is_frozen,
    params_of_rows,
    silent_clone,
    take_rows,
)
from nearwise._selection.votes import MAX_VOTERS, HeldOutVoters, Vote, best_mean, best_vote
from nearwise._typing import Array, Indices, Points, Table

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


@saved(
    "KNNClassifier",
    classes_=CLASSES,
    _labels=LABELS,
    # Where each row of the index was in X. Files of formats 2 and 3 do not say.
    _rows=Field(
        "i",
        "n",
        may_be_none=True,
        holds=lambda self: self._rows is None or is_numbering(self._rows, len(self._rows)),
    ),
    _index=Field(Index, holds=lambda self: len(self._index) == len(self._labels)),
)
class KNNClassifier(ClassifierMixin, NeighborVote):  # type: ignore[misc]
    """Learns a similarity, then lets the most similar training rows vote.

    A tied vote is taken again without the farthest neighbour, until one class leads. Where more
    rows are equally near than can vote, equal rows are chosen with their classes in proportion, and
    others at random.

    Parameters
    ----------
    learner : learner, Pipeline that ends in one, or "cosine", optional
        A copy of it is fitted, with the classes numbered from 0. None is Euclidean distance.
        A `FrozenEstimator` is used as it is.
    n_neighbors : int or "auto", default=3
        "auto" chooses up to 50 distinct rows, by how the vote fares on rows that the learner did
        not see. For that, copies of the learner are fitted on up to five folds.
    weights : {"uniform", "softmax", "auto"}, default="uniform"
        "softmax" weighs a neighbour by exp(similarity), as NCA does. "auto" weighs it by
        exp(similarity / temperature), and chooses the temperature on those same rows.
    n_jobs : int, optional
        Threads for the search. None uses every core that the process may.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    learner_ : the fitted copy of `learner`, or None or "cosine"
    n_neighbors_ : int or None
    temperature_ : float or None
        What "auto" chose. Each is None if its parameter was not "auto".
    feature_importances_ : ndarray of shape (n_features,)
        The learner's, by the columns of X.
    """

    def __init__(
        self,
        learner: Any = None,
        *,
        n_neighbors: int | str = 3,
        weights: str = "uniform",
        n_jobs: int | None = None,
    ) -> None:
        self.learner = learner
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.n_jobs = n_jobs

    @property
    def _n_voters(self) -> int:
        return len(self._labels)

    @all_or_nothing
    def fit(self, /, X: Table, y: Table, **params: Any) -> "KNNClassifier":
        """Fit the learner, which is given `params`, index the training rows, and tune the vote."""
        self.classes_, labels = encode_labels(y, None)
        self._labels, voters = labels, None
        if is_plain(self.learner):
            X = self._fit_plain(X, params)
        elif type(self.learner) is EmbeddingAdapter and not params:
            self.learner_ = clone(self.learner)
            voters = self.learner_._fit_classes(X, labels)
            self._adopt_features(self.learner_)
        else:
            self._fit_learner(self.learner, X, labels, params)
        k, temperature = self._check_vote()
        self._index, order = Index._of_voters(X, labels, self.learner_, self.n_jobs)
        self._labels, self._rows = labels[order], order
        self._keep_vote(None)
        if k is None or temperature is None:
            distinct = np.sort(order[distinct_rows(self._index, self._labels)])
            self._keep_vote(self._tune(indexable(X)[0], labels, distinct, voters, params))
        return self

    def _tune(
        self,
        X: Table,
        labels: Indices,
        rows: Array,
        voters: HeldOutVoters | None,
        params: dict[str, Any],
    ) -> Vote:
        """On the distinct `rows`. `voters` are their held-out neighbours, if they are known."""
        if len(rows) == 1:
            return Vote(1, 1.0, 0)
        # Each of those rows stands for so many in the index.
        (k, temperature), copies = self._check_vote(), len(labels) / len(rows)
        size = None if k is None else math.ceil(k / copies)
        if voters is None or (size or 0) > MAX_VOTERS:
            voters = self._held_out(X, labels, rows, min(size or MAX_VOTERS, len(rows) - 1), params)
        vote = best_vote(voters, size, temperature)
        return vote._replace(n_neighbors=min(round(vote.n_neighbors * copies), len(labels)))

    def _held_out(
        self, X: Table, labels: Indices, rows: Array, depth: int, params: dict[str, Any]
    ) -> HeldOutVoters:
        index, voters = self._index, self._labels
        if len(rows) < len(labels):
            index, order = Index._of_voters(
                take_rows(X, rows), labels[rows], self.learner_, self.n_jobs
            )
            voters = labels[rows[order]]
        own = left_out(index, voters, depth)
        if is_plain(self.learner) or is_frozen(self.learner):
            return own
        params = self._learner_params(params)

        def refit(some: Array) -> Any:
            theirs = params_of_rows(params, some, len(labels))
            copy = silent_clone(clone_for(self._task, self.learner))
            return copy.fit(take_rows(X, some), labels[some], **theirs)

        found = cross_fitted(refit, X, labels, rows, labels[rows], own, self.n_jobs)
        return own if found is None else found

    def predict_proba(self, X: Table) -> Array:
        """Return each class's share of the vote, of shape (n_queries, n_classes)."""
        return vote_fractions(*self._votes(X), len(self.classes_))

    def predict(self, X: Table) -> Array:
        """Return each row's class."""
        winners = majority_vote(*self._votes(X), len(self.classes_))
        return np.asarray(self.classes_[winners])

    def _votes(self, X: Table) -> tuple[Array, Array]:
        """Each row's neighbours' labels, nearest first, and their weights."""
        _, found, weights = self._vote(X)
        return self._labels[found], weights

    def _training_rows(self) -> Array:
        if self._rows is None:
            raise ValueError(
                "This KNNClassifier came from a file that does not hold its training rows' "
                "numbers, which kneighbors and explain give. Fit it again. It can still predict."
            )
        return self._rows

    def _nearest(self, X: Table, k: int | None) -> tuple[Array, Array]:
        rows, k = self._training_rows(), self._check_count(X, k)
        if X is not None:
            _, distances, found = self._search(self._queries(X), k)
            return distances, rows[found]
        _, distances, found = self._search(None, k + 1)
        distances, others = without_selves(distances, rows[found], rows)
        places = np.argsort(rows)
        return distances[places], others[places]

    def _voters(self, X: Table) -> Voters:
        rows, (distances, found, weights) = self._training_rows(), self._vote(X)
        return Voters(distances, rows[found], weights / weights.sum(axis=1, keepdims=True))

    def _targets_of(self, rows: Array) -> Array:
        labels = np.empty_like(self._labels)
        labels[self._training_rows()] = self._labels
        return np.asarray(self.classes_[labels[rows]])


@saved(
    "KNNRegressor",
    _pools=Field(Pools),
    _index=Field(Index, holds=lambda self: len(self._index) == len(self._pools)),
)
class KNNRegressor(RegressorMixin, NeighborVote):  # type: ignore[misc]
    """Learns a similarity, then predicts a weighted mean of the most similar rows' targets.

    Training rows that the metric puts at the same point count as one neighbour, and all of them
    vote. So a row of weight 2 and two copies of it give the same model.

    Parameters
    ----------
    learner : learner, Pipeline that ends in one, or "cosine", optional
        A copy of it is fitted. `MLKR` and `NonlinearNCA` learn from the targets themselves. One
        that needs classes is given up to eight, cut at the targets' quantiles. None is Euclidean
        distance. A `FrozenEstimator` is used as it is.
    n_neighbors : int or "auto", default="auto"
        "auto" chooses up to 50, by the squared error on rows that the learner did not see. For
        that, copies of the learner are fitted on up to five folds.
    weights : {"uniform", "softmax", "auto"}, default="auto"
        "softmax" weighs a neighbour by exp(similarity), as MLKR does. "auto" weighs it by
        exp(similarity / temperature), and chooses the temperature on those same rows.
    n_jobs : int, optional
        Threads for the search. None uses every core that the process may.

    Attributes
    ----------
    learner_ : the fitted copy of `learner`, or None or "cosine"
    n_neighbors_ : int or None
    temperature_ : float or None
        What "auto" chose. Each is None if its parameter was not "auto".
    feature_importances_ : ndarray of shape (n_features,)
        The learner's, by the columns of X.
    """

    _task = "regression"

    def __init__(
        self,
        learner: Any = None,
        *,
        n_neighbors: int | str = "auto",
        weights: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.learner = learner
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.n_jobs = n_jobs

    @property
    def _n_voters(self) -> int:
        return len(self._pools.rows)

    @all_or_nothing
    def fit(
        self, /, X: Table, y: Table, sample_weight: Table = None, **params: Any
    ) -> "KNNRegressor":
        """Fit the learner, which is given `params`, index the training rows, and tune the vote.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Amounts, also if they are whole numbers.
        sample_weight : array-like of shape (n_samples,), optional
            They multiply the votes, and go on to the learner if its fit takes them. A row of
            weight 0 is no neighbour, and the learner does not see it.
        """
        X = self._fit_plain(X, params) if is_plain(self.learner) else indexable(X)[0]
        targets = check_amounts(y, _count_rows(X))
        weights = check_row_weights(sample_weight, len(targets))
        params = params if is_plain(self.learner) else self._learner_params(params)
        kept = np.flatnonzero(weights)
        lessons = Lessons(X, targets, weights, params).subset(kept)
        if not is_plain(self.learner):
            final_learner(self.learner, "learner")
            self._keep_learner(self.learner, lessons.teach(clone_for(self._task, self.learner)))

        def one_of_each_pool(coordinates: Array) -> Array:
            order, sizes = group_equal_rows(coordinates, lessons.y)
            self._pools = Pools(kept[order], sizes, targets, weights)
            return np.asarray(order[self._pools.starts])

        self._index, _ = Index._of_chosen(lessons.X, one_of_each_pool, self.learner_, self.n_jobs)
        self._keep_vote(self._tune(lessons, kept) if None in self._check_vote() else None)
        return self

    def _tune(self, lessons: Lessons, kept: Array) -> Vote:
        if len(self._pools) == 1:
            return Vote(1, 1.0, 0)
        k, temperature = self._check_vote()
        voters = self._held_out(lessons, kept, min(k or MAX_VOTERS, len(self._pools) - 1))
        amounts = self._pools.held_out(voters, self._index._similarity.top, lessons.weights)
        return best_mean(amounts, k, temperature)

    def _held_out(self, lessons: Lessons, kept: Array, depth: int) -> HeldOutVoters:
        """The numbers of the pools stand for classes. `kept` are the rows that `lessons` holds."""
        numbers = np.arange(len(self._pools), dtype=np.int32)
        own = left_out(self._index, numbers, depth)
        if is_plain(self.learner) or is_frozen(self.learner):
            return own
        rows, pools = np.searchsorted(kept, self._pools.rows), np.empty(len(kept), np.int32)
        pools[rows] = numbers.repeat(self._pools.sizes)

        def refit(some: Array) -> Any:
            theirs = lessons.subset(np.flatnonzero(np.isin(pools, pools[some])))
            return theirs.teach(silent_clone(clone_for(self._task, self.learner)))

        firsts, strata = rows[self._pools.starts], np.zeros_like(numbers)
        found = cross_fitted(refit, lessons.X, pools, firsts, strata, own, self.n_jobs)
        return own if found is None else found

    def predict(self, X: Table) -> Array:
        """Return the weighted mean of each row's neighbours' targets."""
        _, found, shares = self._pools_vote(X)
        return np.asarray((shares * self._pools.means[found]).sum(axis=1))

    def _pools_vote(self, X: Table) -> tuple[Array, Array, Array]:
        distances, found, closeness = self._vote(X)
        shares = closeness * self._pools.totals[found]
        return distances, found, shares / shares.sum(axis=1, keepdims=True)

    def _voters(self, X: Table) -> Voters:
        return Voters(*self._pools.split(*self._pools_vote(X)))

    def _nearest(self, X: Table, k: int | None) -> tuple[Array, Array]:
        k = self._check_count(X, k)
        if X is None:
            return self._pools.nearest_others(*self._search(None, k + 1)[1:], k)
        return self._pools.nearest_rows(*self._search(self._queries(X), k)[1:], k)

    def _targets_of(self, rows: Array) -> Array:
        return np.asarray(self._pools.targets[rows])


def _count_rows(X: Table) -> int:
    """Of a table that only the learner can check."""
    if X is None or (n_rows := X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
        raise ValueError("X has 0 samples, but a fit needs at least 1.")
    return int(n_rows)
