"""A minute of timings with no peers and no downloads, to compare before and after a change."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from sklearn.datasets import load_wine

import nearwise as nw
from common.sets import embeddings, synthetic

X, y = synthetic(20_000, 48)
WIDE = embeddings(20_000, 384)
WINE = load_wine(return_X_y=True)
CASES: dict[str, Callable[[], Any]] = {
    "NCA": lambda: nw.NCA(16).fit(X[:5000], y[:5000]),
    "NCA to 2-D": lambda: nw.NCA(2).fit(X[:5000], y[:5000]),
    "NCA, small": lambda: nw.NCA().fit(*WINE),
    "LMNN": lambda: nw.LMNN().fit(X[:5000], y[:5000]),
    "LMNN, small": lambda: nw.LMNN().fit(*WINE),
    "CodingSimilarity": lambda: nw.CodingSimilarity().fit(X, y),
    "MMC": lambda: nw.MMC().fit(X, y),
    "search": lambda: nw.Index(X.astype(np.float32)).search(None),
    "search, wide": lambda: nw.Index(WIDE).search(WIDE[:2000]),
    "NCA, wide": lambda: nw.NCA().fit(WIDE[:2000], (WIDE[:2000, :3] > 0) @ [1, 2, 4]),
    "linkage": lambda: nw.linkage(X[:4000]),
}


@pytest.mark.filterwarnings("ignore:MMC.s map has collapsed")
@pytest.mark.benchmark(max_time=3, min_rounds=7, warmup=False)
@pytest.mark.parametrize("case", CASES)
def test_speed(benchmark: Any, case: str) -> None:
    benchmark.group = case
    assert getattr(benchmark(CASES[case]), "converged_", True)
