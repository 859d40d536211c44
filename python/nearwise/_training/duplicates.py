"""Leaves repeated rows out of a descent. Their neighbours are their copies, which teach nothing."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearwise._linalg.points import reciprocal
from nearwise._stats.duplicates import find_duplicates, fingerprints
from nearwise._supervision.labels import Labels
from nearwise._supervision.sampling import Sampler
from nearwise._training.context import FitContext
from nearwise._training.rows import Rows
from nearwise._typing import Array
from nearwise._validation.arrays import warn

#: Copies matter when they pass this fraction of the rows, or that of some class.
_OF_ALL, _OF_A_CLASS = 0.1, 0.5


class Distinct(NamedTuple):
    """Which rows of X a fit has kept, and which of those stands for each row of X."""

    kept: Any = slice(None)
    positions: Any = slice(None)

    def targets_in_X(self, targets: Array) -> Array:
        """A table of kept rows for each kept row, as one of rows of X for each row of X."""
        if isinstance(self.kept, slice):
            return targets
        return np.asarray(np.where(targets >= 0, self.kept[targets], -1)[self.positions])


def find_distinct(rows: Rows, labels: Labels, centre: Array, std: Array) -> Distinct | None:
    """None if the copies are too few to matter, or if no class would be left with two rows."""
    codes, n_rows, scale = labels.codes, len(labels), reciprocal(std)
    keys = rows.sum(lambda block: [fingerprints(block.X, centre, scale, n_rows)])
    originals = find_duplicates(np.concatenate(keys), codes)
    kept = np.flatnonzero(originals == np.arange(n_rows))
    if len(kept) in (n_rows, labels.n_classes):
        return None
    least_kept = (np.bincount(codes[kept]) / np.bincount(codes)).min()
    if len(kept) >= (1 - _OF_ALL) * n_rows and least_kept >= 1 - _OF_A_CLASS:
        return None
    return Distinct(kept, np.searchsorted(kept, originals))


def rows_to_keep(
    context: FitContext, centre: Array, std: Array, alpha: float | None
) -> Distinct | None:
    """None for all. With an `alpha` of 0 the problem is the paper's, in which copies count."""
    distinct, n_rows = find_distinct(context.rows, context.labels, centre, std), len(context.labels)
    if alpha != 0:
        return distinct
    if distinct and 2 * len(distinct.kept) <= n_rows:
        warn(
            f"Only {len(distinct.kept)} of the {n_rows} rows are distinct. With alpha=0 a row's "
            "neighbours are then its copies, and little is learned. Use alpha='auto', or drop them."
        )
    return None


def restricted(context: FitContext, distinct: Distinct) -> FitContext:
    labels = context.labels.subset(distinct.kept)
    sampler = Sampler(labels, context.sampler.batch_size, context.random)
    return replace(context, rows=context.rows[distinct.kept], labels=labels, sampler=sampler)
