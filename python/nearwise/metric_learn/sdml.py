"""Sparse distance metric learning, from pairs or from labels."""

from typing import Any

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_real
from nearwise._linear import sdml as learner
from nearwise._typing import Array, Seed, Table
from nearwise.metric_learn._arguments import DEPRECATED, prior_of
from nearwise.metric_learn._base import Metric
from nearwise.metric_learn._classifiers import OnPairs
from nearwise.metric_learn._supervised import OnDrawnPairs


class _SDML(Metric):
    _map_copies = 32

    def _learn(self, A: Array, B: Array, is_similar: Array) -> None:
        fitted = learner.SDML(
            A.shape[1],
            balance=check_real("balance_param", self.balance_param),
            sparsity=check_real("sparsity_param", self.sparsity_param),
            prior=prior_of(self, [A, B]),
            verbose=bool(self.verbose),
        ).fit_pairs(A, B, is_similar)
        self.components_ = fitted.components_


@with_parameters
class SDML(_SDML, OnPairs):
    """A metric near a prior that suits the pairs, and whose matrix has few entries.

    Parameters
    ----------
    balance_param : float, default=0.5
        The weight of each pair against the prior. If it is so large that the problem has no
        optimum, it is lowered, with a ConvergenceWarning.
    sparsity_param : float, default=0.01
        The L1 penalty on the entries off the diagonal.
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
    threshold_ : float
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
    >>> model = metric_learn.SDML(balance_param=1e-4).fit(pairs, signs)
    >>> model.predict(X[[[0, 7], [0, 100]]]).tolist()  # of one class, and of two
    [1, -1]
    """

    balance_param: float = 0.5
    sparsity_param: float = 0.01
    prior: Any = "identity"
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None

    def fit(self, pairs: Table, y: Table, calibration_params: Any = None) -> "SDML":
        """Learn from labelled pairs, and calibrate the threshold on them.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) ids
        y : array-like of shape (n_pairs,)
            +1 for a similar pair, and −1 for a dissimilar one.
        calibration_params : dict, optional
            Arguments for `calibrate_threshold`.
        """
        self._fit_and_calibrate(pairs, y, calibration_params)
        return self


@with_parameters
class SDML_Supervised(_SDML, OnDrawnPairs):
    """`SDML` on pairs that are drawn from the classes. It has no threshold.

    Parameters
    ----------
    balance_param, sparsity_param, prior, verbose
        As in `SDML`.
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
    components_ : ndarray of shape (n_features, n_features)
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nearwise import metric_learn
    >>> X, y = load_iris(return_X_y=True)
    >>> model = metric_learn.SDML_Supervised(balance_param=1e-4, random_state=0).fit(X, y)
    >>> print(model.get_mahalanobis_matrix().diagonal().argmax())  # the petal's length
    2
    """

    balance_param: float = 0.5
    sparsity_param: float = 0.01
    prior: Any = "identity"
    n_constraints: int | None = None
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None
    num_constraints: Any = DEPRECATED

    def fit(self, X: Table, y: Table) -> "SDML_Supervised":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : array-like of shape (n_samples,)
            Class labels, with −1 for unknown.
        """
        self._learn(*self._drawn_pairs(X, y))
        return self
