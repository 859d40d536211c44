"""The classes that are fitted on tuples, and so also judge tuples."""

from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import roc_auc_score
from sklearn.utils import TransformerTags
from sklearn.utils.validation import check_is_fitted

from nearwise._base.labels import as_column
from nearwise._base.parameters import check_choice
from nearwise._linalg.points import reciprocal
from nearwise._typing import Array, Table
from nearwise.metric_learn._base import Metric
from nearwise.metric_learn._inputs import read_signs

_Self = TypeVar("_Self", bound="OnPairs")


class Goal(NamedTuple):
    """The arguments of `calibrate_threshold`."""

    strategy: str = "accuracy"
    min_rate: Any = None
    beta: Any = 1.0

    def checked(self) -> "Goal":
        strategy, rate, beta = self
        check_choice("strategy", strategy, ("accuracy", "f_beta", "max_tpr", "max_tnr"))
        if strategy.startswith("max") and not (isinstance(rate, Real) and 0 <= float(rate) <= 1):
            raise ValueError(f"{strategy} needs a min_rate from 0 to 1, not {rate!r}.")
        if strategy == "f_beta" and not (isinstance(beta, Real) and np.isfinite(float(beta))):
            raise ValueError(f"f_beta needs a number as beta, not {beta!r}.")
        return self


def best_threshold(distances: Array, is_similar: Array, goal: Goal) -> float:
    """One of the distances, or −inf to accept no pair. Equal distances share their fate."""
    values, ranks = np.unique(distances, return_inverse=True)
    true, false = (
        np.append(0, np.bincount(ranks[kind], minlength=len(values)).cumsum())
        for kind in (is_similar, ~is_similar)
    )
    n_similar, n_dissimilar = true[-1], false[-1]
    # A rate that is met exactly must not fail by rounding.
    rate = goal.min_rate - 1e-12 if goal.strategy.startswith("max") else 0
    if goal.strategy == "accuracy":
        gain = true - false
    elif goal.strategy == "f_beta":
        gain = true * reciprocal(true + false + float(goal.beta) ** 2 * n_similar)
    elif goal.strategy == "max_tpr":
        gain = np.where(n_dissimilar - false >= rate * n_dissimilar, true, -1)
    else:
        # Of the thresholds with the fewest false accepts, the one with the most true ones.
        gain = np.where(true >= rate * n_similar, true - false * (n_similar + 1), -np.inf)
    return float(np.append(-np.inf, values)[gain.argmax()])


