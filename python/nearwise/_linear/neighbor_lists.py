"""The working sets of NCA and MLKR: for each row, its near neighbours and a sample of the rest.

A step on the lists costs a few dozen distances for each row, where a sweep costs one to every other
row. Each listed row is weighted by one over its chance of being listed, so a softmax over a list
estimates that over all the rows.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from nearwise._base.labels import factorize
from nearwise._data.sampling import Partition
from nearwise._linalg.coordinates import Coordinates, Scratch
from nearwise._typing import Array, Indices

#: A row's chance of being listed goes as this power of its probability. Under 1, the lists also
#: cover the rows that will come nearer as the map changes.
_SAMPLING_POWER = 0.6
#: Lists are made from dot products, which in float32 blur the distances past this squared norm.
_MAX_FLOAT32_NORM = 1e5
#: The most sets of lists that are joined. The oldest are dropped.
_MAX_JOINED = 3


class NeighborLists(NamedTuple):
    #: In an order in which successive ones share neighbours, which then stay in cache.
    anchors: Indices
    #: A row of each for an anchor, as `sample_neighbors` gives them.
    items: Indices
    offsets: Array


@dataclass
class SoftmaxLoss:
    """What the two losses share. Each is called with a map, and with lists or None for all rows."""

    coordinates: Coordinates
    anchors: Indices | None
    #: Each row's class, or its target.
    y: Array
    _: KW_ONLY
    tol: float = 0
    #: Only a loss that makes lists needs one.
    partition: Partition | None = None
    _scratch: Scratch = field(default_factory=Scratch, init=False)

    #: How many rows an anchor lists of the other classes, and of its own.
    list_sizes: ClassVar[tuple[int, int]]

    def classes(self, rows: Array) -> Indices:
        """Those by which some rows' lists are divided."""
        return factorize(self.y[rows])[1]

    def working_set(
        self, theta: Array, previous: NeighborLists | None = None, draw: int = 0
    ) -> NeighborLists:
        """Each anchor's lists, from among the rows of its part. Each `draw` has its own noise."""
        assert self.partition is not None
        Z = self.coordinates.project(theta)
        random = np.random.default_rng([self.partition.seed, draw])
        shape = len(Z if self.anchors is None else self.anchors), sum(self.list_sizes)
        lists = NeighborLists(
            np.empty(shape[0], np.int32), np.empty(shape, np.int32), np.empty(shape, Z.dtype)
        )
        places = slice(0)
        for rows, anchors in self.partition.parts(self.anchors):
            items, offsets = self._sample(Z[rows], self.classes(rows), anchors, random)
            own = rows if anchors is None else rows[anchors]
            order = np.argsort(self.y[own], kind="stable")
            places = slice(places.stop, places.stop + len(own))
            lists.anchors[places], lists.offsets[places] = own[order], offsets[order]
            lists.items[places] = rows.take(items[order])
        return lists

    def _sample(
        self, Z: Array, classes: Indices, anchors: Indices | None, random: np.random.Generator
    ) -> tuple[Indices, Array]:
        if np.einsum("ij,ij->i", Z, Z).max(initial=0) > _MAX_FLOAT32_NORM:
            Z = Z.astype(np.float64)
        # Every anchor meets each of the quantiles once, so no draw is high or low for them all.
        quantiles = -np.log((random.permutation(len(Z)) + 0.5) / len(Z)) / _SAMPLING_POWER
        noise, engine = np.tile(quantiles.astype(Z.dtype), 2), self.coordinates.engine
        return engine.core.sample_neighbors(
            Z, classes, anchors, *self.list_sizes, noise, _SAMPLING_POWER, engine.threads
        )

    def union(self, first: NeighborLists, second: NeighborLists) -> NeighborLists:
        """Their sum. A softmax ignores a common factor, so that serves as the mean."""
        kept = slice(-(_MAX_JOINED - 1) * second.items.shape[1], None)
        return NeighborLists(
            second.anchors,
            np.hstack([first.items[:, kept], second.items]),
            np.hstack([first.offsets[:, kept], second.offsets]),
        )
