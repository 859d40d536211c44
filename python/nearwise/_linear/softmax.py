"""What NCA and MLKR share. Each has a row pick its neighbours by a softmax of their distances.

Both minimise a loss plus a penalty on the distance from a prior. This file finds the start, weighs
the features for a prior, chooses the penalty on held-out rows, and descends.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearwise._base.warnings import warn
from nearwise._data.rows import Rows, project
from nearwise._data.sampling import Partition
from nearwise._data.supervision import Labels
from nearwise._learner import LearnedMap
from nearwise._linalg.algebra import in_coordinates
from nearwise._linalg.coordinates import Coordinates, coordinates
from nearwise._linear.training_set import FitContext, TrainingSet, aligned, leading_axes
from nearwise._optim.descent import (
    Approximation,
    PenalizedMean,
    Penalty,
    minimize,
    minimize_on_working_sets,
)
from nearwise._optim.quasi_newton import Objective, QuasiNewton
from nearwise._optim.stopping import Result, Stopping, patience_for
from nearwise._selection.folds import choose, folds
from nearwise._selection.priors import Neighborhoods, Prior, choose_prior
from nearwise._typing import Array

#: At the start, the tenth neighbour is typically this much farther than the first, squared. A row
#: then has a handful of likely neighbours.
_START_GAP = 3.0
#: With fewer rows for each feature, Fisher's axes look pure only because they fit the labels.
_MIN_ROWS_PER_FEATURE_FOR_LDA = 2
#: A map under this fraction of the prior's size makes every row an equally likely neighbour.
_MIN_RELATIVE_NORM = 1e-2
#: Penalties are compared on a third of the rows at a time.
_N_FOLDS = 3
#: Fits that only rank penalties or features stop early, since a rough optimum ranks them as well.
_ROUGH_FIT = Stopping(max_iter=15, tol=5e-3, loss_floor=1, patience=2)
#: A feature's weight is at least this fraction of the largest, since it may matter with others.
_MIN_FEATURE_WEIGHT = 0.03


class Ridge(NamedTuple):
    """A penalty of `alpha` times the map's squared distance from `prior_share` times the prior."""

    alpha: float
    prior_share: float

    def scaled(self, noise: float, factor: float) -> "Ridge":
        """In proportion to the gradient's noise, and stronger by a `small_sample_factor`."""
        return Ridge(float(self.alpha * noise * factor), 1 - (1 - self.prior_share) / factor)


class SoftmaxFit(NamedTuple):
    learned: LearnedMap
    alpha: float
    result: Result


def softmax_cutoff(Z: Array, tol: float = 0) -> float:
    """How much farther than the nearest a neighbour can be, squared, and still count.

    By default, until its relative probability is below the precision's epsilon. A float32 fit of
    many rows spends most of its time on the far ones, and drops those under a fiftieth of `tol`.
    """
    if Z.dtype == np.float64:
        return 37.0
    return 16.0 if tol == 0 or len(Z) <= 2048 else min(max(math.log(50 / tol), 10), 16)


def start_size(neighborhoods: Neighborhoods, variance: float) -> float:
    """The factor that brings a map with these neighbourhoods to `_START_GAP`.

    The mapped rows' total variance serves where their neighbours are all equally far.
    """
    return float(np.sqrt(_START_GAP / (neighborhoods.gap or variance)))


def scaled_to_start_gap(prior: Prior) -> Array:
    return prior.A * start_size(prior.neighborhoods, float(np.vdot(prior.A, prior.A)))


def choose_start(data: TrainingSet, prior: Array, scatter: Array) -> Array:
    """The A that `init` asks for. `scatter` is that of the differences between neighbours.

    For "auto" it is the prior, or when reducing, its leading axes unless Fisher's are purer.
    """
    if not isinstance(init := data.context.init, str):
        return data.basis.from_features(init)
    if init != "auto":
        maps = [data.named_start(init)]
    elif data.n_axes == len(prior):
        return prior
    else:
        maps = [leading_axes(prior, data.n_axes)]
        maps += (
            [data.named_start("rca")]
            if data.rows_per_feature >= _MIN_ROWS_PER_FEATURE_FOR_LDA
            else []
        )
    start = scaled_to_start_gap(choose_prior(data.neighborhoods, list(map(Prior, maps))))
    # At low rank unrelated rows fall close together, so the gap there calls for too large a scale.
    # The prior's own neighbours must end no farther apart than they are under the prior.
    stretch = np.vdot(start @ scatter, start) / max(np.vdot(prior @ scatter, prior), 1e-300)
    return np.asarray(start / np.sqrt(max(1, stretch)))


def weighted_features(
    data: TrainingSet,
    plain: Prior,
    rows: Array,
    loss_on: Callable[[Coordinates, float], Objective],
    ridge: Ridge,
    loss_floor: float = 1,
) -> Prior:
    """A prior that weighs the features by a rough diagonal fit from `plain`, on some of the rows.

    `loss_on` takes those rows' coordinates and a tolerance. The result is the geometric mean of the
    learned scale and the standardising one.
    """
    basis, scale = data.basis, plain.scale * start_size(plain.neighborhoods, len(plain.scale))
    X, start = data.rows.take(rows), (scale > 0) * 1.0
    scaled_rows = coordinates(X, data.centre, scale, data.context.dtype, data.rows.engine)
    penalty = Penalty(ridge.alpha, ridge.prior_share * start)
    objective = PenalizedMean(loss_on(scaled_rows, _ROUGH_FIT.tol), len(rows), penalty)
    stopping = replace(_ROUGH_FIT, loss_floor=loss_floor)
    found = minimize(objective, start, stopping, QuasiNewton(len(start), nonsmooth=False))
    weights = abs(found.x) * scale * basis.std
    weights = np.sqrt(weights / (weights.max() or 1) + _MIN_FEATURE_WEIGHT)
    return data.scaled_features(weights * basis.inverse_std)


