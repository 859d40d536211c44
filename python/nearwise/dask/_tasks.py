"""Dask tasks that run with an engine, and sums of their results in a fixed order.

Everything is a task with a lineage, never scattered data, so Dask can redo what a lost worker held.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, reduce
from typing import Any, TypeAlias
from uuid import uuid4

import dask
from dask.base import get_scheduler
from dask.utils import funcname

from nearwise._engine import Engine, running
from nearwise._engine.threads import check_n_jobs

#: The result of a task, not yet computed or not yet fetched.
Lazy: TypeAlias = Any
_FAN_IN = 8


def current_client() -> Any:
    """The client of the cluster in use, or None under a local scheduler."""
    client = getattr(get_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def task_engine(backend: str, n_jobs: int | None) -> Engine:
    return Engine(backend, max(1, check_n_jobs(n_jobs) or 1))


def task(function: Callable[..., Any], *inputs: Any, on: str | None = None, **fixed: Any) -> Lazy:
    """A call on lazy `inputs`, preferably on a given worker. Dask does not look into `fixed`.

    If that has an `engine`, the engine is running during the call.
    """
    # The scheduler learns how long tasks take by the first word of their keys.
    key = f"{funcname(function)}-{uuid4()}"
    with dask.annotate(workers=[on], allow_other_workers=True) if on else nullcontext():
        return dask.delayed(partial(_run, function, fixed), name=key)(*inputs, dask_key_name=key)


def _run(function: Callable[..., Any], fixed: dict[str, Any], *inputs: Any) -> Any:
    with running(*fixed["engine"]) if "engine" in fixed else nullcontext():
        return function(*inputs, **fixed)


def _add(first: Any, second: Any) -> Any:
    return tuple(map(_add, first, second)) if isinstance(first, tuple) else first + second


def _reduce(*parts: Any, add: Callable[[Any, Any], Any]) -> Any:
    return reduce(add, parts)


def tree_sum(parts: list[Lazy], add: Callable[[Any, Any], Any] = _add) -> Lazy:
    """The order is fixed, so the result does not depend on which task ends first."""
    while len(parts) > 1:
        starts = range(0, len(parts), _FAN_IN)
        parts = [task(_reduce, *parts[at : at + _FAN_IN], add=add) for at in starts]
    return parts[0]
