"""The classical Mahalanobis distance."""

from typing import Any

from nearwise._base.estimator import with_parameters
from nearwise._typing import Table
from nearwise.metric_learn._arguments import whitening_of
from nearwise.metric_learn._base import Transformer


@with_parameters
class Covariance(Transformer):
    """The metric whose matrix is the pseudo-inverse of the rows' covariance. It needs no labels.

    Parameters
    ----------
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.

    Attributes
    ----------
    components_ : ndarray of shape (n_features, n_features)
        The axis of greatest variance is first. Those along which no row differs are 0.
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from nearwise import metric_learn
    >>> X, y = load_iris(return_X_y=True)
    >>> Z = metric_learn.Covariance().fit_transform(X)
    >>> np.allclose(np.cov(Z.T), np.eye(4))
    True
    """

    preprocessor: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags

    def fit(self, X: Table, y: Table = None) -> "Covariance":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : ignored
        """
        # RCA on one chunk would give another inverse where the columns are dependent.
        self.components_ = whitening_of(self._training_points(X))
        return self
