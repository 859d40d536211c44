"""Choosing a prior: the simple metric that a fit starts from, and stays near if rows are few.

Metrics are compared by how many of each row's nearest neighbours are in its class: their purity.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearwise._base.labels import factorize
from nearwise._data.constraints import Constraints
from nearwise._data.rows import LocalRows, Rows, project
from nearwise._data.sampling import ClassRuns
from nearwise._data.supervision import Labels, Pairs, Similar
from nearwise._index.neighbors import merge_top_k, nearest, without_selves
from nearwise._linalg.coordinates import apply_map
from nearwise._linalg.points import sample_rows, stack
from nearwise._selection.folds import choose
from nearwise._typing import Array, Indices, Points

#: Purity is measured on about this many rows, and on at least that many of each class.
_N_QUERIES, _MIN_QUERIES_PER_CLASS = 2000, 16
#: The neighbours found for each, itself included.
_N_NEIGHBORS = 11
#: In a row's score each neighbour counts this times the one before.
_DISCOUNT = 0.8
#: Groups are sampled in runs of this many rows.
_RUN_LENGTH = 8
#: They are compared on at most this many rows. More seldom change which map is the purest.
_MAX_GROUPED_ROWS = 10_000


class Neighborhoods:
    """The ten nearest neighbours of some of the rows in the embedding Z, and how pure they are."""

    def __init__(self, Z: Rows, labels: Labels, rows: Array | None = None) -> None:
        codes, k = labels.codes, min(_N_NEIGHBORS, len(labels))
        queries = Z.take(rows := _query_rows(codes) if rows is None else rows)
        found = Z.sum(lambda block: [nearest(block.X, queries, k, block.engine, block.start)])
        distances, neighbors = without_selves(*merge_top_k(found, k), rows)
        #: Each row with each of its nearest three, and the purity of those three.
        self.pairs = rows.repeat(neighbors[:, :3].shape[1]), neighbors[:, :3].ravel()
        is_match = codes[rows, None] == codes[neighbors]
        self.purity = float(is_match[:, :3].mean())
        #: For each row, the number of classmates among its neighbours, the nearer counting more.
        self.scores: Array = is_match @ _DISCOUNT ** np.arange(neighbors.shape[1])
        gaps = distances[:, -1] - distances[:, 0]
        # Rows whose neighbours are all equally far, as on a grid, give no scale.
        gaps = np.sort(gaps[gaps > 1e-3 * distances[:, -1]])
        #: The median rise in squared distance from the first neighbour to the last, or 0.
        self.gap = float(gaps[len(gaps) // 2]) if len(gaps) > 0 else 0.0


def _query_rows(codes: Indices) -> Array:
    """A sample of the rows that have a classmate, with enough of each rare class to count."""
    sizes = np.bincount(codes)
    paired = np.flatnonzero(sizes[codes] >= min(2, sizes.max()))
    rows = paired[sample_rows(len(paired), _N_QUERIES)]
    if len(rows) < len(paired) and len(sizes) * _MIN_QUERIES_PER_CLASS <= _N_QUERIES:
        is_rare = (sizes > 1) & (sizes * _N_QUERIES < _MIN_QUERIES_PER_CLASS * len(paired))
        for code in np.flatnonzero(is_rare):
            members = np.flatnonzero(codes == code)
            rows = np.union1d(rows, members[sample_rows(len(members), _MIN_QUERIES_PER_CLASS)])
    return rows


@dataclass(eq=False)
class Prior:
    """A candidate for `choose_prior`."""

    #: A map, in whatever coordinates the learner measures neighbourhoods.
    A: Array
    #: If the map was built on the features times some factors, those.
    scale: Any = None
    #: The rows' neighbours under the map. `choose_prior` finds them, once.
    neighborhoods: Neighborhoods = field(init=False)


def choose_prior(measure: Callable[[Array], Neighborhoods], candidates: Sequence[Prior]) -> Prior:
    """The first candidate, unless a later one is clearly purer. List the simplest first.

    `measure` gives the neighbourhoods under a map. Their `scores` must lead by min(2, 20 / √rows)
    standard errors, since a candidate that was fitted to few rows looks purer than it is.
    """
    for prior in candidates:
        if not hasattr(prior, "neighborhoods"):
            prior.neighborhoods = measure(prior.A)
    margin = min(2, 20 / np.sqrt(len(candidates[0].neighborhoods.scores)))
    return choose(candidates, lambda prior: prior.neighborhoods.scores, margin)


def grouped_sample(X: Points, supervision: Similar, size: int) -> tuple[Points, Array]:
    """About so many rows and their groups, with most groups' rows drawn together."""
    if isinstance(supervision, Pairs):
        pairs = np.flatnonzero(supervision.is_similar & (supervision.weights > 0))
        pairs = pairs[sample_rows(len(pairs), size // 2)]
        return stack([X[pairs], supervision.partners[pairs]]), np.tile(pairs, 2)
    codes = supervision.chunklets() if isinstance(supervision, Constraints) else supervision.codes
    rows = np.flatnonzero(codes >= 0)
    drawn = ClassRuns(codes[rows], _RUN_LENGTH, np.random.default_rng(0)).draw(size)
    rows = rows[np.sort(drawn)]
    return X[rows], codes[rows]


def measure_on_groups(
    rows: LocalRows, supervision: Similar, centre: Array, whitening: Any
) -> Callable[[Array], Neighborhoods]:
    """A `measure` for `choose_prior`, of maps that act on whitening @ (x − centre)."""
    X, groups = grouped_sample(rows.X, supervision, _MAX_GROUPED_ROWS)
    whitened = LocalRows(apply_map(X, centre, whitening, np.float32), rows.engine)
    labels = Labels(factorize(groups)[1])
    return lambda A: Neighborhoods(project(whitened, A / (np.linalg.norm(A) or 1)), labels)
