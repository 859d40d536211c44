"""The embedding adapter at its defaults, on the test queries of real sets, beside its rivals."""

from itertools import product, zip_longest
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import nearwise as nw
from common.logs import LOGS, ndcg
from common.measure import timed
from common.report import print_table
from common.sets import Retrieval, load_retrieval, official_split

DRAWS, SEEDS, DOUBLINGS = 5, 6, 3
RETRIEVAL = "abt_buy", "cosqa_e5", "medquad", "squad"
REPEATING = "FAQ, 15 of 77 clicked", "FAQ, 77 of 77 clicked", "HWU64 subtopics"
AUTO = {"n_neighbors": "auto", "weights": "auto"}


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
        runs = np.array([adapt(data, data.train, random_state=s, **options) for s in range(SEEDS)])
        row[name] = f"{runs[0, 0]:.1f} ({runs[:, 0].min():.1f}–{runs[:, 0].max():.1f})"
        seconds.append(runs[:, 1].max())
    return row | {"PCA to 64": f"{ndcg(reduced):.1f}", "longest fit, s": f"{max(seconds):.1f}"}


def few_pairs(draws: list[Retrieval]) -> dict[str, str]:
    """The mean gain over cosine as the pairs double, and the most that any doubling lost."""
    sizes, gains, shuffled, seconds = [50 * 2**at for at in range(7)], [], [], []
    for seed, data in enumerate(draws):
        pairs, plain = np.random.default_rng(seed).permutation(data.train), ndcg(data)
        runs = [adapt(data, pairs[:n], random_state=seed) for n in sizes if n < 2 * len(pairs)]
        gains.append([score - plain for score, _ in runs])
        seconds += [spent for _, spent in runs]
        wrong = np.column_stack([data.train[:, 0], pairs[:, 1]])
        shuffled += [adapt(data, wrong[:n], random_state=seed)[0] - plain for n in (200, None)]
    means = [f"{np.mean(each):+.1f}" for each in zip(*gains, strict=False)]
    return {f"{n:,}": mean for n, mean in zip_longest(sizes, means, fillvalue="")} | {
        "worst doubling": f"{min(np.diff(each).min() for each in gains):+.1f}",
        "shuffled": f"{max(shuffled, key=abs):+.1f}",
        "longest fit, s": f"{max(seconds):.1f}",
    }


def class_means(X: np.ndarray, y: np.ndarray) -> nw.KNNClassifier:
    codes = np.unique(y)
    means = [X[y == code].mean(axis=0) for code in codes]
    return nw.KNNClassifier("cosine", n_neighbors=1).fit(means, codes.astype(str))


def few_shot(name: str, count: int, seed: int) -> dict[str, float]:
    X, y, Q, y_query = official_split(f"embeddings/{name}")
    order = np.random.default_rng(seed).permutation(len(y))
    rows = np.concatenate([order[y[order] == code][:count] for code in np.unique(y)])
    train, test = (X[rows], y[rows]), (Q, y_query)
    # The peer's penalty is the best for the test rows, which no fit could know.
    peers = [LogisticRegression(C=C, max_iter=1000).fit(*train) for C in (10, 30, 100, 300, 1000)]
    adapted, seconds = timed(nw.KNNClassifier(nw.EmbeddingAdapter(), **AUTO).fit, *train)
    scores = {
        "cosine, 3 neighbours": nw.KNNClassifier("cosine").fit(*train).score(*test),
        "nearest class mean": class_means(*train).score(Q, y_query.astype(str)),
        "logistic regression": max(peer.score(*test) for peer in peers),
        "cosine, automatic vote": nw.KNNClassifier("cosine", **AUTO).fit(*train).score(*test),
        "adapter, automatic vote": adapted.score(*test),
    }
    return {title: 100 * score for title, score in scores.items()} | {"s": seconds}


def main() -> None:
    sets = {name: load_retrieval(f"embeddings/{name}") for name in RETRIEVAL}
    print_table("data", {name: all_pairs(data) for name, data in sets.items()})
    draws = {name: [data] * DOUBLINGS for name, data in sets.items()}
    draws |= {name: list(map(LOGS[name], range(DOUBLINGS))) for name in REPEATING}
    print_table("data", {name: few_pairs(each) for name, each in draws.items()})
    table = {}
    for name, count in product(("hwu64_e5", "banking77"), (2, 5, 10, 30)):
        runs = [few_shot(name, count, seed) for seed in range(DRAWS)]
        seconds = max(run.pop("s") for run in runs)
        means = {title: f"{np.mean([run[title] for run in runs]):.1f}" for title in runs[0]}
        table[f"{name}, {count}"] = means | {"longest fit, s": f"{seconds:.1f}"}
    print_table("data, rows a class", table)


if __name__ == "__main__":
    main()
