"""What NCA and MLKR share: the start, the weights of the features, the penalty and the descent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nearwise._base.warnings import warn
from nearwise._data.sampling import Sample
from nearwise._data.supervision import Labels
from nearwise._index.neighbors import nearest
from nearwise._learner import LearnedMap
from nearwise._linalg.coordinates import Coordinates, Scratch, coordinates
from nearwise._linear.training_set import (
    Candidate,
    FitContext,
    TrainingSet,
    diagonal_scarcity,
    leading_axes,
    start_size,
)
from nearwise._optim.descent import BatchSchedule, PenalizedMean, Penalty, minimize
from nearwise._optim.quasi_newton import Objective, QuasiNewton
from nearwise._optim.stopping import Result, Stopping, patience_for
from nearwise._selection.priors import Neighborhoods
from nearwise._typing import Array, Indices

#: Fewer rows cannot tell the penalties apart. With more, the error hardly depends on them.
_MIN_ROWS, _MAX_ROWS = 60, 6000
#: One of this many folds is held out.
_N_FOLDS = 3
#: A rough optimum ranks the penalties as the exact one does.
_TOL = 5e-3
#: What each loss adds to p before taking its logarithm; 0 where it takes none.
LOG_FLOORS = {"accuracy": 0.0, "log": 1e-10}
ROUGHLY = Stopping(max_iter=15, tol=5e-3, loss_floor=1, patience=2)
#: Each weight gains this fraction of the largest, since a feature may matter only with others.
_FLOOR = 0.03
#: With fewer rows for each feature, Fisher's axes look pure only because they fit the labels.
_ROWS_FOR_FISHER = 2
#: A map this much smaller than the prior makes every row an equally likely neighbour.
_VANISHED = 1e-2


class Step(NamedTuple):
    """A penalty of `alpha` times the map's squared distance from `keep` times the prior."""

    alpha: float
    keep: float


def softmax_cutoff(Z: Array, tol: float = 0) -> float:
    """How much farther than the nearest a neighbour can be, squared, and still count.

    By default, until its relative probability is below the precision's epsilon. A float32 fit of
    many rows spends most of its time on the far ones, and drops those under a fiftieth of `tol`.
    """
    if Z.dtype == np.float64:
        return 37.0
    return 16.0 if tol == 0 or len(Z) <= 2048 else min(max(math.log(50 / tol), 10), 16)


@dataclass
class NCALoss:
    coordinates: Coordinates
    anchors: Indices | None
    labels: Indices
    log_floor: float
    tol: float = 0
    _scratch: Scratch = field(default_factory=Scratch)

    def __call__(self, theta: Array) -> tuple[float, Array]:
        engine, Z = self.coordinates.engine, self.coordinates.project(theta)
        cutoff, gradient = softmax_cutoff(Z, self.tol), self._scratch.like(Z)
        value = engine.core.softmax_sweep(
            Z, self.labels, self.anchors, self.log_floor, cutoff, gradient, engine.threads
        )
        return -value, -self.coordinates.backproject(gradient)


def scale_path(
    path: Sequence[Step], labels: Labels, near: Neighborhoods, stiffness: float, alpha: float | None
) -> list[Step]:
    """Suit a path to the data, whose neighbourhoods under the prior are `near`.

    An `alpha` that is given is the whole path, and draws the map to 0.
    """
    if alpha is not None:
        return [Step(alpha, 0)]
    # A penalty must match the gradient's noise: the root of the wrong neighbours in a class.
    noise = (max(1.0, (1 - near.purity) * len(labels)) / labels.n_classes) ** 0.5
    return [Step(float(a * noise * stiffness), 1 - (1 - keep) / stiffness) for a, keep in path]


def can_validate(context: FitContext, labels: Labels) -> bool:
    sizes = np.bincount(labels.codes)
    is_affordable = len(labels) <= _MAX_ROWS and context.sampler.batch_size is None
    return is_affordable and bool(sizes[sizes >= _N_FOLDS].sum() >= _MIN_ROWS)


def _follow(
    path: Sequence[Penalty], loss: NCALoss, start: Array, context: FitContext
) -> list[Array]:
    """The optimum under each penalty. Each fit starts where the last one ended."""
    n_seen, found = len(loss.labels), [start]
    stopping = Stopping(context.stopping.max_iter, _TOL, loss_floor=1, patience=2)
    optimiser = QuasiNewton(start.size, nonsmooth=False)
    for penalty in path:
        objective = PenalizedMean(loss, n_seen, penalty.times(n_seen / len(context.labels)))
        found.append(minimize(objective, found[-1], stopping, optimiser).x)
    return found[1:]


