"""Nearest-neighbour classification under a learned similarity."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearwise._estimators.common import CLASSES, LABELS, LEARNER, LearnerClassifier
from nearwise._learners.estimator import all_or_nothing
from nearwise._search.index import Index
from nearwise._search.voting import majority_vote, vote_fractions
from nearwise._typing import Array, Table
from nearwise._validation.arrays import check_features
from nearwise._validation.labels import encode_labels
from nearwise._validation.parameters import check_choice, check_integer
from nearwise._validation.state import Field, saved


@saved(
    "KNNClassifier",
    classes_=CLASSES,
    learner_=replace(LEARNER, may_be_none=True),
    _index=Field(Index, holds=lambda self: len(self._index) == len(self._labels)),
    _labels=LABELS,
)
class KNNClassifier(LearnerClassifier):
    """Learns a similarity, then lets the most similar training rows vote.

    A tied vote is taken again without the farthest neighbour, until one class leads. Where more
    rows are equally near than can vote, equal rows are chosen with their classes in proportion, and
    others at random.

    Parameters
    ----------
    learner : learner or Pipeline that ends in one, optional
        A copy of it is fitted, with the classes numbered from 0. None is Euclidean distance.
        A `FrozenEstimator` is used as it is.
    n_neighbors : int, default=3
    weights : {"uniform", "softmax"}, default="uniform"
        "softmax" weighs a neighbour by exp(similarity), as NCA does.
    n_jobs : int, optional
        Threads for the search. None uses every core that the process may.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    learner_ : the fitted copy of `learner`, or None
    """

    def __init__(
        self,
        learner: Any = None,
        *,
        n_neighbors: int = 3,
        weights: str = "uniform",
        n_jobs: int | None = None,
    ) -> None:
        self.learner = learner
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse &= self.learner is not None
        return tags

    def _check_vote(self) -> int:
        check_choice("weights", self.weights, ("uniform", "softmax"))
        n_rows = len(self._labels)
        return check_integer("n_neighbors", self.n_neighbors, 1, n_rows, f"n_samples={n_rows}")

    @all_or_nothing
    def fit(self, /, X: Table, y: Table, **params: Any) -> "KNNClassifier":
        """Fit the learner, which is given `params`, and index the training rows."""
        self.classes_, self._labels = encode_labels(y, None)
        if self.learner is not None:
            self._fit_learner(self.learner, X, self._labels, params)
        elif params:
            raise TypeError(f"fit got {', '.join(params)}, but has no learner to pass that to.")
        else:
            self.learner_, X = None, check_features(self, X, reset=True, sparse=False)
        self._check_vote()
        self._index, self._labels = Index._of_voters(X, self._labels, self.learner_, self.n_jobs)
        return self

    def predict_proba(self, X: Table) -> Array:
        """Return each class's share of the vote, of shape (n_queries, n_classes)."""
        return vote_fractions(*self._votes(X), len(self.classes_))

    def predict(self, X: Table) -> Array:
        """Return each row's class."""
        winners = majority_vote(*self._votes(X), len(self.classes_))
        return np.asarray(self.classes_[winners])

    def _votes(self, X: Table) -> tuple[Array, Array]:
        """Each row's neighbours' labels, nearest first, and their weights."""
        self._require_fitted()
        rows = check_features(self, X, reset=False) if self.learner_ is None else X
        self._index.n_jobs = self.n_jobs
        similarities, found = self._index.search(rows, self._check_vote())
        if self.weights == "uniform":
            return self._labels[found], np.ones(found.shape)
        return self._labels[found], np.exp(similarities - similarities[:, :1], dtype=np.float64)
