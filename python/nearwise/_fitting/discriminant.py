"""The eigenproblem behind RCA, FLD, coding similarity and MMC's start, and its shrinkage."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from nearwise._fitting.moments import Moments
from nearwise._fitting.span import Span, feature_spread, reciprocal
from nearwise._typing import Array

#: A variance within groups below this share of the total is taken for none.
_SMALLEST_SHARE = 1e-12
#: A feature's variance within groups is backed by this many pairs' worth of the features' mean.
_PRIOR_PAIRS = 2
#: Shrunk all the way, the covariance between groups would no longer tell one axis from another.
_MOST_SIGNAL_SHRINKAGE = 0.9


@dataclass(frozen=True)
class Discriminant:
    """The solutions of W v = share × T v, with vᵀTv = 1, smallest share first.

    T is the total covariance and W the one within groups.
    """

    span: Span
    #: The vectors v as maps of the span's coordinates, and the features' scale for leaving it.
    vectors: Array
    scale: Array
    shares: Array
    shrinkage: float

    def directions(self, count: int) -> Array:
        """The first vectors as rows, over the features."""
        return self.span.to_features(self.vectors[:count], self.scale)


def _oracle_shrinkage(correlations: Array, n_features: int, freedom: float) -> float:
    """The OAS estimate (Chen, Wiesel, Eldar and Hero, 2010), which needs no second pass."""
    trace, squares = np.trace(correlations), np.vdot(correlations, correlations)
    excess = squares - trace**2 / n_features
    return 1.0 if excess <= 0 else min(1.0, float((squares + trace**2) / ((freedom + 1) * excess)))


def _singular(n_flat: int, n_directions: int) -> ValueError:
    return ValueError(
        f"Similar rows do not differ at all along {n_flat} of the data's {n_directions} "
        "directions, so their covariance cannot be inverted. Use shrinkage='auto' or a larger "
        "number, or give more pairs or fewer features."
    )


def _diagonal_target(grouped: Moments, variances: Array, spread: Array, freedom: float) -> Array:
    """The features' variances within groups, each drawn a little towards the typical share."""
    typical = (variances * reciprocal(spread) ** 2)[spread > 0].mean()
    # Over a basis, the variances are what is left when sums cancel, and so are never quite 0.
    if not typical > (1e-24 if grouped.basis is None else 1e-14):
        raise ValueError(
            "Every similar pair is one point twice, so nothing shows which differences to ignore."
        )
    backed = freedom * variances.clip(0) + _PRIOR_PAIRS * typical * spread**2
    return np.asarray(backed * (spread > 0) / (freedom + _PRIOR_PAIRS))


def feature_variances(
    grouped: Moments, within: Array, freedom: float, shrinkage: float | None
) -> tuple[Array, Array, float]:
    """For a diagonal metric: the spreads, the shrunk variances within groups, and the shrinkage."""
    spread = feature_spread(grouped.diagonal(grouped.total), grouped.mean)
    variances = grouped.diagonal(within).clip(0)
    shrinkage = 1.0 if shrinkage is None else shrinkage
    variances += shrinkage * (_diagonal_target(grouped, variances, spread, freedom) - variances)
    if (is_flat := (variances < _SMALLEST_SHARE * spread**2)).any():
        raise _singular(int(is_flat.sum()), int(np.count_nonzero(spread)))
    return spread, variances, shrinkage


def _shrunk(covariance: Array, shrinkage: float, n_features: int) -> Array:
    result = (1 - shrinkage) * covariance
    result[np.diag_indices(len(result))] += shrinkage * np.trace(covariance) / n_features
    return result


def _solve_shrunk(
    W: Array, T: Array, of_noise: float, of_signal: float, n_features: int
) -> tuple[Array, Array]:
    """Return the shares and vectors, with W shrunk by one amount and T − W by another."""
    within = _shrunk(W, of_noise, n_features)
    if of_signal == of_noise:
        shares, vectors = scipy.linalg.eigh(within, _shrunk(T, of_noise, n_features))
        return shares, vectors
    # This total need not be positive. A ratio under a half would be a correlation under −1.
    ratios, vectors = scipy.linalg.eigh(within + _shrunk(T - W, of_signal, n_features), within)
    shares = 1 / ratios[::-1].clip(0.5)
    return shares, vectors[:, ::-1] * np.sqrt(shares)


def solve_discriminant(
    total: Moments, grouped: Moments, within: Array, freedom: float, shrinkage: float | None
) -> Discriminant:
    """Solve it for `within`, one of `grouped`'s covariances. A shrinkage of None is estimated.

    Both covariances are shrunk towards one diagonal matrix, each at its own size, so the result
    does not depend on the features' units.
    """
    span = Span(total)
    n_varying = int(np.count_nonzero(span.spread))
    target = _diagonal_target(grouped, grouped.diagonal(within), span.spread, freedom)
    scale = reciprocal(np.sqrt(target))

    # In the scaled features' principal components, the diagonal matrix is the identity.
    principal = span.principal_map(scale)
    T = principal @ principal.T
    W = principal @ span.whitened(within, grouped.basis) @ principal.T
    of_signal = _MOST_SIGNAL_SHRINKAGE
    if shrinkage is None:
        # W may be truly diagonal, as after PCA, and shrink wholly while T is well known.
        shrinkage = _oracle_shrinkage(W, n_varying, freedom)
        of_signal = min(of_signal, _oracle_shrinkage(T, n_varying, freedom))

    shares, vectors = _solve_shrunk(W, T, shrinkage, min(shrinkage, of_signal), n_varying)
    if shares[0] < _SMALLEST_SHARE * min(1, shares[-1]):
        raise _singular(int((shares < _SMALLEST_SHARE).sum()), span.rank)
    return Discriminant(span, vectors.T @ principal, scale, shares, shrinkage)