@dataclass(frozen=True)
class SoftmaxProblem:
    """A fit in terms of theta, the parameters that the optimiser moves."""

    context: FitContext
    #: As the loss sees them.
    labels: Labels
    #: The loss on some of the rows, given the tolerance of the fit that it serves, and their parts.
    loss_on: Callable[[Any, float, Partition | None], Any]
    #: From theta to the rows' embedding, and to the user's map.
    embed: Callable[[Array], Array]
    to_learned: Callable[[Array], LearnedMap]
    start: Array
    prior: Array
    #: The weight of each column of theta in the squared distance from the prior.
    column_weights: Array | float = 1
    #: As in `Stopping`.
    loss_floor: float = 1

    @classmethod
    def of_full_map(
        cls,
        data: TrainingSet,
        loss_on: Callable[[Rows, Any, float, Partition | None], Any],
        prior: Array,
        start: Array,
        preconditioner: tuple[Array, Array],
        scale: Array,
        loss_floor: float = 1,
    ) -> "SoftmaxProblem":
        """`prior` and `start` are maps of the whitened rows. `scale` is as in `to_components`."""
        P, column_weights = preconditioner
        rows = data.preconditioned(P)
        return cls(
            data.context,
            data.labels,
            lambda some, tol, partition: loss_on(rows[some], some, tol, partition),
            lambda theta: project(rows, theta).take(np.arange(len(data.labels))),
            lambda theta: data.learned(data.to_components(theta @ P, scale)),
            in_coordinates(start, P),
            in_coordinates(aligned(prior, start), P),
            column_weights,
            loss_floor,
        )

    def _objective(self, loss: Objective, ridge: Ridge, n_rows: int) -> PenalizedMean:
        """The mean over some of the rows, which bear their share of the penalty."""
        fraction = n_rows / len(self.labels)
        weight = fraction * ridge.alpha * self.column_weights if ridge.alpha else 0
        return PenalizedMean(loss, n_rows, Penalty(weight, ridge.prior_share * self.prior))

    def choose_penalty(
        self,
        path: Sequence[Ridge],
        score_by_row: Callable[[Array, Array], Array],
        min_rows: int,
    ) -> Ridge:
        """The first of `path`, unless another scores better by a standard error on held-out rows.

        `score_by_row` takes all the rows' embedding, and the numbers of those that were held out.
        """
        scores: dict[Ridge, list[Array]] = {ridge: [] for ridge in path}
        labels, random = self.labels, self.context.random
        for held in folds(labels.codes, None, min_rows, n_folds=_N_FOLDS, random=random):
            fits = self._rough_fits(scores, np.delete(np.arange(len(labels)), held))
            for ridge, theta in zip(scores, fits, strict=True):
                scores[ridge].append(score_by_row(self.embed(theta), held))
        return choose(path, lambda ridge: np.concatenate(scores[ridge]), margin=1)

    def _rough_fits(self, path: Iterable[Ridge], rows: Array) -> list[Array]:
        """Each starts where the last one ended."""
        stopping, fits = replace(_ROUGH_FIT, loss_floor=self.loss_floor), [self.prior]
        loss = self.loss_on(rows, stopping.tol, None)
        optimiser = QuasiNewton(self.prior.size, nonsmooth=False)
        for ridge in path:
            objective = self._objective(loss, ridge, len(rows))
            fits.append(minimize(objective, fits[-1], stopping, optimiser).x)
        return fits[1:]

    def solve(self, ridge: Ridge, approximation: Approximation) -> SoftmaxFit:
        """L-BFGS on the penalised loss per row, over all the pairs or on lists of them."""
        context, optimiser = self.context, QuasiNewton(self.start.size, nonsmooth=False)
        stopping = context.stopping_rule(
            lambda theta: self.to_learned(theta).components,
            loss_floor=self.loss_floor,
            patience=patience_for(len(context.labels), 3 if ridge.alpha else 5),
        )
        loss = self.loss_on(slice(None), stopping.tol, partition := context.partition(self.labels))
        objective = self._objective(loss, ridge, len(self.labels))
        if partition is None:
            result = minimize(objective, self.start, stopping, optimiser)
        else:
            result = minimize_on_working_sets(
                objective, loss, self.start, stopping, optimiser, approximation
            )
        decays_to_zero = ridge.alpha > 0 and ridge.prior_share == 0
        if decays_to_zero and np.linalg.norm(result.x) < _MIN_RELATIVE_NORM * np.linalg.norm(
            self.prior
        ):
            warn(
                "alpha outweighs all that the labels say, so the map has shrunk to nothing. Lower "
                "it, or use alpha='auto'."
            )
        return SoftmaxFit(self.to_learned(result.x), ridge.alpha / context.share, result)
