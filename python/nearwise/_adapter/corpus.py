"""The rows that an adapter trains on: distinct, of unit length, and with hard negatives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nearwise._adapter.relevance import Relevance, incidence
from nearwise._base.arrays import row_blocks
from nearwise._base.memory import check_memory
from nearwise._base.warnings import warn
from nearwise._data.duplicates import row_groups
from nearwise._engine import Engine
from nearwise._index.cosine import unit_rows
from nearwise._index.neighbors import nearest
from nearwise._linalg.algebra import descending_eigh, matmul
from nearwise._linalg.points import sample_rows
from nearwise._typing import Array, Points

#: Above this many, the queries are subsampled, since a fit takes too few steps to gain from more.
_MAX_QUERIES = 2**17
#: Items that are in no pair are subsampled to so many for each query, within these bounds.
_UNPAIRED_PER_QUERY, _MIN_UNPAIRED, _MAX_UNPAIRED = 10, 10_000, 50_000
#: The map mixes this many axes, unless it needs more, so a step's cost is linear in the width.
_MAX_AXES = 512
#: The axes, means and variances are estimated on at most this many queries, and as many items.
_MAX_SAMPLE_ROWS = 8192
#: A fit warns if the unit rows' total variance is under this. Embeddings have a hundred times more.
_MIN_VARIANCE = 1e-3
#: A query's hard negatives are at most so many, from among so many of its nearest items.
_MAX_HARD_NEGATIVES, _MINING_DEPTH = 8, 16
#: With this many queries, whose items are a standard deviation off centre, half the change is kept.
_HALF_CHANGE_QUERIES = 100
#: From this share of the items up, the unclicked ones are fully protected.
_MANY_UNCLICKED = 0.1
_FEWER_FEATURES = "Reduce the features by TruncatedSVD first."


class NothingToLearn(ValueError):
    """Cosine ranks every relevant item first, since it is the query itself."""


def principal_axes(sample: Array, count: int, random: np.random.Generator) -> Array:
    """Orthonormal rows, by descending mean square. There are `count`, whatever the sample's rank.

    Fewer than all are found by subspace iteration (Halko, Martinsson and Tropp, 2011).
    """
    X = sample.astype(np.float64)
    if count == X.shape[1]:
        return descending_eigh(matmul(X.T, X))[1]
    basis = random.normal(size=(X.shape[1], count))
    for _ in range(2):
        basis = np.linalg.qr(matmul(X.T, matmul(X, basis)))[0]
    Z = matmul(X, basis)
    return np.asarray(matmul(descending_eigh(matmul(Z.T, Z))[1], basis.T))


@dataclass(frozen=True)
class PrincipalBasis:
    """A row's coordinates along the axes, followed by its residual if `keeps_residual`."""

    axes: Array
    keeps_residual: bool

    def coordinates(self, X: Array) -> Array:
        """In float32. X is overwritten if they fit in it."""
        count, n_features = self.axes.shape
        width = count + self.keeps_residual * n_features
        result = X if width == n_features else np.empty((len(X), width), np.float32)
        for rows in row_blocks(*X.shape):
            block = X[rows].astype(np.float64)
            result[rows, :count] = along = matmul(block, self.axes.T)
            if self.keeps_residual:
                result[rows, count:] = block - matmul(along, self.axes)
        return result

    def in_features(self, matrix: Array, residual_scale: float) -> Array:
        """The square map that applies `matrix` along the axes, and scales the residual."""
        along = matrix.astype(np.float64) - residual_scale * np.eye(len(matrix))
        L: Array = matmul(self.axes.T, matmul(along, self.axes))
        L[np.diag_indices_from(L)] += residual_scale
        return L


