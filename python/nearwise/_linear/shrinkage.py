"""How far the covariances are drawn towards a diagonal matrix, and towards which.

With shrinkage="auto", the less the data say, the nearer the metric stays to the plain one. Each
amount is k / (k + n) for n independent differences, as under a prior that is worth k of them.
"""

from dataclasses import dataclass, replace

import numpy as np

from nearwise._data.moments import SufficientStats
from nearwise._data.scales import is_tiny, share_a_unit, shared_scale
from nearwise._linalg.algebra import generalized_eigh
from nearwise._linalg.points import reciprocal
from nearwise._typing import Array

#: A feature's variance within groups has the features' mean as a prior, worth this many pairs.
_PRIOR_PAIRS = 2
#: Fewer differences than this do not overrule the features' own units, or drop an axis.
_FEW_PAIRS = 10
#: Where the columns `share_a_unit`, equal variances are a prior worth this many pairs.
_SHARED_UNIT_PAIRS = 50
#: A scale is the columns' common one if half of them share it, or this many.
_ENOUGH_SHARING_COLUMNS = 24
#: Shrunk all the way, the covariance between groups would no longer tell one axis from another.
_MAX_BETWEEN = 0.9
#: The prior on the covariance within groups is worth this many pairs for each feature, and as
#: many again for every so many features, whose faint directions whitening would fill with noise.
_PAIRS_PER_FEATURE, _MANY_FEATURES = 0.5, 250
#: It takes about this many for each feature to show that a map can do with a few axes.
_LOW_RANK_PAIRS = 5
#: The fractions of the whitening that are tried.
_WHITENING_FRACTIONS = np.array([1, 0.3, 0.1, 0])
#: Whitening is what was asked for, so less of it must do better by this much, where W is known.
_MIN_SEPARATION_GAIN = 0.1


def _prior_share(worth: float, dof: float) -> float:
    return worth / (worth + dof)


def full_rank_share(n_features: int, dof: float) -> float:
    """How far a metric of low rank is drawn towards one that keeps every axis."""
    return _prior_share(_LOW_RANK_PAIRS * (n_features + _FEW_PAIRS), dof) ** 2


def diagonal_target(stats: SufficientStats, variances: Array, std: Array) -> Array:
    """The variances within groups, each drawn a little towards the mean fraction of the total."""
    typical, dof = (variances * reciprocal(std) ** 2)[std > 0].mean(), stats.degrees_of_freedom
    # In dual form the variances are what is left when sums cancel, and so are never quite 0.
    if not typical > (1e-24 if stats.grouped.dual_basis is None else 1e-14):
        raise ValueError(
            "Every similar pair is one point twice, so nothing shows which differences to ignore."
        )
    pooled = dof * variances.clip(0) + _PRIOR_PAIRS * typical * std**2
    return np.asarray(pooled * (std > 0) / (dof + _PRIOR_PAIRS))


