"""Classification and regression of a table as it comes: an encoder, a learner and a vote."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np

from nearwise._base.estimator import Estimator, with_parameters
from nearwise._base.labels import (
    as_counts,
    check_groups,
    check_numeric_targets,
    check_row_weights,
    encode_labels,
    with_class_weights,
)
from nearwise._base.parameters import check_integer
from nearwise._base.state import Field, saved
from nearwise._data.pools import Pools, counted_classes
from nearwise._engine import Engine, engine_for, running
from nearwise._index.index import Index, own_coordinates
from nearwise._index.metrics import widest_row
from nearwise._neighbors.novelty import remoteness, usual_remoteness
from nearwise._neighbors.vote import Vote
from nearwise._neighbors.voting_estimator import (
    CALIBRATION,
    Route,
    VotingClassifier,
    VotingEstimator,
    VotingRegressor,
)
from nearwise._neighbors.wrapper import CLASSES, POOLED_CLASSES, POOLED_NUMBERS
from nearwise._network.fit import Examples
from nearwise._network.nonlinear_nca import NonlinearNCA, embed_prescaled, fit_prescaled
from nearwise._optim.stopping import Callback
from nearwise._selection.votes import VoteRule, check_tuning
from nearwise._tables.calibration import HELD_OUT_ROWS, HeldOutSearch, calibrate, pooled_points
from nearwise._tables.cells import Cells
from nearwise._tables.copies import EQUAL, Copies, Sketcher
from nearwise._tables.encoder import (
    TableEncoder,
    adopt_layout,
    as_input,
    expect_new_values,
    fit_columns,
    read_cells,
)
from nearwise._tables.entities import find_groups, without_key
from nearwise._tables.kinds import FittedColumn
from nearwise._tables.supervised import encode_by_target
from nearwise._tables.table import StoredTable
from nearwise._tables.vectors import unpacked
from nearwise._typing import Array, Seed, Table

_LEARNER_PARAMETERS = (
    "n_maps",
    "max_iter",
    "callback",
    "verbose",
    "random_state",
    "n_jobs",
    "backend",
)


def _has_matching_parts(self: "_TableEstimator") -> bool:
    widths = self.encoder_.n_features_in_, len(self._table.names), self.n_features_in_
    return (
        len(set(widths)) == 1
        and len(self.encoder_.output_columns_) == self.learner_.n_features_in_
        and self._table.n_rows == len(self._pools.targets)
        and len(self._index) == len(self._pools)
    )


def _finds_its_pools(self: Any) -> bool:
    return len(self._copies.index) == len(self._pools)


def _has_like_model(self: Any) -> bool:
    other = self._for_newcomers
    is_alike = type(other) is type(self) and other.__sklearn_is_fitted__()
    return bool(is_alike and self._known and other._table.n_rows == self._table.n_rows)


def _has_inputs_for_its_pools(self: "_TableEstimator") -> bool:
    is_whole = hasattr(self, "_sketcher") and self._remoteness.shape[1] == 2
    return is_whole and len(self._inputs) == len(self._pools)


class _TableEstimator(VotingEstimator):
    """Predicts from the training rows that are nearest to a query, under a `NonlinearNCA`.

    The index has a row for each pool of duplicates, so that all of them vote.

    Where the table shows groups that it was not given, its rows teach each other as they would a
    later row of those groups. So a second model, with the groups held out, answers for other rows.
    """

    _state: ClassVar[dict[str, Field]] = (
        Estimator._state
        | CALIBRATION
        | {
            "encoder_": Field(TableEncoder),
            "learner_": Field(NonlinearNCA),
            "_table": Field(StoredTable),
            "_rule": Field(VoteRule),
            "_index": Field(Index, holds=_has_matching_parts),
            "_copies": Field(Copies | None, required=False, holds=_finds_its_pools),
            "_known": Field(Copies | None, required=False),
            "_for_newcomers": Field(Estimator | None, required=False, holds=_has_like_model),
            # For `novelty`: a row's sketch, and that of each pool. Files of format 4 have neither.
            "_sketcher": Field(Sketcher, required=False),
            "_inputs": Field(Index, required=False, holds=_has_inputs_for_its_pools),
        }
    )

    #: What a file of format 4 lacks.
    _copies: Copies | None = None
    _known: Copies | None = None
    _for_newcomers: "_TableEstimator | None" = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the rise in the held-out loss when it is shuffled."""
        self._require_fitted()
        columns, shares = self.encoder_.output_columns_, self.learner_.feature_importances_
        return np.bincount(columns, shares, self.n_features_in_)

    @property
    def n_iter_(self) -> int:
        """The rounds that the learner took."""
        self._require_fitted()
        return int(self.learner_.n_iter_)

    def _fit(
        self, table: StoredTable, targets: Array, weights: Array, given: Array, groups: Table
    ) -> None:
        """Integer targets are classes. `weights` are the `given` ones times the classes'."""
        k = check_integer("n_neighbors", self.n_neighbors, 1)
        self._table, weights = table, weights / weights.max()
        kept = np.flatnonzero(weights)
        ids = check_groups(groups, table.n_rows, kept)
        check_tuning(min(len(kept), HELD_OUT_ROWS), min(len(kept), k))
        encoder = TableEncoder(n_bins=self.n_bins, categorical=self.categorical)
        self.encoder_ = encoder.set_output(transform="default")
        fitted = fit_columns(encoder, table, None if (weights == 1).all() else weights)
        self._adopt_features(encoder)

        with running(self.backend, self.n_jobs) as engine:
            examples, entities = find_groups(fitted, targets[kept], weights[kept], ids, engine)
            pools = Pools.of_groups(examples.duplicate_ids, targets, weights)
            counts, self._known, self._for_newcomers = as_counts(given), None, None
            if not (entities and any(others := without_key(fitted, entities))):
                self._fit_model(fitted, None, examples, pools, counts, engine)
                return
            cells = self._fit_model(fitted, entities.key, examples, pools, counts, engine)
            other, grouped = copy(self), replace(examples, given_groups=entities.ids)
            other.encoder_ = copy(encoder)
            other._table = replace(table, columns=[None] * len(fitted))  # `explain` shows ours
            other._fit_model(others, None, grouped, pools, counts, engine)
            self._known, self._for_newcomers = entities.copies(cells, engine), other
            expect_new_values(encoder, entities.key)

    def _fit_model(
        self,
        fitted: list[FittedColumn | None],
        key: int | None,
        examples: Examples,
        pools: Pools,
        counts: Array | None,
        engine: Engine,
    ) -> Cells:
        """Refine the encoder, train the maps and tune the vote. Returns the refined cells."""
        X, cells, is_cross_fitted = encode_by_target(fitted, examples, key)
        adopt_layout(self.encoder_, cells.layout)
        learner = NonlinearNCA(**{name: getattr(self, name) for name in _LEARNER_PARAMETERS})
        self.learner_ = learner.set_output(transform="default")
        gates, linear = self.encoder_.output_columns_, cells.layout.linear_outputs()
        held_rows = fit_prescaled(learner, X, gates, examples, linear)
        Z = embed_prescaled(learner, X, engine)
        del X  # it can be far larger than Z

        self._sketcher = Sketcher.of_rows((sketches := cells.sketch()[examples.distinct]).shape[1])
        sketches, self._copies = self._sketcher.projected(sketches, engine), None
        if is_cross_fitted and len(pools) < len(Z):
            # A duplicate would not land on its pool, whose outputs were cross-fitted.
            self._copies = Copies.of(self._sketcher, EQUAL, sketches, engine)
        points = pooled_points(Z, examples, is_apart=self._copies is not None)
        self._pools, self._rule, intervals = calibrate(
            HeldOutSearch.of(points, pools, examples, held_rows, self.n_neighbors, engine),
            # So few distinct rows with whole weights are a table of counts.
            None if held_rows else counts,
        )
        if intervals:
            self._intervals = intervals
        self._index, self._inputs = (
            Index(each, n_jobs=self.n_jobs, backend=self.backend)
            for each in (points, sketches.astype(np.float32))
        )
        spaces, groups = (self._index, self._inputs), examples.given_groups
        self._remoteness = np.column_stack([usual_remoteness(it, pools, groups) for it in spaces])
        return cells

    def _vote(self) -> Vote:
        k, self._index.n_jobs = check_integer("n_neighbors", self.n_neighbors, 1), self.n_jobs
        return Vote(self._index, self._pools, replace(self._rule, n_neighbors=k, kernel="distance"))

    def _row_width(self, X: Table) -> int:
        return widest_row(self.learner_, None)

    def _as_table(self, X: Table) -> Table:
        return as_input(self.encoder_, X)

    def _routes(self, X: Table) -> list[Route]:
        cells = read_cells(self.encoder_, X)
        if not (self._known and (other := self._for_newcomers)):
            return [Route(slice(None), self, cells)]
        other.n_neighbors, other.n_jobs = self.n_neighbors, self.n_jobs
        is_known = self._known.find(cells, engine_for(self.backend, self.n_jobs)) >= 0
        routes = [Route(is_known, self, cells), Route(~is_known, other, X)]
        return [route for route in routes if route.rows.any()]

    def _queries(self, X: Table) -> Array:
        cells, engine = read_cells(self.encoder_, X), engine_for(self.backend, self.n_jobs)
        Z = embed_prescaled(self.learner_, cells.encoded(), engine)
        if self._copies and (is_copy := (pools := self._copies.find(cells, engine)) >= 0).any():
            Z[is_copy] = own_coordinates(self._index, pools[is_copy])
        return Z

    def _remoteness_of(self, X: Table) -> Array:
        """Also by the cells themselves, since the maps shrink the columns that seemed idle."""
        cells = read_cells(self.encoder_, X)
        spaces = [(self._vote().index, self._queries(cells))]
        if hasattr(self, "_inputs"):
            self._inputs.n_jobs = self.n_jobs
            sketches = self._sketcher.points(cells, engine_for(self.backend, self.n_jobs))
            spaces.append((self._inputs, sketches.astype(np.float32)))
        return np.column_stack([remoteness(*space) for space in spaces])

    def _cells_of(self, rows: Array, backend: Any) -> dict[str, Any]:
        return self._table.take(rows, backend)


