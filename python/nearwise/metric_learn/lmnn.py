"""Large-margin nearest neighbours."""

from typing import Any, ClassVar

import numpy as np

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_integer, check_real
from nearwise._data.screening import placeholders_as_amounts
from nearwise._data.supervision import Labels
from nearwise._linear.lmnn import learner
from nearwise._typing import Seed, Table
from nearwise.metric_learn._arguments import DEPRECATED, descent_of, whole
from nearwise.metric_learn._base import Transformer


@with_parameters
class LMNN(Transformer):
    """Draws each point's nearest classmates in, and pushes other classes a margin beyond them.

    It has `nearwise.LMNN`'s default penalty, which is 0 unless the rows are few.

    Parameters
    ----------
    init : {"auto", "pca", "lda", "identity", "random"} or ndarray, default="auto"
        The start, as in `nearwise.LMNN`.
    n_neighbors : int, default=3
        The classmates drawn in. Every class needs at least so many rows.
    min_iter, learn_rate, convergence_tol
        No effect: a line search sets each step, and the fit ends by `nearwise.LMNN`'s rule.
    max_iter : int, default=1000
        The most quasi-Newton steps.
    regularization : float in [0, 1), default=0.5
        The weight of the pull. The push has the rest.
    verbose : bool, default=False
        Show a progress bar.
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.
    n_components : int, optional
        None keeps every feature.
    random_state : int or RandomState, optional
    k : int, optional
        The old name of `n_neighbors`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    labels_ : ndarray of shape (n_classes,)
        The classes' codes, from 0.
    n_iter_ : int
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearwise import evaluation, metric_learn
    >>> X, y = load_wine(return_X_y=True)
    >>> Z = metric_learn.LMNN(n_neighbors=5).fit_transform(X, y)
    >>> before, after = (evaluation.neighbor_purity(rows, y)[-1] for rows in (X, Z))
    >>> print(before < 0.7, after > 0.8)
    True True
    """

    _renamed: ClassVar[dict[str, str]] = {"k": "n_neighbors"}

    init: Any = "auto"
    n_neighbors: int = 3
    min_iter: int = 50
    max_iter: int = 1000
    learn_rate: float = 1e-7
    regularization: float = 0.5
    convergence_tol: float = 0.001
    verbose: bool = False
    preprocessor: Any = None
    n_components: int | None = None
    random_state: Seed = None
    k: Any = DEPRECATED

    def fit(self, X: Table, y: Table) -> "LMNN":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : array-like of shape (n_samples,)
            Class labels.
        """
        points = self._training_points(X)
        codes = Labels.check(y, len(points)).codes
        sizes = np.bincount(codes)
        why = f"the smallest class has {sizes.min()} rows"
        k = check_integer("n_neighbors", whole(self.n_neighbors), 1, sizes.min(), why)
        pull = check_real("regularization", self.regularization, 0, 1)
        if pull == 1:
            raise ValueError("regularization must be below 1, or every distance would shrink to 0.")
        options = descent_of(self, ("auto", "pca", "lda", "identity", "random"))
        # The pull's weight is fixed at 1, so a pull of 0 is had by a push that dwarfs it.
        options["push_weight"] = (1 - pull) / max(pull, 1e-6)
        with placeholders_as_amounts():
            fitted = learner.LMNN(n_neighbors=k, **options).fit(points, codes)
        self.components_, self.n_iter_ = fitted.components_, fitted.n_iter_
        self.labels_ = np.arange(len(sizes))
        return self
