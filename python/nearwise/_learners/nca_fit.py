"""The steps of fitting NCA: its prior metric, penalty and start, for full and diagonal maps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearwise._engine import Engine
from nearwise._fitting.data import Data, diagonal_components, diagonal_data
from nearwise._fitting.descent import minimize
from nearwise._fitting.monitor import Monitor
from nearwise._fitting.neighborhoods import Neighborhoods
from nearwise._fitting.objectives import Scoring, SoftmaxLoss
from nearwise._fitting.outliers import robust_spread, set_apart
from nearwise._fitting.points import sampled_median
from nearwise._fitting.quasi_newton import Objective, QuasiNewton
from nearwise._fitting.sampling import EVERYTHING, Sample, Sampler, labels_of, solve_in_samples
from nearwise._fitting.span import descending_eigh, reciprocal
from nearwise._fitting.training_set import TrainingSet, in_coordinates
from nearwise._learners.labelled import Request
from nearwise._typing import Array, Points, Rows

# These three were chosen on the accuracy suite, where the error is flat for a factor of 2 around.
#: At the start, the tenth neighbour is typically this much farther than the first, squared.
_START_GAP = 3.0
_PENALTY_FACTOR = 4.0
#: Whitening has seen the labels, so it must raise the purity by this much to be believed.
_WHITENING_HANDICAP = 0.01

_RIDGE = 1e-2


@dataclass(frozen=True)
class SoftmaxProblem:
    """NCA in the coordinates that it is optimised in."""

    #: The data of the given rows of X.
    data: Callable[[Any], Data]
    labels: Rows
    start: Array
    alpha: float
    penalty: Array | float
    to_components: Callable[[Array], Any]
    softmax_loss: Callable[..., Objective] = SoftmaxLoss

    def solve(self, loss: str, sampler: Sampler | None, monitor: Monitor) -> Any:
        def descend(sample: Sample, start: Array, optimiser: QuasiNewton, steps: int) -> Array:
            scoring = Scoring(sample.share * len(self.labels), sample.share * self.penalty)
            data, labels = self.data(sample.rows), labels_of(self.labels, sample.rows)
            objective = self.softmax_loss(data, labels, loss, scoring, sample.anchors, monitor.tol)
            return minimize(objective, start, monitor, optimiser, steps)

        monitor.unit, monitor.to_components = 1, self.to_components
        monitor.be_patient_for(len(self.labels), 3 if self.alpha else 5)
        optimiser = QuasiNewton(self.start.size, has_kinks=False)
        return self.to_components(
            solve_in_samples(descend, sampler, self.start, optimiser, monitor)
        )


class _Probed(NamedTuple):
    map: Array
    neighborhoods: Neighborhoods

    @property
    def sharpened(self) -> Array:
        """The map at the scale where each row has a handful of likely neighbours."""
        gap = self.neighborhoods.gap or float(np.vdot(self.map, self.map))
        return np.asarray(self.map * np.sqrt(_START_GAP / gap))


def _penalty_strength(labels: Rows, neighborhoods: Neighborhoods) -> float:
    """It follows the gradient's noise, which is the root of the wrong neighbours in a class."""
    mistakes = max(1.0, (1 - neighborhoods.purity) * len(labels))
    return float(_PENALTY_FACTOR * np.sqrt(mistakes / (labels.max() + 1)))


def _choose_prior(training: TrainingSet) -> tuple[_Probed, Array]:
    """Return the plain metric with the purest neighbourhoods, and the features' scale under it.

    It is the raw features, the standardised ones, or the better of those with the variation
    within classes whitened halfway.
    """
    span = training.span
    scales = (training.raw_scale, span.inverse_spread)
    plain = [_Probed(A, training.neighborhoods(A)) for A in map(span.principal_map, scales)]
    better = int(plain[1].neighborhoods.purity > plain[0].neighborhoods.purity)
    prior = plain[better]

    variances, directions = descending_eigh(prior.map @ training.within_classes @ prior.map.T)
    if variances[0] > 0:
        freedom = max(1, len(training.labels) - int(training.labels.max()) - 1)
        ridge = (min(1, span.rank / freedom) ** 2 + 1e-4) * variances.mean()
        A = directions @ prior.map / (variances.clip(0) + ridge)[:, None] ** 0.25
        A /= np.linalg.norm(A)
        whitened = _Probed(A, training.neighborhoods(A))
        if whitened.neighborhoods.purity > prior.neighborhoods.purity + _WHITENING_HANDICAP:
            prior = whitened
    return prior, scales[better]


