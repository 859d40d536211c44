"""LMNN's loss, for one metric or for one in each region, put together from kernels."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from nearwise._engine.protocol import Pairs
from nearwise._fitting.data import Data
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
#: A round whose end has this many times the impostors of its start has overshot.
_MOST_GROWTH = 4


@dataclass
class _Region:
    """Rows that share a map, which measures every distance to them."""

    data: Data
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


class RelaxableLoss(ABC):
    """Called, it takes all pairs or those of a working set. `at` gives a cheaper relaxation."""

    is_exact = True

    @abstractmethod
    def __call__(self, A: Array, working_set: Any = None) -> tuple[float, Array]: ...

    @abstractmethod
    def working_set(self, A: Array) -> Any:
        """The impostors and near misses under a map, or None if they are too many to list."""

    @abstractmethod
    def union(self, first: Any, second: Any) -> Any:
        """Two working sets as one, or None likewise."""

    def at(self, x: Array) -> Relaxation:
        return self.on(self.working_set(x))

    def near(self, x: Array, working_set: Any = None) -> Relaxation | None:
        return self.at(x)

    def on(self, working_set: Any) -> Relaxation:
        return self if working_set is None else _WorkingSetLoss(self, working_set)

    def joined(self, other: Relaxation) -> Relaxation:
        return self


class MarginLoss(RelaxableLoss):
    def __init__(self, data: Data, terms: MarginTerms, scoring: Scoring) -> None:
        self._terms, self._scoring = terms, scoring
        self._core, self.threads = data.engine
        n_rows = len(terms.labels)
        self._most = min(terms.most_impostors or n_rows, n_rows)
        n_anchors = self._n_anchors = n_rows if terms.anchors is None else len(terms.anchors)
        self._candidates = min(_SPARE_IMPOSTORS * self._most, n_rows)
        if self._most < n_rows:
            self.cap = 4 * n_anchors * self._candidates
        else:
            self.cap = n_anchors * min(PAIRS_PER_ROW, n_rows // _SWEEP_ADVANTAGE)

        self._unit_margins = np.where(terms.targets >= 0, 1, -np.inf).astype(data.dtype)
        if terms.regions is None:
            self._regions = [self._region(data, None)]
        else:
            members = (terms.regions == region for region in range(terms.regions.max() + 1))
            self._regions = [self._region(copy.copy(data), m) for m in members]

    def _region(self, data: Data, is_member: Array | None) -> _Region:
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

    def working_set(self, A: Array) -> list[Pairs] | None:
        for padding in _PADDINGS:
            if (pairs := self.impostors(A, padding, self.cap)) is not None:
                return pairs
        return None

    def near(self, x: Array, working_set: list[Pairs] | None = None) -> Relaxation | None:
        known = self.cap if working_set is None else sum(map(len, working_set))
        if (limit := int(_MOST_GROWTH * (known + self._n_anchors))) >= self.cap:
            return self.at(x)
        pairs = self.impostors(x, _PADDINGS[0], limit)
        return None if pairs is None else self.on(pairs)

    def union(self, first: list[Pairs] | None, second: list[Pairs] | None) -> list[Pairs] | None:
        if first is None or second is None:
            return None
        pairs = [a.merged(b, self.threads) for a, b in zip(first, second, strict=True)]
        return None if sum(map(len, pairs)) > self.cap else pairs


@dataclass
class _WorkingSetLoss:
    """The loss over listed pairs only. It is the true loss while they include every impostor."""

    loss: RelaxableLoss
    pairs: Any
    is_exact: bool = False

    def __call__(self, x: Array) -> tuple[float, Array]:
        return self.loss(x, self.pairs)

    def at(self, x: Array) -> Relaxation:
        return self.loss.at(x)

    def near(self, x: Array) -> Relaxation | None:
        return self.loss.near(x, self.pairs)

    def joined(self, other: Relaxation) -> Relaxation:
        if other.is_exact:
            return other
        return self.loss.on(self.loss.union(self.pairs, cast(_WorkingSetLoss, other).pairs))
