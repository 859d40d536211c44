"""How many threads the core may use, and the limit of one on BLAS meanwhile.

BLAS's idle threads spin, and would take the cores from the core's.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from numbers import Integral
from typing import Any, NamedTuple

import joblib

from nearwise._engine.affinity import unbound
from nearwise._engine.extension import native
from nearwise._engine.libraries import blas_libraries, openmp_runtimes

_MAX_THREADS = 1024


def check_n_jobs(value: Any) -> int | None:
    if value is None:
        return None
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or abs(int(value)) > _MAX_THREADS:
        raise (ValueError if is_integer else TypeError)(
            f"n_jobs must be an integer from {-_MAX_THREADS} to {_MAX_THREADS}, not {value!r}."
        )
    if value == 0:
        raise ValueError("n_jobs cannot be 0. Use None for every core, or a number of threads.")
    return int(value)


@cache
def _within_quota(processors: int) -> int:
    with unbound():
        return min(processors, int(joblib.cpu_count()))


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. None and −1 honour the affinity mask, CPU quota and OpenMP's limit."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    allowed = min(_within_quota(native().processor_count()), openmp_thread_limit())
    return allowed if n_jobs is None else max(1, allowed + 1 + n_jobs)


class _Pool(NamedTuple):
    size: Callable[[], int]
    resize: Callable[[int], object]


def _resizer(library: Any) -> Callable[[int], object]:
    # threadpoolctl lets only one Python thread resize OpenBLAS, but here the last fit to end must.
    for prefix in ("", "scipy_"):
        for suffix in ("", "64_", "_64"):
            name = f"{prefix}openblas_set_num_threads{suffix}"
            if hasattr(library.dynlib, name):
                return getattr(library.dynlib, name)  # type: ignore[no-any-return]
    return library.set_num_threads  # type: ignore[no-any-return]


@cache
def _shared_pools() -> list[_Pool]:
    return [
        _Pool(library.get_num_threads, _resizer(library))
        for library in blas_libraries()
        if getattr(library, "threading_layer", None) == "pthreads"
    ]


class _ProcessLimit:
    """A pool of pthreads is the whole process's, so its users are counted and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users: list[int] = []
        self._sizes: list[int] = []
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._forget_other_threads)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._sizes = [pool.size() for pool in _shared_pools()]
                self._resize([1] * len(self._sizes))
            self._users.append(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users.remove(threading.get_ident())
            if not self._users:
                self._resize(self._sizes)

    def _resize(self, sizes: list[int]) -> None:
        for pool, before, size in zip(_shared_pools(), self._sizes, sizes, strict=True):
            if before != 1:
                pool.resize(size)

    def _forget_other_threads(self) -> None:
        self._lock = threading.RLock()
        was_limited = bool(self._users)
        self._users = [user for user in self._users if user == threading.get_ident()]
        if was_limited and not self._users:
            self._resize(self._sizes)


def _swap_openmp_limit(runtime: Any, limit: int) -> int:
    before = int(runtime.omp_get_max_threads())
    runtime.omp_set_num_threads(limit)
    return before


@cache
def _thread_limits() -> list[Callable[[int], int]]:
    """For each BLAS with a limit for each thread, a call that sets it and returns the old one."""
    swaps = []
    for library in blas_libraries():
        if library.internal_api == "mkl":
            swaps.append(library.dynlib.MKL_Set_Num_Threads_Local)
        elif library.internal_api == "openblas" and hasattr(library.dynlib, "omp_set_num_threads"):
            swaps.append(partial(_swap_openmp_limit, library.dynlib))
    return swaps


class _Hidden(threading.local):
    """Where BLAS shares our OpenMP runtime, our limit on it hides the user's limit on us."""

    openmp_limit = 1


_process_limit = _ProcessLimit()


_hidden = _Hidden()


def openmp_thread_limit() -> int:
    """What the user allows the calling thread, even inside `single_threaded_blas`.

    A core without OpenMP follows the runtimes that were loaded before it, as scikit-learn's is.
    OMP_NUM_THREADS, joblib and threadpoolctl put their limits there.
    """
    limit = native().openmp_thread_limit() or min(
        (runtime.get_num_threads() for runtime in openmp_runtimes()), default=_MAX_THREADS
    )
    return max(int(limit), _hidden.openmp_limit)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS for the calling thread. The core does the same for its workers."""
    outer, allowed = _hidden.openmp_limit, openmp_thread_limit()
    limits = [(swap, swap(1)) for swap in _thread_limits()]
    try:
        if openmp_thread_limit() < allowed:
            _hidden.openmp_limit = allowed
        with _process_limit:
            yield
    finally:
        _hidden.openmp_limit = outer
        for swap, before in reversed(limits):
            swap(before)
