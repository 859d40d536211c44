"""Loading the compiled core."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from scipy.linalg import cython_blas

from nearwise._engine.affinity import unbound


def _check_blas_integers() -> None:
    # Cython names each exported function's capsule by its C signature.
    if "(char *, char *, int *," not in repr(cython_blas.__pyx_capi__["dgemm"]):
        raise ImportError(
            "nearwise's core calls BLAS with 32-bit integers, and this SciPy was built for 64-bit "
            "ones (ILP64). Install a SciPy from PyPI or conda-forge, or pass backend='numpy'."
        )


@contextmanager
def _with_fork_handlers() -> Iterator[None]:
    """scikit-learn turns off those of LLVM's OpenMP, and a forked child then hangs as it exits."""
    before = os.environ.get("KMP_INIT_AT_FORK", "TRUE")
    os.environ["KMP_INIT_AT_FORK"] = "TRUE"
    try:
        yield
    finally:
        os.environ["KMP_INIT_AT_FORK"] = before


@cache
def native() -> Any:
    """The compiled core, or the ImportError that says why there is none."""
    _check_blas_integers()
    with _with_fork_handlers(), unbound():
        core = import_module("nearwise._core")
        core.processor_count()  # LLVM's runtime reads its settings and the mask at first use
    return core


# Loaded at once, since a thread limit or a fork that came first would miss it. The twin needs
# nothing compiled, so a failure is left for the first call that does.
with suppress(ImportError):
    native()
