"""Local Fisher discriminant analysis."""

from typing import Any

import numpy as np

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_choice, check_integer
from nearwise._data.screening import placeholders_as_amounts
from nearwise._linear import lfda as learner
from nearwise._typing import Table
from nearwise.metric_learn._arguments import whole
from nearwise.metric_learn._base import Transformer

_SCALINGS = {"weighted": "weighted", "orthonormalized": "orthonormal", "plain": "plain"}


@with_parameters
class LFDA(Transformer):
    """Fisher's analysis in which only nearby classmates are drawn together.

    It has `nearwise.LFDA`'s default shrinkage.

    Parameters
    ----------
    n_components : int, optional
        None keeps every feature.
    k : int, optional
        A row's scale is the distance to its k-th nearest classmate. None is 7, or one less than
        the features if that is fewer. A fraction is rounded down.
    embedding_type : {"weighted", "orthonormalized", "plain"}, default="weighted"
        The axes times the roots of their eigenvalues, made orthonormal, or as they are.
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearwise import evaluation, metric_learn
    >>> X, y = load_wine(return_X_y=True)
    >>> Z = metric_learn.LFDA(n_components=2).fit_transform(X, y)
    >>> before, after = (evaluation.neighbor_purity(rows, y)[-1] for rows in (X, Z))
    >>> print(before < 0.7, after > 0.8)
    True True
    """

    n_components: int | None = None
    k: int | None = None
    embedding_type: str = "weighted"
    preprocessor: Any = None

    def fit(self, X: Table, y: Table) -> "LFDA":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : array-like of shape (n_samples,)
            Class labels.
        """
        scaling = _SCALINGS[check_choice("embedding_type", self.embedding_type, _SCALINGS)]
        points = self._training_points(X)
        size = points.shape[1] if self.n_components is None else whole(self.n_components)
        k = min(7, max(points.shape[1] - 1, 1)) if self.k is None else self.k
        k = check_integer("k", whole(np.floor(k)) if isinstance(k, float | np.floating) else k, 1)
        # metric-learn's scales are far wider than the paper's, which steadies it as shrinking does.
        model = learner.LFDA(size, n_neighbors=k, scaling=scaling, shrinkage="auto")
        with placeholders_as_amounts():
            self.components_ = model.fit(points, y).components_
        return self
