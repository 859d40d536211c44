"""Races starts for NCA in a plane, where each layout of the classes is a local minimum.

Classes cannot pass one another in so few dimensions, so a descent keeps the layout of its start.
The race is successive halving: each round has fewer starts, and more rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from nearwise._linalg.algebra import descending_eigh, in_coordinates, whiten
from nearwise._linalg.coordinates import DenseCoordinates
from nearwise._linear.softmax import NCALoss, Step
from nearwise._linear.training_set import ENOUGH_ROWS_PER_FEATURE, TrainingSet
from nearwise._optim.descent import PenalizedMean, Penalty, minimize
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Stopping
from nearwise._typing import Array


class _Round(NamedTuple):
    n_rows: int
    n_steps: int
    tol: float
    #: How many maps go on from it.
    n_kept: int


_HEATS = _Round(800, 12, 2e-3, 8), _Round(2500, 10, 2e-3, 3)
_SEMIFINAL, _FINAL = _Round(8000, 5, 2e-3, 1), _Round(12_000, 40, 5e-4, 1)
#: Only a plane is raced for, since the race multiplies a fit's time.
_RANK = 2
#: The starts are random projections of at most this many of Fisher's axes.
_MAX_AXES, _STARTS_AN_AXIS = 8, 4
#: Two embeddings have the same layout if their least canonical correlation passes this.
_ALIKE = 0.9
#: Rows are drawn in runs of one class, so that members of small classes still meet.
_RUN_LENGTH = 4


def _n_fisher_axes(data: TrainingSet) -> int:
    return min(data.context.labels.n_classes - 1, data.basis.rank)


def is_worth_racing(data: TrainingSet) -> bool:
    """Whether the map is too narrow for the classes' means, and a lower loss is not overfitting."""
    is_narrow = data.rank == _RANK < _n_fisher_axes(data)
    # A small `max_iter` asks for a quick fit.
    has_time = data.context.stopping.max_iter >= _FINAL.n_steps
    return is_narrow and has_time and data.rows_per_feature >= ENOUGH_ROWS_PER_FEATURE


def _shuffled_runs(codes: Array, random: np.random.Generator) -> Array:
    by_class = np.lexsort((random.random(len(codes)), codes))
    runs = random.permutation(len(codes))[np.arange(len(codes)) // _RUN_LENGTH]
    return by_class[np.argsort(runs, kind="stable")]


def _random_projection(axes: Array, like: Array, random: np.random.Generator) -> Array:
    A = np.linalg.qr(random.standard_normal((len(axes), len(like))))[0].T @ axes
    return np.asarray(A * (np.linalg.norm(like) / np.linalg.norm(A)))


def _nearest_prior(theta: Array, norm: Array) -> Array:
    """`prior.aligned`, in coordinates where the prior's norm has the matrix `norm`."""
    squares, directions = descending_eigh(theta @ norm @ theta.T)
    return np.asarray(directions.T / np.sqrt(squares.clip(1e-300)) @ (directions @ theta))


def _distinct(maps: list[Array], X: Array, count: int) -> list[Array]:
    """The first few that lay X out differently, since many starts end in one minimum."""
    kept: list[tuple[Array, Array]] = []
    for theta in maps:
        Z = X @ theta.T
        axes = np.linalg.qr(Z - Z.mean(axis=0))[0]
        if all(np.linalg.norm(axes.T @ other, -2) < _ALIKE for _, other in kept):
            kept.append((theta, axes))
        if len(kept) == count:
            break
    return [theta for theta, _ in kept]


def race_starts(
    data: TrainingSet, start: Array, P: Array, norm: Array, step: Step, log_floor: float
) -> Array:
    """Return the best of `start` and its rivals, partly fitted. Both are maps of the whitened rows.

    `P` and `norm` are from `precondition`, and `step` is the penalty on all the rows.
    """
    random, engine = data.context.random, data.rows.engine
    order = _shuffled_runs(data.pilot_labels.codes, random)[: _FINAL.n_rows]

    def survivors(maps: list[Array], X: Array, norm: Array, round_: _Round) -> list[Array]:
        X, codes = X[: round_.n_rows], data.pilot_labels.subset(order[: round_.n_rows]).codes
        loss = NCALoss(DenseCoordinates(X, engine), None, codes, log_floor, round_.tol)
        weight = norm * (step.alpha * len(X) / len(data.labels))
        stopping, results = Stopping(round_.n_steps, round_.tol, loss_floor=1, patience=3), []
        for theta in maps:
            penalty = Penalty(weight, step.keep * _nearest_prior(theta, norm))
            objective = PenalizedMean(loss, len(X), penalty)
            optimiser = QuasiNewton(theta.size, nonsmooth=False)
            results.append(minimize(objective, theta, stopping, optimiser))
        results.sort(key=lambda result: result.curve[-1])
        return _distinct([result.x for result in results], X, round_.n_kept)

    axes = whiten(data.within_classes, 1e-3)[: min(_MAX_AXES, _n_fisher_axes(data))]
    rivals = [_random_projection(axes, start, random) for _ in range(_STARTS_AN_AXIS * len(axes))]
    starts = np.split(in_coordinates(np.vstack([start, *rivals]), P), 1 + len(rivals))
    X = DenseCoordinates(data.whitened.take(order), engine).project(P)

    # The heats stay in the starts' span, since their few rows would overfit a whole map.
    span = orth(np.vstack(starts).T, rcond=1e-6).T
    narrow, maps = DenseCoordinates(X, engine).project(span), [theta @ span.T for theta in starts]
    for heat in _HEATS:
        maps = survivors(maps, narrow, span * norm @ span.T, heat)
    maps = survivors([theta @ span for theta in maps], X, np.diag(norm), _SEMIFINAL)
    # A few rows can rank layouts wrongly, so the usual start has a place in the final.
    (winner,) = survivors([starts[0], *maps], X, np.diag(norm), _FINAL)
    return np.asarray(winner @ P)
