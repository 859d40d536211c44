"""
RCA, step by step
=================

Bar-Hillel, Hertz, Shental and Weinshall (2005) show `RCA` as a series of pictures. A *chunklet* is
a small group of rows that are known to share a class, though not which class. RCA measures how rows
vary within chunklets, and shrinks those directions.
"""

# %%
# The data are synthetic: three long, parallel classes. Nine chunklets of four rows are known.

import matplotlib.pyplot as plt
import numpy as np

import nearwise as nw

random = np.random.default_rng(0)
y = np.arange(300) // 100
X = (random.normal(size=(300, 2)) * [3, 0.25] + np.outer(y - 1, [0, 1.6])) @ [[1, 0.6], [-0.6, 1]]

members = np.arange(300).reshape(3, 100)[:, :12].reshape(9, 4)
chunklets = np.full(300, -1)  # -1 is a row in no chunklet
chunklets[members] = np.arange(9)[:, None]

rca = nw.RCA(shrinkage=0).fit(X, chunklets)  # with no shrinkage, this is the paper's formula
Z = rca.transform(X)
for name, points in {"before": X, "after": Z}.items():
    purity = nw.evaluation.neighbor_purity(points, y, 50)[-1]
    print(f"{name}: {purity:.0%} of a row's 50 nearest are of its class")

# %%
# Only pictures 1 and 6 use the classes, for their colours. In the others a colour is a chunklet.
# The fit sees what picture 3 shows.

centred = X[members] - X[members].mean(axis=1, keepdims=True)
steps = {
    "1. The classes": (X, y),
    "2. The rows, without labels": (X, None),
    "3. The chunklets": (X, X[members]),
    "4. Each chunklet, centred": (X[:0], centred),
    "5. Their covariance, whitened": (X[:0], centred @ rca.components_.T),
    "6. All rows, under that map": (Z, y),
}

_, axes = plt.subplots(2, 3, figsize=(9, 6), layout="constrained")
for (title, (points, marks)), ax in zip(steps.items(), axes.flat, strict=True):
    ax.set(title=title, xticks=[], yticks=[])
    ax.set_aspect("equal", adjustable="datalim")
    if marks is y:
        ax.scatter(*points.T, 8, y, cmap="tab10", vmax=9)
        continue
    ax.scatter(*points.T, 8, "0.75")
    for chunklet in [] if marks is None else marks:
        ax.scatter(*chunklet.T, 25)
plt.show()
