"""What `TableClassifier` and `TableRegressor` share: encoder, learner and vote, put together."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from nearwise._engine import running
from nearwise._estimators.explaining import Explains
from nearwise._learners.estimator import Estimator
from nearwise._learners.nonlinear_nca import NonlinearNCA
from nearwise._learners.table_encoder import TableEncoder
from nearwise._search.calibrated_vote import CalibratedVote
from nearwise._search.index import Index
from nearwise._search.pools import Pools
from nearwise._supervision.examples import Examples
from nearwise._training.network import equal_row_groups
from nearwise._training.network_vote import choose_vote
from nearwise._typing import Array, Indices, Table
from nearwise._validation.arrays import row_blocks
from nearwise._validation.parameters import check_integer
from nearwise._validation.state import Field
from nearwise._validation.stored_table import StoredTable

_LEARNER_PARAMETERS = (
    "n_maps",
    "max_iter",
    "callback",
    "verbose",
    "random_state",
    "n_jobs",
    "backend",
)


def _fits_its_parts(self: "TableVote") -> bool:
    widths = self.encoder_.n_features_in_, len(self._table.names), self.n_features_in_
    return (
        len(set(widths)) == 1
        and len(self.encoder_.output_columns_) == self.learner_.n_features_in_
        and self._table.n_rows == len(self._pools.targets)
        and len(self._index) == len(self._pools)
    )


class TableVote(Explains, Estimator):
    """Predicts from the training rows that are nearest to a query, under a `NonlinearNCA`.

    The index has a row for each pool of equal rows, so that all of them vote, however many.
    """

    _state: ClassVar[dict[str, Field]] = Estimator._state | {
        "encoder_": Field(TableEncoder),
        "learner_": Field(NonlinearNCA),
        "_table": Field(StoredTable),
        "_vote": Field(CalibratedVote),
        "_pools": Field(Pools),
        "_index": Field(Index, holds=_fits_its_parts),
    }
    n_neighbors: int
    n_bins: int
    categorical: Any
    n_jobs: int | None
    backend: str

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

    def _fit(
        self, table: StoredTable, labels: Indices | None, amounts: Array | None, weights: Array
    ) -> None:
        k = check_integer("n_neighbors", self.n_neighbors, 1)
        self._table, weights = table, weights / weights.max()
        kept = np.flatnonzero(weights)
        encoder = TableEncoder(n_bins=self.n_bins, categorical=self.categorical)
        self.encoder_ = encoder.set_output(transform="default")
        X = encoder.fit_transform(table, sample_weight=None if (weights == 1).all() else weights)
        X = X if len(kept) == len(X) else X[kept]
        self._adopt_features(encoder)

        groups, targets = equal_row_groups(X), np.asarray(amounts if labels is None else labels)
        labels, amounts = (None if each is None else each[kept] for each in (labels, amounts))
        examples = Examples(labels, amounts, weights[kept], groups)
        self.learner_ = NonlinearNCA(**{name: getattr(self, name) for name in _LEARNER_PARAMETERS})
        with running(self.backend, self.n_jobs) as engine:
            columns = encoder.output_columns_.astype(np.int32)
            folds = self.learner_._fit(X, columns, examples, engine)
            Z = self.learner_._mapped(X, np.float32)
            del X
            Z = Z[examples.distinct]
            self._vote = choose_vote(Z, len(self.learner_._networks), folds, examples, k, engine)
        self._pools = Pools.of_groups(groups, targets, weights)
        self._index = Index(Z, n_jobs=self.n_jobs, backend=self.backend)

    def _embedded(self, X: Table) -> Array:
        self._require_fitted()
        self._index.n_jobs = self.learner_.n_jobs = self.n_jobs
        return self.learner_._mapped(self.encoder_.transform(X), np.float32)

    def _search(self, Z: Array, k: int, mask: Array | None = None) -> tuple[Array, Array]:
        """Distances, and the numbers of the pools."""
        similarities, found = self._index.search(Z, min(k, len(self._pools)), mask=mask)
        return np.sqrt(np.abs(similarities), dtype=np.float64), found

    @property
    def _n_voters(self) -> int:
        return min(check_integer("n_neighbors", self.n_neighbors, 1), len(self._pools))

    def _pools_vote(self, Z: Array) -> tuple[Array, Array, Array]:
        """The distances, the numbers and the shares of the pools that vote."""
        distances, found = self._search(Z, self._n_voters)
        return distances, found, self._vote.shares(distances, self._pools.totals[found])

    def _votes_in_blocks(self, Z: Array, n_outputs: int) -> Iterator[tuple[slice, Array, Array]]:
        for block in row_blocks(len(Z), max(self._n_voters, n_outputs) // 4):
            yield block, *self._pools_vote(Z[block])[1:]

    def _nearest(self, X: Table, k: int | None) -> tuple[Array, Array]:
        n_rows = len(self._pools.rows)
        most = n_rows - (X is None)
        k = k or min(check_integer("n_neighbors", self.n_neighbors, 1), max(most, 1))
        why = f"n_samples={n_rows}" + ", less the query" * (X is None)
        check_integer("n_neighbors", k, 1, most, why)
        if X is None:
            _, distances, found = self._index._neighbors(None, min(k + 1, len(self._pools)))
            return self._pools.nearest_others(distances, found, k)
        return self._pools.nearest_rows(*self._search(self._embedded(X), k), k)

    def _cells_of(self, rows: Array, backend: Any) -> dict[str, Any]:
        return self._table.take(rows, backend)