@saved("TableClassifier", classes_=CLASSES, _pools=POOLED_CLASSES)
@with_parameters
class TableClassifier(VotingClassifier, _TableEstimator):
    """Classifies a table's rows by a soft vote of the nearest training rows, in a learned space.

    It keeps a copy of the training table, so that `explain` can show the rows that voted. A small
    share of each vote goes evenly to the nearest row of every class, so that no class is ruled out.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives the classes equal totals.
    n_neighbors : int, default=256
        The most rows that vote, with equal rows counted as one. The nearer weigh more, by a
        temperature that `fit` chooses.
    n_bins : int, default=6
        As in `TableEncoder`.
    categorical : list of str or int, optional
        As in `TableEncoder`.
    n_maps : int, default=6
        The maps of the `NonlinearNCA`. More are slower and a little more accurate.
    max_iter : int, default=30
        The most rounds of training.
    callback, verbose, random_state, n_jobs, backend
        As in `NonlinearNCA`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Without those that only rows of weight 0 have, unless `class_weight` names them.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the rise in the held-out loss when it is shuffled.
    encoder_ : TableEncoder
        With further outputs that the target gave, such as the mean target of each category.
    learner_ : NonlinearNCA
        It was fitted on the encoder's outputs.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    TableRegressor : For a numeric target.
    KNNClassifier : Votes under any learner.

    Examples
    --------
    >>> import numpy as np
    >>> import nearwise as nw
    >>> random = np.random.default_rng(0)
    >>> plans, ages = random.choice(["basic", "pro"], 300), random.integers(18, 80, 300)
    >>> rows = [{"plan": plan, "age": age} for plan, age in zip(plans, ages)]
    >>> y = np.where((plans == "basic") & (ages < 45), "left", "stayed")
    >>> model = nw.TableClassifier().fit(rows, y)
    >>> model.predict([{"plan": "basic", "age": 25}, {"plan": "pro", "age": 25}]).tolist()
    ['left', 'stayed']
    """

    _: KW_ONLY
    class_weight: Mapping[Any, float] | str | None = None
    n_neighbors: int = 256
    n_bins: int = 6
    categorical: Sequence[str | int] | None = None
    n_maps: int = 6
    max_iter: int = 30
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

    def fit(
        self, X: Table, y: Table, sample_weight: Table = None, groups: Table = None
    ) -> "TableClassifier":
        """Encode the table, learn the maps, and calibrate the vote on held-out rows.

        Parameters
        ----------
        X : data frame, array, or list of rows or dicts, of shape (n_samples, n_features)
            Numbers, categories, text, dates and missing cells, as `TableEncoder` takes them.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), optional
            They count in training, and multiply the votes. A row of weight 0 is no neighbour.
        groups : array-like of shape (n_samples,), optional
            Rows with one label, such as a customer's, are held out together, and neither teach nor
            calibrate each other. With None, rows that are near copies get the same care.
        """
        table = StoredTable.of(unpacked(X))
        classes, labels = encode_labels(y, table.n_rows)
        given = check_row_weights(sample_weight, table.n_rows)
        weights = with_class_weights(given, self.class_weight, classes, labels)
        self.classes_, labels = counted_classes(classes, labels, weights, self.class_weight)
        self._fit(table, labels, weights, given, groups)
        return self


