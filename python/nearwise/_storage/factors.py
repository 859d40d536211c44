"""Moments in a form that gives the same sums, and does not list the rows that they came from."""

import hashlib
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, issparse

from nearwise._base.memory import check_memory
from nearwise._data.moments import Moments
from nearwise._linalg.algebra import congruent, descending_eigh, matmul
from nearwise._linalg.points import gram, reciprocal
from nearwise._typing import Array, Points

#: An eigenvalue under this fraction of the largest is rounding.
_ROUNDING = 1e-12
#: A standardised variance under this leaves a scatter as good as flat in that direction.
_FLAT = 1e-9


def rotated(moments: Moments) -> Moments:
    """Replace the rows of a dual form by Q F, where Fᵀ F is the scatter and Q a random rotation.

    Every set of rows with these sums is equally likely to give the result.
    """
    if (rows := moments.dual_basis) is None:
        return moments
    # The other sums lie in the span of this one, which is the identity once it has been factored.
    scatter = moments.sums.sum(axis=0)
    if np.allclose(scatter, np.eye(len(scatter))):
        return moments
    # A pair of weight 0 is among the rows, and adds nothing.
    used = np.flatnonzero(np.diag(scatter) > _ROUNDING * scatter.max())
    if len(used) == 0:
        return replace(Moments.empty(len(moments.mean)), count=moments.count, mean=moments.mean)
    rows, block = rows[used], np.ix_(used, used)
    values, vectors = descending_eigh(scatter[block])
    rank = int(np.count_nonzero(values > _ROUNDING * values[0]))
    turn, roots = _secret_rotation(rank, rows), np.sqrt(values[:rank])
    inverse = matmul(turn / roots, vectors[:rank])
    sums = np.stack([congruent(inverse, each[block]) for each in moments.sums])
    return replace(
        moments, sums=sums, dual_basis=_mixed(matmul(turn * roots, vectors[:rank]), rows)
    )


def _secret_rotation(size: int, rows: Points) -> Array:
    """The rows are its seed, so a save repeats, and nobody who lacks them can undo it."""
    digest = hashlib.blake2b()
    for part in (rows.data, rows.indices, rows.indptr) if issparse(rows) else (rows,):
        digest.update(np.ascontiguousarray(part).data)
    random = np.random.default_rng(int.from_bytes(digest.digest(), "little"))
    Q, R = np.linalg.qr(random.standard_normal((size, size)))
    return np.asarray(Q * np.sign(np.diag(R)))


def _mixed(weights: Array, rows: Points) -> Points:
    """weights @ rows. It is sparse only if most columns are empty, since it fills the others."""
    if not issparse(rows):
        return matmul(weights, rows)
    columns = np.unique(rows.indices)
    way_out = "Reduce X's width first, as with TruncatedSVD, or use joblib.dump."
    check_memory("The factor of X's scatter", (len(weights), len(columns)), 32, way_out)
    if 2 * len(columns) > rows.shape[1]:
        return np.ascontiguousarray(weights @ rows)
    filled = csr_array(weights @ rows[:, columns])
    return csr_array(
        (filled.data, columns[filled.indices], filled.indptr), (len(weights), rows.shape[1])
    )


def without_lone_rows(grouped: Moments, ungrouped: Moments) -> tuple[Moments, Moments]:
    """The same counts, total and scatter within groups, where `ungrouped` may be one or two rows.

    A mean and a scatter would give those rows exactly, so they join the scatter between groups.
    """
    if ungrouped.count == 0 or np.array_equal(ungrouped.mean, grouped.mean):
        return grouped, ungrouped
    both = grouped + ungrouped.ungrouped()
    if not _is_on_a_line(ungrouped, reciprocal(np.sqrt(both.variances.clip(0)))):
        return grouped, ungrouped
    counted = replace(Moments.empty(len(both.mean)), count=ungrouped.count, mean=both.mean)
    return replace(both, count=grouped.count), counted


def _is_on_a_line(moments: Moments, scale: Array) -> bool:
    """Only at a rank of 0 or 1 is a covariance's trace the root of that of its square."""
    rows, total = moments.dual_basis, moments.total
    C = total * np.outer(scale, scale) if rows is None else matmul(total, gram(rows, scale))
    return bool(np.trace(C) - np.sqrt(abs(np.vdot(C, C.T))) < _FLAT * max(1, np.trace(C)))
