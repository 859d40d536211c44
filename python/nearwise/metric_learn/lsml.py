"""Least squared-residual metric learning, from quadruplets or from labels."""

from typing import Any

from nearwise._base.estimator import with_parameters
from nearwise._base.labels import check_weights
from nearwise._linear import lsml as learner
from nearwise._typing import Array, Seed, Table
from nearwise.metric_learn._arguments import DEPRECATED, prior_of
from nearwise.metric_learn._base import Metric
from nearwise.metric_learn._classifiers import OnQuadruplets
from nearwise.metric_learn._supervised import OnDrawnPairs


class _LSML(Metric):
    _map_copies = 12

    def _learn(self, sides: list[Array], weights: Table) -> None:
        weights = check_weights(weights, len(sides[0]))
        fitted = learner.LSML(
            self.n_features_in_, gamma=1, prior=prior_of(self, sides), verbose=bool(self.verbose)
        ).fit_quadruplets(*sides, sample_weight=weights)
        self.components_, self.n_iter_ = fitted.components_, fitted.n_iter_
        self.w_ = weights / weights.sum()


@with_parameters
class LSML(_LSML, OnQuadruplets):
    """A metric near a prior, under which each quadruplet's first pair is the closer one.

    Parameters
    ----------
    tol, max_iter
        No effect: the problem is convex, and is solved to its optimum.
    prior : {"identity", "covariance", "random"} or ndarray, default="identity"
        "covariance" is the inverse covariance. An array must be positive definite.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or RandomState, optional
        Seeds a random prior.

    Attributes
    ----------
    components_ : ndarray of shape (n_features, n_features)
    w_ : ndarray of shape (n_quadruplets,)
        The weights, scaled to sum to 1.
    n_iter_ : int
    """

    tol: float = 0.001
    max_iter: int = 1000
    prior: Any = "identity"
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None

    def fit(self, quadruplets: Table, weights: Table = None) -> "LSML":
        """Learn from (n, 4, n_features) points or (n, 4) ids. Only the weights' ratios count."""
        self._learn(self._training_tuples(quadruplets, 4), weights)
        return self


@with_parameters
class LSML_Supervised(_LSML, OnDrawnPairs):
    """`LSML` on quadruplets of a pair that is drawn within a class, and one across classes.

    Parameters
    ----------
    n_constraints : int, optional
        The quadruplets. None is 20 × n_classes². `num_constraints` is its old name.
    weights : array-like of shape (n_constraints,), optional
    random_state : int or RandomState, optional
        Also seeds the draw.
    """

    tol: float = 0.001
    max_iter: int = 1000
    prior: Any = "identity"
    n_constraints: int | None = None
    weights: Table = None
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None
    num_constraints: Any = DEPRECATED

    def fit(self, X: Table, y: Table) -> "LSML_Supervised":
        """Learn from points or ids, and their classes, with −1 for unknown."""
        self._learn(self._draw(X, y, same_length=True), self.weights)
        return self
