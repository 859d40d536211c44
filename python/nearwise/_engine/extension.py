"""Loading the compiled core."""

from contextlib import suppress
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


@cache
def native() -> Any:
    """The compiled core, or the ImportError that says why there is none."""
    _check_blas_integers()
    with unbound() as was_bound:
        core = import_module("nearwise._core")
        if was_bound:
            core.processor_count()  # LLVM's runtime reads the mask at its first use
    return core


# Loaded at once, since a thread limit or a fork that came first would miss it. The twin needs
# nothing compiled, so a failure is left for the first call that does.
with suppress(ImportError):
    native()
