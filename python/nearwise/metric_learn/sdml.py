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
    random_state : int or RandomState, optional
        Seeds a random prior.

    Attributes
    ----------
    components_ : ndarray of shape (n_features, n_features)
    threshold_ : float
    """

    balance_param: float = 0.5
    sparsity_param: float = 0.01
    prior: Any = "identity"
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None

    def fit(self, pairs: Table, y: Table, calibration_params: Any = None) -> "SDML":
        """Learn from pairs labelled ±1, then `calibrate_threshold(**calibration_params)`."""
        self._fit_and_calibrate(pairs, y, calibration_params)
        return self


@with_parameters
class SDML_Supervised(_SDML, OnDrawnPairs):
    """`SDML` on pairs that are drawn from the classes. It has no threshold.

    Parameters
    ----------
    n_constraints : int, optional
        The pairs of each kind. None is 20 × n_classes². `num_constraints` is its old name.
    random_state : int or RandomState, optional
        Also seeds the draw.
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
        """Learn from points or ids, and their classes, with −1 for unknown."""
        self._learn(*self._drawn_pairs(X, y))
        return self
