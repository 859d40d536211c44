"""How many threads the core may use."""

from functools import cache
from numbers import Integral
from typing import Any

import joblib

from nearwise._engine.affinity import unbound
from nearwise._engine.blas import openmp_thread_limit
from nearwise._engine.extension import native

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
