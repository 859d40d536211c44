"""Loading the compiled core."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from scipy.linalg import cython_blas

from nearwise._engine.affinity import unbound
from nearwise._engine.libraries import blas_libraries

#: How long an idle thread spins before it sleeps. The defaults hold a core for milliseconds, even
#: against the thread that is waited for. libgomp counts pauses, and this many span the gap between
#: two lone queries. libomp counts whole milliseconds, and yields the core as it spins.
_SHORT_SPINS = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "1"}


def _check_blas_integers() -> None:
    # Cython names each exported function's capsule by its C signature.
    if "(char *, char *, int *," not in repr(cython_blas.__pyx_capi__["dgemm"]):
        raise ImportError(
            "nearwise's core calls BLAS with 32-bit integers, and this SciPy was built for 64-bit "
            "ones (ILP64). Install a SciPy from PyPI or conda-forge, or pass backend='numpy'."
        )


def _address_in_blas(name: str) -> int:
    """That of a function in a BLAS, or in the OpenMP runtime that it links. 0 if there is none."""
    for library in blas_libraries():
        if function := getattr(library.dynlib, name, None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


def _openmp_settings() -> dict[str, str]:
    """What a runtime should find in the environment as it starts."""
    # scikit-learn turns off LLVM's fork handlers, and a forked child then hangs as it exits.
    settings = {"KMP_INIT_AT_FORK": "TRUE"}
    if not any(os.environ.get(name) for name in ("OMP_WAIT_POLICY", "KMP_LIBRARY")):
        settings |= {name: os.environ.get(name) or spin for name, spin in _SHORT_SPINS.items()}
    return settings


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


@cache
def native() -> Any:
    """The compiled core, or the ImportError that says why there is none."""
    _check_blas_integers()
    with _environment(_openmp_settings()), unbound():
        core = import_module("nearwise._core")
        core.processor_count()  # LLVM's runtime reads its settings and the mask at first use
    limits = ("MKL_Set_Num_Threads_Local", "omp_get_max_threads", "omp_set_num_threads")
    core.set_blas_thread_limits(*map(_address_in_blas, limits))
    return core


# Loaded at once, since a thread limit or a fork that came first would miss it. The twin needs
# nothing compiled, so a failure is left for the first call that does.
with suppress(ImportError):
    native()
