"""From pairs to retrieval: learn from 1,000 matching pairs of digits, then search unseen ones."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.metrics import auc

import nearwise as nw
from nearwise.evaluation import retrieval_roc

X, y = load_digits(return_X_y=True)
X_seen, X_new, y_new = X[::2], X[1::2], y[1::2]
pairs = nw.Constraints.from_labels(y[::2], 1000).similar

coding = nw.CodingSimilarity(9).fit_pairs(X_seen[pairs[:, 0]], X_seen[pairs[:, 1]])
scores, rows = nw.Index(X_new, metric=coding).search(X_seen[:1], k=5)
print(f"A {y[0]} finds {y_new[rows[0]]}, with log-odds {scores[0].round(1)}")

curves = {
    "Euclidean": retrieval_roc(X_new, y_new),
    "coding similarity": retrieval_roc(X_new, y_new, metric=coding),
}
for name, curve in curves.items():
    print(f"{name}: area under the ROC {auc(*curve):.3f}")
assert auc(*curves["coding similarity"]) > auc(*curves["Euclidean"])

_, (left, right) = plt.subplots(1, 2, figsize=(11, 3.5), width_ratios=[1, 2], layout="constrained")
nw.plot.roc(curves, ax=left)
# The query is the one that learning helps most.
before, after = (
    y_new[nw.Index(X_new, m).search(None, 8)[1]] == y_new[:, None] for m in (None, coding)
)
helped = (after.sum(axis=1) - before.sum(axis=1)).argmax()
nw.plot.neighbors(X_new, helped, metric=coding, y=y_new, image_shape=(8, 8), ax=right)
plt.savefig("retrieval.png")
