"""The classes that draw pairs from labels, and fit on those."""

from typing import ClassVar

import numpy as np

from nearwise._base.parameters import check_integer
from nearwise._typing import Array, Table
from nearwise.metric_learn._arguments import whole
from nearwise.metric_learn._base import Transformer
from nearwise.metric_learn._inputs import read_partial_labels
from nearwise.metric_learn.constraints import Constraints


class OnDrawnPairs(Transformer):
    _renamed: ClassVar[dict[str, str]] = {"num_constraints": "n_constraints"}

    def _draw(self, X: Table, y: Table, same_length: bool) -> list[Array]:
        """Return both sides of the similar pairs, and then of the dissimilar ones."""
        points = self._training_points(X)
        labels = read_partial_labels(y, len(points))
        sizes = np.unique(labels[labels >= 0], return_counts=True)[1]
        if len(sizes) < 2 or sizes.max() < 2:
            raise ValueError("y needs two classes, and two rows in one. -1 is an unknown class.")
        count = 20 * len(sizes) ** 2 if self.n_constraints is None else self.n_constraints
        count, known = check_integer("n_constraints", whole(count), 1), int(sizes.sum())
        # A pair may be drawn in both orders.
        alike = int(sizes @ sizes)
        counts = min(count, alike - known), min(count, known**2 - alike)
        n_pairs = 2 * min(counts) if same_length else sum(counts)
        self._check_room(2 * n_pairs, "Set a lower n_constraints.")
        drawn = Constraints(labels).positive_negative_pairs(count, same_length, self.random_state)
        return [points[rows].astype(np.float64, copy=False) for rows in drawn]

    def _drawn_pairs(self, X: Table, y: Table) -> tuple[Array, Array, Array]:
        """Return the first points, the second points, and whether each pair is similar."""
        a, b, c, d = self._draw(X, y, same_length=False)
        return np.vstack([a, c]), np.vstack([b, d]), np.arange(len(a) + len(c)) < len(a)
