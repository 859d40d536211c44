"""The embedding adapter at its defaults, on the test queries of real sets, beside its rivals."""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import nearwise as nw
from common.measure import timed
from common.report import print_table
from common.sets import Retrieval, load_retrieval, official_split
from common.suite import RETRIEVAL

DRAWS = 5
AUTO = {"n_neighbors": "auto", "weights": "auto"}


def ndcg(data: Retrieval, metric: Any = "cosine") -> float:
    scores = nw.evaluation.retrieval_scores(data.queries, data.items, data.test, metric=metric)
    return 100 * scores["ndcg"]


def adapt(data: Retrieval, pairs: np.ndarray, **options: Any) -> tuple[float, float]:
    """The test queries' nDCG@10, and the fit's seconds."""
    fit = nw.EmbeddingAdapter(**options).fit_retrieval
    adapter, seconds = timed(fit, data.queries, data.items, pairs)
    return ndcg(data, adapter), seconds


def all_pairs(data: Retrieval) -> dict[str, str]:
    pca = PCA(64, svd_solver="full").fit(data.items)
    reduced = data._replace(queries=pca.transform(data.queries), items=pca.transform(data.items))
    coding = nw.CodingSimilarity().fit_pairs(
        data.queries[data.train[:, 0]], data.items[data.train[:, 1]]
    )
    row = {
        "pairs": f"{len(data.train):,}",
        "cosine": f"{ndcg(data):.1f}",
        "`CodingSimilarity`": f"{ndcg(data, coding):.1f}",
    }
    seconds = []
    for name, options in {
        "adapter": {},
        "queries only": {"adapt": "query"},
        "64": {"n_components": 64},
    }.items():
        runs = np.array([adapt(data, data.train, random_state=s, **options) for s in range(DRAWS)])
        row[name] = f"{runs[0, 0]:.1f} ({runs[:, 0].min():.1f}–{runs[:, 0].max():.1f})"
        seconds.append(runs[:, 1].max())
    return row | {"PCA to 64": f"{ndcg(reduced):.1f}", "longest fit, s": f"{max(seconds):.1f}"}


def few_pairs(data: Retrieval) -> dict[str, str]:
    """The mean and the least gain over cosine."""
    draws = [np.random.default_rng(seed).permutation(data.train) for seed in range(DRAWS)]
    cases = {f"{n:,}": [pairs[:n] for pairs in (*draws, data.train)] for n in (20, 50, 200, 1000)}
    cases["shuffled"] = [
        np.column_stack([data.train[:n, 0], pairs[:n, 1]]) for pairs in draws for n in (200, None)
    ]
    row, plain, seconds = {}, ndcg(data), []
    for name, sets in cases.items():
        scores, times = np.transpose([adapt(data, pairs) for pairs in sets])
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
    adapted, seconds = timed(nw.KNNClassifier(nw.EmbeddingAdapter(), **AUTO).fit, *train)
    models = {
        "cosine, 3 neighbours": nw.KNNClassifier("cosine").fit(*train),
        "cosine, automatic vote": nw.KNNClassifier("cosine", **AUTO).fit(*train),
        "logistic regression": max(peers, key=lambda peer: peer.score(*rest)),
        "adapter, automatic vote": adapted,
    }
    return {name: 100 * model.score(Q, y_query) for name, model in models.items()} | {"s": seconds}


def main() -> None:
    sets = {name.split("/")[1]: load_retrieval(name) for name in RETRIEVAL}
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
