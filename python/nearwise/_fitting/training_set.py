"""Labelled rows prepared for an iterative fit, with the starts and coordinates it can use."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from nearwise._engine import Engine
from nearwise._fitting.accumulate import group_moments, list_groups
from nearwise._fitting.data import DenseData
from nearwise._fitting.margin_loss import MarginLoss, RelaxableLoss
from nearwise._fitting.moments import Moments
from nearwise._fitting.neighborhoods import Neighborhoods, find_targets
from nearwise._fitting.objectives import SoftmaxLoss
from nearwise._fitting.outliers import dominating_rows, set_apart
from nearwise._fitting.points import apply_map, sampled_median
from nearwise._fitting.quasi_newton import Objective
from nearwise._fitting.span import Span, descending_eigh
from nearwise._typing import Array, Points, Rows
from nearwise._validation.arrays import check_memory

#: A sweep holds about this many arrays of the embedding's size.
EMBEDDING_COPIES = 7


class TrainingSet:
    """Maps here act on the span's whitened coordinates u.

    Neighbourhoods and scatters are those of the `probed` rows, among which they number theirs.
    A fit reaches X through this class alone, so that a subclass can keep X on a cluster.
    """

    softmax_loss: Callable[..., Objective] = SoftmaxLoss
    margin_loss: Callable[..., RelaxableLoss] = MarginLoss

    def __init__(
        self, X: Points, labels: Rows, dtype: np.dtype[np.floating], engine: Engine, probed: Any
    ) -> None:
        self.X, self.labels, self.dtype, self.engine = X, labels, dtype, engine
        self.probed = probed
        self.centre = self._find_centre()
        self._moments = self._class_moments(labels)
        far = self._dominating_rows(self._moments.variances)
        if len(far) > 0:
            kept = labels.copy()
            kept[far] = -1
            self._moments = self._class_moments(kept)
        #: `labels` is what the losses see, in which a dominating row has no classmates.
        self.given_labels, self.labels = labels, set_apart(labels, far)
        self.span = Span(self._moments)
        self.raw_scale: Array = (self.span.spread > 0) / self.span.spread.max()

    @classmethod
    def check_room(cls, n_rows: int, n_components: int, dtype: np.dtype[Any]) -> None:
        """Refuse at once an exact fit whose embedding cannot be held."""
        size = EMBEDDING_COPIES * dtype.itemsize
        check_memory("The embedding", (n_rows, n_components), size, "Set batch_size.")

    @cached_property
    def within_classes(self) -> Array:
        return self.span.whitened(self._moments.within, self._moments.basis)

    @cached_property
    def _whitened(self) -> Any:
        return self._mapped(self.probed, self.span.whitening)

    def data(self, change: Array, rows: Array | None = None) -> Any:
        """Rows in the coordinates change @ u. The probed ones, by default, can be had only once."""
        if rows is not None:
            return self._as_data(self._mapped(rows, change @ self.span.whitening))
        data = self._as_data(self._embed(change))
        del self._whitened
        return data

    def pair_scatter(self, first: Array, second: Array) -> Array:
        """The mean of δδᵀ over the differences between these rows and those."""
        step = 1 + (len(first) // max(20_000, 50 * self.span.rank))
        return self._scatter(first[::step], second[::step])

    def neighborhoods(self, A: Array) -> Neighborhoods:
        return Neighborhoods.probe(self._embed(A), self.labels[self.probed], self.engine)

    def find_targets(self, points: Points, labels: Rows, anchors: Rows | None, k: int) -> Array:
        return find_targets(points, labels, anchors, k, self.engine)

    def _embed(self, A: Array) -> Any:
        return self._as_data(self._whitened).project(A)

    def _find_centre(self) -> Array:
        return sampled_median(self.X)

    def _class_moments(self, labels: Rows) -> Moments:
        return group_moments(self.X, *list_groups(labels, smallest=1), self.engine)

    def _dominating_rows(self, variances: Array) -> Array:
        return dominating_rows(self.X, self.centre, variances)

    def _mapped(self, rows: Any, L: Any) -> Any:
        return apply_map(self.X[rows], self.centre, L, self.dtype)

    def _as_data(self, points: Any) -> Any:
        return DenseData(points, self.engine)

    def _scatter(self, first: Array, second: Array) -> Array:
        return difference_scatter(self._whitened, first, second, self.engine)


def difference_scatter(whitened: Array, first: Array, second: Array, engine: Engine) -> Array:
    differences = whitened[first] - whitened[second]
    lengths = np.einsum("ij,ij->i", differences, differences, dtype=np.float64)
    # An outlier's pairs would otherwise be all that the scatter describes.
    differences = differences[lengths <= 1e4 * whitened.shape[1]]
    scatter = engine.core.backproject(differences, differences, engine.threads)
    return scatter / max(len(differences), 1)


def in_coordinates(A: Array, change: Array) -> Array:
    """A map of u, as a map of change @ u."""
    return np.ascontiguousarray(np.linalg.solve(change.T, A.T).T)


def whiten(scatter: Array, ridge: float) -> Array:
    """The map of u that whitens a scatter, with the axes where it is tightest first."""
    variances, directions = descending_eigh(scatter)
    variances = np.maximum(variances, 0) + ridge * max(variances.mean(), 1e-9)
    return np.asarray(directions / np.sqrt(variances)[:, None])[::-1]
