"""NCA's and MLKR's losses under a small network, and the step that trains it."""

import numpy as np

from nearwise._typing import Array, Indices
from nearwise.reference._points import distances_from
from nearwise.reference._softmax import regression_term, softmax_term

_SMOOTHING = 1e-2


def batch_softmax(
    points: Array,
    groups: Indices,
    labels: Indices | None,
    targets: Array | None,
    n_anchors: int,
    first_candidate: int,
    log_epsilon: float,
    gradient: Array | None,
) -> float:
    """Given labels, −Σ log(p + log_epsilon), and given targets, MLKR's loss. Fills `gradient`.

    The first `n_anchors` rows pick among those from `first_candidate` on that are of another
    group, by √(squared distance + 0.01).
    """
    loss, total = 0.0, np.zeros_like(points)
    for i in range(n_anchors):
        others = first_candidate + np.flatnonzero(groups[first_candidate:] != groups[i])
        d = np.sqrt(distances_from(points[i], points[others]) + _SMOOTHING)
        if labels is not None:
            term, slopes = softmax_term(d, labels[others] == labels[i], log_epsilon)
            term, slopes = -term, -slopes
        elif targets is not None:
            term, slopes = regression_term(d, targets[others], targets[i])
        pulls = (slopes / d)[:, None] * (points[i] - points[others])
        loss += term
        total[i] += pulls.sum(axis=0)
        total[others] -= pulls
    if gradient is not None:
        gradient[:] = total
    return loss


def network_losses(
    parameters: Array,
    columns: Indices,
    n_hidden: int,
    n_outputs: int,
    features: Array,
    centre: Array,
    groups: Indices,
    labels: Indices | None,
    targets: Array | None,
    batches: Indices,
    n_anchors: int,
    first_candidate: int,
    dropout: Array | None,
    log_epsilon: float,
    gradient: Array | None,
    threads: int = 1,
) -> Array:
    """`batch_softmax` of each network's outputs on its batch. Fills `gradient`.

    `parameters`, `batches` and `gradient` have a row for each network, laid out as `Networks`
    says. `dropout` has a factor for each row of a batch and hidden unit.
    """
    n_features, losses = features.shape[1], []
    sizes = n_features * n_hidden, n_features * n_outputs, n_hidden, n_hidden * n_outputs
    for at, rows in enumerate(batches):
        W, L, b, V, gates = np.split(parameters[at], np.cumsum(sizes))
        W, L, V = W.reshape(-1, n_hidden), L.reshape(-1, n_outputs), V.reshape(-1, n_outputs)
        X = features[rows] - centre
        U = X * gates[columns]
        passes = (U @ W + b > 0) * (1 if dropout is None else dropout)
        hidden = ((U @ W + b) * passes).astype(X.dtype)
        Z = U @ L + hidden @ V

        dZ = np.empty_like(Z)
        codes, own = (None if y is None else y[rows] for y in (labels, targets))
        losses.append(
            batch_softmax(Z, groups[rows], codes, own, n_anchors, first_candidate, log_epsilon, dZ)
        )
        if gradient is not None:
            dA = (dZ @ V.T) * passes
            d_gates = np.bincount(columns, (X * (dA @ W.T + dZ @ L.T)).sum(axis=0), len(gates))
            parts = U.T @ dA, U.T @ dZ, dA.sum(axis=0), hidden.T @ dZ, d_gates
            gradient[at] = np.concatenate(parts, axis=None)
    return np.array(losses)


def adam_step(
    parameters: Array,
    momentum: Array,
    second_moments: Array,
    average: Array,
    gradient: Array,
    ends: Array,
    rates: Array,
    threads: int = 1,
) -> None:
    """Update the first four, which have a row for each network, in place.

    The tensors in a row stop at `ends`. Each has one second moment, and a row of `rates`: the
    step, the decay, and the new value's share in each moment and in the average.
    """
    for tensor, (step, decay, fresh, square, averaging) in enumerate(rates):
        own = np.s_[:, ends[tensor - 1] if tensor else 0 : ends[tensor]]
        second = second_moments[:, tensor, None]
        second += square * (np.mean(gradient[own] ** 2, axis=1, keepdims=True) - second)
        momentum[own] += fresh * (gradient[own] - momentum[own])
        parameters[own] -= decay * parameters[own] + step * momentum[own] / (np.sqrt(second) + 1e-9)
        average[own] += averaging * (parameters[own] - average[own])
