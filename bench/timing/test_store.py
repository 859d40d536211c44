"""What a vector store does besides a plain search, and an adapter's fit among a million items."""

from functools import cache

import numpy as np
import pytest

import nearwise as nw
from common.measure import peak_bytes, reset_peak, resident_bytes, timed
from common.processes import in_fresh_process
from common.sets import embeddings
from timing.conftest import STOPWATCH, record


@cache
def store(n_rows, dtype):
    X = embeddings(n_rows + 1000, 384)
    return nw.Index(X[1000:], "cosine", dtype=dtype), X[:1000]


@pytest.mark.parametrize("who", ["nearwise", "half kept", "1% kept", "float16", "by threshold"])
@pytest.mark.parametrize("n_queries", [1, 30, 1000])
def test_masks(clock, full, n_queries, who):
    index, Q = store(100_000 if full else 20_000, "float16" if who == "float16" else "float32")
    Q, kept = Q[:n_queries], {"half kept": 0.5, "1% kept": 0.01}.get(who)
    mask = kept and np.random.default_rng(0).random(len(index)) < kept
    scores, rows = index.search(Q, mask=mask)

    def search():
        if who == "by threshold":
            return index.search_above(Q, scores[:, -1]).indices.reshape(-1, 10)
        return index.search(Q, mask=mask)[1]

    work = f"cosine search, {n_queries:,} in {len(index):,}×384"
    assert (clock(work, who, search, 5 + 100 // n_queries) == rows).all()


def fit_among_many(n_pairs, n_items):
    """A query is its item plus noise, which is strongest along a few of the axes."""
    items, random = embeddings(n_items, 384), np.random.default_rng(1)
    pairs = np.column_stack(
        [np.arange(n_pairs + 1000), random.permutation(n_items)[: n_pairs + 1000]]
    )
    noise = random.standard_normal((len(pairs), 384), np.float32)
    queries = items[pairs[:, 1]] + noise * np.where(np.arange(384) < 32, 0.4, 0.1).astype("f")
    reset_peak()
    before = resident_bytes()
    adapter, seconds = timed(nw.EmbeddingAdapter().fit_retrieval, queries, items, pairs[:n_pairs])
    extra = peak_bytes() - before
    test = queries[n_pairs:], items, pairs[n_pairs:] - [n_pairs, 0]
    plain, adapted = (nw.evaluation.retrieval_scores(*test, metric=m) for m in ("cosine", adapter))
    return seconds, {"MB": extra / 1e6, "cosine's nDCG": plain["ndcg"], "nDCG": adapted["ndcg"]}


@pytest.mark.benchmark(timer=STOPWATCH)
def test_adapter_among_many_items(benchmark, full):
    sizes, facts = (100_000, 1_000_000) if full else (5_000, 50_000), {}

    def fit():
        seconds, found = in_fresh_process(fit_among_many, *sizes)
        STOPWATCH.elapsed += seconds
        facts.update(found)
        return seconds

    work = "EmbeddingAdapter, {:,} pairs among {:,}×384".format(*sizes)
    record(benchmark, work, "nearwise", benchmark.pedantic(fit, rounds=1), facts)
    assert facts["nDCG"] > facts["cosine's nDCG"]
