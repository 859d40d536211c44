"""Rows that live on workers, and the tasks that reach them.

Everything is a task with a lineage, never scattered data, so Dask can redo what a lost worker held.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, TypeAlias

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from scipy.sparse import issparse

from nearwise._engine import Engine, running
from nearwise._typing import Array
from nearwise._validation.arrays import check_points, check_row_count
from nearwise._validation.parameters import check_n_jobs

#: The result of a task, not yet computed or not yet fetched.
Lazy: TypeAlias = Any
_FAN_IN = 8


def task(function: Callable[..., Any], *inputs: Any, on: str | None = None, **fixed: Any) -> Lazy:
    """A call on lazy `inputs`, preferably on a given worker. Dask does not look into `fixed`."""
    call = dask.delayed(partial(function, **fixed), name=function.__name__, pure=False)
    if on is None:
        return call(*inputs)
    with dask.annotate(workers=[on], allow_other_workers=True):
        return call(*inputs)


def _merge_all(*parts: Any, merge: Callable[[Any, Any], Any]) -> Any:
    return reduce(merge, parts)


def merged_in_tree(merge: Callable[[Any, Any], Any], parts: list[Lazy]) -> Lazy:
    """The order is fixed, so the result does not depend on which task ends first."""
    while len(parts) > 1:
        starts = range(0, len(parts), _FAN_IN)
        parts = [task(_merge_all, *parts[at : at + _FAN_IN], merge=merge) for at in starts]
    return parts[0]


@dataclass(frozen=True)
class Kernels:
    """What a task computes with."""

    backend: str
    threads: int

    @classmethod
    def choose(cls, backend: str, n_jobs: int | None) -> "Kernels":
        return cls(backend, max(1, check_n_jobs(n_jobs) or 1))

    def running(self) -> AbstractContextManager[Engine]:
        return running(self.backend, self.threads)

    def seats(self) -> list[str | None]:
        """A worker's address for each task that can run at once, or None without a cluster."""
        client = getattr(get_scheduler(), "__self__", None)
        sizes = client.nthreads() if hasattr(client, "nthreads") else {}  # type: ignore[union-attr]
        sizes = sizes or {None: CPU_COUNT}
        return [at for at, size in sizes.items() for _ in range(max(1, size // self.threads))]


def take_rows(block: Array, rows: Any) -> Array:
    # A view would keep the whole block in memory.
    return np.array(block[rows])


def stack_blocks(*blocks: Array) -> Array:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


@dataclass(frozen=True)
class Shards:
    """Block i holds the rows from bounds[i] to bounds[i + 1], and is never empty."""

    blocks: list[Lazy]
    bounds: Array
    n_columns: int
    kernels: Kernels
    #: Where each block's tasks should run, if anywhere.
    seats: Sequence[str | None] = ()

    @classmethod
    def of(cls, array: Any, kernels: Kernels) -> "Shards":
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        array = array.rechunk({1: -1}) if array.ndim == 2 else array
        sizes = np.array(array.chunks[0], np.int64)
        blocks = [b for b, size in zip(array.to_delayed().flat, sizes, strict=True) if size > 0]
        return cls(blocks, np.cumsum([0, *sizes[sizes > 0]]), array.shape[-1], kernels)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.bounds[-1]), self.n_columns

    @property
    def ranges(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.bounds.tolist())]

    def seat(self, at: int) -> str | None:
        return self.seats[at] if self.seats else None

    def map(self, function: Callable[..., Array], n_columns: int, **fixed: Any) -> "Shards":
        blocks = [task(function, b, on=self.seat(at), **fixed) for at, b in enumerate(self.blocks)]
        return replace(self, blocks=blocks, n_columns=n_columns)

    def __getitem__(self, rows: Any) -> "Shards":
        """All the rows, or those with the given ascending numbers."""
        if isinstance(rows, slice):
            return self
        cuts = np.searchsorted(rows, self.bounds)
        blocks = [
            task(take_rows, self.blocks[at], rows=rows[cuts[at] : cuts[at + 1]] - self.bounds[at])
            for at in np.flatnonzero(np.diff(cuts))
        ]
        return replace(self, blocks=blocks, bounds=np.unique(cuts), seats=())

    def stacked(self) -> Lazy:
        return task(stack_blocks, *self.blocks)

    def recut(self, bounds: Array, seats: Sequence[str | None] = ()) -> "Shards":
        cut = replace(self, blocks=[], bounds=bounds, seats=seats)
        for at, (start, stop) in enumerate(pairwise(bounds.tolist())):
            parts = []
            first, end = np.searchsorted(self.bounds, [start + 1, stop])
            for old in range(first - 1, end):
                low, high = self.bounds[old : old + 2].tolist()
                part, rows = self.blocks[old], slice(max(start - low, 0), stop - low)
                is_whole = start <= low and high <= stop
                parts.append(part if is_whole else task(take_rows, part, rows=rows))
            cut.blocks.append(task(stack_blocks, *parts, on=cut.seat(at)))
        return cut

    def coarsened(self, fewest: int) -> "Shards":
        """The same rows, with blocks of fewer than so many joined to their neighbours."""
        bounds, end = [0], self.shape[0]
        for bound in self.bounds.tolist():
            if bounds[-1] + fewest <= bound <= end - fewest:
                bounds.append(bound)
        return self if len(bounds) == len(self.blocks) else self.recut(np.array([*bounds, end]))

    def seated(self, seats: Sequence[str | None]) -> "Shards":
        """The same rows in equal blocks, one for each seat."""
        count = min(len(seats), self.shape[0])
        return self.recut(np.arange(count + 1) * self.shape[0] // count, seats[:count])

    def persisted(self) -> "Shards":
        return replace(self, blocks=list(dask.persist(*self.blocks)))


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


def check_shards(X: Any, kernels: Kernels, min_rows: int = 1) -> Shards:
    """Return X in floating point. Its values are left for `check_values`."""
    check_table(X, "X")
    shards = Shards.of(X, kernels)
    check_row_count(shards.shape[0], "X", min_rows)
    return shards.map(check_points, shards.n_columns, scan=False)