def plainer_target(stats: SufficientStats, target: Array, std: Array) -> Array:
    """The same, drawn towards equal variances, which give Euclidean distance.

    Where columns share a scale, a rare pixel or word would otherwise be stretched without bound.
    """
    dof, is_varying = stats.degrees_of_freedom, std > 0
    if scale := shared_scale(std, min(int(is_varying.sum() + 1) // 2, _ENOUGH_SHARING_COLUMNS)):
        common = (target * reciprocal(std) ** 2)[is_varying].mean() * scale**2
        has_own_unit, is_small = is_tiny(std), is_varying & (std < scale / 3)
        if is_small.any():
            has_own_unit |= stats.grouped.anova(dof).stand_out(is_small)
        share = _prior_share(is_varying.sum(), dof) * (is_varying & ~has_own_unit)
        target = target + share * (common - target)
    elif share_a_unit(std):
        target = target * reciprocal(std / std.max()) ** (2 * _prior_share(_SHARED_UNIT_PAIRS, dof))
    middle = np.median(target[is_varying])
    return np.asarray(middle * (target / middle) ** min(1, dof / _FEW_PAIRS))


def _oas(correlations: Array, n_features: int, dof: float) -> float:
    """The OAS estimate (Chen, Wiesel, Eldar and Hero, 2010), which needs no second pass."""
    trace, squares = np.trace(correlations), np.vdot(correlations, correlations)
    excess = squares - trace**2 / n_features
    return 1.0 if excess <= 0 else min(1.0, float((squares + trace**2) / ((dof + 1) * excess)))


@dataclass(frozen=True)
class Shrinkage:
    """How far W and T − W move to multiples of the identity, in a space of so many features."""

    within: float
    between: float
    n_features: int
    #: How far each axis's correlation is drawn towards 1, so that none is dropped.
    floor: float = 0

    @classmethod
    def given(cls, amount: float, n_features: int) -> "Shrinkage":
        return cls(amount, min(amount, _MAX_BETWEEN), n_features)

    @classmethod
    def estimated(cls, W: Array, T: Array, n_features: int, dof: float) -> "Shrinkage":
        oas = _oas(W, n_features, dof)
        # W may be truly diagonal, as after PCA, and shrink wholly while T is well known.
        between = min(oas, _MAX_BETWEEN, _oas(T, n_features, dof))
        # OAS fits W's large variances, but a metric is its inverse, and rests on the small.
        worth = _PAIRS_PER_FEATURE * (n_features + _FEW_PAIRS) * (1 + n_features / _MANY_FEATURES)
        within = oas + (1 - oas) * _prior_share(worth, dof)
        return cls(within, between, n_features, _prior_share(_FEW_PAIRS, dof))

    def _shrunk(self, covariance: Array, amount: float) -> Array:
        result = (1 - amount) * covariance
        result[np.diag_indices(len(result))] += amount * np.trace(covariance) / self.n_features
        return result

    def solve(self, W: Array, T: Array) -> tuple[Array, Array]:
        """The λ and, as rows, the v of W v = λ T v after shrinkage, with vᵀTv = 1."""
        within = self._shrunk(W, self.within)
        if self.between == self.within:
            eigenvalues, vectors = generalized_eigh(within, self._shrunk(T, self.within))
            return eigenvalues[::-1], vectors[::-1]
        # This total need not be positive. A ratio under a half would be a correlation under −1.
        ratios, vectors = generalized_eigh(within + self._shrunk(T - W, self.between), within)
        eigenvalues = 1 / ratios.clip(0.5)
        return eigenvalues, vectors * np.sqrt(eigenvalues)[:, None]

    def unseen(self, W: Array, T: Array) -> tuple[float, float]:
        """The λ and the length of v in a direction where W and T are 0, and the prior is all."""
        within = self.within * np.trace(W) / self.n_features
        total = within + self.between * max(0, np.trace(T - W)) / self.n_features
        return within / total, total**-0.5


def for_whitening(W: Array, T: Array, shrinkage: Shrinkage, stats: SufficientStats) -> Shrinkage:
    """The same, unless drawing W further would part the groups clearly better.

    The measure is the d′ of squared distances, between new Gaussian pairs that match and others.
    W is about the groups' own means. Its traces are corrected as in generalised cross-validation.
    """
    dof, kept = stats.degrees_of_freedom, (1 - shrinkage.within) * _WHITENING_FRACTIONS
    within, axes = np.linalg.eigh(W)
    total = np.einsum("ij,ij->j", T @ axes, axes)
    weights = 1 / (
        np.outer(kept, within) + (1 - kept[:, None]) * within.sum() / shrinkage.n_features
    )
    traces, squares = weights @ within, weights**2 @ within**2
    inflation = 1 / (1 - kept * traces / dof).clip(1 / dof)
    signal = weights @ total - traces * (1 + inflation * stats.n_groups / dof)
    noise = inflation**2 * np.sqrt(np.maximum(squares - traces**2 / dof, squares / dof))
    separation = signal / noise
    if separation.max() <= (1 + _MIN_SEPARATION_GAIN * kept[0]) * max(separation[0], 0):
        return shrinkage
    return replace(shrinkage, within=float(1 - kept[separation.argmax()]))
