"""Nearest-neighbour classification under a learned similarity."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, indexable

from nearwise._estimators.common import (
    CLASSES,
    LABELS,
    LEARNER,
    LearnerClassifier,
    is_frozen,
    silent_clone,
)
from nearwise._estimators.vote_tuning import cross_fitted, distinct_rows, left_out, params_of_rows
from nearwise._learners.adapter import EmbeddingAdapter
from nearwise._learners.estimator import all_or_nothing
from nearwise._search.index import Index
from nearwise._search.metrics import is_plain
from nearwise._search.soft_vote import MAX_VOTERS, HeldOutVoters, Vote, best_vote
from nearwise._search.voting import majority_vote, vote_fractions
from nearwise._typing import Array, Indices, Table
from nearwise._validation.arrays import check_features
from nearwise._validation.labels import encode_labels
from nearwise._validation.parameters import check_choice, check_integer
from nearwise._validation.state import Field, saved

#: A neighbour weighs exp(similarity / temperature). None is to be tuned.
_TEMPERATURES = {"uniform": np.inf, "softmax": 1.0, "auto": None}


@saved(
    "KNNClassifier",
    classes_=CLASSES,
    learner_=replace(LEARNER, may_be_none=True),
    _index=Field(Index, holds=lambda self: len(self._index) == len(self._labels)),
    _labels=LABELS,
    n_neighbors_=Field(
        int,
        may_be_none=True,
        holds=lambda self: self.n_neighbors_ is None or 0 < self.n_neighbors_ <= len(self._labels),
    ),
    temperature_=Field(
        float,
        may_be_none=True,
        holds=lambda self: self.temperature_ is None or self.temperature_ > 0,
    ),
)
class KNNClassifier(LearnerClassifier):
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse &= not isinstance(self.learner, str | None)
        return tags

    def _check_vote(self) -> tuple[int | None, float | None]:
        """The number of voters and the temperature, each None for "auto"."""
        temperature = _TEMPERATURES[check_choice("weights", self.weights, _TEMPERATURES)]
        if isinstance(self.n_neighbors, str):
            check_choice("n_neighbors", self.n_neighbors, ("auto",), ", or an integer")
            return None, temperature
        n_rows = len(self._labels)
        k = check_integer("n_neighbors", self.n_neighbors, 1, n_rows, f"n_samples={n_rows}")
        return k, temperature

    @all_or_nothing
    def fit(self, /, X: Table, y: Table, **params: Any) -> "KNNClassifier":
        """Fit the learner, which is given `params`, index the training rows, and tune the vote."""
        self.classes_, labels = encode_labels(y, None)
        self._labels, voters = labels, None
        if is_plain(self.learner):
            if params:
                raise TypeError(f"fit got {', '.join(params)}, but has no learner to pass that to.")
            self.learner_, X = self.learner, check_features(self, X, reset=True, sparse=False)
        elif type(self.learner) is EmbeddingAdapter and not params:
            self.learner_ = clone(self.learner)
            voters = self.learner_._fit_classes(X, labels)
            self._adopt_features(self.learner_)
        else:
            self._fit_learner(self.learner, X, labels, params)
        k, temperature = self._check_vote()
        self._index, order = Index._of_voters(X, labels, self.learner_, self.n_jobs)
        self._labels, self.n_neighbors_, self.temperature_ = labels[order], None, None
        if k is None or temperature is None:
            distinct = np.sort(order[distinct_rows(self._index, self._labels)])
            vote = self._tune(indexable(X)[0], labels, distinct, voters, params)
            self.n_neighbors_ = vote.n_neighbors if k is None else None
            self.temperature_ = vote.temperature if temperature is None else None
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
                _safe_indexing(X, rows), labels[rows], self.learner_, self.n_jobs
            )
            voters = labels[rows[order]]
        own = left_out(index, voters, depth)
        if is_plain(self.learner) or is_frozen(self.learner):
            return own
        params = self._learner_params(params)

        def refit(some: Array) -> Any:
            theirs = params_of_rows(params, some, len(labels))
            return silent_clone(self.learner).fit(_safe_indexing(X, some), labels[some], **theirs)

        found = cross_fitted(refit, X, labels, rows, own, self.n_jobs)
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
        self._require_fitted()
        rows = check_features(self, X, reset=False) if is_plain(self.learner_) else X
        k, temperature = self._check_vote()
        k, temperature = k or self.n_neighbors_, temperature or self.temperature_
        if temperature is None or k is None:
            raise ValueError("'auto' is worked out by fit, and was set after it. Fit again.")
        self._index.n_jobs = self.n_jobs
        similarities, found = self._index.search(rows, k)
        if self.weights == "uniform":
            return self._labels[found], np.ones(found.shape)
        falls = (similarities[:, :1] - similarities).astype(np.float64)
        return self._labels[found], np.exp(-falls / temperature)
