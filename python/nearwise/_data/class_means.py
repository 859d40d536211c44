"""The mean of each class's voters, and a query's distances to those means."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from nearwise._base.arrays import row_blocks
from nearwise._base.blocks import LARGE_BLOCK, tiled_blocks
from nearwise._base.state import Field, saved
from nearwise._data.pools import Pools, Tally
from nearwise._linalg.points import sample_rows
from nearwise._typing import Array

#: The variance within the classes is estimated from at most so many rows.
_MAX_SAMPLE_ROWS = 2000


@saved(
    "ClassMeans",
    means=Field("f", "cd"),
    totals=Field("f", "c"),
    squares=Field("f", "c"),
    variance=Field(float),
)
@dataclass(frozen=True, eq=False)
class ClassMeans:
    """A mean of few rows is farther from every query, by its own error. That is subtracted.

    Otherwise small classes would lose votes, and so would the class of a row that is held out.
    """

    means: Array
    #: The sums of each class's weights, and of their squares.
    totals: Array
    squares: Array
    #: The mean squared distance of a row from the true mean of its class.
    variance: float

    @classmethod
    def of(cls, points: Array, pools: Pools, voters: Array) -> "ClassMeans":
        """`points` has a row for each of `voters`, which are numbers of pools."""
        weights = _class_weights(pools, voters)
        totals, squares = weights.sum(axis=0), (weights * weights).sum(axis=0)
        width, divisors = points.shape[1], np.where(totals > 0, totals, 1)
        sums = np.zeros((len(totals), width))
        for rows in tiled_blocks(len(points), width, max(LARGE_BLOCK, sums.size)):
            sums += weights[rows].T @ points[rows]
        means = sums / divisors[:, None]
        entries, some = weights.tocoo(), sample_rows(weights.nnz, _MAX_SAMPLE_ROWS)
        rows, classes, own = entries.row[some], entries.col[some], entries.data[some]
        scatter = own @ ((points[rows] - means[classes]) ** 2).sum(axis=1)
        freedom = own @ (1 - own / totals[classes])
        return cls(means, totals, squares, float(scatter / freedom) if freedom > 0 else 0.0)

    def distances(
        self, queries: Array, pools: Pools, found: Array, own: tuple[Array, Array] | None = None
    ) -> Array:
        """The squared distance from each query to the class mean of each of its `found` pools.

        `own` is a pool and a point for each query, which is taken out of the means for that query.
        """
        tally = Tally(pools, found)
        rows, classes = tally.queries, tally.columns
        totals, squares, removed = self.totals[classes], self.squares[classes], np.zeros(len(rows))
        if own is not None:
            removed = np.asarray(_class_weights(pools, own[0])[rows, classes]).ravel()
            removed = removed * (removed < (1 - 1e-9) * totals)  # unless it is all of its class
        left = np.where(totals > 0, totals - removed, 1)
        result = -self.variance * ((squares - removed**2) / left / left).clip(0, 1)
        for block in row_blocks(len(rows), queries.shape[1]):
            means = self.means[classes[block]]
            if own is not None and len(at := np.flatnonzero(removed[block])) > 0:
                away = means[at] - own[1][rows[block][at]]
                means[at] += away * (removed[block] / left[block])[at, None]
            means -= queries[rows[block]]
            result[block] += np.einsum("ij,ij->i", means, means)
        return tally.by_voter(result).reshape(found.shape)


def _class_weights(pools: Pools, some: Array) -> csr_array:
    """Those pools × classes."""
    return csr_array(pools.means[some] * pools.totals[some, None])
