"""
LMNN: a neighbourhood before and after
======================================

Weinberger and Saul (2009) explain `LMNN` with a diagram of one row's neighbourhood. Its *targets*
are its nearest rows of the same class. An *impostor* is a row of another class that is nearer than
a target, or within a margin of it. LMNN pulls the targets in and pushes the impostors out. This
example draws the diagram from a real fit.
"""

# %%
# The data are synthetic: three classes in bands, where only the second feature matters.

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Circle

import nearwise as nw

random = np.random.default_rng(0)
y = np.arange(90) % 3
X = np.column_stack([random.uniform(0, 30, 90), 1.5 * y + 0.25 * random.normal(size=90)])

lmnn = nw.LMNN(alpha=0).fit(X, y)  # with no penalty, this is the paper's loss
maps = {"before": np.eye(2), "after": lmnn.components_}
impostors = {name: nw.kernels.find_impostors(L, X, y, lmnn.targets_) for name, L in maps.items()}
for name, pairs in impostors.items():
    print(f"{name}: {len(pairs)} pairs of a row and an impostor")

# %%
# The star is the row nearest the centre, and lines join it to its targets. The inner circle reaches
# its farthest target, and the outer one adds the margin. Crosses mark its impostors.

row = np.linalg.norm(X - X.mean(axis=0), axis=1).argmin()
targets = lmnn.targets_[row]

_, axes = plt.subplots(1, 2, figsize=(8, 4.2), layout="constrained")
for (name, L), ax in zip(maps.items(), axes, strict=True):
    Z = (X - X[row]) @ L.T
    radius = np.linalg.norm(Z[targets], axis=1).max()
    margin = np.sqrt(radius**2 + 1)  # the margin is 1 in squared distance
    ax.add_patch(Circle((0, 0), margin, color="0.92"))
    ax.add_patch(Circle((0, 0), radius, color="0.82"))
    for x, height in Z[targets]:
        ax.plot([0, x], [0, height], color="black", linewidth=1, zorder=1)
    ax.scatter(*Z.T, 50, y, cmap="tab10", vmax=9)
    ax.scatter(*Z[impostors[name][impostors[name][:, 0] == row, 1]].T, 110, "black", marker="x")
    ax.scatter(0, 0, 200, "black", marker="*")
    limits = -1.7 * margin, 1.7 * margin
    ax.set(title=name, xlim=limits, ylim=limits, aspect="equal")
plt.show()
