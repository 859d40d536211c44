"""From labels or tuples to the differences of rows that a loss is taken on."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearwise._linalg.differences import Differences
from nearwise._linalg.points import evenly_spaced
from nearwise._optim.monitor import Monitor
from nearwise._optim.stopping import Stopping
from nearwise._supervision.comparisons import Comparisons
from nearwise._supervision.labels import Groups, Labels
from nearwise._supervision.pairs import Pairs, Similar, dissimilar_pairs, similar_pairs
from nearwise._training.prior_space import PriorSpace
from nearwise._training.rows import LocalRows
from nearwise._training.triplets import neighbor_comparisons
from nearwise._typing import Array, Points

#: Under the estimated prior, more rows than this only serve as the neighbours of others.
_MAX_ANCHORS = 20_000


@dataclass(frozen=True)
class TupleFit:
    """A checked call of a learner that descends on tuples."""

    prior: str | Array
    n_components: int | None
    random: np.random.Generator
    stopping: Stopping
    monitor: Monitor

    def stopping_rule(self, space: PriorSpace, to_map: Any = np.asarray) -> Stopping:
        """`to_map` turns the optimiser's point into a map of the prior's coordinates."""
        shown = self.monitor.observer(lambda x: space.components(to_map(x), self.n_components))
        return replace(self.stopping, on_step=shown)


class LabelledPairs(NamedTuple):
    space: PriorSpace
    differences: Differences
    is_similar: Array
    weights: Array

    @classmethod
    def of(cls, rows: LocalRows, known: Similar, fit: TupleFit) -> "LabelledPairs":
        space = PriorSpace.of(rows, known, fit.prior)
        kinds = similar_pairs(known, fit.random), dissimilar_pairs(known, fit.random)
        first, second, weights = map(np.concatenate, zip(*kinds, strict=True))
        tables = [rows.X, known.partners] if isinstance(known, Pairs) else [rows.X]
        pairs = np.column_stack([first, second + (len(tables) - 1) * rows.shape[0]])
        differences = space.differences(tables, space.first_copies(tables)[pairs])
        # No metric can part a point from itself.
        weights = weights * (differences.distances > 0)
        is_similar = np.arange(len(pairs)) < len(kinds[0][0])
        if not weights[is_similar].any():
            raise ValueError("Every similar pair is one point twice, so nothing can be learned.")
        return cls(space, differences, is_similar, weights)

    def balanced_weights(self) -> Array:
        """The same in proportion, but summing to 1 for each kind of pair."""
        relative = self.weights / self.weights.max()
        totals = np.bincount(self.is_similar, relative)
        return np.asarray(relative / np.where(totals > 0, totals, 1)[self.is_similar.astype(int)])


class ComparedPairs(NamedTuple):
    space: PriorSpace
    differences: Differences
    comparisons: Comparisons
    #: The rows in the prior's coordinates, and their classes, if that is what was given.
    labelled: tuple[Array, Labels] | None = None

    @classmethod
    def of_labels(
        cls, rows: LocalRows, labels: Labels, fit: TupleFit, n_neighbors: int, n_impostors: int
    ) -> "ComparedPairs":
        space = PriorSpace.of(rows, Groups(labels.codes), fit.prior)
        Z, anchors = (
            space.embed(rows.X),
            np.flatnonzero(np.bincount(labels.codes)[labels.codes] > 1),
        )
        if isinstance(fit.prior, str) and fit.prior == "auto":
            anchors = anchors[evenly_spaced(len(anchors), _MAX_ANCHORS)]
        found = neighbor_comparisons(
            Z, labels.codes, n_neighbors, n_impostors, rows.engine, anchors.astype(np.int32)
        )
        return cls(space, space.differences([rows.X], found.pairs), found, (Z, labels))

    @classmethod
    def of_tables(
        cls, rows: LocalRows, others: list[Points], weights: Array, fit: TupleFit
    ) -> "ComparedPairs":
        """Triplets or quadruplets. The prior takes their near pairs for similar ones."""
        given = Comparisons.of_tables(1 + len(others), weights)
        space = PriorSpace.of(
            rows, Pairs(others[0], np.ones(len(weights), bool), weights), fit.prior
        )
        tables = [rows.X, *others]
        given = given.renumbered(space.first_copies(tables))
        return cls(space, space.differences(tables, given.pairs), given)
