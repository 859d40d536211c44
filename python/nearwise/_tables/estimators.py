"""Classification and regression of a table as it comes: an encoder, a learner and a vote."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import ClassifierMixin, RegressorMixin

from nearwise._base.arrays import row_blocks
from nearwise._base.estimator import Estimator, all_or_nothing
from nearwise._base.labels import (
    check_amounts,
    check_row_weights,
    encode_labels,
    with_class_weights,
)
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer
from nearwise._base.state import Field, is_numbering, saved
from nearwise._data.pools import Pools
from nearwise._data.supervision import standardised, winsorized
from nearwise._engine import Engine, running
from nearwise._index.index import Index
from nearwise._index.neighbors import nearest
from nearwise._linalg.points import evenly_spaced
from nearwise._neighbors.explain import Explains, Voters
from nearwise._neighbors.wrapper import CLASSES
from nearwise._network.fit import N_FOLDS, Examples, equal_row_groups
from nearwise._network.nonlinear_nca import NonlinearNCA
from nearwise._optim.stopping import Callback
from nearwise._tables.encoder import TableEncoder
from nearwise._tables.table import StoredTable
from nearwise._typing import Array, Indices, Seed, Table

#: Rows that are this near are copies, whose embeddings differ only by rounding.
_SAME = 1e-3
_TEMPERATURES = 2 ** np.arange(-6, 3.1, 0.5)
_COPY_FACTORS = 4.0 ** np.arange(7)
_RESERVES = np.geomspace(1e-4, 0.1, 7)
#: So many rows in all are plenty for choosing three constants.
_HELD_OUT_ROWS = 2400
#: The joined maps err less than one does, so their vote takes a lower temperature.
_SHARPENING = 0.8
_LEARNER_PARAMETERS = (
    "n_maps",
    "max_iter",
    "callback",
    "verbose",
    "random_state",
    "n_jobs",
    "backend",
)


class HeldOut(NamedTuple):
    """For each held-out row: its voters' distances, weights and outcomes, and its own weight.

    An outcome is the share of a voter's weight that has the row's class, or else its mean target
    less the row's. A voter at an infinite distance has no say.
    """

    distances: Array
    weights: Array
    outcomes: Array
    own_weights: Array


@saved(
    "CalibratedVote",
    temperature=Field(float, holds=lambda self: self.temperature >= 1e-30),
    copy_factor=Field(float, holds=lambda self: 0 < self.copy_factor <= 1e30),
    reserve=Field(float, holds=lambda self: 0 <= self.reserve < 1),
)
@dataclass
class CalibratedVote:
    #: A voter weighs exp(−distance / temperature).
    temperature: float
    #: A copy of the query weighs this much more. Training never shows a row its copies.
    copy_factor: float = 1.0
    #: The share that is split evenly among the classes, so that none has a probability of 0.
    reserve: float = 0.0

    def shares(self, distances: Array, weights: Array) -> Array:
        """Each query's voters' shares of the vote, in the precision of `distances`."""
        logits = (distances.min(axis=1, keepdims=True) - distances) / self.temperature
        shares = np.exp(np.maximum(logits, -60, out=logits), out=logits) * weights
        if self.copy_factor != 1:
            shares[distances < _SAME] *= self.copy_factor
        return np.asarray(np.divide(shares, shares.sum(axis=1, keepdims=True), out=shares))


def sharp_vote(distances: Array, n_classes: int) -> CalibratedVote:
    """For rows too few to choose by. `distances` are from each distinct row to its nearest."""
    gaps = distances[distances >= _SAME]
    temperature = float(np.median(gaps)) / 6 if len(gaps) > 0 else 1.0
    return CalibratedVote(temperature, 1.0, 0.02 if n_classes else 0.0)


def _loss(vote: CalibratedVote, voters: HeldOut, n_classes: int) -> float:
    """The log loss, or with no classes the squared error."""
    means = np.einsum("ij,ij->i", vote.shares(voters.distances, voters.weights), voters.outcomes)
    if n_classes:
        losses = -np.log((1 - vote.reserve) * means + vote.reserve / n_classes)
    else:
        losses = means**2
    return float(np.average(losses, weights=voters.own_weights))


def _best(
    vote: CalibratedVote, name: str, values: Array, voters: HeldOut, n_classes: int
) -> CalibratedVote:
    """Walk along `values` from the vote's own, for as long as the loss falls."""
    at = int(np.abs(np.log(values / getattr(vote, name))).argmin())
    least = _loss(vote, voters, n_classes)
    for step in (-1, 1):
        while 0 <= at + step < len(values):
            other = replace(vote, **{name: float(values[at + step])})
            if not (loss := _loss(other, voters, n_classes)) < least:
                break
            vote, least, at = other, loss, at + step
    return vote


