"""LMNN's loss, for one metric or for one in each region, put together from kernels."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from nearwise._engine.protocol import Pairs
from nearwise._fitting.data import DenseData
from nearwise._fitting.descent import Relaxation
from nearwise._fitting.objectives import Scoring, Scratch
from nearwise._typing import Array, Rows

#: Radii are padded by the first of these that keeps the working set within its cap.
_PADDINGS = (1.2, 1.0)
#: The cap, in pairs for each anchor. A pair takes 16 bytes, and twice that while being listed.
PAIRS_PER_ROW = 192
#: A listed pair costs what this many do in a sweep, so a fuller list would be no faster.
_SWEEP_ADVANTAGE = 12
#: Where only the nearest impostors count, the working set holds this many times as many.
_SPARE_IMPOSTORS = 5


@dataclass
class _Region:
    """Rows that share a map, which measures every distance to them."""

    data: DenseData
    items: Rows | None
    #: The pairs whose target is one of the items, and their places in the flat table of targets.
    target_pairs: Pairs
    slots: Any
    scratch: Scratch = field(default_factory=Scratch)


@dataclass(frozen=True)
class MarginTerms:
    """Which terms the loss has."""

    labels: Rows
    #: Each row's targets, or −1.
    targets: Array
    push_weight: float
    #: Only so many of each anchor's nearest impostors count.
    most_impostors: int | None = None
    anchors: Rows | None = None
    #: With these, the parameters are a stack of maps, one for each region.
    regions: Rows | None = None


class MarginLoss:
    """Called, it takes all pairs. `at` gives a cheaper relaxation."""

    is_exact = True

    def __init__(self, data: DenseData, terms: MarginTerms, scoring: Scoring) -> None:
        self._terms, self._scoring = terms, scoring
        self._core, self.threads = data.engine
        n_rows = len(terms.labels)
        self._most = min(terms.most_impostors or n_rows, n_rows)
        n_anchors = n_rows if terms.anchors is None else len(terms.anchors)
        self._candidates = min(_SPARE_IMPOSTORS * self._most, n_rows)
        if self._most < n_rows:
            self.cap = 4 * n_anchors * self._candidates
        else:
            self.cap = n_anchors * min(PAIRS_PER_ROW, n_rows // _SWEEP_ADVANTAGE)

        self._unit_margins = np.where(terms.targets >= 0, 1, -np.inf).astype(data.rows.dtype)
        if terms.regions is None:
            self._regions = [self._region(data, None)]
        else:
            members = (terms.regions == region for region in range(terms.regions.max() + 1))
            self._regions = [self._region(DenseData(data.rows, data.engine), m) for m in members]

    def _region(self, data: DenseData, is_member: Array | None) -> _Region:
        targets = self._terms.targets
        is_listed = targets >= 0 if is_member is None else (targets >= 0) & is_member[targets]
        slots = np.flatnonzero(is_listed)
        ends = (slots // targets.shape[1]).astype(np.int32), targets.ravel()[slots].astype(np.int32)
        return _Region(
            data,
            None if is_member is None else np.flatnonzero(is_member).astype(np.int32),
            self._core.PairGraph(len(targets), *ends),
            slice(None) if is_listed.all() else slots,
        )

    def measure(self, A: Array) -> tuple[list[Array], float, Array]:
        """Return the embeddings, the sum of the distances to targets, and 1 + each of those."""
        maps = [A] if self._terms.regions is None else A
        embeddings = [
            region.data.project(map_) for region, map_ in zip(self._regions, maps, strict=True)
        ]
        distances = np.zeros_like(self._unit_margins)
        for region, Z in zip(self._regions, embeddings, strict=True):
            distances.ravel()[region.slots] = region.target_pairs.distances(Z, self.threads)
        return embeddings, float(distances.sum(dtype=np.float64)), distances + self._unit_margins

    def __call__(self, A: Array, working_set: list[Pairs] | None = None) -> tuple[float, Array]:
        terms, threads = self._terms, self.threads
        embeddings, value, margins = self.measure(A)
        if working_set is None and self._most < len(margins):
            working_set = self._search(embeddings, margins.max(axis=1), self._most, self.cap)

        pulls = np.ones_like(margins)
        for at, (region, Z) in enumerate(zip(self._regions, embeddings, strict=True)):
            gradient = region.scratch.like(Z)
            if working_set is None:
                push, slopes = self._core.hinge_sweep(
                    Z,
                    terms.labels,
                    terms.anchors,
                    region.items,
                    margins,
                    terms.push_weight,
                    gradient,
                    threads,
                )
            else:
                gradient.fill(0)
                push, slopes = working_set[at].hinge(
                    Z, margins, terms.push_weight, self._most, gradient, threads
                )
            value += push
            pulls += slopes

        gradients = []
        for region, Z in zip(self._regions, embeddings, strict=True):
            gradient = region.scratch.like(Z)
            region.target_pairs.add_gradient(Z, pulls.ravel()[region.slots], gradient, threads)
            gradients.append(region.data.backproject(gradient))
        return self._scoring(
            A, value, gradients[0] if terms.regions is None else np.stack(gradients)
        )

    def _search(
        self, embeddings: list[Array], radii: Array, most: int, limit: int
    ) -> list[Pairs] | None:
        terms, found = self._terms, []
        for region, Z in zip(self._regions, embeddings, strict=True):
            pairs = self._core.find_impostors(
                Z, terms.labels, terms.anchors, region.items, radii, most, limit, self.threads
            )
            if pairs is None:
                return None
            found.append(pairs)
            limit -= len(pairs)
        return found

    def impostors(self, A: Array, padding: float, limit: int) -> list[Pairs] | None:
        """Return each region's impostors, or None if there are more than `limit`."""
        embeddings, _, margins = self.measure(A)
        radii = margins.max(axis=1) * margins.dtype.type(padding)
        return self._search(embeddings, radii, self._candidates, limit)

    def at(self, x: Array) -> Relaxation:
        for padding in _PADDINGS:
            if (pairs := self.impostors(x, padding, self.cap)) is not None:
                return _WorkingSetLoss(self, pairs)
        return self

    def joined(self, other: Relaxation) -> Relaxation:
        return self


@dataclass
class _WorkingSetLoss:
    """The loss over listed pairs only. It is the true loss while they include every impostor."""

    loss: MarginLoss
    pairs: list[Pairs]
    is_exact: bool = False

    def __call__(self, x: Array) -> tuple[float, Array]:
        return self.loss(x, self.pairs)

    def at(self, x: Array) -> Relaxation:
        return self.loss.at(x)

    def joined(self, other: Relaxation) -> Relaxation:
        if other.is_exact:
            return other
        both = zip(self.pairs, cast(_WorkingSetLoss, other).pairs, strict=True)
        pairs = [mine.merged(theirs, self.loss.threads) for mine, theirs in both]
        return self.loss if sum(map(len, pairs)) > self.loss.cap else replace(self, pairs=pairs)
