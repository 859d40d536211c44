"""SDML: the graphical lasso of the prior's inverse plus the pairs' signed scatter."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.linalg
from sklearn.exceptions import ConvergenceWarning

from nearwise._linalg.eigen import descending_eigh
from nearwise._linalg.points import dense
from nearwise._linalg.products import congruent, matmul
from nearwise._optim.descent import follow
from nearwise._optim.graphical_lasso import lasso_passes
from nearwise._optim.stopping import Result
from nearwise._supervision.pairs import Similar
from nearwise._training.context import LearnedMap
from nearwise._training.prior_space import PriorSpace
from nearwise._training.rows import LocalRows
from nearwise._training.tuples import LabelledPairs, TupleFit
from nearwise._typing import Array
from nearwise._validation.arrays import warn

#: By default no more features than this get the lasso, whose passes take cubic time on one thread.
_MAX_SPARSE_FEATURES = 256
#: By default the dissimilar pairs take at most this share of the prior along any direction, and the
#: penalty is this fraction of the largest correlation that chance would give.
_SHARE, _PENALTY = 0.5, 0.05


def _safe_balance(balance: float | None, lowest: float, dissimilar: Array) -> float:
    """One under which 1 + balance × the signed scatter's `lowest` eigenvalue is positive."""
    if balance is not None and balance * lowest > 1e-6 - 1:
        return balance
    # The signed scatter's own size would not do, since it may be all noise.
    chosen = float(_SHARE / (descending_eigh(dissimilar)[0][0] or 1))
    if balance is not None:
        warn(
            f"With a balance of {balance:g} the dissimilar pairs outweigh the prior, and SDML has "
            f"no optimum. It must be under {-1 / lowest:.3g} here, so {chosen:.3g} is used.",
            ConvergenceWarning,
        )
    return chosen


def _sparse_steps(
    space: PriorSpace, P: Array, sparsity: float, has_units: bool
) -> Iterator[tuple[Array, float]]:
    """The lasso is on M over the features, but P and the maps are in the prior's coordinates."""
    root = dense(space.root)
    root = root[:, root.any(axis=0)]
    if root.shape[0] < root.shape[1]:
        raise ValueError(
            f"X varies along only {root.shape[0]} directions of its {root.shape[1]} features, "
            "and sparsity needs a prior on them all. Use prior='identity', or sparsity=0."
        )
    # Columns of one size keep the inverse accurate, whatever the features' units.
    sizes = np.linalg.norm(root, axis=0)
    inverse = scipy.linalg.inv(root / sizes)
    std = sizes**-1 * np.linalg.norm(inverse, axis=1) if not has_units else np.ones(len(sizes))
    penalties = sparsity * np.outer(std * sizes, std * sizes)
    offset = 2 * np.linalg.slogdet(root / sizes)[1] - len(P)
    for L, value in lasso_passes(congruent(inverse, P), penalties, space.engine):
        yield matmul(L, inverse), value + offset


def fit_sdml(
    rows: LocalRows, known: Similar, fit: TupleFit, balance: float | None, sparsity: float | None
) -> tuple[LearnedMap, float, float, Result]:
    """Also return the balance and the sparsity, each chosen here if None."""
    pairs = LabelledPairs.of(rows, known, fit, is_exact=balance is not None)
    space, differences, is_similar, weights, _ = pairs
    weights = pairs.balanced_weights() if balance is None else weights
    dissimilar = differences.scatter(weights * ~is_similar)
    scatter = differences.scatter(weights * is_similar) - dissimilar
    eigenvalues, axes = descending_eigh(scatter)
    balance = _safe_balance(balance, eigenvalues[-1], dissimilar)

    has_units, n_features = sparsity is not None, int(np.count_nonzero(space.basis.std))
    if sparsity is None:
        can_be_sparse = n_features <= min(space.width, _MAX_SPARSE_FEATURES)
        noise = np.sqrt(np.log(n_features) / space.degrees_of_freedom)
        sparsity = float(_PENALTY * noise * can_be_sparse)
    if sparsity > 0:
        steps = _sparse_steps(space, np.eye(len(axes)) + balance * scatter, sparsity, has_units)
    else:
        variances = 1 + balance * eigenvalues
        steps = iter([(axes / np.sqrt(variances)[:, None], float(np.log(variances).sum()))])
    result = follow(steps, replace(fit.stopping_rule(space), patience=1, loss_floor=1))
    return space.learned(space.components(result.x, fit.n_components)), balance, sparsity, result