def calibrate(voters: HeldOut, n_classes: int) -> CalibratedVote:
    """The temperature comes first, and without copies, since a new row may have none."""
    vote = CalibratedVote(1.0, 1.0, float(_RESERVES[3]) if n_classes else 0.0)
    is_copy = voters.distances < _SAME
    distances = np.where(is_copy, np.float32(np.inf), voters.distances)
    if (has_others := np.isfinite(distances).any(axis=1)).any():
        others = HeldOut(*(part[has_others] for part in voters._replace(distances=distances)))
        vote = _best(vote, "temperature", _TEMPERATURES, others, n_classes)
    if (has_copies := is_copy.any(axis=1)).any():
        copied = HeldOut(*(part[has_copies] for part in voters))
        vote = _best(vote, "copy_factor", _COPY_FACTORS, copied, n_classes)
    return _best(vote, "reserve", _RESERVES, voters, n_classes) if n_classes else vote


def choose_vote(
    Z: Array, n_maps: int, folds: Array | None, examples: Examples, k: int, engine: Engine
) -> CalibratedVote:
    """For `k` voters. Z is the joined embedding of `examples.distinct`."""
    n_classes = 0 if examples.labels is None else len(np.unique(examples.labels))
    if folds is None:
        squares = nearest(Z, Z[evenly_spaced(len(Z))], 2, engine)[0]
        return sharp_vote(np.sqrt(squares[:, -1]), n_classes)

    targets = examples.targets if n_classes else standardised(winsorized(examples.targets))
    pools, parts = Pools.of_groups(examples.groups, targets, examples.weights.clip(1e-10)), []
    for at, outputs in enumerate(np.split(Z, n_maps, axis=1)[:N_FOLDS]):
        held = np.flatnonzero(folds == at)
        held = held[evenly_spaced(len(held), _HELD_OUT_ROWS // min(n_maps, N_FOLDS))]
        points, own = outputs * np.float32(n_maps**0.5), examples.groups[held]
        squares, found = nearest(points, points[own], k + 1, engine)
        parts.append(_held_out(pools, held, squares, found, found == own[:, None], n_classes))
    vote = calibrate(HeldOut(*map(np.concatenate, zip(*parts, strict=True))), n_classes)
    return replace(vote, temperature=vote.temperature * (_SHARPENING if n_maps > 1 else 1))


def _held_out(
    pools: Pools, rows: Array, squares: Array, found: Array, is_own: Array, n_classes: int
) -> HeldOut:
    """Each of the rows is taken out of its own pool, and its copies are left to vote."""
    targets, totals = pools.targets[rows, None], pools.totals[found]
    own = is_own * pools.weights[rows, None]
    if n_classes:
        sums = pools.class_shares[found, targets.astype(np.intp)].toarray() * totals - own
    else:
        sums = (pools.means[found] - targets) * totals
    # What is left of a pool of one, or beside a far heavier row, is rounding.
    votes = totals - own > 1e-9 * totals
    weights = np.where(votes, totals - own, totals)
    outcomes = (sums / weights).clip(0 if n_classes else -np.inf)
    parts = np.where(votes, np.sqrt(squares), np.inf), weights, outcomes, pools.weights[rows]
    return HeldOut(*(part.astype(np.float32) for part in parts))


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
