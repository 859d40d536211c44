"""What the estimators that predict by a `Vote` share: `predict`, `kneighbors` and `explain`."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from datetime import date, time, timedelta
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import RegressorMixin, is_classifier

from nearwise._base.blocks import count_rows, for_blocks, in_blocks
from nearwise._base.estimator import Classifier, Estimator
from nearwise._base.frames import as_frame
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer, check_real
from nearwise._base.state import Field
from nearwise._base.warnings import quietly
from nearwise._neighbors.novelty import N_NEAREST, remembered_remoteness, remoteness, shares_nearer
from nearwise._neighbors.vote import Vote, Voters
from nearwise._selection.calibration import Intervals
from nearwise._typing import Array, Table

#: The bytes that a value of an explanation takes, here and in the frame that is made of it.
_VALUE_BYTES = 16
#: The labels that every library can hold. Others, such as pandas' intervals, are given as text.
_PLAIN = str | bytes | Number | date | time | timedelta
#: The remoteness of a fit's held-out rows, and a regressor's errors. Format 4 has neither.
CALIBRATION = {
    "_remoteness": Field("f", "rs", required=False),
    "_intervals": Field(Intervals, required=False),
}


class Route(NamedTuple):
    """Some rows of a block, the estimator that answers for them, and the block as it takes it."""

    rows: Any
    model: "VotingEstimator"
    X: Table


class VotingEstimator(Estimator):
    """Predicts by a weighted vote of its training rows."""

    def _vote(self) -> Vote:
        """The fitted vote, under the parameters as they are now."""
        raise NotImplementedError

    def _queries(self, X: Table) -> Array:
        """X's coordinates for the vote."""
        raise NotImplementedError

    def _row_width(self, X: Table) -> int:
        """The most values that `_queries` holds for a row of X, beyond the row itself."""
        raise NotImplementedError

    def _as_table(self, X: Table) -> Table:
        """X in a form that can be cut into blocks."""
        return X

    def _routes(self, X: Table) -> list[Route]:
        """Who answers for which rows of a block."""
        return [Route(slice(None), self, X)]

    def _in_blocks(self, answer: Callable[[Any, Table], Any], X: Table, width: int) -> Any:
        """`answer` takes an estimator and a block, and holds `width` values for each row."""

        def routed(block: Table) -> Any:
            first, *others = self._routes(block)
            whole = answer(first.model, first.X)
            for rows, model, own in others:
                with quietly():  # the first has given the warnings about these cells
                    found = answer(model, own)
                parts = zip(whole, found, strict=True) if type(whole) is tuple else [(whole, found)]
                for array, part in parts:
                    array[rows] = part[rows]
            return whole

        return in_blocks(routed, self._as_table(X), max(width, self._row_width(X)))

    def _targets(self, targets: Array) -> Array:
        """The vote's targets as the user gave them."""
        return np.asarray(self.classes_[targets]) if is_classifier(self) else targets

    def _check_row_numbers(self) -> None:
        """Refuse to name training rows unless their positions are known."""
        self._require_fitted()

    def predict(self, X: Table) -> Array:
        """Return each row's class, or for a regressor its neighbours' weighted mean target.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
        """
        self._require_fitted()

        def answer(model: VotingEstimator, rows: Table) -> Array:
            return self._targets(model._vote().predict(model._queries(rows)))

        return np.asarray(self._in_blocks(answer, X, self._vote().width))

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
            With None, each training row is a query, and is left out of its own result. One of
            weight 0 then gets row −1.
        n_neighbors : int, optional
            None is the number that vote.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Under the learned metric, and not squared. Only with `return_distance`.
        rows : ndarray of shape (n_queries, n_neighbors)
            Positions in the rows that `fit` was given. A row of weight 0 is never among them.

        Examples
        --------
        >>> import nearwise as nw
        >>> model = nw.KNNClassifier().fit([[0], [1], [3], [7]], ["a", "a", "b", "b"])
        >>> distances, rows = model.kneighbors([[6]], 2)
        >>> print(rows.tolist(), distances.round(2).tolist())
        [[3, 2]] [[1.0, 3.0]]
        """
        self._check_row_numbers()
        vote = self._vote()
        n_rows = len(vote.pools.rows)
        most, why = n_rows - (X is None), f"n_samples={n_rows}" + ", less the query" * (X is None)
        k = min(vote.rule.n_neighbors, max(most, 1)) if n_neighbors is None else n_neighbors
        k = check_integer("n_neighbors", k, 1, most, why)
        shape = n_rows if X is None else count_rows(X), k
        check_memory("The neighbours", shape, 8 + 8 * bool(return_distance), "Ask for fewer.")

        def answer(model: VotingEstimator, block: Table) -> Any:
            queries = None if block is None else model._queries(block)
            distances, rows = model._vote().kneighbors(queries, k)
            return (distances, rows) if return_distance else rows

        return answer(self, None) if X is None else self._in_blocks(answer, X, 4 * k)

    def novelty(self, X: Table) -> Array:
        """Return the share of held-out training rows that are nearer their neighbours than a row.

        It is spread evenly from 0 to 1 on rows like the training rows, and is near 1 on a new kind.
        A row's distance is the mean of those to its three nearest distinct training rows.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import nearwise as nw
        >>> X, y = load_iris(return_X_y=True)
        >>> model = nw.KNNClassifier().fit(X, y)
        >>> usual, strange = model.novelty([[5.0, 3.4, 1.5, 0.25], [5.0, 3.4, 9.0, 0.25]])
        >>> print(usual < 0.5, strange > 0.95)
        True True
        """
        self._require_fitted()

        def answer(model: VotingEstimator, rows: Table) -> Array:
            vote, usual = model._vote(), getattr(model, "_remoteness", None)
            usual = remembered_remoteness(vote.index, vote.pools) if usual is None else usual
            return shares_nearer(usual, model._remoteness_of(rows))

        return np.asarray(self._in_blocks(answer, X, 4 * N_NEAREST))

    def _remoteness_of(self, X: Table) -> Array:
        """A column for each space that rows are compared in."""
        return remoteness(self._vote().index, self._queries(X))[:, None]

    def explain(self, X: Table, top: int | None = None) -> Any:
        """Return the training rows that decide each prediction, the heaviest first.

        A query's weights sum to 1. Summed by target they are a classifier's `predict_proba`, and
        the mean of the targets under them is a regressor's prediction.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
        top : int, optional
            Give only so many of each query's voters. Their weights stay shares of the whole vote.

        Returns
        -------
        frame of X's library, or a structured array if X is no frame
            A line for each query and voter, with the columns `query` (a position in X), `row` (a
            position in the training rows), `weight`, `distance` and `target`. The training row's
            cells follow if the estimator keeps them, with a trailing underscore on a taken name.

        Examples
        --------
        >>> import nearwise as nw
        >>> model = nw.KNNClassifier(weights="distance")
        >>> model = model.fit([[0], [3], [5], [20]], ["a", "a", "b", "b"])
        >>> for voter in model.explain([[2]]):
        ...     print(voter["row"], voter["target"], f"{voter['weight']:.1f}")
        1 a 0.5
        0 a 0.3
        2 b 0.2
        """
        self._check_row_numbers()
        top = None if top is None else check_integer("top", top, 1)
        frame = as_frame(X := self._as_table(X))
        backend = None if frame is None else frame.implementation
        vote, way_out = self._vote(), "Explain fewer rows at a time."
        n_voters = min(vote.rule.n_neighbors, len(vote.pools)) + vote.n_smoothed
        n_columns = 5 + len(self._cells_of(vote.pools.rows[:1], backend))
        # Pools of several rows give more lines, which are counted as they come.
        shape = max(count_rows(X), 1) * min(top or n_voters, n_voters), n_columns
        check_memory("The explanation", shape, _VALUE_BYTES, way_out)
        parts: dict[str, list[Array]] = {"query": [], "row": [], "weight": [], "distance": []}

        def visit(rows: slice, block: Table) -> None:
            queries, *others = self._voters(block, top)
            for column, part in zip(parts.values(), [rows.start + queries, *others], strict=True):
                column.append(part)
            shape = sum(map(len, parts["row"])), n_columns
            check_memory("The explanation", shape, _VALUE_BYTES, way_out)

        for_blocks(visit, X, max(8 * n_voters, self._row_width(X)))
        columns: dict[str, Any] = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
        columns["target"] = self._targets(vote.pools.targets[columns["row"]])
        columns = _with_cells(columns, self._cells_of(columns["row"], backend))
        return _as_records(columns) if backend is None else _as_native(columns, backend)

    def _voters(self, X: Table, top: int | None) -> Voters:
        parts: list[Voters] = []
        for rows, model, own in self._routes(X):
            with quietly() if parts else nullcontext():
                queries = model._queries(own)
            voters = model._vote().explain(queries[rows], top)
            parts.append(voters._replace(queries=np.arange(len(queries))[rows][voters.queries]))
        if len(parts) == 1:
            return parts[0]
        joined = list(map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(joined[0], kind="stable")
        return Voters(*(part[order] for part in joined))


class VotingClassifier(Classifier, VotingEstimator):
    def predict_proba(self, X: Table) -> Array:
        """Return each class's share of the vote, of shape (n_queries, n_classes).

        All the votes count. In a tie, the class that `predict` gives is ahead by one rounding step.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
        """
        self._require_fitted()
        vote, shape = self._vote(), (count_rows(X), len(self.classes_))
        check_memory("The probabilities", shape, 8, "Use predict.")

        def answer(model: VotingEstimator, rows: Table) -> Array:
            return model._vote().probabilities(model._queries(rows))

        return np.asarray(self._in_blocks(answer, X, max(vote.width, shape[1])))


class VotingRegressor(RegressorMixin, VotingEstimator):  # type: ignore[misc]
    def predict_interval(self, X: Table, coverage: float = 0.9) -> Array:
        """Return a lower and an upper bound for each row's target, of shape (n_queries, 2).

        An interval is wider where the neighbours' targets are more spread, and on that side. Its
        scale is calibrated on held-out rows, and it never leaves the range of the training targets.
        It is for the vote as it was fitted.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
        coverage : float, default=0.9
            The share of new rows whose targets are to be inside, between 0 and 1.

        Examples
        --------
        >>> import numpy as np
        >>> import nearwise as nw
        >>> random = np.random.default_rng(0)
        >>> X = random.uniform(size=(1000, 1))
        >>> y = 5 * X[:, 0] + random.normal(size=1000)
        >>> low, high = nw.KNNRegressor().fit(X[:500], y[:500]).predict_interval(X[500:], 0.8).T
        >>> covered = ((low <= y[500:]) & (y[500:] <= high)).mean()
        >>> print(0.7 < covered < 0.9)
        True
        """
        self._require_fitted()
        if not 0 < check_real("coverage", coverage) < 1:
            raise ValueError(f"coverage must be between 0 and 1, as 0.9 is, not {coverage!r}.")
        if not hasattr(self, "_intervals"):
            raise ValueError(
                f"This {type(self).__name__} has no held-out errors to size an interval by. It "
                "came from an earlier release's file, or had one distinct row. Fit it again."
            )

        def answer(model: VotingEstimator, rows: Table) -> Array:
            intervals: Intervals = model._intervals
            vote = replace(model._vote(), rule=intervals.vote_rule)
            found = vote.search(model._queries(rows), vote.rule.n_neighbors)
            return intervals.around(vote.pools, found.rows, vote.rule.distances(found), coverage)

        return np.asarray(self._in_blocks(answer, X, 12 * self._intervals.n_neighbors))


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
