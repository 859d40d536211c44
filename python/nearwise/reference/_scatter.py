"""Sums of squares within and between groups, always in float64."""

from collections.abc import Iterable

import numpy as np

from nearwise._typing import Array, GroupSums, Indices, Table
from nearwise.reference._points import as_points


def _sum_groups(groups: Iterable[tuple[Array, float]], dim: int) -> GroupSums:
    count, total = 0.0, np.zeros(dim)
    between, within, unbiased = np.zeros((3, dim, dim))
    for group, weight in groups:
        size, mean = len(group), group.mean(axis=0)
        scatter = weight * (group - mean).T @ (group - mean)
        count += weight * size
        total += weight * size * mean
        between += weight * size * np.outer(mean, mean)
        within += scatter
        unbiased += scatter * size / max(size - 1, 1)
    return count, total, between, within, unbiased


def group_sums(
    points: Array, members: Indices, bounds: Array, origin: Array, threads: int = 1
) -> GroupSums:
    """Sums about `origin` over the groups members[bounds[g]:bounds[g + 1]]."""
    groups = np.split(members, bounds)[1:-1]
    return _sum_groups(((points[rows] - origin, 1.0) for rows in groups), len(origin))


def pair_sums(
    first: Array, second: Array, weights: Array, origin: Array, threads: int = 1
) -> GroupSums:
    """The same, with each pair a group of two that counts `weights` times."""
    pairs = np.stack([first, second], axis=1) - origin
    return _sum_groups(zip(pairs, weights, strict=True), len(origin))


def chunklet_covariance(X: Table, chunklets: Table) -> Array:
    """Return the covariance about each chunklet's own mean, over the points in chunklets.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    chunklets : array-like of shape (n_samples,)
        An id of −1, or one that no other row shares, is in no chunklet.

    Examples
    --------
    >>> import nearwise as nw
    >>> X = [[0.0], [2.0], [10.0], [16.0], [99.0]]
    >>> nw.reference.chunklet_covariance(X, [0, 0, 1, 1, -1]).round(2).tolist()
    [[5.0]]
    """
    X, ids = as_points(X), np.asarray(chunklets)
    groups = (X[ids == id_].astype(np.float64) for id_ in np.unique(ids) if id_ != -1)
    count, _, _, within, _ = _sum_groups(((g, 1.0) for g in groups if len(g) > 1), X.shape[1])
    return (within / count).astype(X.dtype)
