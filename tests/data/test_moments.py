import numpy as np
import pytest

from helpers import assert_close, blobs
from nearwise._data.moments import block_moments
from nearwise._engine import Engine


@pytest.mark.parametrize("bounds", [[], [45], [1, 30, 31, 80]], ids=str)
def test_the_moments_of_blocks_add_up_to_the_whole(bounds):
    X, y = blobs(90, 3, n_classes=5)
    y[::9] = -1
    blocks = zip(np.split(X, bounds), np.split(y, bounds), strict=True)
    sizes = np.bincount(y[y >= 0])
    first, *others = (block_moments(*block, sizes, Engine("native", 1)) for block in blocks)
    moments = sum(others, first).moments

    scatters = np.array([len(X[y == g]) * np.cov(X[y == g].T, bias=True) for g in range(5)])
    assert moments.count == 80
    assert_close(moments.total, np.cov(X[y >= 0].T, bias=True), 1e-13)
    assert_close(moments.within, scatters.sum(axis=0) / 80, 1e-13)
    assert_close(moments.half_differences, scatters.T @ (sizes / (sizes - 1)) / 80, 1e-13)
