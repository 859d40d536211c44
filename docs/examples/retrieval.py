"""
Learn from pairs, and search
============================

`CodingSimilarity` needs only pairs that match. Here it learns from 1,000 pairs of images of the
same digit, and then ranks images that it has not seen.
"""

# %%
# Fit, and search
# ---------------
# A score is the log odds that two images match.

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

import nearwise as nw

X, y = load_digits(return_X_y=True)
X_seen, X_new, y_new = X[::2], X[1::2], y[1::2]
first, second = nw.Constraints.from_labels(y[::2], 1000).similar.T

coding = nw.CodingSimilarity(9).fit_pairs(X_seen[first], X_seen[second])
scores, rows = nw.Index(X_new, metric=coding).search(X_seen[0], k=5)
print(f"A {y[0]} finds {y_new[rows]}, with log odds {scores.round(1)}")

# %%
# The whole ranking
# -----------------
# Each unseen image is a query among the others. The legend gives the area under each curve.

curves = {
    "Euclidean": nw.evaluation.retrieval_roc(X_new, y_new),
    "coding similarity": nw.evaluation.retrieval_roc(X_new, y_new, metric=coding),
}
_, ax = plt.subplots(figsize=(5, 3.8), layout="constrained")
nw.plot.roc(curves, ax=ax)
plt.show()

# %%
# The first few results
# ---------------------
# The gain is further down the ranking. Among the first eight results, Euclidean distance is right
# more often on these images.

before, after = (
    y_new[nw.Index(X_new, metric).search(None, 8)[1]] == y_new[:, None] for metric in (None, coding)
)
print(f"right among the first eight: {before.mean():.1%} before, {after.mean():.1%} after")

# %%
# These are the queries that learning helps most and harms most. A red frame marks another digit.

gains = after.sum(axis=1) - before.sum(axis=1)
_, axes = plt.subplots(2, figsize=(8, 4), layout="constrained")
for row, ax in zip((gains.argmax(), gains.argmin()), axes, strict=True):
    nw.plot.neighbors(X_new, row, metric=coding, y=y_new, image_shape=(8, 8), ax=ax)
plt.show()
