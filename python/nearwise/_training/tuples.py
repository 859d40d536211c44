"""From labels or tuples to the differences of rows that a loss is taken on."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearwise._linalg.differences import Differences
from nearwise._linalg.points import evenly_spaced, stack
from nearwise._optim.monitor import Monitor
from nearwise._optim.stopping import Stopping
from nearwise._stats.accumulate import pair_moments, row_moments
from nearwise._supervision.comparisons import Comparisons
from nearwise._supervision.constraints import Constraints
from nearwise._supervision.labels import Groups, Labels
from nearwise._supervision.pairs import (
    Pairs,
    Similar,
    dissimilar_pairs,
    lists_dissimilar,
    similar_pairs,
)
from nearwise._training.prior_space import PriorSpace
from nearwise._training.rows import LocalRows
from nearwise._training.triplets import neighbor_comparisons
from nearwise._typing import Array, Points
from nearwise._validation.arrays import check_values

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
    #: Some of the distinct rows in those pairs.
    sample: Points

    @classmethod
    def of(cls, rows: LocalRows, known: Similar, fit: TupleFit, is_exact: bool) -> "LabelledPairs":
        """If the problem `is_exact` and its pairs are listed, no dissimilar ones are drawn."""
        check_values(rows.X)
        kinds, others = [similar_pairs(known, fit.random)], None
        if not is_exact or isinstance(known, Groups) or lists_dissimilar(known):
            kinds.append(dissimilar_pairs(known, fit.random))
        first, second, weights = map(np.concatenate, zip(*kinds, strict=True))
        if isinstance(known, Constraints):
            others = row_moments(rows.X, np.setdiff1d(known.dissimilar, known.similar), rows.engine)
        space = PriorSpace.of(rows, known, fit.prior, others)

        tables = [rows.X, known.partners] if isinstance(known, Pairs) else [rows.X]
        pairs = np.column_stack([first, second + (len(tables) - 1) * rows.shape[0]])
        pairs = space.first_copies(tables)[pairs]
        differences = space.differences(tables, pairs)
        # No metric can part a point from itself.
        if not (weights := weights * (differences.distances > 0)).any():
            raise ValueError("Every pair is one point twice, so nothing can be learned.")
        used = np.unique(pairs)
        places, numbers = np.divmod(used[evenly_spaced(len(used))], rows.shape[0])
        sample = stack([X[numbers[places == place]] for place, X in enumerate(tables)])
        return cls(space, differences, np.arange(len(pairs)) < len(kinds[0][0]), weights, sample)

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
        if not weights.any():
            raise ValueError("sample_weight is 0 for every row, so there is nothing to learn.")
        # Rows that do not count must not even change the rounding, which SCML's descent magnifies.
        if not (weights := weights / weights.max()).all():
            kept = np.flatnonzero(weights)
            rows, others, weights = rows[kept], [X[kept] for X in others], weights[kept]
        given = Comparisons.of_tables(1 + len(others), weights)
        tables, near = [rows.X, *others], Pairs(others[0], np.ones(len(weights), bool), weights)
        far = pair_moments(
            tables[2] if len(tables) == 4 else rows.X, tables[-1], weights, rows.engine
        )
        space = PriorSpace.of(rows, near, fit.prior, far)
        given = given.renumbered(space.first_copies(tables))
        return cls(space, space.differences(tables, given.pairs), given)
