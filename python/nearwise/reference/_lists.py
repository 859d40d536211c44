"""Weighted samples of each row's neighbours, and the losses of NCA and MLKR over them."""

from collections.abc import Callable

import numpy as np

from nearwise._typing import Array, Indices
from nearwise.reference._points import distances_from, every
from nearwise.reference._softmax import regression_term, softmax_term


def sample_neighbors(
    points: Array,
    labels: Array,
    anchors: Indices | None,
    n_other: int,
    n_own: int,
    noise: Array,
    rate: float,
    threads: int = 1,
) -> tuple[Indices, Array]:
    """Return each anchor's listed rows, in any order, and their offsets.

    This is priority sampling. Rows i and j have the key d(i, j) − noise[i + j], where the noise is
    exponential at `rate`. An anchor lists the `n_other` least keys of other classes, and the
    `n_own` least of its own. An offset is the logarithm of the chance that the row had of being
    listed, which is that of its key falling below the first one that was left out. A short
    list is padded with the anchor, at an infinite offset.
    """
    rows = every(anchors, points)
    items = rows.astype(np.int32)[:, None].repeat(n_other + n_own, axis=1)
    offsets = np.full(items.shape, np.inf, points.dtype)
    for at, i in enumerate(rows):
        d, size = distances_from(points[i], points), 0
        keys = d - noise[i : i + len(points)]
        order = np.argsort(keys)
        order = order[order != i]
        is_own = labels[order] == labels[i]
        for kind, count in (order[~is_own], n_other), (order[is_own], n_own):
            kept, limit = kind[:count], keys[kind[count:]].min(initial=np.inf)
            items[at, size : size + len(kept)] = kept
            offsets[at, size : size + len(kept)] = np.minimum(0, rate * (limit - d[kept]))
            size += len(kept)
    return items, offsets


def _listed_loss(
    points: Array,
    anchors: Indices,
    items: Indices,
    offsets: Array,
    term: Callable[[Array, Array, int, Array], tuple[float, Array]],
    gradient: Array,
) -> float:
    gradient[:] = 0
    value = 0.0
    for i, listed, padded in zip(anchors, items, offsets, strict=True):
        others, shifts = listed[padded < np.inf], padded[padded < np.inf]
        loss, slopes = term(distances_from(points[i], points[others]) + shifts, shifts, i, others)
        value += loss
        pulls = 2 * slopes[:, None] * (points[i] - points[others])
        gradient[i] += pulls.sum(axis=0)
        np.subtract.at(gradient, others, pulls)  # a row may be listed twice
    return value


def softmax_lists(
    points: Array,
    labels: Array,
    anchors: Indices,
    items: Indices,
    offsets: Array,
    resolution: float,
    log_epsilon: float,
    cutoff: float,
    gradient: Array,
    threads: int = 1,
) -> float:
    """`softmax_sweep` among each anchor's `items`, with their `offsets` added to the distances.

    The anchors may be in any order. In the gradient the core rounds the slopes under `resolution`
    to 0 or to that size, without bias. This twin rounds none.
    """

    def term(d: Array, shifts: Array, i: int, others: Array) -> tuple[float, Array]:
        return softmax_term(d, labels[others] == labels[i], log_epsilon)

    return _listed_loss(points, anchors, items, offsets, term, gradient)


def regression_lists(
    points: Array,
    targets: Array,
    anchors: Indices,
    items: Indices,
    offsets: Array,
    resolution: float,
    cutoff: float,
    gradient: Array,
    threads: int = 1,
) -> float:
    """The same for `regression_sweep`, less the variance that sampling adds to each vote.

    That is estimated by Σ (1 − chance of being listed) × (share of the vote × (target − vote))².
    """

    def term(d: Array, shifts: Array, i: int, others: Array) -> tuple[float, Array]:
        square, slopes = regression_term(d, targets[others], targets[i])
        shares = np.exp(d.min(initial=np.inf) - d)
        shares /= shares.sum()
        residuals = targets[others] - shares @ targets[others]
        weighted = -np.expm1(shifts) * shares**2 * residuals
        variance = weighted @ residuals
        rises = 2 * (shares * (variance + residuals * weighted.sum()) - weighted * residuals)
        return square - float(variance), slopes - rises

    return _listed_loss(points, anchors, items, offsets, term, gradient)
