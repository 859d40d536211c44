"""Any loss over pairs, for rows that are on workers.

Each block's rows are the anchors of one task, which runs the single machine's loss on the whole
embedding. The driver sends the map, and gets back a value and the map's gradient.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import dask
import numpy as np

from nearwise._engine import Engine
from nearwise._linalg.coordinates import DenseCoordinates
from nearwise._typing import Array, Indices
from nearwise.dask._tasks import Lazy, task, tree_sum

if TYPE_CHECKING:
    from nearwise.dask._rows import DaskRows

#: A value, and its gradient.
Term = tuple[float, Array]


class _Embedding:
    """Coordinates whose parameters are the embedding itself, in blocks."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def project(self, A: Any) -> Array:
        return np.concatenate(A)

    def backproject(self, gradient: Array) -> Array:
        return gradient


def _call(recipe: dict[str, Any], *inputs: Any, method: str, engine: Engine) -> Any:
    return getattr(recipe["kind"](_Embedding(engine), *recipe["arguments"]), method)(*inputs)


def _project(block: Array, A: Array, engine: Engine) -> Array:
    return DenseCoordinates(block, engine).project(A)


def _rows_of(term: Term, rows: slice) -> Term:
    # The value travels with the first block.
    return term[0] * (rows.start == 0), term[1][rows].copy()


def _backproject(block: Array, term: Term, engine: Engine) -> Term:
    return term[0], DenseCoordinates(block, engine).backproject(term[1])


class DistributedLoss:
    """What each block's task needs besides the embedding is sent once, and stays on its worker.

    So does its working set, for a loss that has them.
    """

    def __init__(self, rows: "DaskRows", kind: Any, anchors: Indices | None, *terms: Any) -> None:
        self._rows = rows
        every = np.arange(rows.shape[0], dtype=np.int32) if anchors is None else anchors
        parts = np.split(every, np.searchsorted(every, rows.bounds[1:-1]))
        placed = zip(parts, rows.slots, strict=False)
        recipes = (task(dict, kind=kind, arguments=(own, *terms), on=slot) for own, slot in placed)
        self._recipes = dask.persist(*recipes)

    def _each(self, function: Callable[..., Any], *columns: Any, **fixed: Any) -> list[Lazy]:
        """A task on each block's slot, which takes that block's entry of each column."""
        placed, engine = zip(self._rows.slots, *columns, strict=False), self._rows.engine
        return [task(function, *row, on=slot, engine=engine, **fixed) for slot, *row in placed]

    def _embedding(self, A: Array) -> list[list[Lazy]]:
        """A column that gives every task all the blocks of the embedding."""
        return [self._each(_project, self._rows.blocks, A=A)] * len(self._recipes)

    def __call__(self, A: Array, working_set: Any = None) -> Term:
        columns = [self._embedding(A), *([working_set] if working_set else [])]
        total = tree_sum(self._each(_call, self._recipes, *columns, method="__call__"))
        terms = [task(_rows_of, total, rows=rows) for rows in self._rows.ranges]
        found: Term = tree_sum(self._each(_backproject, self._rows.blocks, terms)).compute()
        return found

    def working_set(self, A: Array, previous: Any = None) -> Any:
        """The sizes stay on the workers, so no round is found to have overshot."""
        found = self._each(_call, self._recipes, self._embedding(A), method="working_set")
        return dask.persist(*found)

    def union(self, first: Any, second: Any) -> Any:
        return dask.persist(*self._each(_call, self._recipes, first, second, method="union"))