@dataclass(frozen=True)
class Corpus:
    #: In `basis`, as float32.
    queries: Array
    items: Array
    relevance: Relevance
    #: For each query, the item that is the query itself and so is not ranked for it, or −1.
    own_items: Array
    n_relevant: Array
    basis: PrincipalBasis
    #: How many rows the basis's axes come from, and each feature's deviation in those.
    n_sampled: int
    std: Array
    #: For each of the user's queries, its number here, or −1.
    query_numbers: Array

    @property
    def answerable(self) -> Array:
        """The queries that there is something to learn from."""
        return np.flatnonzero(self.n_relevant > 0)

    @property
    def n_candidates(self) -> Array:
        """How many items are ranked for each query."""
        return np.asarray(len(self.items) - (self.own_items >= 0))

    @cached_property
    def _paired_items(self) -> Array:
        return np.flatnonzero(self.relevance.count_clicks(np.arange(len(self.queries))))

    @property
    def concern_for_unclicked(self) -> float:
        """From 0 where every item is relevant to some query, to 1 where many are not."""
        return min((1 - len(self._paired_items) / len(self.items)) / _MANY_UNCLICKED, 1)

    @cached_property
    def max_fraction(self) -> float:
        """The most of a learned map's change from the identity that is kept.

        It falls as the relevant items' mean departs from that of all the items. A map fitted under
        that shift harms the other items, and held-out queries share the shift, so cannot show it.
        """
        paired = self._paired_items
        chosen = self.items[paired[sample_rows(len(paired), _MAX_SAMPLE_ROWS)]]
        everything = _sample([self.items])
        shift = np.sum((chosen.mean(axis=0) - everything.mean(axis=0)) ** 2)
        # Items drawn at random would be off centre by 1 / their number.
        excess = max(shift / (everything.var(axis=0).sum() or 1) - 1 / len(chosen), 0)
        return float(1 / (1 + _HALF_CHANGE_QUERIES * min(excess, 1) / len(self.answerable)))

    def hard_negatives(self, width: int | None, engine: Engine) -> Any:
        """A CSR array of queries × items, by the cosine of the first `width` coordinates."""
        queries, items = (
            X if width is None else unit_rows(X[:, :width], None, np.float32)
            for X in (self.queries, self.items)
        )
        found = nearest(items, queries, _MINING_DEPTH, engine)[1]
        everyone = np.arange(len(found))
        is_hard = ~self.relevance.is_relevant(everyone, found) & (found != self.own_items[:, None])
        is_hard &= is_hard.cumsum(axis=1) <= _MAX_HARD_NEGATIVES
        return incidence(is_hard.nonzero()[0], found[is_hard], (len(queries), len(items)))


def _chosen_rows(relevance: Relevance, random: np.random.Generator) -> tuple[Array, Array]:
    def sample(rows: Array, size: int) -> Array:
        return rows if len(rows) <= size else np.sort(random.choice(rows, size, replace=False))

    queries = sample(np.flatnonzero(np.diff(relevance.query_keys.indptr)), _MAX_QUERIES)
    if relevance.from_labels:
        return queries, queries
    is_kept = np.zeros(relevance.item_keys.shape[0], bool)
    for pairs in relevance.query_keys, relevance.negatives:
        is_kept[pairs[queries].indices] = True
    n_unpaired = min(max(_UNPAIRED_PER_QUERY * len(queries), _MIN_UNPAIRED), _MAX_UNPAIRED)
    is_kept[sample(np.flatnonzero(~is_kept), n_unpaired)] = True
    return queries, np.flatnonzero(is_kept)


def _unit_rows(*parts: tuple[Points, Array]) -> Array:
    """Some rows of each table, one after another, at unit length and in float32."""
    shape = sum(len(rows) for _, rows in parts), parts[0][0].shape[1]
    check_memory("The rows to train on", shape, 8, _FEWER_FEATURES)
    U, start = np.empty(shape, np.float32), 0
    for X, rows in parts:
        for block in row_blocks(len(rows), shape[1]):
            U[start : start + len(rows)][block] = unit_rows(X[rows[block]], None, np.float32)
        start += len(rows)
    return U


def _distinct(U: Array, ids: Array) -> tuple[Array, Array]:
    """Each row's number among the distinct ones, or −1 for zeros, and the first row of each."""
    rows = np.flatnonzero(U.any(axis=1))
    _, firsts, inverse = np.unique(ids[rows], return_index=True, return_inverse=True)
    numbers = np.full(len(U), -1)
    numbers[rows] = np.argsort(np.argsort(firsts))[inverse]
    return numbers, rows[np.sort(firsts)]


def _keep_rows(U: Array, rows: Array) -> Array:
    """U[rows] for ascending rows, in U's own memory."""
    for block in row_blocks(len(rows), U.shape[1]):
        U[: len(rows)][block] = U[rows[block]]
    return U[: len(rows)]


