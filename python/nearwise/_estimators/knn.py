"""Nearest-neighbour classification under a learned similarity."""

import math
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import indexable

from nearwise._estimators.common import CLASSES, LABELS, clone_for, is_frozen, silent_clone
from nearwise._estimators.explaining import Voters
from nearwise._estimators.neighbor_vote import NeighborVote
from nearwise._estimators.vote_tuning import (
    cross_fitted,
    distinct_rows,
    left_out,
    params_of_rows,
    take_rows,
)
from nearwise._learners.adapter import EmbeddingAdapter
from nearwise._learners.estimator import all_or_nothing
from nearwise._search.index import Index
from nearwise._search.metrics import is_plain
from nearwise._search.neighbors import without_selves
from nearwise._search.soft_vote import MAX_VOTERS, HeldOutVoters, Vote, best_vote
from nearwise._search.voting import majority_vote, vote_fractions
from nearwise._typing import Array, Indices, Table
from nearwise._validation.labels import encode_labels
from nearwise._validation.state import Field, is_numbering, saved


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
