"""Click logs that ask for the same items again, made from the labelled sets of embeddings."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.cluster import KMeans

import nearwise as nw
from common.sets import Retrieval, load, load_retrieval


def ndcg(data: Retrieval, metric: Any = "cosine") -> float:
    scores = nw.evaluation.retrieval_scores(data.queries, data.items, data.test, metric=metric)
    return 100 * scores["ndcg"]


def _log(
    X: np.ndarray, topics: np.ndarray, is_test: np.ndarray, n_clicks: np.ndarray, seed: int
) -> Retrieval:
    """A training row of each topic is its item, and so many more are the queries that click it."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(~is_test))
    rows = [order[topics[order] == topic] for topic in range(len(n_clicks))]
    asked = np.concatenate([own[1 : 1 + n] for own, n in zip(rows, n_clicks, strict=True)])
    asked, tested = order[np.isin(order, asked)], np.flatnonzero(is_test)
    X = X.astype(np.float32)
    pairs = (np.column_stack([each, topics[each]]) for each in (asked, tested))
    return Retrieval(X, X[[own[0] for own in rows]], *pairs)


def faq(n_clicked: int, seed: int) -> Retrieval:
    """Banking77's intents, with up to 1,500 clicks on some of their answers."""
    X, y, is_test = load("embeddings/banking77")
    is_clicked = np.random.default_rng(seed).permutation(77) < n_clicked
    data = _log(X, y, is_test, len(y) * is_clicked, seed)
    return data._replace(train=data.train[:1500])


def _a_click_or_two(n_topics: int, seed: int) -> np.ndarray:
    """For two thirds of them."""
    return np.random.default_rng(seed).permutation(n_topics) % 3


def _among(data: Retrieval, name: str) -> Retrieval:
    others = load_retrieval(f"embeddings/{name}").items[:2500]
    return data._replace(items=np.vstack([data.items, others]))


def intents(name: str, among: str, seed: int) -> Retrieval:
    """An item for each intent, among another set's items under the same model."""
    X, y, is_test = load(f"embeddings/{name}")
    return _among(_log(X, y, is_test, _a_click_or_two(y.max() + 1, seed), seed), among)


def subtopics(seed: int) -> Retrieval:
    """Each of HWU64's intents is cut into six topics, by k-means under another model than e5."""
    (X, y, is_test), other = load("embeddings/hwu64_e5"), load("embeddings/hwu64_mpnet").X
    topics = np.zeros(len(y), int)
    for code in range(y.max() + 1):
        clusters = KMeans(6, n_init=1, random_state=seed).fit(other[(y == code) & ~is_test])
        topics[y == code] = 6 * code + clusters.predict(other[y == code])
    return _among(_log(X, topics, is_test, _a_click_or_two(6 * 64, seed), seed), "cosqa_e5")


def two_intents(seed: int) -> Retrieval:
    """2,000 topics, each a pair of Banking77's intents. A row is the sum of a row of each."""
    (X, y, is_test), random = load("embeddings/banking77"), np.random.default_rng(seed)
    pairs = random.permutation(np.transpose(np.triu_indices(77, 1)))[:2000]
    topics, tests = np.arange(2000).repeat(4), np.arange(8000) % 4 == 3
    pools = {(c, t): np.flatnonzero((y == c) & (is_test == t)) for c in range(77) for t in (0, 1)}
    rows = [
        [random.choice(pools[c, t]) for c in pair]
        for pair, t in zip(pairs[topics], tests, strict=True)
    ]
    sums = X[rows].sum(axis=1)
    sums /= np.linalg.norm(sums, axis=1, keepdims=True)
    return _log(sums, topics, tests, _a_click_or_two(2000, seed), seed)


LOGS = {
    **{f"FAQ, {n} of 77 clicked": partial(faq, n) for n in (15, 38, 77)},
    "Banking77 intents": partial(intents, "banking77", "squad"),
    "HWU64 intents": partial(intents, "hwu64_e5", "cosqa_e5"),
    "HWU64 subtopics": subtopics,
    "pairs of intents": two_intents,
}
