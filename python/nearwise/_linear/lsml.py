"""Least squared-residual metric learning."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_real_or_auto
from nearwise._base.state import NUMBER, saved
from nearwise._learner import REPORT
from nearwise._linear.logdet import Derivatives, minimize_logdet
from nearwise._linear.tuples import ComparedPairs, ComparisonLearner, Comparisons, TupleFit
from nearwise._optim.stopping import Callback
from nearwise._typing import Array, Seed

#: With gamma="auto", the loss's weight for each independent difference between similar rows. It
#: lies in a broad minimum of the error on held-out training rows of the development sets.
_WEIGHT_PER_PAIR = 10


@saved("LSML", gamma_=NUMBER, **REPORT)
@with_parameters
class LSML(ComparisonLearner):
    """Metric learning from relative comparisons (Liu, Guo, Zhang, Jojic and Wang, 2012).

    Each comparison says that one pair is nearer than another. LSML stays near a prior, by the
    LogDet divergence, and pays the square of the amount by which a comparison comes out wrong.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes: those along which the mapped rows vary most. None is as in `RCA`.
    gamma : float or "auto", default="auto"
        The comparisons' total weight against the prior. 1 is the paper's, whose effect depends on
        the features' units. "auto" does not, and is larger the more rows there are.
    prior : {"auto", "identity", "covariance"} or ndarray, default="auto"
        As in `ITML`. The nearer pair of each comparison counts as similar.
    n_neighbors, n_impostors : int, default=3 and 10
        For `fit`: how many of a row's nearest classmates are compared with how many of its nearest
        rows of other classes, under the prior.
    max_iter : int, default=200
        The most Newton steps.
    tol : float, default=1e-6
        The fit ends at a step that lowers the loss by less than this fraction.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Is checked, but nothing here is drawn at random. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    gamma_ : float
        The weight used.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The divergence from the prior, plus the weighted squared residuals.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` or the callback ended the fit.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    SCML : Learns from the same comparisons, by a hinge loss.

    References
    ----------
    Liu, Guo, Zhang, Jojic and Wang (2012). Metric learning from relative comparisons by minimizing
    squared residual. ICDM.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> pairs = nw.Constraints.from_labels(y, 100)
    >>> (a, b), (c, d) = pairs.similar.T, pairs.dissimilar.T
    >>> lsml = nw.LSML().fit_quadruplets(X[a], X[b], X[c], X[d])  # a is nearer b than c is to d
    >>> before = nw.evaluation.neighbor_purity(X, y)[-1]
    >>> after = nw.evaluation.neighbor_purity(X, y, metric=lsml)[-1]
    >>> print(before < 0.7, after > 0.85)
    True True
    """

    n_components: int | None = None
    _: KW_ONLY
    gamma: float | str = "auto"
    prior: Any = "auto"
    n_neighbors: int = 3
    n_impostors: int = 10
    max_iter: int = 200
    tol: float = 1e-6
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

    def _checked_prior(self, has_labels: bool) -> Any:
        check_real_or_auto("gamma", self.gamma)
        return self.prior

    def _fit(self, given: ComparedPairs, fit: TupleFit) -> None:
        space, differences, comparisons, _ = given
        if (gamma := check_real_or_auto("gamma", self.gamma)) is None:
            typical = comparisons.weights @ differences.distances[comparisons.far]
            gamma = float(_WEIGHT_PER_PAIR * space.degrees_of_freedom / (typical or 1))
        self.gamma_ = gamma
        loss = LSMLLoss(comparisons._replace(weights=gamma * comparisons.weights))
        self._keep(*minimize_logdet(space, differences, loss, fit))


@dataclass(frozen=True)
class LSMLLoss:
    """Σ weight × [√near − √far]₊²."""

    comparisons: Comparisons

    def __call__(self, distances: Array) -> float:
        (_, near, far, weights), lengths = self.comparisons, np.sqrt(distances)
        return float(weights @ (lengths[near] - lengths[far]).clip(0) ** 2)

    def derivatives(self, distances: Array) -> Derivatives:
        _, near, far, weights = self.comparisons
        wrong = np.flatnonzero(distances[near] > distances[far])
        near, far, weights = near[wrong], far[wrong], weights[wrong]
        # A far pair of equal points stays so under any map, and its slope multiplies a δ of 0.
        a = distances[near]
        b = np.where(distances[far] > 0, distances[far], a)
        ratios = np.sqrt(distances[far] / a)

        def by_pair(of_near: Array, of_far: Array) -> Array:
            sums = np.bincount(near, of_near, len(distances))
            return np.add(sums, np.bincount(far, of_far, len(distances)), dtype=float)

        # Each term's Hessian has rank one: it resists a change in the ratio of the two distances.
        stiffness = weights * a * ratios / 2

        def times(change: Array) -> Array:
            force = stiffness * (change[near] / a - change[far] / b)
            return by_pair(force / a, -force / b)

        slopes = by_pair(weights * (1 - ratios), weights * (1 - np.sqrt(a / b)))
        return Derivatives(slopes, by_pair(stiffness / a, stiffness / b), times)
