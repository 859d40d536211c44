"""NCA's and LMNN's losses over rows on workers.

Each block's rows are the anchors of one task, which runs the single machine's loss on the whole
embedding. The driver sends the map, and gets back a value and the map's gradient.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np

from nearwise._engine import Engine
from nearwise._fitting.data import DenseData
from nearwise._fitting.margin_loss import MarginLoss, MarginTerms, RelaxableLoss
from nearwise._fitting.objectives import Scoring, SoftmaxLoss
from nearwise._typing import Array, Rows
from nearwise.dask._shards import Kernels, Lazy, Shards, merged_in_tree, stack_blocks, task

#: A value, and its gradient.
Term = tuple[float, Array]


def _project(block: Array, A: Array, kernels: Kernels) -> Array:
    with kernels.running() as engine:
        return DenseData(block, engine).project(A)


def _rows_of(term: Term, rows: slice) -> Term:
    # The value travels with the first block.
    return term[0] * (rows.start == 0), term[1][rows].copy()


def _backproject(block: Array, term: Term, kernels: Kernels) -> Term:
    with kernels.running() as engine:
        return term[0], DenseData(block, engine).backproject(term[1])


def _add(first: Term, second: Term) -> Term:
    return first[0] + second[0], first[1] + second[1]


class ShardedData:
    def __init__(self, points: Shards) -> None:
        self.points = points

    def project(self, A: Array) -> Shards:
        return self.points.map(_project, len(A), A=A, kernels=self.points.kernels)

    def total(self, terms: list[Lazy]) -> Term:
        """Sum values with their gradients in the embedding, and take those back to the map."""
        points, whole = self.points, merged_in_tree(_add, terms)
        parts = [
            task(
                _backproject,
                block,
                task(_rows_of, whole, rows=rows),
                kernels=points.kernels,
                on=points.seat(at),
            )
            for at, (block, rows) in enumerate(zip(points.blocks, points.ranges, strict=True))
        ]
        found: Term = merged_in_tree(_add, parts).compute()
        return found


class _Embedded:
    """Data whose parameters are the embedding itself."""

    def __init__(self, dtype: np.dtype[np.floating], engine: Engine) -> None:
        self.dtype, self.engine = dtype, engine

    def project(self, A: Array) -> Array:
        return A

    def backproject(self, gradient: Array) -> Array:
        return gradient


def _share(anchors: Rows | None, rows: slice) -> Rows:
    if anchors is None:
        return np.arange(rows.start, rows.stop, dtype=np.int32)
    return anchors[np.flatnonzero((rows.start <= anchors) & (anchors < rows.stop))]


def _keep(value: Any) -> Any:
    return value


def _evaluate(make: Any, listed: tuple[Any, ...], *blocks: Array, kernels: Kernels) -> Term:
    with kernels.running() as engine:
        found: Term = make(_Embedded(blocks[0].dtype, engine))(stack_blocks(*blocks), *listed)
    return found


def _list_pairs(make: Any, *blocks: Array, kernels: Kernels) -> Any:
    with kernels.running() as engine:
        return make(_Embedded(blocks[0].dtype, engine)).working_set(stack_blocks(*blocks))


def _join_pairs(make: Any, first: Any, second: Any, kernels: Kernels) -> Any:
    with kernels.running() as engine:
        return make(_Embedded(np.dtype(np.float32), engine)).union(first, second)


class _SharedOut:
    """A loss as a sum of shares. What each share needs besides the embedding is sent once."""

    def __init__(
        self, data: ShardedData, scoring: Scoring, share: Callable[[slice], Callable[..., Any]]
    ) -> None:
        self._data, self._scoring = data, scoring
        points = data.points
        makers = (
            task(_keep, value=share(r), on=points.seat(at)) for at, r in enumerate(points.ranges)
        )
        self._makers = dask.persist(*makers)

    def _each(self, function: Callable[..., Any], inputs: Callable[[int], Any]) -> list[Lazy]:
        points = self._data.points
        return [
            task(function, make, *inputs(at), kernels=points.kernels, on=points.seat(at))
            for at, make in enumerate(self._makers)
        ]

    def __call__(self, A: Array, working_set: Any = None) -> Term:
        Z = self._data.project(A).blocks
        terms = self._each(_evaluate, lambda at: [[working_set[at]] if working_set else [], *Z])
        return self._scoring(A, *self._data.total(terms))


class ShardedSoftmaxLoss(_SharedOut):
    def __init__(
        self,
        data: ShardedData,
        labels: Rows,
        loss: str,
        scoring: Scoring,
        anchors: Rows | None = None,
        tol: float = 0,
    ) -> None:
        whole = partial(SoftmaxLoss, labels=labels, loss=loss, scoring=Scoring(), tol=tol)
        super().__init__(data, scoring, lambda rows: partial(whole, anchors=_share(anchors, rows)))


class ShardedMarginLoss(_SharedOut, RelaxableLoss):
    """Each share keeps its working set on its worker, or sweeps if it has too many impostors."""

    def __init__(self, data: ShardedData, terms: MarginTerms, scoring: Scoring) -> None:
        def share(rows: slice) -> Callable[..., MarginLoss]:
            own = replace(terms, targets=terms.targets[rows], anchors=_share(terms.anchors, rows))
            return partial(_margin_share, terms=own, rows=rows)

        super().__init__(data, scoring, share)

    def working_set(self, A: Array) -> Any:
        Z = self._data.project(A).blocks
        return dask.persist(*self._each(_list_pairs, lambda at: Z))

    def union(self, first: Any, second: Any) -> Any:
        return dask.persist(*self._each(_join_pairs, lambda at: (first[at], second[at])))


def _margin_share(data: _Embedded, terms: MarginTerms, rows: slice) -> MarginLoss:
    targets = np.full((len(terms.labels), terms.targets.shape[1]), -1)
    targets[rows] = terms.targets
    return MarginLoss(data, replace(terms, targets=targets), Scoring())
