"""
Coding similarity's purity curves
=================================

Bar-Hillel and Weinshall (2007) judge a similarity by *purity*: the share of a row's nearest
neighbours that are of its class. This example compares `CodingSimilarity` with `RCA` and Euclidean
distance, on four synthetic sets that follow theirs.
"""

# %%
# Each curve is the mean over ten draws of the data and of the known pairs. It runs up to the number
# of other rows in a class.

import warnings

import matplotlib.pyplot as plt
import numpy as np

import nearwise as nw

warnings.filterwarnings("ignore", "Similar rows are no more alike")  # as expected on the rings
learners = {"Euclidean": None, "RCA": nw.RCA(), "coding similarity": nw.CodingSimilarity()}

_, axes = plt.subplots(2, 2, figsize=(8, 6), layout="constrained")
for (title, make), ax in zip(nw.datasets.SYNTHETIC.items(), axes.flat, strict=True):
    curves = {name: [] for name in learners}
    for draw in range(10):
        X, y = make(random_state=draw)
        known = nw.Constraints.from_teachers(y, random_state=draw)
        depth = np.sum(y == 0) - 1
        for name, learner in learners.items():
            metric = learner and learner.fit(X, constraints=known)
            curves[name].append(nw.evaluation.neighbor_purity(X, y, depth, metric=metric))
    nw.plot.purity({name: np.mean(found, axis=0) for name, found in curves.items()}, ax=ax)
    ax.set_title(title)
plt.show()

# %%
# Learning helps where the classes are Gaussian, as both methods assume. The rings share one mean,
# so neither method gains on them, and the three curves lie on each other.
