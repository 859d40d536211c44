"""Differences δ between pairs of rows, as an operator: from a matrix M to δᵀMδ, and back."""

from copy import copy
from functools import cached_property

import numpy as np
import scipy.linalg

from nearwise._engine import Engine
from nearwise._linalg.coordinates import DenseCoordinates
from nearwise._typing import Array


class Differences:
    """Each row of `rows`, in float64, is one δ."""

    def __init__(self, rows: Array, engine: Engine) -> None:
        self.rows, self._engine = np.ascontiguousarray(rows), engine

    @property
    def width(self) -> int:
        return int(self.rows.shape[1])

    def mapped(self, A: Array) -> "Differences":
        """The same pairs, as Aδ."""
        other = copy(self)
        other.rows = DenseCoordinates(self.rows, self._engine).project(A)
        vars(other).pop("distances", None)
        return other

    @cached_property
    def distances(self) -> Array:
        """δᵀδ, which like every distance here is squared."""
        return np.asarray(np.einsum("ij,ij->i", self.rows, self.rows))

    def forms(self, M: Array) -> Array:
        """δᵀMδ, for a symmetric M that need not be positive."""
        return self._engine.core.quadratic_forms(self.rows, M, self._engine.threads)

    def scatter(self, weights: Array) -> Array:
        """Σ weight δδᵀ."""
        return self._engine.core.weighted_scatter(self.rows, weights, self._engine.threads)

    def span(self) -> Array | None:
        """Orthonormal rows that span every δ, if fewer than `width` of them do."""
        if len(self.rows) >= self.width:
            return None
        return np.asarray(scipy.linalg.qr(self.rows.T, mode="economic")[0].T)


class GraphDifferences(Differences):
    """δ = rows[first] − rows[second]. Where pairs share rows, a matrix meets each row only once."""

    def __init__(self, rows: Array, pairs: Array, engine: Engine) -> None:
        super().__init__(rows, engine)
        self._order = np.argsort(pairs[:, 0], kind="stable")
        self._places = np.argsort(self._order)
        first, second = np.ascontiguousarray(pairs[self._order].T, np.int32)
        self._graph = engine.core.PairGraph(len(rows), first, second)

    @cached_property
    def distances(self) -> Array:
        return np.asarray(self._graph.distances(self.rows, self._engine.threads)[self._places])

    def forms(self, M: Array) -> Array:
        # M plus this much of the identity is positive, and so is a distance.
        shift = 2 * np.linalg.norm(M) or 1.0
        root = np.linalg.cholesky(M + shift * np.eye(len(M))).T
        return np.asarray(self.mapped(root).distances - shift * self.distances)

    def scatter(self, weights: Array) -> Array:
        core, threads, gradient = self._engine.core, self._engine.threads, np.zeros_like(self.rows)
        self._graph.add_gradient(self.rows, weights[self._order], gradient, threads)
        twice = core.backproject(gradient, self.rows, threads)
        return np.asarray((twice + twice.T) / 4)
