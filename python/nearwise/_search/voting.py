"""How neighbours vote."""

import numpy as np

from nearwise._typing import Array
from nearwise._validation.arrays import row_blocks


def _tally(labels: Array, weights: Array, n_classes: int) -> Array:
    """Sum each query's votes by class, dropping its farthest neighbours until one class leads.

    `labels` and `weights` have a row for each query, nearest neighbour first.
    """
    votes = np.zeros((len(labels), n_classes))
    tied = np.arange(len(labels))
    for count in range(labels.shape[1], 0, -1):
        cells = np.arange(len(tied))[:, None] * n_classes + labels[tied, :count]
        size = len(tied) * n_classes
        sums = np.bincount(cells.ravel(), weights[tied, :count].ravel(), size)
        votes[tied] = sums = sums.reshape(-1, n_classes)
        tied = tied[(sums == sums.max(axis=1, keepdims=True)).sum(axis=1) > 1]
        if len(tied) == 0:
            break
    return votes


def vote_fractions(labels: Array, weights: Array, n_classes: int) -> Array:
    votes = _tally(labels, weights, n_classes)
    return np.asarray(votes / votes.sum(axis=1, keepdims=True))


def majority_vote(labels: Array, weights: Array, n_classes: int) -> Array:
    blocks = row_blocks(len(labels), n_classes)
    return np.concatenate([_tally(labels[b], weights[b], n_classes).argmax(axis=1) for b in blocks])