def validate_path(
    context: FitContext,
    labels: Labels,
    coordinates_of: Callable[[Array], Coordinates],
    log_floor: float,
    path: Sequence[Penalty],
    start: Array,
) -> int:
    """Return a position in `path`, whose first penalty is the default.

    Another must beat the best so far by a standard error. `coordinates_of` takes row numbers.
    """
    if len(path) == 1 or not can_validate(context, labels):
        return 0
    is_unseen = labels.folds(_N_FOLDS, context.random) == 0
    seen, unseen = np.flatnonzero(~is_unseen), np.flatnonzero(is_unseen)
    loss = NCALoss(coordinates_of(seen), None, labels.subset(seen).codes, log_floor, _TOL)
    optima = _follow(path, loss, start, context)
    del loss

    everything, best, tried = coordinates_of(np.arange(len(labels))), 0, []
    for at, theta in enumerate(optima):
        Z = everything.project(theta)
        found = nearest(Z, Z[unseen], Neighborhoods.SIZE, everything.engine)
        tried.append(Neighborhoods(unseen, found, labels.codes))
        best = at if tried[at].lead_over(tried[best]) > 1 else best
    return best


_PENALTY = Step(0.2, 0.0)


def relevance_scale(
    data: TrainingSet, scale: Array, near: Neighborhoods, log_floor: float
) -> Array:
    """`learn_scale` with NCA's loss, from `scale` on. `near` are the neighbourhoods under it."""
    labels = data.labels
    (step,) = scale_path([_PENALTY], labels, near, diagonal_scarcity(labels, data.basis.std), None)

    def loss_on(rows: Coordinates) -> Objective:
        return NCALoss(rows, None, labels.codes, log_floor, ROUGHLY.tol)

    prior = scale * start_size(near, len(scale))
    return learn_scale(data, np.arange(len(labels)), prior, loss_on, step, ROUGHLY)


def learn_scale(
    data: TrainingSet,
    some: Array,
    prior: Array,
    loss_on: Callable[[Coordinates], Objective],
    step: Step,
    stopping: Stopping,
) -> Array:
    """Return the geometric mean of the standardising scale and one learned on some of the rows."""
    basis, ones = data.basis, (prior > 0) * 1.0
    X = data.rows.take(some)
    rows = coordinates(X, data.centre, prior, data.context.dtype, data.rows.engine)
    objective = PenalizedMean(loss_on(rows), len(some), Penalty(step.alpha, step.keep * ones))
    found = minimize(objective, ones, stopping, QuasiNewton(len(ones), nonsmooth=False))
    weights = abs(found.x) * prior * basis.std
    return np.asarray(np.sqrt(weights / (weights.max() or 1) + _FLOOR) * basis.inverse_std)


class NCAFit(NamedTuple):
    learned: LearnedMap
    alpha: float
    batch_size: int | None
    result: Result


def warn_if_vanished(theta: Array, prior: Array) -> None:
    if np.linalg.norm(theta) < _VANISHED * np.linalg.norm(prior):
        warn(
            "alpha outweighs all that the labels say, so the map has shrunk to nothing. Lower it, "
            "or use alpha='auto'."
        )


def rescaled(candidate: Candidate) -> Array:
    return candidate.A * start_size(candidate.near, float(np.vdot(candidate.A, candidate.A)))


def choose_start(data: TrainingSet, init: str | Array, prior: Array, scatter: Array) -> Array:
    """For "auto" it is the prior, or when reducing the purer of its leading axes and Fisher's."""
    if not isinstance(init, str):
        return data.basis.from_features(init)
    if init != "auto":
        maps = [data.named_start(init)]
    elif data.rank == len(prior):
        return prior
    else:
        maps = [leading_axes(prior, data.rank)]
        maps += [data.named_start("rca")] if data.rows_per_feature >= _ROWS_FOR_FISHER else []
    start = rescaled(max((Candidate.tried(A, data) for A in maps), key=lambda c: c.near.purity))
    # At low rank unrelated rows fall close together, so the gap there calls for too large a scale.
    # The prior's own neighbours must end no farther apart than they are under the prior.
    stretch = np.vdot(start @ scatter, start) / max(np.vdot(prior @ scatter, prior), 1e-300)
    return np.asarray(start / np.sqrt(max(1, stretch)))


def descend(
    context: FitContext,
    loss_on: Callable[[Sample], Objective],
    penalty: Penalty,
    start: Array,
    to_components: Callable[[Array], Any],
    loss_floor: float = 1,
) -> Result:
    """L-BFGS on the penalised loss per row. An exact fit has one batch, of all the rows."""
    optimiser, n_rows = QuasiNewton(start.size, nonsmooth=False), len(context.labels)
    patience = patience_for(n_rows, 3 if np.any(penalty.weight) else 5)
    stopping = context.stopping_rule(to_components, loss_floor=loss_floor, patience=patience)
    schedule = BatchSchedule(context.sampler.n_batches, Result(start), stopping)
    for theta, rule in schedule:
        sample = context.sampler.draw()
        count = sample.fraction * n_rows
        objective = PenalizedMean(loss_on(sample), count, penalty.times(sample.fraction))
        schedule.record(minimize(objective, theta, rule, optimiser))
        del objective  # or two batches would be in memory at once
    return schedule.result
