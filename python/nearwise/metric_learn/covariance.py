"""The classical Mahalanobis distance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearwise._learners.estimator import all_or_nothing
from nearwise._linalg.eigen import descending_eigh
from nearwise._linalg.points import reciprocal
from nearwise._typing import Table
from nearwise.metric_learn._base import Transformer


@dataclass(eq=False, repr=False)
class Covariance(Transformer):
    """The metric whose matrix is the pseudo-inverse of the rows' covariance. It needs no labels.

    Attributes
    ----------
    components_ : ndarray of shape (n_features, n_features)
        The axis of greatest variance is first. Those along which no row differs are 0.
    """

    preprocessor: Any = None

    @all_or_nothing
    def fit(self, X: Table, y: Table = None) -> "Covariance":
        """Learn from points or ids. y is ignored."""
        # RCA on one chunk would give another inverse where the columns are dependent.
        variances, axes = descending_eigh(np.atleast_2d(np.cov(self._training_points(X).T)))
        is_real = variances > len(variances) * np.finfo(float).eps * variances[0]
        self.components_ = axes * reciprocal(np.sqrt(np.where(is_real, variances, 0)))[:, None]
        return self
