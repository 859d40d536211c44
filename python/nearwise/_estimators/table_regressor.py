"""Regression on a table as it comes."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import RegressorMixin

from nearwise._estimators.explaining import Voters
from nearwise._estimators.table_vote import TableVote
from nearwise._learners.estimator import all_or_nothing
from nearwise._optim.monitor import Callback
from nearwise._typing import Array, Seed, Table
from nearwise._validation.state import saved
from nearwise._validation.stored_table import StoredTable
from nearwise._validation.targets import check_amounts, check_row_weights


@saved("TableRegressor")
class TableRegressor(RegressorMixin, TableVote):  # type: ignore[misc]
    """Predicts a weighted mean of the nearest training rows' targets, in a learned space.

    It keeps a copy of the training table, so that `explain` can show those rows. A prediction is
    never outside the range of the training targets.

    Parameters
    ----------
    n_neighbors : int, default=128
        The most rows that vote, with equal rows counted as one. The nearer weigh more, by a
        temperature that `fit` chooses.
    n_bins : int, default=16
    categorical : list of str or int, optional
        As in `TableEncoder`.
    n_maps : int, default=6
    max_iter : int, default=30
    callback, verbose, random_state, n_jobs, backend
        As in `NonlinearNCA`.

    Attributes
    ----------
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
        n_neighbors: int = 128,
        n_bins: int = 16,
        categorical: Sequence[str | int] | None = None,
        n_maps: int = 6,
        max_iter: int = 30,
        callback: Callback | None = None,
        verbose: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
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
    def fit(self, X: Table, y: Table, sample_weight: Table = None) -> "TableRegressor":
        """Encode the table, learn the maps, and calibrate the vote on held-out rows.

        Parameters
        ----------
        X : data frame, array or list of rows, of shape (n_samples, n_features)
            Numbers, categories, text, dates and missing cells, as `TableEncoder` takes them.
        y : array-like of shape (n_samples,)
            Amounts, also if they are whole numbers.
        sample_weight : array-like of shape (n_samples,), optional
            They count in training, and multiply the votes. A row of weight 0 is no neighbour.
        """
        table = StoredTable.of(X)
        amounts = check_amounts(y, table.n_rows)
        self._fit(table, None, amounts, check_row_weights(sample_weight, table.n_rows))
        return self

    def predict(self, X: Table) -> Array:
        """Return the weighted mean of each row's neighbours' targets."""
        Z = self._embedded(X)
        means = np.empty(len(Z))
        for block, found, shares in self._votes_in_blocks(Z, 1):
            means[block] = np.einsum("ij,ij->i", shares, self._pools.means[found])
        return means

    def _voters(self, X: Table) -> Voters:
        return Voters(*self._pools.split(*self._pools_vote(self._embedded(X))))

    def _targets_of(self, rows: Array) -> Array:
        return np.asarray(self._pools.targets[rows])