def _choose_start(request: Request, prior: Array, scatter: Array) -> Array:
    training = request.training
    if not isinstance(request.init, str):
        return training.span.from_features(request.init)
    if request.init != "auto":
        maps = [request.named_start(request.init)]
    elif request.rank == len(prior):
        return prior
    else:
        leading = descending_eigh(prior @ prior.T)[1][: request.rank] @ prior
        maps = [leading, request.named_start("rca")]
    tried = [_Probed(A, training.neighborhoods(A)) for A in maps]
    start = max(tried, key=lambda probed: probed.neighborhoods.purity).sharpened
    # In few dimensions strangers crowd in, and sharpening on them would scatter true neighbours.
    stretch = np.vdot(start @ scatter, start) / max(np.vdot(prior @ scatter, prior), 1e-300)
    return np.asarray(start / np.sqrt(max(1, stretch)))


def full_problem(request: Request, alpha: float | None) -> SoftmaxProblem:
    """The penalty is alpha times the map's squared norm, as a map of the prior's space."""
    training = request.training
    probed, scale = _choose_prior(training)
    prior, near = probed.sharpened, probed.neighborhoods
    alpha = _penalty_strength(training.labels, near) if alpha is None else alpha
    scatter = training.pair_scatter(near.rows.repeat(near.closest.shape[1]), near.closest.ravel())
    start = _choose_start(request, prior, scatter)

    # The loss curves about as the neighbours' differences scatter, so those are whitened.
    variances, directions = descending_eigh(prior @ scatter @ prior.T)
    ridge = _RIDGE * max(variances.mean(), 1e-2 / len(prior)) + alpha / len(training.labels)
    stiffness = variances.clip(0) + ridge
    change = directions @ prior / np.sqrt(stiffness)[:, None]
    return SoftmaxProblem(
        lambda rows: training.data(change, None if rows is EVERYTHING.rows else rows),
        training.labels,
        in_coordinates(start, change),
        alpha,
        np.diag(alpha / stiffness) if alpha else 0,
        lambda A: request.to_components(A @ change, scale),
        training.softmax_loss,
    )


class DiagonalSetup:
    """The prior is the standardised features, and nothing larger than X is ever made."""

    def __init__(self, X: Points, labels: Rows, dtype: Any, engine: Engine) -> None:
        self._X, self._dtype, self._engine = X, dtype, engine
        self.centre = sampled_median(X)
        self.spread, far = robust_spread(X, self.centre)
        self._labels = set_apart(labels, far)

    def _data(self, rows: Any, scale: Array) -> Data:
        return diagonal_data(self._X[rows], self.centre, scale, self._dtype, self._engine)

    def problem(
        self,
        init: str | Array,
        n_components: int | None,
        alpha: float | None,
        sampler: Sampler | None,
    ) -> SoftmaxProblem:
        rows = (EVERYTHING if sampler is None else sampler.draw()).rows
        standardising = reciprocal(self.spread)
        standardised = self._data(rows, standardising).project(np.ones(len(standardising)))
        near = Neighborhoods.probe(standardised, self._labels[rows], self._engine)
        scale = standardising * np.sqrt(_START_GAP / (near.gap or len(standardising)))
        alpha = _penalty_strength(self._labels, near) if alpha is None else alpha
        start = (scale > 0) * 1.0 if isinstance(init, str) else init * reciprocal(scale)
        if not start.any():
            raise ValueError("init maps every row of X to one point, where no fit can start.")
        return SoftmaxProblem(
            lambda rows: self._data(rows, scale),
            self._labels,
            start,
            alpha,
            alpha,
            lambda weights: diagonal_components(abs(weights) * scale, self.spread, n_components),
        )
