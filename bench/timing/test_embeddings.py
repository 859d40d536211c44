"""Fits, kernels and searches at the widths that text and image models give."""

import os

import numpy as np
import pytest

import nearwise as nw
from common.measure import resident_bytes
from common.processes import in_fresh_process
from common.scores import knn_error, lmnn_loss
from common.sets import embeddings, workload
from nearwise import _core
from timing.conftest import STOPWATCH

needs_banking77 = pytest.mark.skipif("NEARWISE_DATA" not in os.environ, reason="no banking77")
both_widths = pytest.mark.parametrize("d", [384, 1024])
both_teams = pytest.mark.parametrize(("who", "n_jobs"), [("nearwise", 2), ("one thread", 1)])


def banking77(full):
    return workload("embeddings/banking77", None if full else 1_500)


@needs_banking77
@pytest.mark.benchmark(timer=STOPWATCH)
@pytest.mark.parametrize(
    ("method", "who", "options"),
    [
        ("NCA", "nearwise", {}),
        ("NCA", "nearwise, one thread", {"n_jobs": 1}),
        ("NCA", "scikit-learn", {}),
        ("LMNN", "nearwise", {}),
        ("LMNN", "pylmnn", {"n_neighbors": 3}),
    ],
)
def test_fit(race, full, method, who, options):
    split = banking77(full)

    def score(L):
        loss = {"loss": lmnn_loss(split, L)} if method == "LMNN" else {}
        return {**loss, "error %": knn_error(split, L), "Euclidean %": knn_error(split)}

    work, X = f"{method}, banking77 {len(split.X):,}×384", split.X.astype(np.float32)
    outcome = race(work, who.split(",")[0], score, method, X, split.y, options, who)
    assert outcome.L.shape == (384, 384)


@pytest.mark.parametrize("who", ["nearwise", "sgemm, same flops"])
@both_widths
def test_softmax_rate(clock, full, d, who):
    """Rows so close that no pair is skipped, against gemm on the square shape it likes."""
    n_rows, random = 8_000 if full else 2_000, np.random.default_rng(0)
    if who == "nearwise":
        Z, y = embeddings(n_rows, d), random.integers(10, size=n_rows, dtype=np.int32)
        gradient, threads = np.empty_like(Z), len(os.sched_getaffinity(0))
        call = lambda: _core.softmax_sweep(Z, y, None, 1e-10, 16, gradient, threads)  # noqa: E731
    else:
        side = round((3 * n_rows**2 * d) ** (1 / 3))
        A, B, product = random.standard_normal((3, side, side), np.float32)
        call = lambda: np.matmul(A, B, out=product)[0, 0]  # noqa: E731
    assert np.isfinite(clock(f"NCA's value and gradient, {n_rows:,}×{d}", who, call))


@pytest.mark.parametrize("who", ["nearwise", "sgemm"])
@both_widths
def test_transform_rate(clock, full, d, who):
    X = embeddings(50_000 if full else 10_000, d)
    model = nw.RCA().fit(X, np.arange(len(X)) // 5)
    L = model.components_.astype(np.float32)
    call = (lambda: model.transform(X)) if who == "nearwise" else (lambda: X @ L.T)
    assert clock(f"float32 transform, {len(X):,}×{d}", who, call).dtype == np.float32


@both_teams
def test_coding_on_two_threads(clock, full, who, n_jobs):
    groups = np.arange(20_000 if full else 5_000) // 5
    noise, sources = np.split(embeddings(2 * len(groups), 1024), 2)
    X, model = noise + sources[groups], nw.CodingSimilarity(n_jobs=n_jobs)
    work = f"CodingSimilarity on two threads, {len(X):,}×1024"
    assert clock(work, who, lambda: model.fit(X, groups), 3).correlations_[0] > 0.5


def index_memory(n_rows, d):
    X = embeddings(n_rows, d)
    before, index = resident_bytes(), nw.Index(X)
    index.search(X[:100])
    return (resident_bytes() - before) / X.nbytes


@pytest.mark.parametrize(("n_rows", "d"), [(100_000, 384), (50_000, 1024)])
def test_index_memory(clock, n_rows, d):
    size = in_fresh_process(index_memory, n_rows, d)
    X, facts = embeddings(n_rows, d), {"memory over the items'": size}
    assert (
        len(clock(f"Index of {n_rows:,}×{d}", "nearwise", lambda: nw.Index(X), 3, **facts))
        == n_rows
    )
