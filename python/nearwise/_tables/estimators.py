"""Classification and regression of a table as it comes: an encoder, a learner and a vote."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from nearwise._base.estimator import Estimator, with_parameters
from nearwise._base.labels import (
    check_numeric_targets,
    check_row_weights,
    encode_labels,
    with_class_weights,
)
from nearwise._base.parameters import check_integer
from nearwise._base.state import Field, saved
from nearwise._data.duplicates import row_groups
from nearwise._data.pools import Pools, counted_classes
from nearwise._engine import Engine, running
from nearwise._index.index import Index
from nearwise._index.neighbors import nearest, without_selves
from nearwise._linalg.points import sample_rows
from nearwise._neighbors.vote import Vote
from nearwise._neighbors.voting_estimator import VotingClassifier, VotingEstimator
from nearwise._neighbors.wrapper import CLASSES, POOLED_CLASSES, POOLED_NUMBERS
from nearwise._network.fit import N_FOLDS, Examples
from nearwise._network.nonlinear_nca import NonlinearNCA, fit_prescaled
from nearwise._optim.stopping import Callback
from nearwise._selection.votes import (
    SAME_POINT,
    HeldOut,
    VoteRule,
    log_loss,
    squared_error,
    tune_vote,
)
from nearwise._tables.encoder import TableEncoder
from nearwise._tables.table import StoredTable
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
#: The vote is tuned on this many rows in all, which is plenty for three constants.
_HELD_OUT_ROWS = 2400
#: The joined maps err less than one does, so their vote takes this times one map's temperature.
_JOINED_TEMPERATURE_FACTOR = 0.8
#: Where the rows are too few to tune on: the temperature as a fraction of the median distance
#: between nearest rows, so that the nearest all but decides, and the smoothing.
_UNTUNED_TEMPERATURE_FACTOR, _UNTUNED_SMOOTHING = 1 / 6, 0.02


def _has_matching_parts(self: "_TableEstimator") -> bool:
    widths = self.encoder_.n_features_in_, len(self._table.names), self.n_features_in_
    return (
        len(set(widths)) == 1
        and len(self.encoder_.output_columns_) == self.learner_.n_features_in_
        and self._table.n_rows == len(self._pools.targets)
        and len(self._index) == len(self._pools)
    )


class _TableEstimator(VotingEstimator):
    """Predicts from the training rows that are nearest to a query, under a `NonlinearNCA`.

    The index has a row for each pool of duplicates, exact or near, so that all of them vote. They
    are the duplicates that the networks held out together.
    """

    _state: ClassVar[dict[str, Field]] = Estimator._state | {
        "encoder_": Field(TableEncoder),
        "learner_": Field(NonlinearNCA),
        "_table": Field(StoredTable),
        "_rule": Field(VoteRule),
        "_index": Field(Index, holds=_has_matching_parts),
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    @property
    def feature_importances_(self) -> Array:
        self._require_fitted()
        columns, shares = self.encoder_.output_columns_, self.learner_.feature_importances_
        return np.bincount(columns, shares, self.n_features_in_)

    @property
    def n_iter_(self) -> int:
        self._require_fitted()
        return int(self.learner_.n_iter_)

    def _fit(self, table: StoredTable, targets: Array, weights: Array) -> None:
        """Integer targets are the numbers of classes."""
        k = check_integer("n_neighbors", self.n_neighbors, 1)
        self._table, weights = table, weights / weights.max()
        kept = np.flatnonzero(weights)
        encoder = TableEncoder(n_bins=self.n_bins, categorical=self.categorical)
        self.encoder_ = encoder.set_output(transform="default")
        X = encoder.fit_transform(table, sample_weight=None if (weights == 1).all() else weights)
        X = X if len(kept) == len(X) else X[kept]
        self._adopt_features(encoder)

        examples = Examples(targets[kept], weights[kept], row_groups(X))
        learner = NonlinearNCA(**{name: getattr(self, name) for name in _LEARNER_PARAMETERS})
        self.learner_ = learner.set_output(transform="default")
        held_rows = fit_prescaled(learner, X, encoder.output_columns_, examples)
        Z = learner.transform(X)
        del X  # it can be far larger than Z

        # Duplicate rows are one pool, with one row in the index.
        Z = Z[examples.distinct]
        self._pools = Pools.of_groups(examples.duplicate_ids, targets, weights)
        held_pools = [np.unique(examples.duplicate_ids[rows]) for rows in held_rows]
        with running(self.backend, self.n_jobs) as engine:
            self._rule = _tuned_rule(Z, self._pools, held_pools, k, engine)
        self._index = Index(Z, n_jobs=self.n_jobs, backend=self.backend)

    def _vote(self) -> Vote:
        k, self._index.n_jobs = check_integer("n_neighbors", self.n_neighbors, 1), self.n_jobs
        return Vote(self._index, self._pools, replace(self._rule, n_neighbors=k, kernel="distance"))

    def _queries(self, X: Table) -> Array:
        self.learner_.n_jobs = self.n_jobs
        return np.asarray(self.learner_.transform(self.encoder_.transform(X)))

    def _cells_of(self, rows: Array, backend: Any) -> dict[str, Any]:
        return self._table.take(rows, backend)


def _tuned_rule(Z: Array, pools: Pools, held_out: list[Array], k: int, engine: Engine) -> VoteRule:
    """Tune a vote of k among the pools' embeddings Z, in which the maps' outputs are side by side.

    `held_out` has the pools that each map did not see. They are scored under that map alone.
    """
    if not held_out:
        gaps = np.sqrt(nearest(Z, Z[sample_rows(len(Z))], 2, engine)[0][:, -1])
        gaps = gaps[gaps >= SAME_POINT]
        temperature = _UNTUNED_TEMPERATURE_FACTOR * float(np.median(gaps)) if len(gaps) > 0 else 1.0
        return VoteRule(k, temperature, smoothing=_UNTUNED_SMOOTHING * pools.are_classes)

    n_maps, parts = len(held_out), []
    for outputs, held in zip(np.split(Z, n_maps, axis=1), held_out[:N_FOLDS], strict=False):
        held = held[sample_rows(len(held), _HELD_OUT_ROWS // min(n_maps, N_FOLDS))]
        points = outputs * np.float32(n_maps**0.5)  # undoes the scaling of `Networks.joined`
        squares, found = without_selves(*nearest(points, points[held], k + 1, engine), held)
        parts.append((held, found, np.sqrt(squares)))
    loss, smoothing = (log_loss, None) if pools.are_classes else (squared_error, 0.0)
    rule = VoteRule(k, temperature=None, duplicate_factor=None, smoothing=smoothing)
    rule = tune_vote(
        HeldOut(pools, *map(np.concatenate, zip(*parts, strict=True))), rule, loss
    ).rule
    factor = _JOINED_TEMPERATURE_FACTOR if n_maps > 1 else 1
    return replace(rule, temperature=factor * rule.temperature)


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
        Without those that only rows of weight 0 have, unless `class_weight` names them.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the rise in the held-out loss when it is shuffled.
    encoder_ : TableEncoder
    learner_ : NonlinearNCA
        It was fitted on the encoder's outputs.
    n_iter_ : int
    """

    _: KW_ONLY
    class_weight: Mapping[Any, float] | str | None = None
    n_neighbors: int = 128
    n_bins: int = 6
    categorical: Sequence[str | int] | None = None
    n_maps: int = 6
    max_iter: int = 30
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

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
        classes, labels = encode_labels(y, table.n_rows)
        weights = check_row_weights(sample_weight, table.n_rows)
        weights = with_class_weights(weights, self.class_weight, classes, labels)
        self.classes_, labels = counted_classes(classes, labels, weights, self.class_weight)
        self._fit(table, labels, weights)
        return self


@saved("TableRegressor", _pools=POOLED_NUMBERS)
@with_parameters
class TableRegressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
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

    def fit(self, X: Table, y: Table, sample_weight: Table = None) -> "TableRegressor":
        """Encode the table, learn the maps, and calibrate the vote on held-out rows.

        Parameters
        ----------
        X : data frame, array or list of rows, of shape (n_samples, n_features)
            Numbers, categories, text, dates and missing cells, as `TableEncoder` takes them.
        y : array-like of shape (n_samples,)
            Numbers to regress on, also if they are whole.
        sample_weight : array-like of shape (n_samples,), optional
            They count in training, and multiply the votes. A row of weight 0 is no neighbour.
        """
        table = StoredTable.of(X)
        targets = check_numeric_targets(y, table.n_rows)
        self._fit(table, targets, check_row_weights(sample_weight, table.n_rows))
        return self
