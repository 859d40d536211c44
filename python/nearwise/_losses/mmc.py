"""Minus MMC's objective: the mean length of the mapped differences, over the map's norm."""

from typing import Any

import numpy as np

from nearwise._typing import Array


class MMCLoss:
    """`differences` are `Coordinates`, or for a diagonal map a table of their squares."""

    def __init__(self, differences: Any, weights: Array) -> None:
        self._differences, self._weights = differences, weights / weights.sum()

    def __call__(self, theta: Array) -> tuple[float, Array]:
        if theta.ndim == 1:
            lengths = np.sqrt(self._differences @ theta**2)
            gradient = theta * (self._slopes(lengths) @ self._differences)
        else:
            Z = self._differences.project(theta)
            lengths = np.sqrt(np.einsum("ij,ij->i", Z, Z))
            Z *= self._slopes(lengths)[:, None]
            gradient = self._differences.backproject(Z)
        mean, norm = float(self._weights @ lengths), float(np.linalg.norm(theta))
        return -mean / norm, (theta * (mean / norm**2) - gradient) / norm

    def _slopes(self, lengths: Array) -> Array:
        return np.asarray(self._weights / np.maximum(lengths, 1e-150))
