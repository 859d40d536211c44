"""Classification of a table as it comes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import ClassifierMixin

from nearwise._estimators.common import CLASSES
from nearwise._estimators.explaining import Voters
from nearwise._estimators.table_vote import TableVote
from nearwise._learners.estimator import all_or_nothing
from nearwise._optim.monitor import Callback
from nearwise._search.pools import Pools
from nearwise._typing import Array, Seed, Table
from nearwise._validation.arrays import check_memory
from nearwise._validation.labels import encode_labels
from nearwise._validation.state import Field, is_numbering, saved
from nearwise._validation.stored_table import StoredTable
from nearwise._validation.targets import check_row_weights, with_class_weights


@saved(
    "TableClassifier",
    classes_=CLASSES,
    _pools=Field(Pools, holds=lambda self: is_numbering(self._pools.targets, len(self.classes_))),
)
class TableClassifier(ClassifierMixin, TableVote):  # type: ignore[misc]
    """Classifies a table's rows by a soft vote of the nearest training rows, in a learned space.

    It keeps a copy of the training table, so that `explain` can show the rows that voted. A small
    share of each vote goes evenly to the nearest row of every class, so that no class is ruled out.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives the classes equal totals.
    n_neighbors : int, default=128
        The most rows that vote, with equal rows counted as one. The nearer weigh more, by a
        temperature that `fit` chooses.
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
        self.classes_, labels = encode_labels(y, table.n_rows)
        weights = check_row_weights(sample_weight, table.n_rows)
        weights = with_class_weights(weights, self.class_weight, self.classes_, labels)
        self._fit(table, labels, None, weights)
        return self

    def predict_proba(self, X: Table) -> Array:
        """Return each class's share of the vote, of shape (n_queries, n_classes)."""
        Z = self._embedded(X)
        shape = len(Z), len(self.classes_)
        check_memory("The probabilities", shape, 8, "Use predict.")
        shares = np.empty(shape)
        for block, part in self._shares_in_blocks(Z):
            shares[block] = part
        return shares

    def predict(self, X: Table) -> Array:
        """Return each row's class."""
        blocks = self._shares_in_blocks(self._embedded(X))
        return np.asarray(self.classes_[np.concatenate([part.argmax(1) for _, part in blocks])])

    def _shares_in_blocks(self, Z: Array) -> Iterator[tuple[slice, Array]]:
        pools, reserve = self._pools, self._vote.reserve
        for block, found, shares in self._votes_in_blocks(Z, len(self.classes_)):
            starts = np.arange(0, found.size + 1, found.shape[1])
            votes = csr_array((shares.ravel(), found.ravel(), starts), (len(found), len(pools)))
            totals = (votes @ pools.class_shares).toarray() * (1 - reserve)
            totals[:, pools.classes] += reserve / len(pools.classes)
            yield block, totals

    def _voters(self, X: Table) -> Voters:
        """The neighbours, and then the nearest row of each class that they lack."""
        Z, pools, reserve = self._embedded(X), self._pools, self._vote.reserve
        shape = len(Z), self._n_voters + len(pools.classes)
        check_memory("The explanation", shape, 24, "Explain fewer rows at a time.")
        near = Voters(*pools.split(*self._pools_vote(Z)))
        labels = np.where(near.rows >= 0, pools.targets[near.rows], -1)
        distances, rows, weights = (
            np.pad(part, ((0, 0), (0, len(pools.classes)))) for part in near
        )
        weights *= 1 - reserve
        for extra, code in enumerate(pools.classes, labels.shape[1]):
            is_of_class, members = labels == code, pools.one_of_each(code)
            lacks = ~is_of_class.any(axis=1)
            nearest, found = (part[:, 0] for part in self._search(Z[lacks], 1, members >= 0))
            distances[lacks, extra], rows[lacks, extra] = nearest, members[found]
            places = np.where(lacks, extra, is_of_class.argmax(axis=1))
            weights[np.arange(len(Z)), places] += reserve / len(pools.classes)
        return Voters(distances, rows, weights)

    def _targets_of(self, rows: Array) -> Array:
        return np.asarray(self.classes_[self._pools.targets[rows].astype(np.intp)])
