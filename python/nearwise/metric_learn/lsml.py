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
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.
    random_state : int or RandomState, optional
        Seeds a random prior.

    Attributes
    ----------
    components_ : ndarray of shape (n_features, n_features)
    w_ : ndarray of shape (n_quadruplets,)
        The weights, scaled to sum to 1.
    n_iter_ : int
    classes_ : ndarray of shape (2,)
        −1 and 1.
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from nearwise import metric_learn
    >>> X, y = load_iris(return_X_y=True)
    >>> drawn = metric_learn.Constraints(y).positive_negative_pairs(200, random_state=0)
    >>> quadruplets = np.column_stack(drawn)  # ids, which the preprocessor looks up
    >>> model = metric_learn.LSML(preprocessor=X).fit(quadruplets[:100])
    >>> agreed = model.score(quadruplets[100:])
    >>> print(agreed > 0.8)
    True
    """

    tol: float = 0.001
    max_iter: int = 1000
    prior: Any = "identity"
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None

    def fit(self, quadruplets: Table, weights: Table = None) -> "LSML":
        """Learn that in each quadruplet (a, b, c, d), a and b are closer than c and d.

        Parameters
        ----------
        quadruplets : array-like of shape (n, 4, n_features), or (n, 4) ids
        weights : array-like of shape (n,), optional
            Only their ratios count.
        """
        self._learn(self._training_tuples(quadruplets, 4), weights)
        return self


@with_parameters
class LSML_Supervised(_LSML, OnDrawnPairs):
    """`LSML` on quadruplets of a pair that is drawn within a class, and one across classes.

    Parameters
    ----------
    tol, max_iter, prior, verbose
        As in `LSML`.
    n_constraints : int, optional
        The quadruplets. None is 20 × n_classes².
    weights : array-like of shape (n_constraints,), optional
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.
    random_state : int or RandomState, optional
        Also seeds the draw.
    num_constraints : int, optional
        The old name of `n_constraints`.

    Attributes
    ----------
    components_, w_, n_iter_
        As in `LSML`.
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearwise import evaluation, metric_learn
    >>> X, y = load_wine(return_X_y=True)
    >>> Z = metric_learn.LSML_Supervised(random_state=0).fit_transform(X, y)
    >>> before, after = (evaluation.neighbor_purity(rows, y)[-1] for rows in (X, Z))
    >>> print(before < 0.7, after > 0.8)
    True True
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
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : array-like of shape (n_samples,)
            Class labels, with −1 for unknown.
        """
        self._learn(self._draw(X, y, same_length=True), self.weights)
        return self
