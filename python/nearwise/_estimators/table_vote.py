"""What `TableClassifier` and `TableRegressor` share: encoder, learner and vote, put together."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from nearwise._engine import running
from nearwise._estimators.explaining import Explains, Voters
from nearwise._learners.estimator import Estimator
from nearwise._learners.nonlinear_nca import NonlinearNCA
from nearwise._learners.table_encoder import TableEncoder
from nearwise._search.calibrated_vote import CalibratedVote
from nearwise._search.index import Index
from nearwise._search.neighbors import padding
from nearwise._search.voting import voting_order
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
        and self._table.n_rows == len(self._weights)
        and np.array_equal(np.sort(self._rows), np.flatnonzero(self._weights))
        and len(self._index) == len(self._rows)
    )


class TableVote(Explains, Estimator):
    """Predicts from the training rows that are nearest to a query, under a `NonlinearNCA`."""

    _state: ClassVar[dict[str, Field]] = Estimator._state | {
        "encoder_": Field(TableEncoder),
        "learner_": Field(NonlinearNCA),
        "_table": Field(StoredTable),
        "_vote": Field(CalibratedVote),
        "_weights": Field("f", "n", holds=lambda self: 0 <= self._weights.min() <= 1),
        # Where each row of the index was in X. Those of weight 0 are not in it.
        "_rows": Field("i", "v"),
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
        self._table, self._weights = table, weights / weights.max()
        kept = np.flatnonzero(self._weights)
        encoder = TableEncoder(n_bins=self.n_bins, categorical=self.categorical)
        self.encoder_ = encoder.set_output(transform="default")
        is_even = (self._weights == 1).all()
        X = encoder.fit_transform(table, sample_weight=None if is_even else self._weights)
        X = X if len(kept) == len(X) else X[kept]
        self._adopt_features(encoder)

        labels, amounts = (None if each is None else each[kept] for each in (labels, amounts))
        self.learner_ = NonlinearNCA(**{name: getattr(self, name) for name in _LEARNER_PARAMETERS})
        with running(self.backend, self.n_jobs) as engine:
            examples = Examples(labels, amounts, self._weights[kept], equal_row_groups(X))
            folds = self.learner_._fit(
                X, encoder.output_columns_.astype(np.int32), examples, engine
            )
            Z = self.learner_._mapped(X, np.float32)
            del X
            self._vote = choose_vote(Z, len(self.learner_._networks), folds, examples, k, engine)
        order = voting_order(Z, np.zeros(len(Z), np.int32) if labels is None else labels)
        self._rows = kept[order]
        self._index = Index(Z[order], n_jobs=self.n_jobs, backend=self.backend)

    def _embedded(self, X: Table) -> Array:
        self._require_fitted()
        self._index.n_jobs = self.learner_.n_jobs = self.n_jobs
        return self.learner_._mapped(self.encoder_.transform(X), np.float32)

    def _search(self, Z: Array | None, k: int, mask: Array | None = None) -> tuple[Array, Array]:
        """Distances, and positions in the training rows."""
        similarities, found = self._index.search(Z, k, mask=mask)
        return np.sqrt(np.abs(similarities), dtype=np.float64), self._rows[found]

    @property
    def _n_voters(self) -> int:
        return min(check_integer("n_neighbors", self.n_neighbors, 1), len(self._rows))

    def _neighbors_vote(self, Z: Array) -> Voters:
        distances, rows = self._search(Z, self._n_voters)
        return Voters(distances, rows, self._vote.shares(distances, self._weights[rows]))

    def _votes_in_blocks(self, Z: Array) -> Iterator[tuple[slice, Voters]]:
        for block in row_blocks(len(Z), self._n_voters // 4):
            yield block, self._neighbors_vote(Z[block])

    def _voters(self, X: Table) -> Voters:
        return self._neighbors_vote(self._embedded(X))

    def _nearest(self, X: Table, k: int | None) -> tuple[Array, Array]:
        most = len(self._rows) - (X is None)
        k = k or min(self._n_voters, max(most, 1))
        why = f"n_samples={len(self._rows)}" + ", less the query" * (X is None)
        check_integer("n_neighbors", k, 1, most, why)
        if X is not None:
            return self._search(self._embedded(X), k)
        # A row of weight 0 is not in the index, so it finds nothing.
        distances, rows = padding(len(self._weights), k)
        distances[self._rows], rows[self._rows] = self._search(None, k)
        return distances, rows

    def _cells_of(self, rows: Array, backend: Any) -> dict[str, Any]:
        return self._table.take(rows, backend)