@saved("TableRegressor", _pools=POOLED_NUMBERS)
@with_parameters
class TableRegressor(VotingRegressor, _TableEstimator):
    """Predicts a weighted mean of the nearest training rows' targets, in a learned space.

    It keeps a copy of the training table, so that `explain` can show those rows. A prediction is
    never outside the range of the training targets.

    Parameters
    ----------
    n_neighbors : int, default=128
        The most rows that vote, with equal rows counted as one. The nearer weigh more, by a
        temperature that `fit` chooses.
    n_bins : int, default=16
        As in `TableEncoder`.
    categorical : list of str or int, optional
        As in `TableEncoder`.
    n_maps : int, default=6
        The maps of the `NonlinearNCA`. More are slower and a little more accurate.
    max_iter : int, default=30
        The most rounds of training.
    callback, verbose, random_state, n_jobs, backend
        As in `NonlinearNCA`.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the rise in the held-out loss when it is shuffled.
    encoder_ : TableEncoder
        With further outputs that the target gave, such as the mean target of each category.
    learner_ : NonlinearNCA
        It was fitted on the encoder's outputs.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    TableClassifier : For classes.
    KNNRegressor : Predicts under any learner.

    Examples
    --------
    >>> import numpy as np
    >>> import nearwise as nw
    >>> random = np.random.default_rng(0)
    >>> cities, areas = random.choice(["Lima", "Oslo"], 300), random.uniform(30, 120, 300)
    >>> rows = [{"city": city, "area": area} for city, area in zip(cities, areas)]
    >>> rents = areas * np.where(cities == "Oslo", 25, 10)
    >>> model = nw.TableRegressor().fit(rows, rents)
    >>> predicted = model.predict([{"city": "Oslo", "area": 80}, {"city": "Lima", "area": 80}])
    >>> np.allclose(predicted, [2000, 800], rtol=0.1)
    True
    """

    _: KW_ONLY
    n_neighbors: int = 128
    n_bins: int = 16
    categorical: Sequence[str | int] | None = None
    n_maps: int = 6
    max_iter: int = 30
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

    def fit(
        self, X: Table, y: Table, sample_weight: Table = None, groups: Table = None
    ) -> "TableRegressor":
        """Encode the table, learn the maps, and calibrate the vote on held-out rows.

        Parameters
        ----------
        X : data frame, array, or list of rows or dicts, of shape (n_samples, n_features)
            Numbers, categories, text, dates and missing cells, as `TableEncoder` takes them.
        y : array-like of shape (n_samples,)
            Numbers to regress on, also if they are whole.
        sample_weight : array-like of shape (n_samples,), optional
            They count in training, and multiply the votes. A row of weight 0 is no neighbour.
        groups : array-like of shape (n_samples,), optional
            Rows with one label, such as a customer's, are held out together, and neither teach nor
            calibrate each other. With None, rows that are near copies get the same care.
        """
        table = StoredTable.of(unpacked(X))
        targets = check_numeric_targets(y, table.n_rows)
        weights = check_row_weights(sample_weight, table.n_rows)
        self._fit(table, targets, weights, weights, groups)
        return self
