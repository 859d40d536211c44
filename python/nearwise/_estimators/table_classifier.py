"""Classification of a table as it comes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from nearwise._estimators.common import CLASSES, LABELS
from nearwise._estimators.explaining import Voters
from nearwise._estimators.table_vote import TableVote
from nearwise._learners.estimator import all_or_nothing
from nearwise._optim.monitor import Callback
from nearwise._search.voting import vote_fractions
from nearwise._typing import Array, Seed, Table
from nearwise._validation.arrays import check_memory
from nearwise._validation.labels import encode_labels
from nearwise._validation.state import saved
from nearwise._validation.stored_table import StoredTable
from nearwise._validation.targets import check_row_weights, with_class_weights


@saved("TableClassifier", classes_=CLASSES, _labels=LABELS)
class TableClassifier(ClassifierMixin, TableVote):  # type: ignore[misc]
    """Classifies a table's rows by a soft vote of the nearest training rows, in a learned space.

    It keeps a copy of the training table, so that `explain` can show the rows that voted. A small
    share of each vote goes evenly to the nearest row of every class, so that no class is ruled out.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives the classes equal totals.
    n_neighbors : int, default=128
        The most rows that vote. The nearer weigh more, by a temperature that `fit` chooses.
    n_bins : int, default=6
    categorical : list of str or int, optional
        As in `TableEncoder`.
    n_maps : int, default=6
    max_iter : int, default=30
    callback, verbose, random_state, n_jobs, backend
        As in `NonlinearNCA`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the rise in the held-out loss when it is shuffled.
    encoder_ : TableEncoder
    learner_ : NonlinearNCA
        It was fitted on the encoder's outputs.
    n_iter_ : int
    """

    def __init__(
        self,
        *,
        class_weight: Mapping[Any, float] | str | None = None,
        n_neighbors: int = 128,
        n_bins: int = 6,
        categorical: Sequence[str | int] | None = None,
        n_maps: int = 6,
        max_iter: int = 30,
        callback: Callback | None = None,
        verbose: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.class_weight = class_weight
        self.n_neighbors = n_neighbors
        self.n_bins = n_bins
        self.categorical = categorical
        self.n_maps = n_maps
        self.max_iter = max_iter
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    @all_or_nothing
    def fit(self, X: Table, y: Table, sample_weight: Table = None) -> "TableClassifier":
        """Encode the table, learn the maps, and calibrate the vote on held-out rows.

        Parameters
        ----------
        X : data frame, array or list of rows, of shape (n_samples, n_features)
            Numbers, categories, text, dates and missing cells, as `TableEncoder` takes them.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), optional
            They count in training, and multiply the votes. A row of weight 0 is no neighbour.
        """
        table = StoredTable.of(X)
        self.classes_, self._labels = encode_labels(y, table.n_rows)
        weights = check_row_weights(sample_weight, table.n_rows)
        weights = with_class_weights(weights, self.class_weight, self.classes_, self._labels)
        self._fit(table, self._labels, None, weights)
        return self

    def predict_proba(self, X: Table) -> Array:
        """Return each class's share of the vote, of shape (n_queries, n_classes)."""
        Z = self._embedded(X)
        shape = len(Z), len(self.classes_)
        check_memory("The probabilities", shape, 8, "Use predict.")
        shares = np.empty(shape)
        for block, voters in self._votes_in_blocks(Z):
            shares[block] = vote_fractions(self._labels[voters.rows], voters.weights, shape[1])
        present, reserve = self._voting_classes, self._vote.reserve
        shares *= 1 - reserve
        shares[:, present] += reserve / len(present)
        return shares

    def predict(self, X: Table) -> Array:
        """Return each row's class."""
        Z = self._embedded(X)
        winners = np.empty(len(Z), np.intp)
        for block, voters in self._votes_in_blocks(Z):
            labels = self._labels[voters.rows]
            winners[block] = vote_fractions(labels, voters.weights, len(self.classes_)).argmax(1)
        return np.asarray(self.classes_[winners])

    @property
    def _voting_classes(self) -> Array:
        """Those with a row of positive weight."""
        return np.flatnonzero(np.bincount(self._labels, self._weights))

    def _voters(self, X: Table) -> Voters:
        """The neighbours, and then the nearest row of each class that they lack."""
        Z, present, reserve = self._embedded(X), self._voting_classes, self._vote.reserve
        shape = len(Z), self._n_voters + len(present)
        check_memory("The explanation", shape, 24, "Explain fewer rows at a time.")
        near = self._neighbors_vote(Z)
        labels, indexed = self._labels[near.rows], self._labels[self._rows]
        distances, rows, weights = (np.pad(part, ((0, 0), (0, len(present)))) for part in near)
        weights *= 1 - reserve
        for extra, code in enumerate(present, self._n_voters):
            is_of_class = labels == code
            lacks = ~is_of_class.any(axis=1)
            found = self._search(Z[lacks], 1, indexed == code)
            distances[lacks, extra], rows[lacks, extra] = (part[:, 0] for part in found)
            places = np.where(lacks, extra, is_of_class.argmax(axis=1))
            weights[np.arange(len(Z)), places] += reserve / len(present)
        return Voters(distances, rows, weights)

    def _targets_of(self, rows: Array) -> Array:
        return np.asarray(self.classes_[self._labels[rows]])
