"""Deciding whether the two rows of a pair are the same thing."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, clone

from nearwise._base.arrays import split_pairs
from nearwise._base.estimator import Estimator, with_parameters
from nearwise._base.labels import check_pair_labels, check_weights, encode_labels
from nearwise._base.parameters import check_choice, check_real
from nearwise._base.state import NUMBER, saved
from nearwise._base.warnings import quietly
from nearwise._data.duplicates import row_groups
from nearwise._data.supervision import Pairs
from nearwise._index.metrics import as_similarity, is_plain, snapshot, steps_of
from nearwise._learner import Learner
from nearwise._linear.optimism import is_past_overfitting
from nearwise._neighbors.thresholds import best_threshold
from nearwise._neighbors.wrapper import CLASSES, LEARNER, is_frozen, silent_clone
from nearwise._selection.folds import folds
from nearwise._typing import Array, Table

#: This many held-out pairs of each kind place a threshold for accuracy or F1.
_ENOUGH_PAIRS = 2000
#: A copy of the learner is fitted only on at least this many pairs of each kind.
_MIN_PAIRS = 4


def _is_frozen_learner(learner: Any) -> bool:
    """A pipeline is none, since it cannot score pairs."""
    first, *others = steps_of(learner)
    return not others and isinstance(first, Learner) and is_frozen(learner)


@saved("PairClassifier", classes_=replace(CLASSES, axes="2"), learner_=LEARNER, threshold_=NUMBER)
@with_parameters
class PairClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Learns a similarity from labelled pairs, and a threshold above which a pair is "same".

    One sample is one pair, so it cross-validates like any classifier.

    Parameters
    ----------
    learner : a learner that has `fit_pairs`, "cosine" or "euclidean"
        A copy of it is fitted. A name, or any fitted learner in a `FrozenEstimator`, is used as
        it is, and only the threshold is learned.
    criterion : {"accuracy", "f1"}, default="accuracy"
        What the threshold maximises. F1 suits pairs of which few are similar.
    false_accept_rate : float in [0, 1], optional
        In place of `criterion`: accept as many similar pairs as can be, while at most this fraction
        of new dissimilar ones is expected to be accepted.
    min_precision : float in [0, 1], optional
        The same, while at least this fraction of the accepted pairs is similar. Both may be given.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels for "different" and "same".
    learner_ : the fitted copy of `learner`, or the metric's name
    threshold_ : float
        A similarity.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only if a frozen learner has them.

    See Also
    --------
    Matcher : Finds the matching pairs between two tables.

    Notes
    -----
    A limit is for new pairs, so one more false acceptance is counted than is seen. A
    `false_accept_rate` of r therefore takes about 1 / r dissimilar pairs to show, and a
    `min_precision` of p takes p / (1 − p) accepted ones. With fewer there is a warning, and the
    threshold is extrapolated past every dissimilar pair, at a cost in recall. A rate of 0 or a
    precision of 1 is met on the given pairs alone, with a warning.

    Examples
    --------
    >>> import numpy as np
    >>> import nearwise as nw
    >>> random = np.random.default_rng(0)
    >>> things = random.normal(size=(300, 3))
    >>> A, B = things + random.normal(size=(2, 300, 3)) * [0.1, 0.1, 3]  # two readings of each
    >>> same = np.arange(300) % 2 == 0
    >>> B[~same] = np.roll(B[~same], 1, axis=0)
    >>> pairs = np.stack([A, B], axis=1)
    >>> model = nw.PairClassifier(nw.CodingSimilarity()).fit(pairs[:200], same[:200])
    >>> accuracy = model.score(pairs[200:], same[200:])
    >>> print(accuracy > 0.9)
    True
    >>> model.predict([[[1, 1, 0], [1, 1, 4]], [[1, 1, 0], [-1, 1, 0]]]).tolist()
    [True, False]
    """

    learner: Any
    _: KW_ONLY
    criterion: str = "accuracy"
    false_accept_rate: float | None = None
    min_precision: float | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.sparse = tags.classifier_tags.multi_class = False
        return tags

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
        self._check_goal()
        is_named = self.learner is not None and is_plain(self.learner)
        stays_frozen = _is_frozen_learner(self.learner)
        learns = isinstance(self.learner, Learner) and hasattr(self.learner, "fit_pairs")
        if not (is_named or stays_frozen or learns):
            raise TypeError(
                "learner must learn from pairs, as RCA, CodingSimilarity, ITML and any other with "
                "fit_pairs do, or be 'cosine', 'euclidean' or a fitted learner in a "
                f"FrozenEstimator, not {self.learner!r}."
            )
        A, B = split_pairs(X, "X")
        self.classes_, same = self._check_labels(y, len(A))
        if is_named or stays_frozen:
            self.learner_ = snapshot(steps_of(self.learner)[0])
            self._adopt_features(self.learner_)
            if is_named:
                self._check_features(A, reset=True)
            self._set_threshold(self._scores(A, B), same, check_weights(sample_weight, len(A)))
            return self
        self.learner_ = clone(self.learner).fit_pairs(A, B, y, sample_weight=sample_weight)
        self._adopt_features(self.learner_)
        pairs = Pairs.check(B, y, sample_weight)
        # A limit is met in the tail of the scores, where every pair counts.
        has_limit = (self.false_accept_rate, self.min_precision) != (None, None)
        rows, scores = held_out_scores(
            self.learner_, A, pairs, len(A) if has_limit else _ENOUGH_PAIRS
        )
        self._set_threshold(scores, pairs.is_similar[rows], pairs.weights[rows])
        return self

    def _check_goal(self) -> tuple[str, float | None, float | None]:
        criterion = check_choice("criterion", self.criterion, ("accuracy", "f1"))
        rate, precision = (
            None if (value := getattr(self, name)) is None else check_real(name, value, 0, 1)
            for name in ("false_accept_rate", "min_precision")
        )
        if criterion == "f1" and (rate, precision) != (None, None):
            raise ValueError(
                "criterion='f1' cannot be met together with false_accept_rate or min_precision, "
                "which accept as many similar pairs as they allow. Give one or the other."
            )
        return criterion, rate, precision

    def _set_threshold(self, scores: Array, same: Array, weights: Array) -> None:
        self.threshold_ = best_threshold(scores, same, weights, *self._check_goal())

    def _check_labels(self, y: Table, n_pairs: int) -> tuple[Array, Array]:
        with quietly():  # what would be doubted is refused here
            classes, same = encode_labels(y, n_pairs)[0], check_pair_labels(y, n_pairs)
        if len(classes) != 2 or not same.any():
            raise ValueError(
                "y must have one label for similar pairs and one for dissimilar pairs, and some "
                f"of each, but it holds {classes.tolist()}."
            )
        return classes, same

    def calibrate(self, X: Table, y: Table, sample_weight: Table = None) -> "PairClassifier":
        """Set the threshold again from other pairs, and keep the similarity.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        scores = self._similarities(X)
        same = self._check_labels(y, len(scores))[1]
        self._set_threshold(scores, same, check_weights(sample_weight, len(scores)))
        return self

    def _similarities(self, X: Table) -> Array:
        self._require_fitted()
        return self._scores(*split_pairs(X, "X"))

    def _scores(self, A: Array, B: Array) -> Array:
        if not is_plain(self.learner_):
            return np.asarray(self.learner_.paired_similarity(A, B), np.float64)
        sides = (self._check_features(side, reset=False, lazy=True) for side in (A, B))
        return as_similarity(self.learner_).paired(*sides).astype(np.float64)

    def decision_function(self, X: Table) -> Array:
        """Return each pair's similarity less the threshold, so that positive means the same.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features)
        """
        return self._similarities(X) - self.threshold_

    def predict(self, X: Table) -> Array:
        """Return each pair's label, as `fit` was given them.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features)
        """
        accepted = self.decision_function(X) > 0
        return np.asarray(self.classes_[accepted.astype(np.intp)])


def _splits(A: Array, pairs: Pairs, n_wanted: int) -> Iterator[tuple[Array, Array]]:
    """For each fold, which pairs are trained on, and the numbers of those that are scored.

    A row is seen in any pair, so the pairs that share one with a scored pair are not trained on,
    unless rows recur so often that few would be left.
    """
    ids, is_similar = row_groups(np.vstack([A, pairs.partners])).reshape(2, -1).T, pairs.is_similar
    used = np.flatnonzero(pairs.weights > 0)
    enough = n_wanted * len(used) / max(_count_rarer(is_similar[used]), 1)
    # Pairs with one first row go together, as do a pair's duplicates and an anchor's negatives.
    for held in folds(is_similar[used].astype(np.intp), ids[used, 0], enough):
        is_other = np.isin(np.arange(len(A)), np.delete(used, held))
        is_apart = is_other & ~np.isin(ids, ids[used[held]]).any(axis=1)
        is_enough = 2 * (is_apart & is_similar).sum() > (is_other & is_similar).sum()
        yield is_apart if is_enough else is_other, used[held]


def _count_rarer(is_similar: Array) -> int:
    return int(np.bincount(is_similar, minlength=2).min())


def _median_and_iqr(scores: Array) -> tuple[float, float]:
    low, middle, high = np.percentile(scores, [25, 50, 75])
    return middle, (high - low) or 1


def _refitted(learner: Any, A: Array, pairs: Pairs) -> Any:
    """None if these pairs are too few for it."""
    copy = silent_clone(learner)
    with quietly():  # the fit on all the pairs has given the warnings
        try:
            return copy.fit_pairs(A, pairs.partners, pairs.is_similar, sample_weight=pairs.weights)
        except ValueError:
            return None


def held_out_scores(learner: Any, A: Array, pairs: Pairs, n_wanted: int) -> tuple[Array, Array]:
    """Return the numbers of some of the pairs that `learner` was fitted on, and their scores.

    Folds are fitted until `n_wanted` pairs of each kind are scored. Each fold's scores are brought
    to the learner's scale, by the dissimilar pairs that both saw.
    """
    B, is_similar = pairs.partners, pairs.is_similar
    own = np.asarray(learner.paired_similarity(A, B), np.float64)
    if is_past_overfitting((pairs.weights[is_similar] > 0).sum(), A.shape[1]):
        return np.arange(len(A)), own

    scores = np.full(len(A), np.nan)
    for is_trained, scored in _splits(A, pairs, n_wanted):
        if _count_rarer(is_similar[is_trained]) < _MIN_PAIRS:
            continue
        if (copy := _refitted(learner, A[is_trained], pairs.subset(is_trained))) is not None:
            found, is_common = copy.paired_similarity(A, B), is_trained & ~is_similar
            (middle, spread), (its, its_spread) = (
                _median_and_iqr(s[is_common]) for s in (own, found)
            )
            scores[scored] = middle + (found[scored] - its) * (spread / its_spread)
    rows = np.flatnonzero(~np.isnan(scores))
    return (rows, scores[rows]) if _count_rarer(is_similar[rows]) > 0 else (np.arange(len(A)), own)
