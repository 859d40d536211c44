"""
LMNN with local metrics
=======================

One linear map cannot suit data whose useful direction changes from place to place. Weinberger and
Saul (2009) give each region its own metric, and train them all in one loss. `LocalLMNN` does so.
"""

# %%
# The metrics, drawn
# ------------------
# The data are synthetic: rings of two classes in turn. Only the distance from the centre matters,
# so the useful direction depends on the angle. The regions are eight sectors of the plane.

import matplotlib.pyplot as plt
import numpy as np

import nearwise as nw

X, ring = nw.datasets.make_rings(240)
y = ring % 2
sector = (np.arctan2(X[:, 1], X[:, 0]) // (np.pi / 4)).astype(int) % 8

one = nw.LMNN().fit(X, y)
local = nw.LocalLMNN(alpha=1).fit(X, y, regions=sector)

# %%
# Each ellipse joins points at one distance from its centre, under that region's metric. They are
# drawn with equal areas. The local metrics count a step along a ring for less than one across it.

angles = np.linspace(0, 2 * np.pi, 60)
circle = np.array([np.cos(angles), np.sin(angles)])
maps = {"one metric": [one.components_] * 8, "a metric for each region": local.components_}

_, axes = plt.subplots(1, 2, figsize=(8, 4.2), layout="constrained")
for (name, components), ax in zip(maps.items(), axes, strict=True):
    ax.scatter(*X.T, 12, y, cmap="tab10", vmax=9, linewidths=0)
    for region, L in enumerate(components):
        outline = 0.5 * np.sqrt(abs(np.linalg.det(L))) * np.linalg.solve(L, circle)
        ax.plot(*(X[local.regions_ == region].mean(axis=0) + outline.T).T, color="black")
    ax.set(title=name, xticks=[], yticks=[], aspect="equal")
plt.show()

# %%
# Classes with several modes
# --------------------------
# In this synthetic set the rows lie in four places, and in each place another of six features tells
# the classes apart. With `regions_per_class`, k-means finds the regions.

random = np.random.default_rng(0)
X, place = random.uniform(0, 1, (3000, 6)), random.integers(4, size=3000)
y = (4 * X[np.arange(3000), place]).astype(int) % 2
X += 3 * np.eye(4, 6)[place]

models = {
    "Euclidean": nw.KNNClassifier(),
    "one metric": nw.KNNClassifier(nw.LMNN()),
    "a metric for each mode": nw.LocalLMNN(regions_per_class=4),
}
for name, model in models.items():
    print(f"{name:<23} {1 - model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]):5.1%} error")
