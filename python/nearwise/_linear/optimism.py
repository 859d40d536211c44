"""How much more new rows vary along a discriminant's axes than its own model says.

It is cross-validation from the moments alone, so batches and clusters get what one fit would.
Under Gaussians, a scatter's root times a random rotation is as good a sample as the rows were.
"""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from nearwise._data.moments import SufficientStats
from nearwise._linalg.algebra import descending_eigh, matmul
from nearwise._linalg.points import times_transposed
from nearwise._linear.discriminant import Discriminant
from nearwise._typing import Array

#: A fold holds out one row in so many, and folds are taken until this many rows have been.
_FOLDS, _ENOUGH_ROWS = 10, 64
#: A fold need not hold out more than this.
_MAX_FOLD_ROWS = 256
#: A few large groups are classes, and new rows come from them. They count as this many.
_MIN_GROUPS = 100


def is_past_overfitting(n_pairs: float, n_features: int, n_groups: float = np.inf) -> bool:
    """Whether the optimism is under the noise of folds.

    It is about D √k / n of the scores' spread, where k axes can tell the groups apart.
    """
    return bool(n_pairs > max(10 * n_features * min(n_features, n_groups) ** 0.5, _ENOUGH_ROWS))


def _rotation_corner(size: int, n_rows: int, n_columns: int, random: np.random.Generator) -> Array:
    """A corner of a random orthogonal matrix, at a cost that does not grow with its size."""
    corner = random.standard_normal((n_columns, n_rows))
    # Of the other Gaussian entries only the Gram matrix matters, and this is Bartlett's root of it.
    dofs = size - n_columns - np.arange(min(size - n_columns, n_rows))
    rest = np.triu(random.standard_normal((len(dofs), n_rows)))
    np.fill_diagonal(rest, np.sqrt(random.chisquare(dofs)))
    root = np.linalg.cholesky(corner.T @ corner + rest.T @ rest)
    return np.asarray(scipy.linalg.solve_triangular(root, corner.T, lower=True))


def _folds(
    covariance: Array, count: float, probe: Array, random: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """For each fold of `count` rows with this covariance: that of the others, and the fold."""
    variances, directions = descending_eigh(covariance)
    rank = int((variances > 1e-9 * variances[0]).sum())
    # The probe fixes the signs, which rounding would otherwise choose.
    lengths = np.copysign(np.sqrt(variances[:rank]), directions[:rank] @ probe)
    n_rows = max(round(count), rank, 2)
    root = directions[:rank] * lengths[:, None] * np.sqrt(n_rows)
    size = min(max(1, n_rows // _FOLDS), _MAX_FOLD_ROWS)
    # Rows that each open a new direction are much alike, and fewer of them will do.
    enough = _ENOUGH_ROWS if rank < n_rows else _ENOUGH_ROWS // 4
    n_held = size * min(-(-enough // size), n_rows // size)
    for held in np.split(
        matmul(_rotation_corner(n_rows, n_held, rank, random), root), n_held // size
    ):
        yield (n_rows * covariance - matmul(held.T, held)) / (n_rows - size), held / np.sqrt(size)


def variance_inflation(solution: Discriminant, stats: SufficientStats, at: Array) -> Array:
    """The factors for W and for T, as two rows, along axes whose λ are `at`."""
    basis, dof, n_groups = solution.basis, stats.degrees_of_freedom, stats.n_groups
    if is_past_overfitting(dof, basis.rank, n_groups):
        return np.ones((2, len(at)))
    fraction, n_means = dof / (dof + n_groups), max(n_groups, min(dof, _MIN_GROUPS))
    ramp = basis.std * np.sqrt(np.arange(1, len(basis.std) + 1))
    probe = solution.rotation @ times_transposed(ramp[None], basis.whitening)[0]
    n_missed = solution.shrinkage.n_features - basis.rank
    unseen_share = solution.n_unseen / n_missed if n_missed else 1
    random, axes = np.random.default_rng(0), []
    for (W, differences), (between, means) in zip(
        _folds(solution.W, dof, probe, random),
        _folds(solution.T - fraction * solution.W, n_means, probe, random),
        strict=False,
    ):
        T = between + fraction * W
        eigenvalues, vectors = solution.shrinkage.solve(W, T)
        within, of_means = (
            (matmul(vectors, rows.T) ** 2).sum(axis=1) for rows in (differences, means)
        )
        found = np.stack([within, fraction * within + of_means * (1 + 1 / n_means)])
        # Axes that only the fold reaches are in the map as often as the other unseen ones are.
        is_seen = np.einsum("ij,ij->i", matmul(vectors, T), vectors) > 1e-9
        counts = np.where(is_seen, is_seen.cumsum() <= solution.n_components, unseen_share)
        eigenvalues = np.append(eigenvalues, solution.shrinkage.unseen(W, T)[0])
        rho = solution.floored(1 - eigenvalues)
        # Along the directions that no row reaches, the fold adds nothing.
        found = np.column_stack([found, [0, 0]]) / [eigenvalues, np.ones(len(rho))]
        axes.append([eigenvalues, np.append(counts, solution.n_unseen) * rho / (1 + rho), *found])
    eigenvalues, weights, of_within, of_total = np.hstack(axes)
    if not weights @ of_within > 0:
        return np.ones((2, len(at)))
    # Each is weighted as the variance is in the score.
    lines = (
        _line(eigenvalues, of_within, weights, at),
        _line(eigenvalues, of_total, weights / eigenvalues, at),
    )
    return np.stack(lines)


def _line(x: Array, y: Array, weights: Array, at: Array) -> Array:
    """A weighted regression of y on x, which stays positive, and level where x hardly varies."""
    (x_mean, y_mean), weights = np.average([x, y], 1, weights), weights / weights.sum()
    slope = weights @ ((x - x_mean) * (y - y_mean)) / (weights @ (x - x_mean) ** 2 + 1e-3)
    return np.asarray((y_mean + slope * (at - x_mean)).clip(y_mean / 4))
