"""The energy rule."""

import numpy as np

from nearwise._typing import Array, Indices
from nearwise.reference._points import distances_from


class EnergyRule:
    def __init__(self, points: Array, labels: Indices, margins: Array, threads: int = 1) -> None:
        self._points, self._labels, self._margins = points, labels, margins

    def energies(self, queries: Array, push_weight: float, threads: int = 1) -> Array:
        k = self._margins.shape[1]
        energies = np.full((len(queries), self._labels.max() + 1), np.inf)
        for t, query in enumerate(queries):
            d = distances_from(query, self._points).astype(np.float64)
            for label in np.unique(self._labels):
                others = self._labels != label
                to_targets = np.sort(d[~others])[:k]
                pull = to_targets.sum()
                push = np.maximum(0, 1 + to_targets[:, None] - d[others]).sum()
                intrusion = np.maximum(0, self._margins[others] - d[others, None]).sum()
                own_terms = (pull + push_weight * push) * k / len(to_targets)
                energies[t, label] = own_terms + push_weight * intrusion
        return energies
