"""Drops the axes of a map that are vanishing, so that the rest of a descent costs less.

The loss must depend on a map θ only through θᵀθ. It then allows any rotation of θ's rows, and a
row of zeros has no gradient. LMNN's optimum on wide data has a rank far below the width.
"""

from typing import Any

import numpy as np

from nearwise._linalg.algebra import congruent, descending_eigh, matmul
from nearwise._optim.quasi_newton import Objective, Point, QuasiNewton, evaluate
from nearwise._typing import Array

#: A narrower map's products are not what takes the time.
MIN_RANK = 128
#: An axis may go if its squared length is under this share of the mean one's, and if all that go
#: hold no more than that share of the total.
_MAX_SHORT_RATIO, _MAX_DROPPED_SHARE = 0.4, 0.06
#: Some more stay than seem needed, up to a whole number of the widest vectors.
_SPARE_AXES, _RANK_MULTIPLE = 8, 16
#: Dropped axes come back at this fraction of their length, from which a later fit can grow them.
_RESTORED_LENGTH = 1e-2


def _nonzero_rows(theta: Array) -> Array:
    return theta[: 1 + np.flatnonzero(theta.any(axis=1)).max(initial=0)]


def _padded(rows: Array, count: int) -> Array:
    return rows if len(rows) == count else np.pad(rows, [(0, count - len(rows)), (0, 0)])


def _axes_needed(theta: Array, gradient: Array, full_rank: int) -> tuple[Array, int]:
    """The rotation that sorts θ's axes by length, and how many of them to keep."""
    squares, rotation = descending_eigh(matmul(theta, theta.T))
    tails = squares[::-1].cumsum()[::-1]
    rank = int(
        (
            (squares > _MAX_SHORT_RATIO * tails[0] / full_rank)
            | (tails > _MAX_DROPPED_SHARE * tails[0])
        ).sum()
    )
    if rank < len(theta):
        # A start may have short axes that the loss would lengthen. Each is a negative eigenvalue.
        slopes = congruent(rotation[rank:], matmul(gradient, theta.T))
        rank += int((descending_eigh(slopes + slopes.T)[0] <= 0).sum())
    return rotation, _RANK_MULTIPLE * (1 + (rank + _SPARE_AXES) // _RANK_MULTIPLE)


class NonzeroRows:
    """A loss on working sets that is not given a map's trailing rows of zeros."""

    def __init__(self, loss: Any) -> None:
        self._loss, self.union = loss, loss.union

    def __call__(self, theta: Array, **options: Any) -> tuple[float, Array]:
        value, gradient = self._loss(_nonzero_rows(theta), **options)
        return value, _padded(gradient, len(theta))

    def working_set(self, theta: Array, previous: Any = None, draw: int = 0) -> Any:
        return self._loss.working_set(_nonzero_rows(theta), previous, draw)


class RankReduction:
    def __init__(self) -> None:
        self._dropped: dict[int, Array] = {}

    def reduced(
        self, objective: Objective, start: Point, end: Point, optimiser: QuasiNewton
    ) -> tuple[Point, Point]:
        """A round's two ends, the last without its short axes if its loss is then no higher."""
        nonzero, shape = _nonzero_rows(end.x), end.x.shape
        rotation, rank = _axes_needed(nonzero, end.gradient[: len(nonzero)], shape[0])
        if rank >= len(nonzero):
            return start, end

        def rotated(x: Array) -> Array:
            return np.vstack([matmul(rotation, x[: len(nonzero)]), x[len(nonzero) :]])

        def cut(x: Array) -> Array:
            rows = _padded(x.reshape(-1, shape[1])[: len(nonzero)], len(nonzero))
            return np.asarray(matmul(rotation[:rank], rows))

        trial = evaluate(objective, _padded(cut(end.x), shape[0]))
        if trial.value > end.value:
            return start, end
        self._dropped.update(enumerate(rotated(end.x)[rank : len(nonzero)], rank))
        optimiser.transform(lambda x: cut(x).ravel())
        return Point(rotated(start.x), start.value, rotated(start.gradient)), trial

    def restored(self, theta: Array) -> Array:
        result = theta.copy()
        for row, axis in self._dropped.items():
            if not result[row].any():
                result[row] = _RESTORED_LENGTH * axis
        return result