def _sample(sides: list[Array]) -> Array:
    return np.vstack([U[sample_rows(len(U), _MAX_SAMPLE_ROWS)] for U in sides])


def _check_spread(std: Array) -> None:
    """`std` is each feature's, in rows of unit length."""
    way_out = "Centre and standardise the columns, or use NCA, which also heeds a row's length."
    if not std.any():
        raise ValueError(f"Every row is the same point once it is scaled to unit length. {way_out}")
    if std @ std < _MIN_VARIANCE:
        warn(
            f"The rows all point nearly the same way: their cosines are within about "
            f"{std @ std:.1g} of 1, which leaves the adapter little to work with. {way_out}"
        )


def gather_corpus(
    queries: Points,
    items: Points,
    relevance: Relevance,
    n_components: int | None,
    random: np.random.Generator,
) -> Corpus:
    """`n_components` is None unless it is less than the features."""
    query_rows, item_rows = _chosen_rows(relevance, random)
    relevance = relevance.subset(query_rows, item_rows)
    n_features = queries.shape[1]
    n_axes = min(n_features, max(_MAX_AXES, (n_components or 0) + _MAX_AXES // 8))
    n_sampled = min(
        len(query_rows) + len(item_rows) * (not relevance.from_labels), 2 * _MAX_SAMPLE_ROWS
    )
    # `principal_axes` holds the sample in two precisions, and several copies of the axes.
    check_memory("The principal axes", (n_axes + n_sampled // 2, n_features), 40, _FEWER_FEATURES)
    parts = [(queries, query_rows), *([] if relevance.from_labels else [(items, item_rows)])]
    U, cuts = _unit_rows(*parts), [len(query_rows)][: len(parts) - 1]
    # From classes there is one side, since the queries are the items.
    sides, ids = np.split(U, cuts), np.split(row_groups(U), cuts)
    del U
    _check_spread(std := _sample(sides).std(axis=0, dtype=float))
    numbers, firsts = zip(*map(_distinct, sides, ids), strict=True)
    relevance = relevance.merged(numbers[0], numbers[-1])
    sides = list(map(_keep_rows, sides, firsts))
    item_with_id = dict(zip(ids[-1][firsts[-1]].tolist(), range(len(sides[-1])), strict=True))
    own_items = np.array(
        [item_with_id.get(each, -1) for each in ids[0][firsts[0]].tolist()], np.int64
    )
    if relevance.query_keys.nnz == 0:
        raise ValueError("Every relevant pair has a row of zeros, which has no direction.")
    is_own = relevance.is_relevant(np.arange(len(own_items)), own_items[:, None])[:, 0]
    if not relevance.from_labels and np.array_equal(relevance.n_relevant, is_own):
        raise NothingToLearn(
            "Every relevant pair is one point twice, once its rows are scaled to unit length, so "
            "there is nothing to learn."
        )
    # A row is in its own class, but an exact match that a pair names is one to keep finding.
    n_relevant = relevance.n_relevant - is_own if relevance.from_labels else relevance.n_relevant
    own_items = own_items if relevance.from_labels else np.where(is_own, -1, own_items)

    # What a reduction drops is lost, so it must suit all the items, not just the queries seen.
    by_items = n_components is not None and len(sides[-1]) >= 2 * min(n_features, _MAX_AXES)
    shown = sides[-1:] if by_items else sides
    if n_components is None and not relevance.from_labels:
        # One query an item. Axes that leaned to the much clicked items would favour those even when
        # they are held out, and hide a loss on the others.
        first_items = relevance.query_keys.indices[relevance.query_keys.indptr[:-1][n_relevant > 0]]
        rows = np.flatnonzero(n_relevant)[np.sort(np.unique(first_items, return_index=True)[1])]
        shown = [sides[0][rows[sample_rows(len(rows), _MAX_SAMPLE_ROWS)]], sides[1]]
    sample = _sample(shown)
    keeps_residual = n_components is None and n_axes < n_features
    basis = PrincipalBasis(principal_axes(sample, n_axes, random), keeps_residual)
    sides = list(map(basis.coordinates, sides))
    query_numbers = np.full(queries.shape[0], -1)
    query_numbers[query_rows] = numbers[0]
    return Corpus(
        sides[0],
        sides[-1],
        relevance,
        own_items,
        n_relevant,
        basis,
        len(sample),
        std,
        query_numbers,
    )
