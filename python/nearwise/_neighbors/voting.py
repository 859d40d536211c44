"""How neighbours vote."""

import numpy as np
from sklearn.base import ClassifierMixin

from nearwise._learners.base import Estimator
from nearwise._typing import Array, Table
from nearwise._validation.arrays import row_blocks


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


def elect(labels: Array, weights: Array, n_classes: int) -> Array:
    """Return the class that leads each query's tally."""
    blocks = row_blocks(len(labels), n_classes)
    return np.concatenate([tally(labels[b], weights[b], n_classes).argmax(axis=1) for b in blocks])


class Voter(ClassifierMixin, Estimator):  # type: ignore[misc]
    classes_: Array

    def _ballots(self, X: Table) -> tuple[Array, Array]:
        """Return each row's neighbours' labels, nearest first, and the weights of their votes."""
        raise NotImplementedError

    def predict_proba(self, X: Table) -> Array:
        """Return each class's share of the deciding vote, of shape (n_queries, n_classes)."""
        labels, weights = self._ballots(X)
        votes = tally(labels, weights, len(self.classes_))
        return np.asarray(votes / votes.sum(axis=1, keepdims=True))

    def predict(self, X: Table) -> Array:
        """Return each row's class."""
        labels, weights = self._ballots(X)
        winners = elect(labels, weights, len(self.classes_))
        return np.asarray(self.classes_[winners])
