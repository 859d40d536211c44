"""The core's symmetric eigensolver against LAPACK's divide and conquer, on one thread and two."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import threadpool_limits

from common.sets import embeddings
from nearwise import _core


@pytest.mark.parametrize("who", ["nearwise", "LAPACK"])
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("size", [128, 384, 768, 1536])
def test_eigensolver(clock: Callable[..., Any], size: int, threads: int, who: str) -> None:
    M = np.cov(embeddings(2 * size, size), rowvar=False)

    def solve() -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues, and the eigenvectors as rows."""
        if who == "nearwise":
            return _core.descending_eigh(M, threads)
        values, vectors = scipy.linalg.eigh(M, driver="evd", check_finite=False)
        return values, vectors.T

    with threadpool_limits(threads, user_api="blas"):
        values, vectors = solve()
        # The largest entries of VM − ΛV, relative to M's norm, and of VVᵀ − I.
        errors = {
            "residual": abs(vectors @ M - values[:, None] * vectors).max() / values.max(),
            "off orthogonal": abs(vectors @ vectors.T - np.eye(size)).max(),
        }
        work = f"symmetric eigenproblem, {size:,}×{size:,}, {threads} thread{'s' * (threads > 1)}"
        clock(work, who, solve, **errors)
    assert max(errors.values()) < 1e-12
