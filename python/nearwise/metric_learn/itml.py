"""Information-theoretic metric learning, from pairs or from labels."""

from typing import Any, ClassVar

import numpy as np
from scipy.spatial.distance import pdist, squareform

from nearwise._base.estimator import with_parameters
from nearwise._linear import itml as learner
from nearwise._typing import Array, Seed, Table
from nearwise.metric_learn._arguments import DEPRECATED, prior_of
from nearwise.metric_learn._base import Metric
from nearwise.metric_learn._classifiers import OnPairs
from nearwise.metric_learn._supervised import OnDrawnPairs

#: The distances among so many points give their percentiles to a few per cent.
_SAMPLE = 400


def _default_bounds(A: Array, B: Array) -> Array:
    """The 5th and 95th percentiles of the plain distances among the pairs' distinct points."""
    rows = np.random.default_rng(0).permutation(len(A))[: _SAMPLE // 2]
    # Each point's distance to itself counts, which gives a few points a lower bound of 0.
    distances = squareform(pdist(np.unique(np.vstack([A[rows], B[rows]]), axis=0)))
    if not distances.any():
        raise ValueError("The pairs' points are all equal, so there is nothing to learn.")
    return np.asarray(np.percentile(distances, (5, 95)))


def _check_bounds(bounds: Table) -> Array:
    values = np.asarray(bounds).astype(np.float64).ravel()
    if len(values) != 2 or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"bounds must be two numbers of at least 0, not {bounds!r}.")
    # The loss divides by each bound.
    return np.where(values == 0, 1e-9, values)


class _ITML(Metric):
    _renamed: ClassVar[dict[str, str]] = {"convergence_threshold": "tol"}
    _map_copies = 12

    def _learn(self, A: Array, B: Array, is_similar: Array, bounds: Table) -> None:
        self.bounds_ = _check_bounds(_default_bounds(A, B) if bounds is None else bounds)
        fitted = learner.ITML(
            A.shape[1],
            gamma=self.gamma,
            bounds=tuple(self.bounds_),
            prior=prior_of(self, [A, B]),
            verbose=bool(self.verbose),
        ).fit_pairs(A, B, is_similar)
        self.components_, self.n_iter_ = fitted.components_, fitted.n_iter_


@with_parameters
class ITML(_ITML, OnPairs):
    """The metric nearest a prior under which similar pairs are close, and dissimilar ones far.

    Parameters
    ----------
    gamma : float, default=1.0
        The price of moving a pair's bound. inf forbids it.
    max_iter, tol, convergence_threshold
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
    bounds_ : ndarray of shape (2,)
    threshold_ : float
    n_iter_ : int
    classes_ : ndarray of shape (2,)
        −1 and 1.
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nearwise import metric_learn
    >>> X, y = load_iris(return_X_y=True)
    >>> drawn = metric_learn.Constraints(y).positive_negative_pairs(100, random_state=0)
    >>> pairs, signs = metric_learn.constraints.wrap_pairs(X, drawn)
    >>> model = metric_learn.ITML().fit(pairs, signs)
    >>> model.predict(X[[[0, 7], [0, 100]]]).tolist()  # of one class, and of two
    [1, -1]
    """

    gamma: float = 1.0
    max_iter: int = 1000
    tol: float = 0.001
    prior: Any = "identity"
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None
    convergence_threshold: Any = DEPRECATED

    def fit(
        self, pairs: Table, y: Table, bounds: Table = None, calibration_params: Any = None
    ) -> "ITML":
        """Learn from labelled pairs, and calibrate the threshold on them.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) ids
        y : array-like of shape (n_pairs,)
            +1 for a similar pair, and −1 for a dissimilar one.
        bounds : two numbers, optional
            The most that a similar pair's squared distance should be, and the least for a
            dissimilar one. None takes the 5th and 95th percentiles of the points' plain distances.
        calibration_params : dict, optional
            Arguments for `calibrate_threshold`.
        """
        self._fit_and_calibrate(pairs, y, calibration_params, bounds)
        return self


@with_parameters
class ITML_Supervised(_ITML, OnDrawnPairs):
    """`ITML` on pairs that are drawn from the classes. It has no threshold.

    Parameters
    ----------
    gamma, max_iter, tol, prior, verbose, convergence_threshold
        As in `ITML`.
    n_constraints : int, optional
        The pairs of each kind. None is 20 × n_classes².
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.
    random_state : int or RandomState, optional
        Also seeds the draw.
    num_constraints : int, optional
        The old name of `n_constraints`.

    Attributes
    ----------
    components_, bounds_, n_iter_
        As in `ITML`.
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearwise import evaluation, metric_learn
    >>> X, y = load_wine(return_X_y=True)
    >>> Z = metric_learn.ITML_Supervised(random_state=0).fit_transform(X, y)
    >>> before, after = (evaluation.neighbor_purity(rows, y)[-1] for rows in (X, Z))
    >>> print(before < 0.7, after > 0.8)
    True True
    """

    _renamed: ClassVar[dict[str, str]] = _ITML._renamed | OnDrawnPairs._renamed

    gamma: float = 1.0
    max_iter: int = 1000
    tol: float = 0.001
    n_constraints: int | None = None
    prior: Any = "identity"
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None
    num_constraints: Any = DEPRECATED
    convergence_threshold: Any = DEPRECATED

    def fit(self, X: Table, y: Table, bounds: Table = None) -> "ITML_Supervised":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : array-like of shape (n_samples,)
            Class labels, with −1 for unknown.
        bounds : two numbers, optional
            As in `ITML.fit`.
        """
        self._learn(*self._drawn_pairs(X, y), bounds)
        return self
