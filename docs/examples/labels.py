"""
Learn a metric from labels
==========================

The wine set has 13 measurements of 178 wines, from three cultivars. One measurement, proline, has
far larger numbers than the rest, so it decides most of a Euclidean distance. `NCA` and `LMNN` learn
from the labels how much each direction should count.
"""

# %%
# Compare the errors
# ------------------
# `KNNClassifier` fits its learner inside each fold, so every error is on unseen wines. Scaling the
# features is the usual remedy, and is the baseline to beat.

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw

wine = load_wine()
X, y = wine.data, wine.target
models = {
    "Euclidean": nw.KNNClassifier(),
    "Euclidean, scaled": make_pipeline(StandardScaler(), nw.KNNClassifier()),
    "NCA": nw.KNNClassifier(nw.NCA()),
    "LMNN": nw.KNNClassifier(nw.LMNN()),
}
folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0)
for name, model in models.items():
    print(f"{name:<18} {1 - cross_val_score(model, X, y, cv=folds).mean():5.1%} error")

# %%
# See what was learned
# --------------------
# Each picture shows the two directions in which the wines vary most under that metric.

nca = nw.NCA().fit(X, y)

_, (left, right) = plt.subplots(1, 2, figsize=(8, 4), layout="constrained")
nw.plot.embedding(X, y, ax=left)
nw.plot.embedding(X, y, metric=nca, ax=right)
plt.show()

# %%
# The importances say which measurements the learned distance depends on.

for at in nca.feature_importances_.argsort()[::-1][:4]:
    print(f"{wine.feature_names[at]:<30} {nca.feature_importances_[at]:.0%}")
