"""The CPUs that the process had before OpenMP bound a thread to some of them."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import sklearn  # noqa: F401  (loaded first, or our runtime would narrow the mask for its runtime)
from threadpoolctl import ThreadpoolController


def _cpus_in_places() -> set[int]:
    """The CPUs of every loaded OpenMP runtime that binds its threads."""
    cpus: set[int] = set()
    for runtime in ThreadpoolController().select(user_api="openmp").lib_controllers:
        openmp = runtime.dynlib
        if hasattr(openmp, "omp_get_num_places") and openmp.omp_get_proc_bind():
            for place in range(openmp.omp_get_num_places()):
                members = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
                openmp.omp_get_place_proc_ids(place, members)
                cpus.update(members)
    return cpus


@contextmanager
def unbound() -> Iterator[None]:
    """Lift OpenMP's binding of the calling thread for a while.

    With OMP_PROC_BIND, the first runtime to start narrows the affinity mask to one place. Whatever
    reads the mask after that, another runtime included, takes that place for the whole machine.
    """
    if sys.platform == "linux" and (cpus := _cpus_in_places()):
        bound = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cpus)
        try:
            yield
        finally:
            os.sched_setaffinity(0, bound)
    else:
        yield
