"""
Serve a learned similarity from FAISS
=====================================

A learner's `embed` gives coordinates in which plain Euclidean search ranks as the learned
similarity does. So any vector store can serve it. This example needs FAISS.
"""

# %%
# Queries and items each have their own embedding, so say which `side` the rows are on.

import faiss
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import nearwise as nw

X, y = load_digits(return_X_y=True)
items, queries = X[100:].astype(np.float32), X[:100].astype(np.float32)
coding = nw.CodingSimilarity(9).fit(items, y[100:])

index = faiss.IndexFlatL2(9)
index.add(coding.embed(items, side="item"))
_, rows = index.search(coding.embed(queries, side="query"), 5)

_, exact = nw.Index(items, metric=coding).search(queries, k=5)
print(f"FAISS agrees with nearwise.Index on {np.mean(rows == exact):.0%} of the neighbours")
assert np.mean(rows == exact) > 0.99

# %%
# These are the first four queries, and what FAISS finds for each.

_, axes = plt.subplots(4, 6, figsize=(5.5, 4), layout="constrained")
for query, found, line in zip(queries, rows, axes, strict=False):
    for image, ax in zip([query, *items[found]], line, strict=True):
        ax.imshow(image.reshape(8, 8), "gray_r")
        ax.set_axis_off()
for title, ax in zip(["query", *"12345"], axes[0], strict=True):
    ax.set_title(title)
plt.show()
