"""The BLAS libraries and OpenMP runtimes that are loaded in this process."""

from functools import cache
from typing import Any

# Loaded first, or threadpoolctl would miss SciPy's BLAS and scikit-learn's OpenMP.
import scipy.linalg  # noqa: F401
import sklearn  # noqa: F401
from threadpoolctl import ThreadpoolController


@cache
def _controller() -> Any:
    return ThreadpoolController()


def blas_libraries() -> list[Any]:
    return list(_controller().select(user_api="blas").lib_controllers)


@cache
def openmp_runtimes() -> list[Any]:
    return list(_controller().select(user_api="openmp").lib_controllers)
