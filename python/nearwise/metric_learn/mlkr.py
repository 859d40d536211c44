"""Metric learning for kernel regression."""

from typing import Any

from nearwise._base.estimator import with_parameters
from nearwise._data.screening import placeholders_as_amounts
from nearwise._linear import mlkr as learner
from nearwise._typing import Seed, Table
from nearwise.metric_learn._arguments import descent_of
from nearwise.metric_learn._base import Transformer


@with_parameters
class MLKR(Transformer):
    """Minimises the leave-one-out squared error of a regression with Gaussian weights.

    It has `nearwise.MLKR`'s default penalty, a pull toward a plain metric.

    Parameters
    ----------
    n_components : int, optional
        None keeps every feature.
    init : {"auto", "pca", "identity", "random"} or ndarray, default="auto"
        The start, as in `nearwise.MLKR`.
    tol : float, optional
        As in `nearwise.MLKR`, whose default None stands for.
    max_iter : int, default=1000
        The most L-BFGS steps.
    verbose : bool, default=False
        Show a progress bar.
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.
    random_state : int or RandomState, optional

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    n_iter_ : int
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> import numpy as np
    >>> from nearwise import metric_learn
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> mlkr = metric_learn.MLKR().fit(X, np.sin(2 * X[:, 1]))
    >>> print(mlkr.get_mahalanobis_matrix().diagonal().argmax())  # the feature that matters
    1
    """

    n_components: int | None = None
    init: Any = "auto"
    tol: float | None = None
    max_iter: int = 1000
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None

    def fit(self, X: Table, y: Table) -> "MLKR":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : array-like of shape (n_samples,)
            Numeric targets.
        """
        points = self._training_points(X)
        options = descent_of(self, ("auto", "pca", "identity", "random"))
        options |= {} if self.tol is None else {"tol": self.tol}
        with placeholders_as_amounts():
            fitted = learner.MLKR(**options).fit(points, y)
        self.components_, self.n_iter_ = fitted.components_, fitted.n_iter_
        return self
