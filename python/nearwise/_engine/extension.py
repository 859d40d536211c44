"""Loading the compiled core."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from scipy.linalg import cython_blas

from nearwise._engine.affinity import unbound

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
    return core


# Loaded at once, since a thread limit or a fork that came first would miss it. The twin needs
# nothing compiled, so a failure is left for the first call that does.
with suppress(ImportError):
    native()
