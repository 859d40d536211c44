"""The classical Mahalanobis distance."""

from typing import Any

from nearwise._base.estimator import with_parameters
from nearwise._typing import Table
from nearwise.metric_learn._arguments import whitening_of
from nearwise.metric_learn._base import Transformer


@with_parameters
class Covariance(Transformer):
    """The metric whose matrix is the pseudo-inverse of the rows' covariance. It needs no labels.

    Attributes
    ----------
    components_ : ndarray of shape (n_features, n_features)
        The axis of greatest variance is first. Those along which no row differs are 0.
    """

    preprocessor: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags

    def fit(self, X: Table, y: Table = None) -> "Covariance":
        """Learn from points or ids. y is ignored."""
        # RCA on one chunk would give another inverse where the columns are dependent.
        self.components_ = whitening_of(self._training_points(X))
        return self
