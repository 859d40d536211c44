"""How many threads the core may use, and keeping BLAS's own threads out of their way."""

import os
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from numbers import Integral
from typing import Any, NamedTuple

import joblib
import scipy.linalg  # noqa: F401  (loaded first, or threadpoolctl would miss SciPy's BLAS)
from threadpoolctl import ThreadpoolController

_MAX_THREADS = 1024


@cache
def native() -> Any:
    """The compiled core. It is imported on first use, so that the twin needs nothing compiled."""
    return import_module("nearwise._core")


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
    return min(processors, int(joblib.cpu_count()))


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. None and −1 honour the affinity mask, CPU quota and OpenMP's limit."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    allowed = min(_within_quota(native().processor_count()), native().openmp_thread_limit())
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
def _blas_pools() -> list[_Pool]:
    # A BLAS built on OpenMP is serial inside our teams anyway, and limiting it would limit us.
    return [
        _Pool(library.get_num_threads, _resizer(library))
        for library in ThreadpoolController().select(user_api="blas").lib_controllers
        if getattr(library, "threading_layer", None) == "pthreads"
    ]


class _SingleThreadedBlas:
    """Idle BLAS threads spin, and would take the cores from ours.

    The limit is the whole process's, so overlapping users are counted and the last one lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users: list[int] = []
        self._sizes: list[int] = []
        os.register_at_fork(after_in_child=self._forget_other_threads)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._sizes = [pool.size() for pool in _blas_pools()]
                self._resize([1] * len(self._sizes))
            self._users.append(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users.remove(threading.get_ident())
            if not self._users:
                self._resize(self._sizes)

    def _resize(self, sizes: list[int]) -> None:
        for pool, before, size in zip(_blas_pools(), self._sizes, sizes, strict=True):
            if before != 1:
                pool.resize(size)

    def _forget_other_threads(self) -> None:
        self._lock = threading.RLock()
        was_limited = bool(self._users)
        self._users = [user for user in self._users if user == threading.get_ident()]
        if was_limited and not self._users:
            self._resize(self._sizes)


single_threaded_blas = _SingleThreadedBlas()
