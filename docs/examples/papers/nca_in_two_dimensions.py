"""
NCA in two dimensions
=====================

Goldberger, Roweis, Hinton and Salakhutdinov (2004) compare the two-dimensional projections of PCA,
linear discriminant analysis (LDA) and `NCA`. PCA ignores the labels, and LDA separates the classes'
means. NCA keeps each row's neighbours in its class.
"""

# %%
# Three projections of three sets
# -------------------------------
# The rings are synthetic. Three features of noise are added to them, and they have no difference of
# means for LDA to find. Each map is fitted on half of the rows. The pictures show the other half,
# with its 3-NN error in that plane. LDA does better than NCA on the wines.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import nearwise as nw

rings, ring = nw.datasets.make_rings(800)
noise = 3 * np.random.default_rng(0).normal(size=(800, 3))
sets = {
    "rings": (np.hstack([rings, noise]), ring),
    "wine": load_wine(return_X_y=True),
    "digits": load_digits(return_X_y=True),
}
maps = {"PCA": PCA(2), "LDA": LinearDiscriminantAnalysis(n_components=2), "NCA": nw.NCA(2)}

_, axes = plt.subplots(3, 3, figsize=(8, 7.5), layout="constrained")
for (title, (X, y)), line in zip(sets.items(), axes, strict=True):
    for (name, projection), ax in zip(maps.items(), line, strict=True):
        Z = projection.fit(X[::2], y[::2]).transform(X)
        error = 1 - nw.KNNClassifier().fit(Z[::2], y[::2]).score(Z[1::2], y[1::2])
        ax.scatter(*Z[1::2].T, 8, y[1::2], cmap="tab10", vmax=9, linewidths=0)
        ax.set(title=f"{name}: {error:.0%} error", xticks=[], yticks=[])
    line[0].set_ylabel(title, fontsize="large")
plt.show()

# %%
# What two dimensions leave out
# -----------------------------
# These are the loss of a fit of full rank to the digits, and how much it stretches each axis. It
# uses many more than two.

nca = nw.NCA().fit(*sets["digits"])

_, (left, right) = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
nw.plot.loss_curve(nca, ax=left)
nw.plot.spectrum(nca, ax=right)
plt.show()
