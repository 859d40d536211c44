"""Classification and regression of a table as it comes: an encoder, a learner and a vote."""

from collections.abc import Mapping, Sequence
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
from nearwise._neighbors.novelty import (
    remoteness,
    remoteness_across_groups,
    remoteness_among_others,
)
from nearwise._neighbors.vote import Vote
from nearwise._neighbors.voting_estimator import (
    CALIBRATION,
    VotingClassifier,
    VotingEstimator,
    VotingRegressor,
)
from nearwise._neighbors.wrapper import CLASSES, POOLED_CLASSES, POOLED_NUMBERS
from nearwise._network.fit import MIN_ROWS, N_FOLDS
from nearwise._network.nonlinear_nca import NonlinearNCA, embed_prescaled, fit_prescaled
from nearwise._optim.stopping import Callback
from nearwise._selection.folds import folds
from nearwise._selection.votes import VoteRule, check_tuning
from nearwise._tables.calibration import HELD_OUT_ROWS, Embedding, HeldOutSearch, calibrate
from nearwise._tables.cells import Cells
from nearwise._tables.copies import Copies, Sketcher
from nearwise._tables.encoder import TableEncoder, adopt_layout, fit_columns, read_cells
from nearwise._tables.supervised import TrainingTable, encode_by_target
from nearwise._tables.table import StoredTable, as_table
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
    return bool(0 <= self._copies.pools.min() <= self._copies.pools.max() < len(self._pools))


def _has_key(self: Any) -> bool:
    is_column = self._copies.sketcher.key in range(self.n_features_in_)
    return bool(is_column and 0 <= self._key_share <= 1)


def _has_inputs_for_its_pools(self: "_TableEstimator") -> bool:
    is_whole = hasattr(self, "_sketcher") and self._remoteness.shape[1] == 2
    return is_whole and len(self._inputs) == len(self._pools)


class _TableEstimator(VotingEstimator):
    """Predicts from the training rows that are nearest to a query, under a `NonlinearNCA`.

    The index has a row for each pool of duplicates, or of near copies that have one target, so that
    all of them vote.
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
            "_key_share": Field(float | None, required=False, holds=_has_key),
            # For `novelty`: a row's sketch, and that of each pool. Files of format 4 have neither.
            "_sketcher": Field(Sketcher, required=False),
            "_inputs": Field(Index, required=False, holds=_has_inputs_for_its_pools),
        }
    )

    #: What a file of format 4 lacks.
    _copies: Copies | None = None
    _key_share: float | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    @property
    def feature_importances_(self) -> Array:
        self._require_fitted()
        columns, shares = self.encoder_.output_columns_, self.learner_.feature_importances_
        importances = np.bincount(columns, shares, self.n_features_in_)
        if self._copies and (own := self._key_share) is not None:
            # The maps learn nothing from a key, which decides all that they leave unexplained.
            importances = importances * (1 - own)
            importances[self._copies.sketcher.key] += 1 - importances.sum()
        return importances

    @property
    def n_iter_(self) -> int:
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
        learner = NonlinearNCA(**{name: getattr(self, name) for name in _LEARNER_PARAMETERS})
        self.learner_ = learner.set_output(transform="default")

        with running(self.backend, self.n_jobs) as engine:
            X, training = encode_by_target(fitted, targets[kept], weights[kept], ids, engine)
            layout, copies = training.layout, training.copies
            adopt_layout(encoder, layout, copies.sketcher.key if copies else None)
            gates, linear = encoder.output_columns_, layout.linear_outputs()
            held_rows = fit_prescaled(learner, X, gates, training.examples, linear)
            Z = embed_prescaled(learner, X, engine)
            del X, fitted  # they can be far larger than Z
            pools = Pools.of_groups(training.pool_ids, targets, weights)
            self._fit_vote(Z, pools, training, held_rows, as_counts(given), engine)

    def _fit_vote(
        self,
        Z: Array,
        pools: Pools,
        training: TrainingTable,
        held_rows: list[Array],
        counts: Array | None,
        engine: Engine,
    ) -> None:
        """Z has the rows of positive weight, and `held_rows` those that each map did not see."""
        examples, copies = training.examples, training.copies
        are_entities = training.pool_ids is examples.given_groups
        groups = None if are_entities else examples.given_groups
        members = np.searchsorted(kept := np.flatnonzero(pools.weights), pools.rows)
        points = Embedding.of(Z[members], pools, copies is not None, are_entities)
        n_maps, unseen = len(held_rows), held_rows[:N_FOLDS]
        if not held_rows:  # maps that stayed at their start have seen no row
            unseen = folds(0 * examples.groups, examples.groups, np.inf, n_folds=MIN_ROWS)
        unseen = [kept[rows] for rows in unseen]
        held_out = HeldOutSearch(
            points, pools, unseen, n_maps or None, groups is not None, self.n_neighbors, engine
        )
        # So few distinct rows with whole weights are a table of counts.
        self._pools, self._rule, intervals = calibrate(held_out, None if held_rows else counts)
        if intervals:
            self._intervals = intervals
        self._copies, self._sketcher, self._key_share = copies, training.sketcher, None
        if copies and copies.sketcher.key is not None:
            self._key_share = held_out.unexplained(
                self._rule, examples.vectors[members[pools.starts]]
            )

        options = {"n_jobs": self.n_jobs, "backend": self.backend}
        self._index = Index(points.pools, **options)
        self._inputs = Index(training.sketches[members[pools.starts]].astype(np.float32), **options)
        self._remoteness = np.column_stack(
            [
                remoteness_among_others(index, rows)
                if groups is None
                else remoteness_across_groups(index, pools, groups)
                for index, rows in [(self._index, points.rows), (self._inputs, None)]
            ]
        )

    def _vote(self) -> Vote:
        k, self._index.n_jobs = check_integer("n_neighbors", self.n_neighbors, 1), self.n_jobs
        return Vote(self._index, self._pools, replace(self._rule, n_neighbors=k, kernel="distance"))

    def _row_width(self, X: Table) -> int:
        return widest_row(self.learner_, None)

    def _as_table(self, X: Table) -> Table:
        return as_table(X)

    def _queries(self, X: Table) -> Array:
        return self._embedded(read_cells(self.encoder_, X))

    def _embedded(self, cells: Cells) -> Array:
        engine = engine_for(self.backend, self.n_jobs)
        Z = embed_prescaled(self.learner_, cells.encoded(), engine)
        if copies := self._copies:
            pools = copies.find(cells, engine)
            if (is_copy := pools >= 0).any():
                Z[is_copy] = own_coordinates(self._index, pools[is_copy])
        return Z

    def _remoteness_of(self, X: Table) -> Array:
        """Also by the cells themselves, since the maps shrink the columns that seemed idle."""
        cells = read_cells(self.encoder_, X)
        spaces = [(self._vote().index, self._embedded(cells))]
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
    categorical : list of str or int, optional
        As in `TableEncoder`.
    n_maps : int, default=6
    max_iter : int, default=30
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
        table = StoredTable.of(X)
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
        With further outputs that the target gave, such as the mean target of each category.
    learner_ : NonlinearNCA
        It was fitted on the encoder's outputs.
    n_iter_ : int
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
        table = StoredTable.of(X)
        targets = check_numeric_targets(y, table.n_rows)
        weights = check_row_weights(sample_weight, table.n_rows)
        self._fit(table, targets, weights, weights, groups)
        return self
