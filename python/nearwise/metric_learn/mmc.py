"""Xing's metric for clustering, from pairs or from labels."""

from typing import Any, ClassVar

import numpy as np
from sklearn.metrics import roc_auc_score

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_real
from nearwise._linalg.points import dense
from nearwise._linear import mmc as learner
from nearwise._typing import Array, Seed, Table
from nearwise.metric_learn._arguments import DEPRECATED, check_metric
from nearwise.metric_learn._base import Metric
from nearwise.metric_learn._classifiers import OnPairs
from nearwise.metric_learn._supervised import OnDrawnPairs
from nearwise.metric_learn.covariance import Covariance

#: The share of their squared distances under `init` that metric-learn leaves the similar pairs.
_SHARE = 0.01
#: So much shrinkage leaves the paper's problem almost as it is, but with a finite optimum.
_SLIGHT = 0.01


class _MMC(Metric):
    _renamed: ClassVar[dict[str, str]] = {"convergence_threshold": "tol"}

    def _similar_total(self, A: Array, B: Array, is_similar: Array) -> float:
        """What the similar pairs' squared distances are to sum to. It sets only the scale."""
        start = check_metric("init", self.init, A.shape[1], self.random_state, definite=False)
        if self.diagonal:
            # Where the paper's Σ d² − c log Σ d is least along any ray.
            return check_real("diagonal_c", self.diagonal_c) / 2
        differences = A[is_similar] - B[is_similar]
        if not isinstance(start, str):
            return _SHARE * float(np.vdot(differences @ start, differences))
        if start == "covariance":
            whitening = Covariance().fit(np.unique(np.vstack([A, B]), axis=0))
            differences = whitening.transform(differences)
        return _SHARE * float(np.vdot(differences, differences))

    def _learn(self, A: Array, B: Array, is_similar: Array) -> None:
        size, diagonal = A.shape[1], bool(self.diagonal)
        fitted = learner.MMC(
            None if diagonal else size, diagonal=diagonal, verbose=bool(self.verbose)
        ).fit_pairs(A, B, is_similar)
        # Shrinkage holds a handful of pairs to Euclidean distance, even if that ranks them wrongly.
        has_both = 0 < is_similar.mean() < 1
        if has_both and roc_auc_score(is_similar, fitted.paired_similarity(A, B)) <= 0.5:
            fitted.set_params(shrinkage=_SLIGHT).fit_pairs(A, B, is_similar)
        # nearwise's sum is 1, unless the similar pairs are all of equal points.
        total = self._similar_total(A, B, is_similar) or 1
        self.components_ = dense(fitted.components_) * np.sqrt(total)
        self.A_ = self.get_mahalanobis_matrix()
        self.n_iter_, self.converged_ = fitted.n_iter_, fitted.converged_


@with_parameters
class MMC(_MMC, OnPairs):
    """Spreads the dissimilar pairs, while the similar pairs' squared distances have a fixed sum.

    Parameters
    ----------
    max_iter, max_proj, tol, convergence_threshold
        No effect: the problem is convex, and is solved to its optimum with no projections.
    init : {"identity", "covariance", "random"} or ndarray, default="identity"
        It sets only the scale: that sum is a hundredth of what it is under this metric.
    diagonal : bool, default=False
        Only weigh the features.
    diagonal_c : float, default=1.0
        If diagonal, that sum is half of this.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or RandomState, optional
        Seeds a random `init`.

    Attributes
    ----------
    components_ : ndarray of shape (n_features, n_features)
    A_ : ndarray of shape (n_features, n_features)
        The Mahalanobis matrix.
    threshold_ : float
    n_iter_ : int
    converged_ : bool
    """

    max_iter: int = 100
    max_proj: int = 10000
    tol: float = 0.001
    init: Any = "identity"
    diagonal: bool = False
    diagonal_c: float = 1.0
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None
    convergence_threshold: Any = DEPRECATED

    def fit(self, pairs: Table, y: Table, calibration_params: Any = None) -> "MMC":
        """Learn from pairs labelled ±1, then `calibrate_threshold(**calibration_params)`."""
        self._fit_and_calibrate(pairs, y, calibration_params)
        return self


@with_parameters
class MMC_Supervised(_MMC, OnDrawnPairs):
    """`MMC` on pairs that are drawn from the classes. It has no threshold.

    Parameters
    ----------
    n_constraints : int, optional
        The pairs of each kind. None is 20 × n_classes². `num_constraints` is its old name.
    random_state : int or RandomState, optional
        Also seeds the draw.
    """

    _renamed: ClassVar[dict[str, str]] = _MMC._renamed | OnDrawnPairs._renamed

    max_iter: int = 100
    max_proj: int = 10000
    tol: float = 1e-6
    n_constraints: int | None = None
    init: Any = "identity"
    diagonal: bool = False
    diagonal_c: float = 1.0
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None
    num_constraints: Any = DEPRECATED
    convergence_threshold: Any = DEPRECATED

    def fit(self, X: Table, y: Table) -> "MMC_Supervised":
        """Learn from points or ids, and their classes, with −1 for unknown."""
        self._learn(*self._drawn_pairs(X, y))
        return self
