"""Neighbourhood components analysis."""

from typing import Any

from nearwise._base.estimator import with_parameters
from nearwise._data.screening import placeholders_as_amounts
from nearwise._linear import nca as learner
from nearwise._typing import Seed, Table
from nearwise.metric_learn._arguments import descent_of
from nearwise.metric_learn._base import Transformer


@with_parameters
class NCA(Transformer):
    """Maximises the expected accuracy of a vote by one random neighbour.

    It has `nearwise.NCA`'s default penalty, a pull toward a plain metric.

    Parameters
    ----------
    init : {"auto", "pca", "lda", "identity", "random"} or ndarray, default="auto"
        The start, as in `nearwise.NCA`.
    n_components : int, optional
        None keeps every feature.
    max_iter : int, default=100
        The most L-BFGS steps.
    tol : float, optional
        As in `nearwise.NCA`, whose default None stands for.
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
    >>> from sklearn.datasets import load_wine
    >>> from nearwise import evaluation, metric_learn
    >>> X, y = load_wine(return_X_y=True)
    >>> Z = metric_learn.NCA(n_components=2).fit_transform(X, y)
    >>> before, after = (evaluation.neighbor_purity(rows, y)[-1] for rows in (X, Z))
    >>> print(before < 0.7, after > 0.8)
    True True
    """

    init: Any = "auto"
    n_components: int | None = None
    max_iter: int = 100
    tol: float | None = None
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None

    def fit(self, X: Table, y: Table) -> "NCA":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : array-like of shape (n_samples,)
            Class labels.
        """
        points = self._training_points(X)
        options = descent_of(self, ("auto", "pca", "lda", "identity", "random"))
        options |= {} if self.tol is None else {"tol": self.tol}
        with placeholders_as_amounts():
            fitted = learner.NCA(loss="accuracy", **options).fit(points, y)
        self.components_, self.n_iter_ = fitted.components_, fitted.n_iter_
        return self
