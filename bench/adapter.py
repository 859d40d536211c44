"""The embedding adapter at its defaults, on the test queries of real sets, beside its rivals."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import nearwise as nw
from report import print_table
from sets import data_file, official_split
from suite import RETRIEVAL

DRAWS = 5
AUTO = {"n_neighbors": "auto", "weights": "auto"}


class Retrieval(NamedTuple):
    queries: np.ndarray
    items: np.ndarray
    train: np.ndarray
    test: np.ndarray

    @classmethod
    def load(cls, name: str) -> "Retrieval":
        with np.load(data_file(f"{name}.npz")) as arrays:
            sides = (arrays[side].astype(np.float32) for side in ("queries", "items"))
            pairs = arrays["pairs"]
            is_test = arrays["is_test"][pairs[:, 0]].astype(bool)
            return cls(*sides, pairs[~is_test], pairs[is_test])

    def ndcg(self, metric: Any = "cosine") -> float:
        scores = nw.evaluation.retrieval_scores(self.queries, self.items, self.test, metric=metric)
        return 100 * scores["ndcg"]

    def adapted(self, pairs: np.ndarray, **options: Any) -> tuple[float, float]:
        """The test queries' nDCG@10, and the fit's seconds."""
        adapter = nw.EmbeddingAdapter(**options)
        seconds = timed(lambda: adapter.fit_retrieval(self.queries, self.items, pairs))
        return self.ndcg(adapter), seconds


def timed(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def all_pairs(data: Retrieval) -> dict[str, str]:
    pca = PCA(64, svd_solver="full").fit(data.items)
    reduced = data._replace(queries=pca.transform(data.queries), items=pca.transform(data.items))
    coding = nw.CodingSimilarity().fit_pairs(
        data.queries[data.train[:, 0]], data.items[data.train[:, 1]]
    )
    row = {
        "pairs": f"{len(data.train):,}",
        "cosine": f"{data.ndcg():.1f}",
        "`CodingSimilarity`": f"{data.ndcg(coding):.1f}",
    }
    seconds = []
    for name, options in {
        "adapter": {},
        "queries only": {"adapt": "query"},
        "64": {"n_components": 64},
    }.items():
        runs = np.array([data.adapted(data.train, random_state=s, **options) for s in range(DRAWS)])
        row[name] = f"{runs[0, 0]:.1f} ({runs[:, 0].min():.1f}–{runs[:, 0].max():.1f})"
        seconds.append(runs[:, 1].max())
    return row | {"PCA to 64": f"{reduced.ndcg():.1f}", "longest fit, s": f"{max(seconds):.1f}"}


def few_pairs(data: Retrieval) -> dict[str, str]:
    """The mean and the least gain over cosine."""
    draws = [np.random.default_rng(seed).permutation(data.train) for seed in range(DRAWS)]
    cases = {f"{n:,}": [pairs[:n] for pairs in (*draws, data.train)] for n in (20, 50, 200, 1000)}
    cases["shuffled"] = [
        np.column_stack([data.train[:n, 0], pairs[:n, 1]]) for pairs in draws for n in (200, None)
    ]
    row, plain, seconds = {}, data.ndcg(), []
    for name, sets in cases.items():
        scores, times = np.transpose([data.adapted(pairs) for pairs in sets])
        row[name] = f"{scores.mean() - plain:+.1f} ({scores.min() - plain:+.1f})"
        seconds.append(times.max())
    return row | {"longest fit, s": f"{max(seconds):.1f}"}


def few_shot(count: int, seed: int) -> dict[str, float]:
    X, y, Q, y_query = official_split("embeddings/banking77")
    order = np.random.default_rng(seed).permutation(len(y))
    rows = np.concatenate([order[y[order] == code][:count] for code in np.unique(y)])
    train, rest = (X[rows], y[rows]), (np.delete(X, rows, axis=0), np.delete(y, rows))
    # The peer's penalty is chosen on all the other training rows, which the adapter does not get.
    peers = [LogisticRegression(C=C, max_iter=1000).fit(*train) for C in (3, 10, 30, 100, 300)]
    adapted = nw.KNNClassifier(nw.EmbeddingAdapter(), **AUTO)
    seconds = timed(lambda: adapted.fit(*train))
    models = {
        "cosine, 3 neighbours": nw.KNNClassifier("cosine").fit(*train),
        "cosine, automatic vote": nw.KNNClassifier("cosine", **AUTO).fit(*train),
        "logistic regression": max(peers, key=lambda peer: peer.score(*rest)),
        "adapter, automatic vote": adapted,
    }
    return {name: 100 * model.score(Q, y_query) for name, model in models.items()} | {"s": seconds}


def main() -> None:
    sets = {name.split("/")[1]: Retrieval.load(name) for name in RETRIEVAL}
    for study in all_pairs, few_pairs:
        print_table("data", {name: study(data) for name, data in sets.items()})
    table = {}
    for count in 5, 10, 30:
        runs = [few_shot(count, seed) for seed in range(DRAWS)]
        seconds = max(run.pop("s") for run in runs)
        means = {name: f"{np.mean([run[name] for run in runs]):.1f}" for name in runs[0]}
        table[str(count)] = means | {"longest fit, s": f"{seconds:.1f}"}
    print_table("rows a class", table)


if __name__ == "__main__":
    main()
