"""What the estimators that predict by a `Vote` share: `predict`, `kneighbors` and `explain`."""

from datetime import date, time, timedelta
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import is_classifier

from nearwise._base.estimator import Classifier, Estimator
from nearwise._base.frames import as_frame
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer
from nearwise._neighbors.vote import Vote, Voters
from nearwise._typing import Array, Table

#: The bytes that a value of an explanation takes, here and in the frame that is made of it.
_VALUE_BYTES = 16
#: The labels that every library can hold. Others, such as pandas' intervals, are given as text.
_PLAIN = str | bytes | Number | date | time | timedelta


class VotingEstimator(Estimator):
    """Predicts by a weighted vote of its training rows."""

    def _vote(self) -> Vote:
        """The fitted vote, under the parameters as they are now."""
        raise NotImplementedError

    def _queries(self, X: Table) -> Array:
        """X's coordinates for the vote."""
        raise NotImplementedError

    def _targets(self, targets: Array) -> Array:
        """The vote's targets as the user gave them."""
        return np.asarray(self.classes_[targets]) if is_classifier(self) else targets

    def _check_row_numbers(self) -> None:
        """Refuse to name training rows unless their positions are known."""
        self._require_fitted()

    def predict(self, X: Table) -> Array:
        """Return each row's class, or for a regressor its neighbours' weighted mean target."""
        self._require_fitted()
        return self._targets(self._vote().predict(self._queries(X)))

    def _cells_of(self, rows: Array, backend: Any) -> dict[str, Any]:
        """Those rows' own columns: series of a narwhals `Implementation`, or for None arrays."""
        return {}

    def kneighbors(
        self, X: Table = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return each row's nearest training rows, nearest first.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), optional
            With None, each training row is a query, and is left out of its own result.
        n_neighbors : int, optional
            None is the number that vote.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Under the learned metric, and not squared. Only with `return_distance`.
        rows : ndarray of shape (n_queries, n_neighbors)
            Positions in the rows that `fit` was given. A row of weight 0 is never among them.
        """
        self._check_row_numbers()
        vote = self._vote()
        n_rows = len(vote.pools.rows)
        most, why = n_rows - (X is None), f"n_samples={n_rows}" + ", less the query" * (X is None)
        k = min(vote.rule.n_neighbors, max(most, 1)) if n_neighbors is None else n_neighbors
        k = check_integer("n_neighbors", k, 1, most, why)
        distances, rows = vote.kneighbors(None if X is None else self._queries(X), k)
        return (distances, rows) if return_distance else rows

    def explain(self, X: Table) -> Any:
        """Return the training rows that decide each prediction, the heaviest first.

        A query's weights sum to 1. Summed by target they are a classifier's `predict_proba`, and
        the mean of the targets under them is a regressor's prediction.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)

        Returns
        -------
        frame of X's library, or a structured array if X is no frame
            A line for each query and voter, with the columns `query` (a position in X), `row` (a
            position in the training rows), `weight`, `distance` and `target`. The training row's
            cells follow if the estimator keeps them, with a trailing underscore on a taken name.
        """
        self._check_row_numbers()
        frame = as_frame(X)
        backend = None if frame is None else frame.implementation
        voters = (vote := self._vote()).explain(self._queries(X))
        n_cells = len(self._cells_of(voters.rows[voters.weights > 0][:1], backend))
        shape = int(np.count_nonzero(voters.weights)), 5 + n_cells
        check_memory("The explanation", shape, _VALUE_BYTES, "Explain fewer rows at a time.")

        columns = _lines(voters)
        columns["target"] = self._targets(vote.pools.targets[columns["row"]])
        columns = _with_cells(columns, self._cells_of(columns["row"], backend))
        return _as_records(columns) if backend is None else _as_native(columns, backend)


class VotingClassifier(Classifier, VotingEstimator):
    def predict_proba(self, X: Table) -> Array:
        """Return each class's share of the vote, of shape (n_queries, n_classes)."""
        self._require_fitted()
        return self._vote().probabilities(self._queries(X))


def _lines(voters: Voters) -> dict[str, Any]:
    """A line for each voter. Of those that weigh the same, the nearer stays first."""
    heaviest = np.argsort(-voters.weights, axis=1, kind="stable")
    queries, ranks = np.nonzero(np.take_along_axis(voters.weights, heaviest, axis=1))
    at = queries, heaviest[queries, ranks]
    return {
        "query": queries.astype(np.int64),
        "row": voters.rows[at].astype(np.int64),
        "weight": voters.weights[at],
        "distance": voters.distances[at],
    }


def _with_cells(columns: dict[str, Any], cells: dict[str, Any]) -> dict[str, Any]:
    joined = dict(columns)
    for name, values in cells.items():
        free = name
        while free in joined or (free != name and free in cells):
            free += "_"
        joined[free] = values
    return joined


def _as_records(columns: dict[str, Array]) -> Array:
    fields = [(str(name), values.dtype) for name, values in columns.items()]
    records = np.empty(len(columns["row"]), fields)
    for name, values in columns.items():
        records[str(name)] = values
    return records


def _as_native(columns: dict[str, Any], backend: Any) -> Any:
    def as_series(name: str, values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            # Or pandas would line the cells up by their index.
            return nw.maybe_reset_index(values.alias(name))
        if values.dtype == object:
            # polars finds the type of the objects in a list, but not of those in an array.
            values = [
                each if backend.is_pandas() or isinstance(each, _PLAIN) else str(each)
                for each in values
            ]
        return nw.new_series(name, values, backend=backend)

    # Not by `from_dict`, which loses the time zones and nullable types of pandas.
    frames = [as_series(name, values).to_frame() for name, values in columns.items()]
    return nw.concat(frames, how="horizontal").to_native()
