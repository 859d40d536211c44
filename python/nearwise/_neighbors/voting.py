"""How neighbours vote."""

import numpy as np

from nearwise._typing import Array


def tally(labels: Array, weights: Array, n_classes: int) -> Array:
    """Sum each query's votes by class, dropping its farthest neighbours until one class leads.

    `labels` and `weights` have a row for each query, nearest neighbour first.
    """
    votes = np.zeros((len(labels), n_classes))
    open_rows = np.arange(len(labels))
    for count in range(labels.shape[1], 0, -1):
        cells = np.arange(len(open_rows))[:, None] * n_classes + labels[open_rows, :count]
        size = len(open_rows) * n_classes
        sums = np.bincount(cells.ravel(), weights[open_rows, :count].ravel(), size)
        votes[open_rows] = sums = sums.reshape(-1, n_classes)
        open_rows = open_rows[(sums == sums.max(axis=1, keepdims=True)).sum(axis=1) > 1]
        if len(open_rows) == 0:
            break
    return votes
