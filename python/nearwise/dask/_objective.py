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
    """Coordinates whose parameters are the embedding itself, as a list of blocks."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def project(self, theta: Any) -> Array:
        return np.concatenate(theta)

    def backproject(self, gradient: Array) -> Array:
        return gradient


# Each task builds its loss anew: that is cheap, and its buffers could not move between workers.
def _evaluate(build: Any, blocks: list[Array], *working_set: Any, engine: Engine) -> Any:
    return build(_Embedding(engine))(blocks, *working_set)


def _working_set(build: Any, blocks: list[Array], draw: int, engine: Engine) -> Any:
    return build(_Embedding(engine)).working_set(blocks, None, draw)


def _union(build: Any, first: Any, second: Any, engine: Engine) -> Any:
    return build(_Embedding(engine)).union(first, second)


def _builder(kind: Any, anchors: Indices, terms: tuple[Any, ...]) -> Callable[[_Embedding], Any]:
    return lambda coordinates: kind(coordinates, anchors, *terms)


def _project(block: Array, theta: Array, engine: Engine) -> Array:
    return DenseCoordinates(block, engine).project(theta)


def _rows_of(term: Term, rows: slice) -> Term:
    # The value travels with the first block.
    return term[0] * (rows.start == 0), term[1][rows].copy()


def _backproject(block: Array, term: Term, engine: Engine) -> Term:
    return term[0], DenseCoordinates(block, engine).backproject(term[1])


class DistributedLoss:
    """A loss's labels, targets and working sets stay on the workers from one call to the next.

    A working set here is one for each block. A block whose own is None sums over all its pairs.
    """

    def __init__(self, rows: "DaskRows", kind: Any, anchors: Indices | None, *terms: Any) -> None:
        self._rows = rows
        every = np.arange(rows.shape[0], dtype=np.int32) if anchors is None else anchors
        parts = np.split(every, np.searchsorted(every, rows.bounds[1:-1]))
        placed = zip(parts, rows.slots, strict=False)
        tasks = (task(_builder, kind=kind, anchors=own, terms=terms, on=at) for own, at in placed)
        self._builders = dask.persist(*tasks)

    def _each(self, function: Callable[..., Any], *columns: Any, **fixed: Any) -> list[Lazy]:
        """A task on each block's slot, which takes that block's entry of each column."""
        placed, engine = zip(self._rows.slots, *columns, strict=False), self._rows.engine
        return [task(function, *row, on=slot, engine=engine, **fixed) for slot, *row in placed]

    def _embedding(self, theta: Array) -> list[list[Lazy]]:
        """A column that gives every task all the blocks of the embedding."""
        return [self._each(_project, self._rows.blocks, theta=theta)] * len(self._builders)

    def __call__(self, theta: Array, working_set: Any = None) -> Term:
        columns = [self._embedding(theta), *([working_set] if working_set else [])]
        total = tree_sum(self._each(_evaluate, self._builders, *columns))
        terms = [task(_rows_of, total, rows=rows) for rows in self._rows.ranges]
        found: Term = tree_sum(self._each(_backproject, self._rows.blocks, terms)).compute()
        return found

    def working_set(self, theta: Array, previous: Any = None, draw: int = 0) -> Any:
        """The sizes stay on the workers, so no round is found to have overshot."""
        embedding = self._embedding(theta)
        return dask.persist(*self._each(_working_set, self._builders, embedding, draw=draw))

    def union(self, first: Any, second: Any) -> Any:
        return dask.persist(*self._each(_union, self._builders, first, second))
