"""How much the networks' held-out loss rises when a column is shuffled (Breiman, 2001)."""

import numpy as np

from nearwise._linalg.networks import product
from nearwise._losses.network import NetworkLoss
from nearwise._typing import Array, Indices

#: Each network scores at most so many held-out rows, among so many training rows.
_ANCHORS, _CANDIDATES = 256, 512


def permutation_importances(loss: NetworkLoss, checked: Indices, n_held_out: int) -> Array:
    """Each column's share of the rises. `checked` is as in `NetworkLoss.held_out`, and shuffled."""
    networks, engine = loss.networks, loss.engine
    n_anchors, n_columns = min(n_held_out, _ANCHORS), int(networks.columns.max()) + 1
    bounds = np.searchsorted(networks.columns, np.arange(n_columns + 1))
    rises = np.zeros(n_columns)
    for at, own in enumerate(checked):
        rows = np.r_[own[:n_anchors], own[n_held_out:][:_CANDIDATES]]
        X, layers = loss.X[rows] - networks.centre, networks.layers(at)
        sums = product(X, layers.first, engine)
        Z = layers.outputs(sums.copy(), engine)
        before = loss.of_outputs(Z, rows, n_anchors)
        # Each anchor takes the cells of the next row, which is a random one.
        changes = X[1 : n_anchors + 1] - X[:n_anchors]
        for column in np.flatnonzero(np.diff(bounds)):
            features = slice(*bounds[column : column + 2])
            shuffled = changes[:, features] @ layers.first[features]
            shuffled += sums[:n_anchors]
            Z[:n_anchors] = layers.outputs(shuffled, engine)
            rises[column] += loss.of_outputs(Z, rows, n_anchors) - before
    rises = rises.clip(0)
    return np.asarray(rises / (rises.sum() or 1))
