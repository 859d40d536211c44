"""
Find duplicates and clusters
============================

`Index.search_above` lists every pair above a similarity, and `cluster` groups rows by average
linkage. Both are exact, and work under a cosine, Euclidean distance or a learned metric.
"""

# %%
# Near-duplicates
# ---------------
# The vectors are synthetic: 2,000 on 20 topics, then 300 noisy copies. The similarity of each row
# to its nearest shows where to put the threshold.

import matplotlib.pyplot as plt
import numpy as np
from scipy.cluster.hierarchy import dendrogram
from sklearn.datasets import load_wine

import nearwise as nw

random = np.random.default_rng(0)
originals = random.normal(size=(20, 96)).repeat(100, axis=0) + random.normal(size=(2000, 96))
noise = random.uniform(0.1, 0.5, (300, 1)) * random.normal(size=(300, 96))
X = np.vstack([originals, random.choice(originals, 300) + noise])

index = nw.Index(X, "cosine")
nearest, _ = index.search(None, k=1)

_, ax = plt.subplots(figsize=(6, 3.4), layout="constrained")
ax.hist(nearest, bins=60)
ax.axvline(0.85, color="black", linestyle="--", label="threshold")
ax.set(xlabel="cosine to the nearest other row", ylabel="rows")
ax.legend()
plt.show()

# %%
# A high threshold groups the copies, and a low one groups the topics.

print(index.search_above(None, 0.85).nnz // 2, "pairs are above 0.85")
for threshold in (0.85, 0.3):
    labels = nw.cluster(X, threshold=threshold, metric="cosine")
    print(labels.max() + 1, "clusters at", threshold)

# %%
# Clusters under a learned metric
# -------------------------------
# A few judgements of which rows are alike can change the clusters. `Constraints.from_teachers`
# simulates them here, from the wine set's three cultivars.

X, y = load_wine(return_X_y=True)
known = nw.Constraints.from_teachers(y)
print(known)

metrics = {
    "Euclidean": None,
    "RCA": nw.RCA(3).fit(X, constraints=known),
    "coding similarity": nw.CodingSimilarity().fit(X, constraints=known),
}

# %%
# Each tree comes from `linkage`, and the strip under it shows each wine's cultivar. The F-score is
# that of a cut into three clusters.

_, axes = plt.subplots(2, 3, figsize=(9, 3.2), height_ratios=[8, 1], layout="constrained")
for (name, metric), (top, strip) in zip(metrics.items(), axes.T, strict=True):
    score = nw.evaluation.pairwise_f_score(y, nw.cluster(X, 3, metric=metric))
    tree = dendrogram(nw.linkage(X, metric=metric), ax=top, link_color_func=lambda _: "grey")
    strip.imshow([y[tree["leaves"]]], "tab10", vmax=9, aspect="auto", interpolation="nearest")
    top.set_title(f"{name}: F-score {score:.2f}")
    top.set_axis_off()
    strip.set_axis_off()
plt.show()
