"""Gaussian coding similarity."""

from typing import Any

import numpy as np

from nearwise._base.state import Field, saved
from nearwise._data.moments import SufficientStats
from nearwise._index.similarity import Map, Similarity, SymmetricForm
from nearwise._linalg.coordinates import apply_map
from nearwise._linear.discriminant import Discriminant, pair_discriminant
from nearwise._linear.from_pairs import CORRELATIONS, ClosedFormLearner
from nearwise._linear.guard import MAX_CODING_FLOOR, max_reward, with_floor
from nearwise._linear.optimism import variance_inflation
from nearwise._typing import Array, Points, Table

#: The quadratic term is estimated from few extreme rows, and can make an outlier every row's
#: neighbour, so it is capped. The cap is half the distance's weight at this many pairs / max ρ.
_HALF_CAP_PAIRS = 150
#: Those extreme rows are groups' means, so a group counts as at most this many pairs.
_MAX_PAIRS_PER_GROUP = 4


@saved(
    "CodingSimilarity",
    correlations_=CORRELATIONS,
    mean_=Field("f", "D"),
    _directions=Field("f", "dD"),
    _odds_correlations=Field("f", "d", holds=lambda self: (abs(self._odds_correlations) < 1).all()),
    _bias=Field(float),
)
class CodingSimilarity(ClosedFormLearner):
    """Gaussian coding similarity (Bar-Hillel and Weinshall, 2007).

    The similarity of two rows is the log-likelihood ratio, in nats, of their coming from one
    source against their being independent. It is symmetric but is not a distance: two rows that
    agree on something rare are more similar than two that agree on something common. If a
    fraction `a` of pairs match, the best test accepts those above log((1 − a) / a).

    Given pairs are used as they are. Given groups, every pair in a group counts, so weighted that
    each row counts once.

    Parameters
    ----------
    n_components : int, optional
        Keep this many of Fisher's axes. None is as in `RCA`.
    shrinkage : float in [0, 1] or "auto", default="auto"
        As in `RCA`. 0 is the paper's formula. Any other value also sets negative correlations to
        0, since they are sampling noise that would reward opposite rows. "auto" also brings the
        similarity nearer to FLD's distance the fewer the pairs, and shifts it so that 0 is about
        even odds on pairs that it has not seen.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Fisher's axes, weighted as in `ConstraintFLD`.
    correlations_ : ndarray of shape (n_components,)
        The correlation ρ of similar rows along each axis, in descending order, after shrinkage.
    mean_ : ndarray of shape (n_features,)
        What `transform` subtracts.
    shrinkage_ : float
        The shrinkage used.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    ConstraintFLD : A distance on the same axes.
    PairClassifier : Sets a threshold on a similarity.

    References
    ----------
    Bar-Hillel and Weinshall (2007). Learning distance function by coding similarity. ICML.

    Examples
    --------
    >>> import numpy as np
    >>> import nearwise as nw
    >>> random = np.random.default_rng(0)
    >>> things = random.normal(size=(300, 3))
    >>> A, B = things + random.normal(size=(2, 300, 3)) * [0.1, 0.1, 3]  # two readings of each
    >>> coding = nw.CodingSimilarity().fit_pairs(A, B)
    >>> common, rare = [0, 0, 0], [2, 2, 0]
    >>> odds = coding.paired_similarity([rare, common, rare], [rare, common, common])
    >>> print(odds[0] > odds[1] > 0 > odds[2])
    True
    """

    def _solve(self, d: int | None, shrinkage: float | None) -> None:
        solution = pair_discriminant(self._stats, d, shrinkage)
        solution = with_floor(solution, MAX_CODING_FLOOR) if shrinkage is None else solution
        axes, rho = solution.fisher_axes()
        self._keep_solution(solution.by_signal_to_noise(axes, rho), solution.basis.mean, solution)
        # A negative correlation is sampling noise, which only the paper's own formula keeps.
        self.mean_, self.correlations_ = self._centre, rho if shrinkage == 0 else rho.clip(0)
        # An axis with ρ = 0 adds two terms that cancel, and only their rounding would remain.
        terms = axes * (self.correlations_ != 0)[:, None], self.correlations_, 0.0
        if shrinkage is None:
            terms = _shrunk_odds(solution, self._stats, axes, rho)
        self._directions, self._odds_correlations, self._bias = terms

    def __nearwise_similarity__(self) -> Similarity:
        self._require_fitted()
        rho = self._odds_correlations
        return coding_similarity(self._centre, self._directions, rho, self._bias, self._check_input)

    def transform(self, X: Table) -> Array:
        """Return `(X - mean_) @ components_.T`, for steps that can only use Euclidean distance.

        Those distances are weighted FLD's. To rank by coding similarity itself, use `embed`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        # In a model from an earlier release an outlier can have moved the mean, but not this.
        return self._mapped(self._check_input(X), self.mean_, self._stats.centre)


def _shrunk_odds(
    solution: Discriminant, stats: SufficientStats, axes: Array, rho: Array
) -> tuple[Array, Array, float]:
    """The directions, correlations and bias for `coding_similarity` under shrinkage="auto".

    The similarity tends to FLD's distance as the pairs get fewer, and 0 is even odds on new pairs.
    An axis adds b (u² + w²) − a (u − w)². The paper has a = ρ / (2 (1 − ρ²)) and b = a (1 − ρ).
    """
    of_within, of_total = variance_inflation(solution, stats, 1 - rho)
    floored = solution.floored(rho)
    a = floored * axes.any(axis=1) / (2 * (1 + floored) * (1 - rho) * max(1, of_within.max()))
    n_pairs = min(stats.degrees_of_freedom, _MAX_PAIRS_PER_GROUP * stats.n_groups)
    evidence = (n_pairs * max(rho[0], 0) / _HALF_CAP_PAIRS) ** 3
    # What the floor adds to an axis is plain distance, and has no quadratic term.
    ratio = (1 - floored) * rho.clip(0) / floored
    cap = min(evidence / (1 + evidence), max_reward(1 - rho[0], solution.basis.rank))
    effective = 1 - ratio.clip(max=cap).clip(1e-15)
    b, residual = a * (1 - effective), (1 - effective) * (1 + effective)

    # A log-likelihood ratio s has E exp(−s / 2) over similar pairs = E exp(s / 2) over the others.
    within = of_within * (1 - rho)
    total = np.maximum(of_total, within)
    logs = np.log1p((2 * a - b) * total) + np.log1p(-(b * total).clip(max=0.5))
    logs -= np.log1p(-(2 * a - b) * within) + np.log1p(b * (2 * total - within))
    bias = float((logs + np.log(residual)).sum() / 2)
    return axes * np.sqrt(2 * a * residual / effective)[:, None], effective, bias


def coding_similarity(
    mean: Array, directions: Array, rho: Array, bias: float, check: Any
) -> Similarity:
    """The log-likelihood ratio of Gaussian pairs that correlate by ρ along whitened directions.

    Where two rows are at u and w, an axis adds −log(1 − ρ²)/2 + u²/2 − (u − ρw)² / (2(1 − ρ²)).
    """
    residual = (1 - rho) * (1 + rho)
    constant = bias - np.log(residual).sum() / 2

    def offset(q: Array) -> Array:
        return np.asarray(np.square(q, dtype=np.float64) @ residual + constant)

    def to_symmetric(q: Array) -> SymmetricForm:
        # With q and r both rows' query coordinates, ‖q − ρr‖² = ρ(q − r)² + (1 − ρ)(q² − ρr²).
        signs = np.where(rho < 0, -1.0, 1.0)
        return q * np.sqrt(abs(rho)), signs, (q**2 @ (1 - rho) ** 2 - offset(q)) / 2

    def scaled_map(scale: Array) -> Map:
        # To scale the directions instead would cost as much as several queries.
        def map_(X: Points, dtype: Any) -> Array:
            whitened = apply_map(X, mean, directions, np.float64)
            return np.asarray(np.multiply(whitened, scale, out=whitened), dtype)

        return map_

    query_map, item_map = (scaled_map(factor / np.sqrt(2 * residual)) for factor in (1, rho))
    return Similarity(query_map, item_map, offset, check, len(rho), to_symmetric)
