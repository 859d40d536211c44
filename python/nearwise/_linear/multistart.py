"""Tries many starts for NCA in a plane, where each layout of the classes is a local minimum.

Classes cannot pass one another in so few dimensions, so a descent keeps the layout of its start.
The search is successive halving: each round has fewer starts, and more rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from nearwise._data.sampling import ClassRuns
from nearwise._linalg.algebra import descending_eigh, in_coordinates, whiten
from nearwise._linalg.coordinates import DenseCoordinates
from nearwise._linear.softmax import Ridge
from nearwise._linear.training_set import ENOUGH_ROWS_PER_FEATURE, TrainingSet
from nearwise._optim.descent import PenalizedMean, Penalty, minimize
from nearwise._optim.quasi_newton import Objective, QuasiNewton
from nearwise._optim.stopping import Stopping
from nearwise._typing import Array


class _Round(NamedTuple):
    n_rows: int
    n_steps: int
    tol: float
    #: How many maps go on from it.
    n_kept: int


#: The first rounds move a map only within the starts' span, and the later ones freely.
_SPAN_ROUNDS = _Round(800, 12, 2e-3, 8), _Round(2500, 10, 2e-3, 3)
_FULL_ROUND, _LAST_ROUND = _Round(8000, 5, 2e-3, 1), _Round(12_000, 40, 5e-4, 1)
#: The starts are random projections of at most this many of Fisher's axes.
_MAX_AXES, _STARTS_PER_AXIS = 8, 4
#: Two embeddings have the same layout if their least canonical correlation passes this.
_MAX_CORRELATION = 0.9
#: Rows are drawn in runs of this many of one class.
_RUN_LENGTH = 4


def _n_fisher_axes(data: TrainingSet) -> int:
    return min(data.context.labels.n_classes - 1, data.basis.rank)


def should_multistart(data: TrainingSet) -> bool:
    """Whether the classes need more axes than the map has, and other starts are worth trying."""
    init, max_iter = data.context.init, data.context.stopping.max_iter
    # A small `max_iter` asks for a quick fit. With few rows a lower loss is only overfitting.
    is_wanted = isinstance(init, str) and init == "auto" and max_iter >= _LAST_ROUND.n_steps
    has_rows = data.rows_per_feature >= ENOUGH_ROWS_PER_FEATURE
    return is_wanted and has_rows and data.n_axes < _n_fisher_axes(data)


def _random_projection(axes: Array, like: Array, random: np.random.Generator) -> Array:
    A = np.linalg.qr(random.standard_normal((len(axes), len(like))))[0].T @ axes
    return np.asarray(A * (np.linalg.norm(like) / np.linalg.norm(A)))


def _nearest_prior(theta: Array, weights: Array) -> Array:
    """`aligned`, in coordinates where the penalty has the matrix `weights`."""
    squares, directions = descending_eigh(theta @ weights @ theta.T)
    return np.asarray(directions.T / np.sqrt(squares.clip(1e-300)) @ (directions @ theta))


def _distinct(maps: list[Array], X: Array, count: int) -> list[Array]:
    """The first few that lay X out differently, since many starts end in one minimum."""
    kept: list[tuple[Array, Array]] = []
    for theta in maps:
        Z = X @ theta.T
        axes = np.linalg.qr(Z - Z.mean(axis=0))[0]
        if all(np.linalg.norm(axes.T @ other, -2) < _MAX_CORRELATION for _, other in kept):
            kept.append((theta, axes))
        if len(kept) == count:
            break
    return [theta for theta, _ in kept]


def successive_halving(
    data: TrainingSet,
    start: Array,
    preconditioner: tuple[Array, Array],
    ridge: Ridge,
    loss_of: Callable[..., Objective],
) -> Array:
    """Return the best of `start` and random ones, partly fitted, as a map of the whitened rows.

    `preconditioner` is from `precondition`, and `ridge` is the penalty on all the rows.
    """
    (P, weights), random, engine = preconditioner, data.context.random, data.rows.engine
    order = ClassRuns(data.labels.codes, _RUN_LENGTH, random).draw(_LAST_ROUND.n_rows)

    def survivors(maps: list[Array], X: Array, weights: Array, round_: _Round) -> list[Array]:
        X, codes = X[: round_.n_rows], data.labels.subset(order[: round_.n_rows]).codes
        loss = loss_of(DenseCoordinates(X, engine), None, codes, tol=round_.tol)
        weight = weights * (ridge.alpha * len(X) / len(data.labels))
        stopping, results = Stopping(round_.n_steps, round_.tol, loss_floor=1, patience=3), []
        for theta in maps:
            penalty = Penalty(weight, ridge.prior_share * _nearest_prior(theta, weights))
            objective = PenalizedMean(loss, len(X), penalty)
            optimiser = QuasiNewton(theta.size, nonsmooth=False)
            results.append(minimize(objective, theta, stopping, optimiser))
        results.sort(key=lambda result: result.curve[-1])
        return _distinct([result.x for result in results], X, round_.n_kept)

    axes = whiten(data.within_classes, 1e-3)[: min(_MAX_AXES, _n_fisher_axes(data))]
    others = [_random_projection(axes, start, random) for _ in range(_STARTS_PER_AXIS * len(axes))]
    starts = np.split(in_coordinates(np.vstack([start, *others]), P), 1 + len(others))
    X = DenseCoordinates(data.whitened.take(order), engine).project(P)

    # The few rows of the first rounds would overfit a whole map.
    span = orth(np.vstack(starts).T, rcond=1e-6).T
    narrow, maps = DenseCoordinates(X, engine).project(span), [theta @ span.T for theta in starts]
    for round_ in _SPAN_ROUNDS:
        maps = survivors(maps, narrow, span * weights @ span.T, round_)
    maps = survivors([theta @ span for theta in maps], X, np.diag(weights), _FULL_ROUND)
    # A few rows can rank layouts wrongly, so the usual start is in the last round too.
    (winner,) = survivors([starts[0], *maps], X, np.diag(weights), _LAST_ROUND)
    return np.asarray(winner @ P)