class _OnTuples(ClassifierMixin, Metric):  # type: ignore[misc]
    #: Named scorers read it, and being a classifier keeps both labels in every fold.
    classes_ = np.array([-1, 1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array, tags.classifier_tags.multi_class = True, False
        tags.target_tags.required = isinstance(self, OnPairs)
        tags.input_tags.two_d_array = self.preprocessor is not None
        tags.transformer_tags = TransformerTags()
        return tags

    def _scores(self, first: Array, second: Array) -> Array:
        return self.pair_score(np.stack([first, second], axis=1))


class OnPairs(_OnTuples):
    """Pairs have shape (n_pairs, 2, n_features), or (n_pairs, 2) as ids. Their labels are ±1."""

    def _fit_and_calibrate(self, pairs: Table, y: Table, goal: Any, *options: Any) -> None:
        """`goal` is checked first, so that a mistake in it does not cost a fit."""
        Goal(**(goal := goal or {})).checked()
        A, B = self._training_tuples(pairs, 2)
        is_similar = read_signs(y, len(A))
        self._learn(A, B, is_similar, *options)
        self.calibrate_threshold(np.stack([A, B], axis=1), np.where(is_similar, 1, -1), **goal)

    def decision_function(self, pairs: Table) -> Array:
        """Return minus each pair's distance. The threshold plays no part.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) ids
        """
        return self._over_tuples(self._scores, pairs, 2)

    def predict(self, pairs: Table) -> Array:
        """Return +1 for each pair whose distance is at most `threshold_`, and −1 for the rest.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) ids
        """
        return np.where(-self.decision_function(pairs) <= self.threshold_, 1, -1)

    def score(self, pairs: Table, y: Table) -> float:
        """Return the area under the ROC curve.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) ids
        y : array-like of shape (n_pairs,)
            +1 for a similar pair, and −1 for a dissimilar one.
        """
        return float(roc_auc_score(as_column(y, None), self.decision_function(pairs)))

    def set_threshold(self: _Self, threshold: float) -> _Self:
        """Set `threshold_`.

        Parameters
        ----------
        threshold : float
            The largest distance within a similar pair.
        """
        check_is_fitted(self)
        try:
            self.threshold_ = float(threshold)
        except (TypeError, ValueError):
            raise ValueError(f"threshold must be a number, not {threshold!r}.") from None
        return self

    def calibrate_threshold(
        self: _Self,
        pairs_valid: Table,
        y_valid: Table,
        strategy: str = "accuracy",
        min_rate: float | None = None,
        beta: float = 1.0,
    ) -> _Self:
        """Set `threshold_` to what does best on these pairs.

        Parameters
        ----------
        pairs_valid, y_valid
            Pairs and their labels, as in `fit`.
        strategy : {"accuracy", "f_beta", "max_tpr", "max_tnr"}, default="accuracy"
            What to maximise. The last two are the rates of true positives and of true negatives.
        min_rate : float in [0, 1]
            For those two, the least that the other rate may be.
        beta : float, default=1.0
            For "f_beta", the weight of recall against precision.
        """
        check_is_fitted(self)
        goal = Goal(strategy, min_rate, beta).checked()
        distances = -self.decision_function(pairs_valid)
        self.threshold_ = best_threshold(distances, read_signs(y_valid, len(distances)), goal)
        return self


class OnTriplets(_OnTuples):
    """A triplet (a, b, c) says that b is nearer to a than c is."""

    def decision_function(self, triplets: Table) -> Array:
        """Return the distance from a to c, less that from a to b.

        Parameters
        ----------
        triplets : array-like of shape (n_triplets, 3, n_features), or (n_triplets, 3) ids
        """
        return self._over_tuples(
            lambda a, b, c: self._scores(a, b) - self._scores(a, c), triplets, 3
        )

    def predict(self, triplets: Table) -> Array:
        """Return +1 for each triplet that the metric agrees with, and −1 for the rest.

        Parameters
        ----------
        triplets : array-like of shape (n_triplets, 3, n_features), or (n_triplets, 3) ids
        """
        return np.where(self.decision_function(triplets) > 0, 1, -1)

    def score(self, triplets: Table) -> float:
        """Return the share of the triplets that the metric agrees with.

        Parameters
        ----------
        triplets : array-like of shape (n_triplets, 3, n_features), or (n_triplets, 3) ids
        """
        return float(np.mean(self.predict(triplets) > 0))


class OnQuadruplets(_OnTuples):
    """A quadruplet (a, b, c, d) says that a and b are closer than c and d."""

    def decision_function(self, quadruplets: Table) -> Array:
        """Return the distance from c to d, less that from a to b.

        Parameters
        ----------
        quadruplets : array-like of shape (n, 4, n_features), or (n, 4) ids
        """
        return self._over_tuples(
            lambda a, b, c, d: self._scores(a, b) - self._scores(c, d), quadruplets, 4
        )

    def predict(self, quadruplets: Table) -> Array:
        """Return +1.0 where the metric agrees, −1.0 where it disagrees, and 0.0 for a tie.

        Parameters
        ----------
        quadruplets : array-like of shape (n, 4, n_features), or (n, 4) ids
        """
        return np.asarray(np.sign(self.decision_function(quadruplets)))

    def score(self, quadruplets: Table) -> float:
        """Return the share of the quadruplets that the metric agrees with. A tie counts half.

        Parameters
        ----------
        quadruplets : array-like of shape (n, 4, n_features), or (n, 4) ids
        """
        return float(np.mean(self.predict(quadruplets) + 1) / 2)
