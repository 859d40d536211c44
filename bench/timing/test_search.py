"""Search, clustering and moments against FAISS, SciPy and numpy, in one process."""

import os

import faiss
import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

import nearwise as nw
from common.sets import embeddings, workload

DATABASES = [
    *((kind, d) for kind in ("mnist", "Gaussian") for d in (16, 50, 164)),
    ("embeddings", 384),
    ("embeddings", 1024),
    ("banking77", 384),
    ("Gaussian", 768),
]


def database(kind, d, full):
    n_rows, n_queries = (60_000, 10_000) if full else (20_000, 1_000)
    if kind == "mnist":
        X, _, Q, _ = workload("mnist", n_rows, d)
    elif kind == "embeddings":
        n_rows = {384: 100_000, 1024: 50_000}[d] // (1 if full else 5)
        X, Q = np.split(embeddings(n_rows + n_queries // 5, d), [n_rows])
    elif kind == "banking77":
        if "NEARWISE_DATA" not in os.environ:
            pytest.skip("no banking77")
        X, _, Q, _ = workload("embeddings/banking77")
    else:
        # No direction is favoured, so nothing can be skipped: the worst case for nearwise.
        X, Q = np.split(np.random.default_rng(0).normal(size=(n_rows + n_queries, d)), [n_rows])
    return X.astype(np.float32), Q[:n_queries].astype(np.float32)


def build(who, X):
    if who == "nearwise":
        return nw.Index(X)
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    return index


@pytest.mark.parametrize("who", ["nearwise", "FAISS"])
@pytest.mark.parametrize(("kind", "d"), DATABASES)
def test_search(clock, full, kind, d, who):
    X, Q = database(kind, d, full)
    index = build(who, X)
    exact = nw.reference.nearest(X, Q[:10], 10)[1]
    recall = np.mean(index.search(Q[:100], 10)[1][:10] == exact)
    clock(
        f"search, {len(Q):,} in {kind} {len(X):,}×{d}",
        who,
        lambda: index.search(Q, 10),
        3,
        recall=recall,
    )
    assert recall > 0.95


@pytest.mark.parametrize("who", ["nearwise", "FAISS"])
@pytest.mark.parametrize(("kind", "d"), DATABASES)
def test_single_queries(clock, full, kind, d, who):
    X, Q = database(kind, d, full)
    index = build(who, X)
    work = f"search, 100 single queries in {kind} {len(X):,}×{d}"
    found = clock(work, who, lambda: [index.search(query[None], 10) for query in Q[:100]], 5)
    assert len(found) == 100


@pytest.mark.parametrize("who", ["nearwise", "numpy X.T @ X"])
def test_coding_similarity(clock, full, who):
    n_rows = 1_000_000 if full else 100_000
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows // 10, 1, 128)) + random.normal(size=(n_rows // 10, 10, 128))
    X, groups = X.reshape(-1, 128), np.arange(n_rows) // 10
    fit = (lambda: nw.CodingSimilarity().fit(X, groups).components_) if who == "nearwise" else None
    result = clock(f"CodingSimilarity, {n_rows:,}×128 in tens", who, fit or (lambda: X.T @ X))
    assert result.shape == (128, 128)


@pytest.mark.parametrize("who", ["nearwise", "SciPy"])
def test_linkage(clock, full, who):
    X = workload("mnist", 20_000 if full else 4_000, 32).X
    link = {
        "nearwise": lambda: nw.linkage(X),
        "SciPy": lambda: hierarchy.linkage(pdist(X, "sqeuclidean"), "average"),
    }[who]
    tree = clock(f"average linkage, mnist {len(X):,}×32", who, link, 1)
    assert hierarchy.is_valid_linkage(tree)
