"""How near the kernels come to BLAS's rate, and what a second thread gives."""

import numpy as np
import pytest
from scipy.linalg.blas import dsyrk

import nearwise as nw
from common.sets import workload


@pytest.mark.parametrize("who", ["nearwise", "sgemm, same flops"])
@pytest.mark.parametrize("d", [32, 64, 164])
def test_sweep_rate(clock, full, d, who):
    """Isotropic points, so that no tile is skipped, against gemm on the square shape it likes."""
    n_rows, n_queries = (40_000, 4_800) if full else (20_000, 960)
    random = np.random.default_rng(0)
    if who == "nearwise":
        X, Q = (random.standard_normal((n, d), np.float32) for n in (n_rows, n_queries))
        index = nw.Index(X)
        call = lambda: index.search(Q, 1)[1]  # noqa: E731
    else:
        side = round((n_rows * n_queries * d) ** (1 / 3))
        A, B, product = random.standard_normal((3, side, side), np.float32)
        call = lambda: np.matmul(A, B, out=product)  # noqa: E731
    assert clock(f"pair sweep, {n_queries:,}×{n_rows:,}×{d}", who, call, 7).size > 0


@pytest.mark.parametrize("who", ["nearwise", "dsyrk"])
@pytest.mark.parametrize("n_features", [128, 512])
def test_covariance_rate(clock, full, n_features, who):
    n_rows = (40_000_000 if full else 4_000_000) // n_features
    X, chunklets = (
        np.random.default_rng(0).normal(size=(n_rows, n_features)),
        np.arange(n_rows) // 10,
    )
    call = {
        "nearwise": lambda: nw.kernels.chunklet_covariance(X, chunklets),
        "dsyrk": lambda: dsyrk(1.0, X.T),
    }[who]
    assert clock(f"chunklet covariance, {n_rows:,}×{n_features}", who, call).size == n_features**2


@pytest.mark.parametrize(("who", "n_jobs"), [("nearwise", 2), ("one thread", 1)])
@pytest.mark.parametrize("learner", ["NCA", "LMNN"])
def test_second_thread(clock, full, learner, who, n_jobs):
    X, y, _, _ = workload("mnist", {"NCA": 12_000, "LMNN": 30_000}[learner] if full else 3_000, 50)
    model = getattr(nw, learner)(32, n_jobs=n_jobs)
    work = f"{learner} on two threads, mnist {len(X):,}×50 → 32"
    assert clock(work, who, lambda: model.fit(X, y), 3).converged_
