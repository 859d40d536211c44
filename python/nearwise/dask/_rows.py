"""`Rows` whose blocks live on workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from scipy.sparse import issparse

from nearwise._base.arrays import check_row_count
from nearwise._data.rows import Block
from nearwise._engine import Engine
from nearwise._typing import Array, Indices
from nearwise.dask._objective import DistributedLoss
from nearwise.dask._tasks import Lazy, current_client, task, tree_sum


def _take(block: Array, rows: Any) -> Array:
    # A view would keep the whole block in memory.
    return np.array(block[rows])


def _stack(*blocks: Array) -> Array:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _on_block(X: Array, *lazy: Any, call: Any, parts: list[Any], start: int, engine: Engine) -> Any:
    return call(Block(X, start, engine), *lazy, *parts)


@dataclass(frozen=True)
class DaskRows:
    """Block i holds the rows from bounds[i] to bounds[i + 1], and is never empty."""

    blocks: list[Lazy]
    bounds: Array
    n_columns: int
    engine: Engine
    #: A worker's address for each task that can run at once, or None without a cluster. They are
    #: fixed for a fit, so that a lost worker changes no sum's order.
    slots: Sequence[str | None] = ()
    #: Whether block i is kept on slot i.
    is_placed: bool = False

    @classmethod
    def of(cls, array: Any, engine: Engine) -> "DaskRows":
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        array = array.rechunk({1: -1}) if array.ndim == 2 else array
        sizes = np.array(array.chunks[0], np.int64)
        blocks = [b for b, size in zip(array.to_delayed().flat, sizes, strict=True) if size > 0]
        threads = ((client := current_client()) and client.nthreads()) or {None: CPU_COUNT}
        slots = [at for at, n in threads.items() for _ in range(max(1, n // engine.threads))]
        return cls(blocks, np.cumsum([0, *sizes[sizes > 0]]), array.shape[-1], engine, slots)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.bounds[-1]), self.n_columns

    @property
    def ranges(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.bounds.tolist())]

    def __getitem__(self, rows: Any) -> "DaskRows":
        if isinstance(rows, slice):
            return self
        cuts = np.searchsorted(rows, self.bounds)
        blocks = [
            task(_take, self.blocks[at], rows=rows[cuts[at] : cuts[at + 1]] - self.bounds[at])
            for at in np.flatnonzero(np.diff(cuts))
        ]
        return replace(self, blocks=blocks, bounds=np.unique(cuts), is_placed=False)

    def sampled(self, rows: Array) -> "DaskRows":
        return self[rows].map(lambda block: block.X, self.n_columns)

    def take(self, rows: Any) -> Array:
        distinct, positions = np.unique(rows, return_inverse=True)
        return np.asarray(_stack(*dask.compute(*self[distinct].blocks))[positions])

    def each(self, function: Callable[..., Any], *per_row: Any) -> list[Lazy]:
        """The terms of `sum`, not yet computed. Any `per_row` that are `DaskRows` come first."""
        lazy = [each.blocks for each in per_row if isinstance(each, DaskRows)]
        return [
            task(
                _on_block,
                *(blocks[at] for blocks in (self.blocks, *lazy)),
                call=function,
                parts=[each[rows] for each in per_row[len(lazy) :]],
                start=rows.start,
                engine=self.engine,
                on=self.slots[at] if self.is_placed else None,
            )
            for at, rows in enumerate(self.ranges)
        ]

    def map(self, function: Callable[[Block], Array], n_columns: int) -> "DaskRows":
        """The result is kept in the workers' memory, in one block of equal size for each slot."""
        mapped = replace(self, blocks=self.each(function), n_columns=n_columns)
        if not self.is_placed:
            count = min(len(self.slots), self.shape[0])
            mapped = mapped.recut(np.arange(count + 1) * self.shape[0] // count, is_placed=True)
        return replace(mapped, blocks=list(dask.persist(*mapped.blocks)))

    def edited(self, edit: Callable[[Array], Array]) -> "DaskRows":
        return replace(self, blocks=self.each(lambda block: edit(block.X)))

    def sum(self, function: Callable[..., Any], *per_row: Any, by: Any = None) -> Any:
        if by is None:
            return tree_sum(self.each(function, *per_row)).compute()
        # Whole classes go to each slot, about equally many rows' worth.
        sizes = np.bincount(by)
        slots = ((np.cumsum(sizes) - sizes) * len(self.slots) // len(by))[by]
        members = [np.flatnonzero(slots == slot) for slot in np.unique(slots)]
        on_slots = zip(members, self.slots, strict=False)
        blocks = [task(_stack, *self[rows].blocks, on=slot) for rows, slot in on_slots]
        bounds, order = np.cumsum([0, *map(len, members)]), np.concatenate(members)
        regrouped = replace(self, blocks=blocks, bounds=bounds, is_placed=True)
        return regrouped.sum(function, *(each[order] for each in per_row))

    def loss(self, kind: Callable[..., Any], anchors: Indices | None, *terms: Any) -> Any:
        return DistributedLoss(self, kind, anchors, *terms)

    def check_memory(self, n_components: int, bytes_each: int) -> None:
        client = current_client()
        # Some releases of Dask list only five workers by default.
        workers = client.scheduler_info(n_workers=-1)["workers"] if client else {}
        needed = self.shape[0] * n_components * bytes_each
        for limit in (worker["memory_limit"] for worker in workers.values()):
            if limit and needed > limit:
                raise ValueError(
                    f"An exact fit needs the {self.shape[0]:,} × {n_components:,} embedding to fit "
                    f"on each worker. Sweeping it takes {needed / 1e9:.2g} GB, and a worker has "
                    f"{limit / 1e9:.2g} GB. Set batch_size, or fewer n_components."
                )

    def recut(self, bounds: Array, is_placed: bool = False) -> "DaskRows":
        """The same rows, in blocks with other bounds."""
        blocks = []
        for at, (start, stop) in enumerate(pairwise(bounds.tolist())):
            parts = []
            first, end = np.searchsorted(self.bounds, [start + 1, stop])
            for old in range(first - 1, end):
                low, high = self.bounds[old : old + 2].tolist()
                part, rows = self.blocks[old], slice(max(start - low, 0), stop - low)
                is_whole = start <= low and high <= stop
                parts.append(part if is_whole else task(_take, part, rows=rows))
            blocks.append(task(_stack, *parts, on=self.slots[at] if is_placed else None))
        return replace(self, blocks=blocks, bounds=bounds, is_placed=is_placed)


def check_table(X: Any, name: str) -> None:
    if not isinstance(X, da.Array):
        raise TypeError(
            f"{name} must be a Dask array, not {type(X).__name__}. Use dask.array.from_array, or a "
            "Dask frame's to_dask_array(lengths=True)."
        )
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(f"{name} must have rows and columns, not the shape {X.shape}.")
    if issparse(da.utils.meta_from_array(X)):
        raise TypeError(f"{name} has sparse chunks, and nearwise.dask takes only dense ones.")


def check_rows(X: Any, engine: Engine, min_rows: int, read: Callable[..., Array]) -> DaskRows:
    """Return X as `read` gives its blocks. Its values are left for `check_values`."""
    check_table(X, "X")
    rows = DaskRows.of(X, engine)
    check_row_count(rows.shape[0], "X", min_rows)
    blocks = [task(read, block, scan=False) for block in rows.blocks]
    return replace(rows, blocks=blocks)
