"""LMNN's loss: Σ d(i, j) + push_weight × Σ [1 + d(i, j) − d(i, l)]₊.

i is an anchor, j one of its targets, and l a row of another class: an impostor if its term is
positive. The kernels' `margins` are the thresholds 1 + d(i, j). A working set lists the pairs
(i, l) that are impostors or nearly so. An approximate fit divides the rows into s parts, lists the
pairs within each, and counts each pair s times.

Plain LMNN has one region, of all the rows, so read each loop over regions as a single pass.
`LocalLMNN` has several, each with its own map, embedding and list of pairs.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nearwise._base.labels import factorize
from nearwise._base.memory import check_memory
from nearwise._data.sampling import Part, Partition
from nearwise._engine import PairGraph
from nearwise._linalg.coordinates import Coordinates, Scratch
from nearwise._linalg.points import sample_rows
from nearwise._optim.descent import Overshoot
from nearwise._typing import Array, Indices

#: Radii are padded by the first of these that keeps the working set within its cap.
_PADDINGS = (1.2, 1.0)
#: The cap, in pairs for each anchor. A pair takes 16 bytes, and twice that while being listed.
_MAX_PAIRS_PER_ROW = 192
#: A listed pair costs what this many do in a sweep, so a fuller list would be no faster.
_LISTED_PAIR_COST = 12
#: Where only the nearest impostors count, the working set holds this many times as many.
_SPARE_IMPOSTORS = 5
#: Its cap is then the size of this many such sets, since rounds may join them.
_MAX_JOINED = 4
#: A working set this many times as large as the previous one means that the map has overshot.
_MAX_GROWTH = 4
#: An approximate fit lists at most about this many pairs for each row.
_MAX_SAMPLED_PAIRS_PER_ROW = 32
#: It foresees their number from the pairs among about this many rows.
_TRIAL_ROWS = 1500


class Impostors(NamedTuple):
    """A working set."""

    #: For each region.
    pairs: list[PairGraph]
    #: The parts within which they were sought, and so how many pairs each stands for.
    weight: int = 1

    @property
    def size(self) -> int:
        return sum(map(len, self.pairs))


@dataclass
class _Region:
    """Rows that share a map, which measures every distance to them."""

    coordinates: Coordinates
    items: Indices | None
    #: The pairs whose target is one of the items, and their positions in the flat table of targets.
    target_pairs: PairGraph
    positions: Any
    scratch: Scratch = field(default_factory=Scratch)


class LMNNLoss:
    def __init__(
        self,
        coordinates: Coordinates,
        anchors: Indices | None,
        labels: Indices,
        targets: Array,
        push_weight: float = 1,
        n_impostors: int | None = None,
        partition: Partition | None = None,
        regions: Indices | None = None,
    ) -> None:
        """Only each anchor's nearest `n_impostors` count. With `regions`, each has its own map.

        With a `partition` instead, working sets hold only the pairs within its parts.
        """
        self._anchors, self._labels, self._push_weight = anchors, labels, push_weight
        self._core, self._threads = coordinates.engine.core, coordinates.engine.threads
        n_rows = len(labels)
        self._n_counted = min(n_impostors or n_rows, n_rows)
        self._n_listed = min(_SPARE_IMPOSTORS * self._n_counted, n_rows)
        self._n_anchors = n_rows if anchors is None else len(anchors)
        if self._n_counted < n_rows:
            check_memory(
                "The impostors", (self._n_anchors, self._n_listed), 32, "Lower n_impostors."
            )
            self._cap = _MAX_JOINED * self._n_anchors * self._n_listed
        else:
            self._cap = self._n_anchors * min(_MAX_PAIRS_PER_ROW, n_rows // _LISTED_PAIR_COST)

        # The nearest impostors within a part would not stand for the nearest of all.
        self._partition = partition if self._n_counted == n_rows else None
        if anchors is not None:
            targets = np.where(np.bincount(anchors, minlength=n_rows)[:, None], targets, -1)
        self._unit_margins = np.where(targets >= 0, 1, -np.inf).astype(np.float32)
        if regions is None:
            self._regions = [self._region(coordinates, targets, None)]
        else:
            members = (regions == region for region in range(regions.max() + 1))
            self._regions = [self._region(copy.copy(coordinates), targets, m) for m in members]
        self._is_stacked = regions is not None

    def _region(self, coordinates: Coordinates, targets: Array, is_member: Array | None) -> _Region:
        is_listed = targets >= 0 if is_member is None else (targets >= 0) & is_member[targets]
        positions = np.flatnonzero(is_listed)
        ends = (
            (positions // targets.shape[1]).astype(np.int32),
            targets.ravel()[positions].astype(np.int32),
        )
        items = None if is_member is None else np.flatnonzero(is_member).astype(np.int32)
        pairs = self._core.PairGraph(len(targets), *ends)
        return _Region(coordinates, items, pairs, slice(None) if is_listed.all() else positions)

    def pull(self, theta: Array) -> tuple[list[tuple[_Region, Array]], float, Array]:
        """Return each region with its embedding, Σ d(i, j), and the margins 1 + d(i, j)."""
        maps = zip(self._regions, theta if self._is_stacked else [theta], strict=True)
        embedded = [(region, region.coordinates.project(map_)) for region, map_ in maps]
        distances = np.zeros(self._unit_margins.shape, embedded[0][1].dtype)
        for region, Z in embedded:
            distances.ravel()[region.positions] = region.target_pairs.distances(Z, self._threads)
        return embedded, float(distances.sum(dtype=np.float64)), distances + self._unit_margins

    def __call__(self, theta: Array, working_set: Impostors | None = None) -> tuple[float, Array]:
        """The value and gradient, over a working set or else by a sweep over all pairs."""
        weight, threads = self._push_weight, self._threads
        embedded, value, margins = self.pull(theta)
        if working_set is None and self._n_counted < len(margins):
            working_set = self._search(embedded, margins.max(axis=1), self._n_counted, self._cap)

        # The loss's slope in each d(i, j): 1 for the pull, and more for each of its impostors.
        slopes = np.ones_like(margins)
        for at, (region, Z) in enumerate(embedded):
            gradient = region.scratch.like(Z)
            if working_set is None:
                push, push_slopes = self._core.hinge_sweep(
                    Z, self._labels, self._anchors, region.items, margins, weight, gradient, threads
                )
            else:
                gradient.fill(0)
                push, push_slopes = working_set.pairs[at].hinge(
                    Z, margins, weight * working_set.weight, self._n_counted, gradient, threads
                )
            value += push
            slopes += push_slopes

        gradients = []
        for region, Z in embedded:
            gradient = region.scratch.like(Z)
            region.target_pairs.add_gradient(Z, slopes.ravel()[region.positions], gradient, threads)
            gradients.append(region.coordinates.backproject(gradient))
        return value, np.stack(gradients) if self._is_stacked else gradients[0]

    def _search(
        self, embedded: list[tuple[_Region, Array]], radii_sq: Array, k: int, limit: int
    ) -> Impostors | None:
        found = []
        for region, Z in embedded:
            pairs = self._core.find_impostors(
                Z, self._labels, self._anchors, region.items, radii_sq, k, limit, self._threads
            )
            if pairs is None:
                return None
            found.append(pairs)
            limit -= len(pairs)
        return Impostors(found)

    def _search_part(self, Z: Array, radii_sq: Array, part: Part, limit: int) -> PairGraph | None:
        rows, labels = part.rows, factorize(self._labels[part.rows])[1]
        return self._core.find_impostors(
            Z[rows], labels, part.anchors, None, radii_sq[rows], len(rows), limit, self._threads
        )

    def _count_parts(self, Z: Array, radii_sq: Array, partition: Partition) -> int:
        """Enough to keep the pairs few. Doubling keeps the number from changing at every round."""
        rows = sample_rows(len(Z), _TRIAL_ROWS)
        found = self._search_part(Z, radii_sq, Part(rows, None), len(rows) ** 2)
        per_row, count = len(found or ()) * len(Z) / len(rows) ** 2, partition.n_batches
        while per_row > _MAX_SAMPLED_PAIRS_PER_ROW * count:
            count *= 2
        return count

    def _search_parts(
        self, Z: Array, radii_sq: Array, parts: Iterable[Part], limit: int
    ) -> PairGraph | None:
        found = []
        for part in parts:
            if (pairs := self._search_part(Z, radii_sq, part, limit)) is None:
                return None
            found.append(part.rows[pairs.pairs()])
            limit -= len(pairs)
        anchors, items = np.concatenate(found).T
        order = np.argsort(anchors, kind="stable")
        return self._core.PairGraph(len(Z), anchors[order], items[order])

    def impostors(
        self, theta: Array, padding: float, cap: int, most: float = np.inf
    ) -> Impostors | None:
        """Return None if they are more than `cap`, or stand for more than `most` pairs."""
        embedded, _, margins = self.pull(theta)
        Z, radii_sq = embedded[0][1], margins.max(axis=1) * margins.dtype.type(padding)
        partition = self._partition
        count = 1 if partition is None else self._count_parts(Z, radii_sq, partition)
        limit = int(min(most / count, cap))
        if partition is None or count == 1:
            return self._search(embedded, radii_sq, self._n_listed, limit)
        pairs = self._search_parts(Z, radii_sq, partition.parts(self._anchors, count), limit)
        return None if pairs is None else Impostors([pairs], count)

    def working_set(
        self, theta: Array, previous: Impostors | None = None, draw: int = 0
    ) -> Impostors | None:
        """The impostors and near misses under a map, or None if they are too many to list."""
        if previous and (limit := _MAX_GROWTH * (previous.size + self._n_anchors)) < self._cap:
            found = self.impostors(theta, _PADDINGS[0], self._cap, limit * previous.weight)
            if found is None:
                raise Overshoot
            return found
        for padding in _PADDINGS:
            if (found := self.impostors(theta, padding, self._cap)) is not None:
                return found
        return None

    def union(self, first: Impostors | None, second: Impostors | None) -> Impostors | None:
        """Two working sets as one, or None likewise. Of two with other parts, it is the second."""
        if first is None or second is None or first.weight != second.weight:
            return first and second
        pairs = (a.merged(b, self._threads) for a, b in zip(first.pairs, second.pairs, strict=True))
        joined = Impostors(list(pairs), first.weight)
        return None if joined.size > self._cap else joined
