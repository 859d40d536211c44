"""Labelled rows prepared for an iterative fit, with the starts and coordinates it can use."""

from functools import cached_property
from typing import Any

import numpy as np

from nearwise._engine import Engine
from nearwise._fitting.data import DenseData, apply_map, sampled_median
from nearwise._fitting.moments import Moments, group_moments
from nearwise._fitting.neighborhoods import Neighborhoods
from nearwise._fitting.outliers import dominating_rows
from nearwise._fitting.span import Span, descending_eigh
from nearwise._typing import Array, Rows


def _class_moments(X: Array, labels: Rows, rows: Array, engine: Engine) -> Moments:
    order = rows[np.argsort(labels[rows], kind="stable")].astype(np.int32)
    sizes = np.bincount(labels[rows])
    bounds = np.concatenate([[0], np.cumsum(sizes[sizes > 0])]).astype(np.int64)
    return group_moments(X, order, bounds, engine)


class TrainingSet:
    """Maps here act on the span's whitened coordinates u.

    Neighbourhoods and scatters are those of the `probed` rows, among which they number theirs.
    """

    def __init__(
        self, X: Array, labels: Rows, dtype: np.dtype[np.floating], engine: Engine, probed: Any
    ) -> None:
        self.probed = probed
        self.X, self.labels, self.dtype, self.engine = X, labels, dtype, engine
        self.centre = sampled_median(X)
        everyone = np.arange(len(X))
        moments = _class_moments(X, labels, everyone, engine)
        far = dominating_rows(X, self.centre, float(np.trace(moments.total)))
        if len(far) > 0:
            moments = _class_moments(X, labels, np.delete(everyone, far), engine)
        self.span = Span(moments)
        self._moments = moments
        self.raw_scale: Array = (self.span.spread > 0) / self.span.spread.max()

    @cached_property
    def _whitened(self) -> DenseData:
        rows = apply_map(self.X[self.probed], self.centre, self.span.whitening, self.dtype)
        return DenseData(rows, self.engine)

    def embed(self, A: Array) -> Array:
        """Return a new array of the rows under a map."""
        return DenseData(self._whitened.rows, self.engine).project(A)

    def neighborhoods(self, A: Array) -> Neighborhoods:
        return Neighborhoods(self.embed(A), self.labels[self.probed], self.engine)

    def pair_scatter(self, first: Array, second: Array) -> Array:
        """The mean of δδᵀ over the differences between these rows and those."""
        step = 1 + (len(first) // max(20_000, 50 * self.span.rank))
        differences = self._whitened.rows[first[::step]] - self._whitened.rows[second[::step]]
        lengths = np.einsum("ij,ij->i", differences, differences, dtype=np.float64)
        # An outlier's pairs would otherwise be all that the scatter describes.
        differences = differences[lengths <= 1e4 * self.span.rank]
        core, threads = self.engine
        return core.backproject(differences, differences, threads) / max(len(differences), 1)

    @cached_property
    def within_classes(self) -> Array:
        return self.span.whitened(self._moments.within, self._moments.basis)

    def data(self, change: Array, rows: Array | None = None) -> DenseData:
        """Rows in the coordinates change @ u. The probed ones, by default, can be had only once."""
        if rows is not None:
            L = change @ self.span.whitening
            return DenseData(apply_map(self.X[rows], self.centre, L, self.dtype), self.engine)
        data = DenseData(self.embed(change), self.engine)
        del self._whitened
        return data


def in_coordinates(A: Array, change: Array) -> Array:
    """A map of u, as a map of change @ u."""
    return np.ascontiguousarray(np.linalg.solve(change.T, A.T).T)


def whiten(scatter: Array, ridge: float) -> Array:
    """The map of u that whitens a scatter, with the axes where it is tightest first."""
    variances, directions = descending_eigh(scatter)
    variances = np.maximum(variances, 0) + ridge * max(variances.mean(), 1e-9)
    return np.asarray(directions / np.sqrt(variances)[:, None])[::-1]
