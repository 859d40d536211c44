"""Deciding whether the two rows of a pair are the same thing."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, clone

from nearwise._estimators.common import CLASSES, LEARNER, is_frozen
from nearwise._estimators.cross_fitting import held_out_scores
from nearwise._learners.base import Learner
from nearwise._learners.estimator import Estimator, all_or_nothing
from nearwise._learners.from_pairs import PairLearner
from nearwise._search.similarity import snapshot, steps_of
from nearwise._supervision.pairs import Pairs
from nearwise._typing import Array, Table
from nearwise._validation.arrays import split_pairs
from nearwise._validation.labels import check_pair_labels, check_weights, encode_labels
from nearwise._validation.parameters import check_real
from nearwise._validation.state import NUMBER, saved


def _best_threshold(scores: Array, same: Array, weights: Array, rate: float | None) -> float:
    """Pairs above it are accepted. It lies midway between two scores."""
    values, ranks = np.unique(-scores, return_inverse=True)
    true, false = (
        np.concatenate([[0], np.cumsum(np.bincount(ranks, weights * kind, len(values)))])
        for kind in (same, ~same)
    )
    gain = true - false if rate is None else np.where(false <= rate * false[-1], true, -1)
    edges = np.concatenate([values[:1], values, [values[-1] + max(1, abs(values[-1]))]])
    accepted = gain.argmax()
    return -float(edges[accepted] + edges[accepted + 1]) / 2


def _is_frozen_learner(learner: Any) -> bool:
    """A pipeline is none, since it cannot score pairs."""
    first, *others = steps_of(learner)
    return not others and isinstance(first, Learner) and is_frozen(learner)


@saved("PairClassifier", classes_=replace(CLASSES, axes="2"), learner_=LEARNER, threshold_=NUMBER)
class PairClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Learns a similarity from labelled pairs, and a threshold above which a pair is "same".

    One sample is one pair, so it cross-validates like any classifier.

    Parameters
    ----------
    learner : RCA, ConstraintFLD, CodingSimilarity or MMC
        A copy of it is fitted. Any fitted learner in a `FrozenEstimator` is used as it is, and
        only the threshold is learned.
    false_accept_rate : float in [0, 1], optional
        The largest fraction of dissimilar pairs to accept. None maximises accuracy instead.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels for "different" and "same".
    learner_ : the fitted copy of `learner`
    threshold_ : float
        A similarity.
    """

    def __init__(self, learner: Any, *, false_accept_rate: float | None = None) -> None:
        self.learner = learner
        self.false_accept_rate = false_accept_rate

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.sparse = tags.classifier_tags.multi_class = False
        return tags

    @all_or_nothing
    def fit(self, X: Table, y: Table, sample_weight: Table = None) -> "PairClassifier":
        """Fit the learner, and set the threshold by cross-validation.

        A learner scores its own pairs too well, so copies of it score pairs that they did not see.
        That is skipped where the pairs are too many to overfit, or under five of either kind.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features)
        y : array-like of shape (n_pairs,)
            1 or True for the same, and one of −1, 0 or False for different.
        sample_weight : array-like of shape (n_pairs,), optional
        """
        stays_frozen = _is_frozen_learner(self.learner)
        if not (stays_frozen or isinstance(self.learner, PairLearner)):
            raise TypeError(
                "learner must learn from pairs, as RCA, ConstraintFLD, CodingSimilarity and MMC "
                f"do, or be a fitted learner in a FrozenEstimator, not {self.learner!r}."
            )
        A, B = split_pairs(X, "X")
        self.classes_, same = self._check_labels(y, len(A))
        if stays_frozen:
            self.learner_ = snapshot(steps_of(self.learner)[0])
            self._adopt_features(self.learner_)
            scores = np.asarray(self.learner_.paired_similarity(A, B), np.float64)
            self._set_threshold(scores, same, check_weights(sample_weight, len(A)))
            return self
        self.learner_ = clone(self.learner).fit_pairs(A, B, y, sample_weight=sample_weight)
        self._adopt_features(self.learner_)
        pairs = Pairs.check(B, y, sample_weight)
        rows, scores = held_out_scores(self.learner_, A, pairs)
        self._set_threshold(scores, pairs.is_similar[rows], pairs.weights[rows])
        return self

    def _set_threshold(self, scores: Array, same: Array, weights: Array) -> None:
        rate = self.false_accept_rate
        rate = None if rate is None else check_real("false_accept_rate", rate, 0, 1)
        self.threshold_ = _best_threshold(scores, same, weights, rate)

    def _check_labels(self, y: Table, n_pairs: int) -> tuple[Array, Array]:
        classes, same = encode_labels(y, n_pairs)[0], check_pair_labels(y, n_pairs)
        if len(classes) != 2 or not same.any():
            raise ValueError(
                "y must have one label for similar pairs and one for dissimilar pairs, and some "
                f"of each, but it holds {classes.tolist()}."
            )
        return classes, same

    def calibrate(self, X: Table, y: Table, sample_weight: Table = None) -> "PairClassifier":
        """Set the threshold again from other pairs, given as in `fit`, and keep the similarity."""
        scores = self._similarities(X)
        same = self._check_labels(y, len(scores))[1]
        self._set_threshold(scores, same, check_weights(sample_weight, len(scores)))
        return self

    def _similarities(self, X: Table) -> Array:
        self._require_fitted()
        return np.asarray(self.learner_.paired_similarity(*split_pairs(X, "X")), np.float64)

    def decision_function(self, X: Table) -> Array:
        """Return each pair's similarity less the threshold, so that positive means the same."""
        return self._similarities(X) - self.threshold_

    def predict(self, X: Table) -> Array:
        """Return each pair's label, as `fit` was given them."""
        accepted = self.decision_function(X) > 0
        return np.asarray(self.classes_[accepted.astype(np.intp)])
