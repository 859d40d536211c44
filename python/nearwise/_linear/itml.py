"""Information-theoretic metric learning."""

from dataclasses import KW_ONLY, dataclass
from math import inf
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_real, check_real_or_auto
from nearwise._base.state import NUMBER, Field, saved
from nearwise._data.rows import LocalRows
from nearwise._data.supervision import Similar
from nearwise._learner import REPORT, MahalanobisLearner
from nearwise._linalg.points import reciprocal
from nearwise._linear.from_pairs import PairLearner
from nearwise._linear.logdet import Derivatives, minimize_logdet
from nearwise._linear.prior_space import PriorSpace, is_auto
from nearwise._linear.tuples import LabelledPairs, tuple_fit
from nearwise._optim.stopping import Callback
from nearwise._typing import Array, Points, Seed

#: An infinite gamma, which allows no slack, is taken as this.
_HARD_GAMMA = 1e6
#: With gamma="auto", the loss's weight for each independent difference between similar rows. It
#: lies in a broad minimum of the error on held-out training rows of the development sets.
_WEIGHT_PER_PAIR = 0.05
#: ITML counts at most so many for each dimension. Its own optimum whitens too much for neighbours.
_MAX_PAIRS_PER_DIMENSION = 10


def _check_bounds(bounds: Any) -> Array | None:
    if isinstance(bounds, str) and bounds == "auto":
        return None
    if isinstance(bounds, str) or np.shape(bounds) != (2,):
        raise ValueError(f"bounds must be 'auto' or two squared distances, not {bounds!r}.")
    return np.array([check_real("Each of bounds", bound, 1e-290, 1e290) for bound in bounds])


@saved("ITML", gamma_=NUMBER, bounds_=Field("f", "2"), **REPORT)
@with_parameters
class ITML(PairLearner, MahalanobisLearner):
    """Information-theoretic metric learning (Davis, Kulis, Jain, Sra and Dhillon, 2007).

    Finds the metric nearest a prior, by the LogDet divergence, under which similar pairs lie within
    one bound and dissimilar pairs beyond another. A pair may miss its bound, at a price.

    From groups, pairs of both kinds are drawn. With gamma="auto", dissimilar ones are also drawn
    where only similar ones are listed.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes: those along which the mapped rows vary most. None is as in `RCA`.
    gamma : float or "auto", default="auto"
        The price of missing a bound, for a pair of weight 1. Infinity is taken as a million. With
        "auto" both kinds of pair weigh the same in all, and less if the rows are few.
    bounds : (float, float) or "auto", default="auto"
        The squared distances that similar pairs should be under, and dissimilar pairs over. "auto"
        takes the 5th and the 95th percentile among the rows, under the prior.
    prior : {"auto", "identity", "covariance"} or ndarray, default="auto"
        The metric to stay near. "auto" is `ConstraintFLD`'s on the similar pairs, mixed with as
        much of the plain one as suits their neighbours. "covariance" is the inverse covariance of
        the rows, and an array is a positive definite matrix of shape (n_features, n_features).
    max_iter : int, default=200
        The most Newton steps.
    tol : float, default=1e-6
        The fit ends at a step that lowers the loss by less than this fraction.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds the draw of pairs. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    gamma_ : float
        The price used. With "auto" it is the mean over the pairs.
    bounds_ : ndarray of shape (2,)
        The bounds used.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The divergence from the prior, plus the price of the bounds that are missed.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` or the callback ended the fit.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    SDML : Learns a sparse matrix from the same pairs.
    LSML : Learns from comparisons, with the same divergence.

    References
    ----------
    Davis, Kulis, Jain, Sra and Dhillon (2007). Information-theoretic metric learning. ICML.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> pairs = nw.Constraints.from_labels(y, 60)  # 60 similar and 60 dissimilar
    >>> itml = nw.ITML().fit(X, constraints=pairs)
    >>> before = nw.evaluation.neighbor_purity(X, y)[-1]
    >>> after = nw.evaluation.neighbor_purity(X, y, metric=itml)[-1]
    >>> print(before < 0.7, after > 0.85)
    True True
    """

    n_components: int | None = None
    _: KW_ONLY
    gamma: float | str = "auto"
    bounds: Any = "auto"
    prior: Any = "auto"
    max_iter: int = 200
    tol: float = 1e-6
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

    @property
    def _is_exact(self) -> bool:
        return not is_auto(self.prior)

    def _fit(self, rows: LocalRows, supervision: Similar) -> None:
        is_hard = isinstance(self.gamma, float) and self.gamma == inf
        gamma = check_real_or_auto("gamma", _HARD_GAMMA if is_hard else self.gamma, 1e12)
        bounds = _check_bounds(self.bounds)
        with tuple_fit(self, self.prior) as fit:
            pairs = LabelledPairs.of(rows, supervision, fit, is_exact=gamma is not None)
            space, differences, is_similar, weights, sample = pairs
            self.bounds_ = _percentile_bounds(space, sample) if bounds is None else bounds
            if gamma is None:
                evidence = min(space.degrees_of_freedom, _MAX_PAIRS_PER_DIMENSION * space.width)
                weights = _WEIGHT_PER_PAIR * evidence * pairs.balanced_weights()
                self.gamma_ = float(weights.mean())
            else:
                self.gamma_, weights = gamma, gamma * weights
            loss = ITMLLoss(is_similar, self.bounds_[1 - is_similar], weights)
            self._keep(*minimize_logdet(space, differences, loss, fit))


def _percentile_bounds(space: PriorSpace, sample: Points) -> Array:
    distances = pdist(space.embed(sample), "sqeuclidean")
    # Rows that differ only where the prior is blind have no distance.
    typical = np.vdot(space.spread, space.spread)
    distances = distances[distances > 1e-20 * typical]
    return np.asarray(np.percentile(distances if len(distances) > 0 else typical, (5, 95)))


@dataclass(frozen=True)
class ITMLLoss:
    """Σ weight × (r − log r − 1) over the pairs on the wrong side, with r = distance / bound."""

    is_similar: Array
    bounds: Array
    weights: Array

    def _ratios(self, distances: Array) -> Array:
        """With 1 for a pair that keeps to its bound."""
        ratios = distances / self.bounds
        return np.where((ratios > 1) == self.is_similar, ratios, 1).clip(1e-150)

    def __call__(self, distances: Array) -> float:
        ratios = self._ratios(distances)
        return float(self.weights @ (ratios - 1 - np.log(ratios)))

    def derivatives(self, distances: Array) -> Derivatives:
        weights, inverse = self.weights * (self._ratios(distances) != 1), reciprocal(distances)
        slopes, stiffness = weights * (1 / self.bounds - inverse), weights * inverse
        return Derivatives(slopes, stiffness, lambda change: stiffness * (change * inverse))
