"""
Adapt embeddings from clicks
============================

`EmbeddingAdapter` learns a linear map of a model's vectors, under which the clicked documents rank
higher. This example measures the gain from 25 to 800 clicks.
"""

# %%
# Queries, documents and clicks
# -----------------------------
# The vectors are synthetic. Each has 56 coordinates for a text's meaning, and 8 for its style,
# which says nothing of relevance. One click in ten is on a random document.

import matplotlib.pyplot as plt
import numpy as np

import nearwise as nw

random = np.random.default_rng(0)


def encode(meanings: np.ndarray) -> np.ndarray:
    style = 2 * random.normal(size=(len(meanings), 8))
    return np.hstack([meanings + random.normal(size=meanings.shape), style])


meanings = random.normal(size=(2000, 56))
documents, queries = encode(meanings), encode(meanings[:1300])
relevant = np.column_stack([np.arange(1300), np.arange(1300)])  # a query's row, a document's row
clicks, test = relevant[:800].copy(), relevant[800:]
clicks[::10, 1] = random.integers(2000, size=80)

# %%
# Fit, and search
# ---------------
# The adapter holds some queries out, and keeps plain cosine similarity unless they gain.

adapter = nw.EmbeddingAdapter().fit_retrieval(queries, documents, clicks)
print("kept:", adapter.validation_["kept"])

for name, metric in {"cosine": "cosine", "adapter": adapter}.items():
    _, rows = nw.Index(documents, metric).search(queries[800:], k=1)
    print(f"{name} ranks the right document first for {np.mean(rows[:, 0] == test[:, 1]):.0%}")

# %%
# How many clicks it takes
# ------------------------
# The scores are on 500 queries that no fit has seen. The upper line is what removing the style by
# hand gives, which takes knowledge that the adapter lacks.

counts, scores = [25, 50, 100, 200, 400, 800], []
for count in counts:
    adapter = nw.EmbeddingAdapter().fit_retrieval(queries, documents, clicks[:count])
    scores.append(nw.evaluation.retrieval_scores(queries, documents, test, metric=adapter)["ndcg"])
plain, ideal = (
    nw.evaluation.retrieval_scores(queries[:, :width], documents[:, :width], test, metric="cosine")
    for width in (64, 56)
)

_, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
ax.semilogx(counts, scores, "o-", label="adapter")
ax.axhline(ideal["ndcg"], color="grey", linestyle=":", label="cosine, without the style")
ax.axhline(plain["ndcg"], color="grey", linestyle="--", label="cosine")
ax.set(xlabel="clicks", ylabel="nDCG@10", xticks=counts, xticklabels=counts)
ax.minorticks_off()
ax.legend(loc="lower right", bbox_to_anchor=(1, 0.08))
plt.show()
