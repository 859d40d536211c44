"""The rows of a table in blocks. A fit that reaches X only through `Rows` runs on a cluster too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.sparse import issparse

from nearwise._base.blocks import LazyPoints
from nearwise._base.labels import factorize
from nearwise._base.memory import check_memory
from nearwise._data.supervision import Groups, Labels
from nearwise._engine import Engine
from nearwise._index.neighbors import find_targets
from nearwise._linalg.coordinates import DenseCoordinates
from nearwise._typing import Array, Indices, Points

_Total = TypeVar("_Total")


class Block(NamedTuple):
    X: Points
    #: The number of its first row.
    start: int
    engine: Engine


class Rows(Protocol):
    """`LocalRows` is the form for one machine, and `nearwise.dask` has the other."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def engine(self) -> Engine: ...

    def __getitem__(self, rows: Any) -> "Rows":
        """All the rows for `slice(None)`, or those with the given ascending numbers."""

    def sampled(self, rows: Array) -> "Rows":
        """The same, for a fit that will read those rows several times, and no others."""

    def take(self, rows: Any) -> Points:
        """Bring some rows into this process, in any order."""

    def map(self, function: Callable[[Block], Array], n_columns: int) -> "Rows":
        """Replace each block by a function of it."""

    def edited(self, edit: Callable[[Points], Points]) -> "Rows":
        """The same for a function that keeps the shape. On a cluster its results are not held."""

    def sum(self, function: Callable[..., _Total], *per_row: Any, by: Any = None) -> _Total:
        """Add up `function(block, *its part of each per_row)`. Lists concatenate.

        Tuples add element by element. With class codes as `by`, the rows are first regrouped so
        that no class spans two blocks.
        """

    def loss(self, kind: Callable[..., Any], anchors: Indices | None, *terms: Any) -> Any:
        """Build the loss `kind(coordinates, anchors, *terms)`, on these rows."""

    def check_memory(self, n_components: int, bytes_each: int) -> None:
        """Refuse an embedding of all the rows that could not be held."""


@dataclass(frozen=True)
class LocalRows:
    """One block, in memory. If it is `LazyPoints`, each pass makes its own copy."""

    X: Points
    engine: Engine

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0], self.X.shape[1]

    def __getitem__(self, rows: Any) -> "LocalRows":
        return LocalRows(self.take(rows), self.engine)

    def sampled(self, rows: Array) -> "LocalRows":
        if issparse(X := self.X):
            return self[rows]
        lazy = LazyPoints(lambda some: X[rows[some]], (len(rows), X.shape[1]), X.dtype)
        return LocalRows(lazy, self.engine)

    def take(self, rows: Any) -> Points:
        # SciPy would copy a sparse table, even for a slice of it all.
        return self._block.X if isinstance(rows, slice) else self.X[rows]

    @property
    def _block(self) -> Block:
        X = np.asarray(self.X) if isinstance(self.X, LazyPoints) else self.X
        return Block(X, 0, self.engine)

    def map(self, function: Callable[[Block], Array], n_columns: int) -> "LocalRows":
        return LocalRows(function(self._block), self.engine)

    def edited(self, edit: Callable[[Points], Points]) -> "LocalRows":
        return LocalRows(edit(self._block.X), self.engine)

    def sum(self, function: Callable[..., _Total], *per_row: Any, by: Any = None) -> _Total:
        return function(self._block, *per_row)

    def loss(self, kind: Callable[..., Any], anchors: Indices | None, *terms: Any) -> Any:
        return kind(DenseCoordinates(self.X, self.engine), anchors, *terms)

    def check_memory(self, n_components: int, bytes_each: int) -> None:
        check_memory("The embedding", (self.shape[0], n_components), bytes_each, "Set batch_size.")


def gathered(groups: Groups) -> Groups:
    """The same groups, with their codes in this process."""
    if isinstance(groups.codes, np.ndarray):
        return groups
    n_spanning = len(groups.spanning)

    def renumbered(block: Block) -> list[Array]:
        # Each block numbers the groups that it alone has from `n_spanning` on.
        return [
            np.where(n_spanning > block.X, block.X, block.X.astype(np.int64) + 2**32 * block.start)
        ]

    codes = np.concatenate(groups.codes.sum(renumbered))
    return Groups(np.where(codes < 0, -1, factorize(codes)[1]).astype(np.int32))


def project(rows: Rows, A: Array) -> Rows:
    return rows.map(lambda block: DenseCoordinates(block.X, block.engine).project(A), len(A))


def target_neighbors(rows: Rows, labels: Labels, k: int) -> Array:
    """Each row's k nearest of its class, with −1 where there are too few."""

    def search(block: Block, numbers: Array, codes: Indices) -> list[Any]:
        found = find_targets(block.X, factorize(codes)[1], k, block.engine)
        return [(numbers, np.where(found >= 0, numbers[found], -1))]

    numbers, targets = np.arange(len(labels)), np.empty((len(labels), k), np.int64)
    for some, found in rows.sum(search, numbers, labels.codes, by=labels.codes):
        targets[some] = found
    return targets
