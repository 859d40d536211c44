"""A picture that keeps the classes apart: NCA to two dimensions, beside PCA."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

import nearwise as nw

X, y = load_digits(return_X_y=True)
nca = nw.NCA(n_components=2).fit(X, y)

_, axes = plt.subplots(2, 2, figsize=(10, 7), height_ratios=[2, 1], layout="constrained")
nw.plot.embedding(X, y, ax=axes[0, 0])
nw.plot.embedding(X, y, metric=nca, ax=axes[0, 1])
nw.plot.loss_curve(nca, ax=axes[1, 0])
nw.plot.spectrum(nw.NCA().fit(X, y), ax=axes[1, 1])
plt.savefig("nca_in_two_dimensions.png")
