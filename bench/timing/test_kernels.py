"""Each native kernel against its numpy twin."""

import numpy as np
import pytest

import nearwise as nw
from common.sets import workload

IMPLEMENTATIONS = {"nearwise": nw.kernels, "reference": nw.reference}


def arguments(kernel, X, y):
    L = nw.LMNN().fit(X, y).components_
    targets = nw.kernels.target_neighbors(X, y, 3)
    return {
        "nca_objective": (L, X, y),
        "target_neighbors": (X, y, 3),
        "find_impostors": (L, X, y, targets),
        "lmnn_objective": (L, X, y, targets),
        "chunklet_covariance": (X, np.arange(len(X)) // 10),
        "nearest": (X, X, 10),
    }[kernel]


@pytest.mark.parametrize("who", IMPLEMENTATIONS)
@pytest.mark.parametrize("kernel", nw.kernels.__all__)
def test_kernel(clock, full, kernel, who):
    split = workload("mnist", 5_000 if full else 1_000, 32)
    given = arguments(kernel, split.X.astype(np.float32), split.y)
    function = getattr(IMPLEMENTATIONS[who], kernel)
    work = f"{kernel}, mnist {len(split.X):,}×32"
    result = clock(work, who, lambda: function(*given), rounds=9 if who == "nearwise" else 1)
    assert len(result) > 0
