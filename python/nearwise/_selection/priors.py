"""Choosing the metric that a fit starts from, by the purity of its neighbourhoods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearwise._base.labels import encode_labels
from nearwise._data.constraints import Constraints
from nearwise._data.rows import LocalRows, Rows, project
from nearwise._data.supervision import Labels, Pairs, Similar
from nearwise._index.neighbors import Neighbors, merge_top_k, nearest, without_selves
from nearwise._linalg.coordinates import apply_map
from nearwise._linalg.points import evenly_spaced, stack
from nearwise._typing import Array, Indices, Points

#: An embedding is judged by about this many rows, and by at least that many of each class.
_QUERIES, _QUERIES_A_CLASS = 2000, 16
#: In a row's score each neighbour counts this much less than the one before.
_DISCOUNT = 0.8
#: A sample is drawn in runs of this many rows from one group, so that small groups still meet.
_RUN = 8
#: More rows than this change little in which map is the purest.
_PURITY_ROWS = 10_000
#: Under this purity, similar rows are seldom neighbours, and tell nothing of the maps.
_TELLING = 0.05


class Neighborhoods:
    """What the ten nearest neighbours of some of the rows say of an embedding."""

    #: How many neighbours to find for a row, itself among them.
    SIZE = 11

    @staticmethod
    def choose(labels: Indices) -> Array:
        """The rows to query. One that is alone in its class could find no match."""
        sizes = np.bincount(labels)
        paired = np.flatnonzero(sizes[labels] >= min(2, sizes.max()))
        rows = paired[evenly_spaced(len(paired), _QUERIES)]
        if len(rows) < len(paired) and len(sizes) * _QUERIES_A_CLASS <= _QUERIES:
            # A rare class would otherwise have no say.
            is_rare = (sizes > 1) & (sizes * _QUERIES < _QUERIES_A_CLASS * len(paired))
            for code in np.flatnonzero(is_rare):
                members = np.flatnonzero(labels == code)
                rows = np.union1d(rows, members[evenly_spaced(len(members), _QUERIES_A_CLASS)])
        return rows

    def __init__(self, rows: Array, found: Neighbors, labels: Indices) -> None:
        distances, neighbors = without_selves(*found, rows)
        #: Each row with each of its nearest three, and the fraction of those pairs in one class.
        self.pairs = rows.repeat(neighbors[:, :3].shape[1]), neighbors[:, :3].ravel()
        is_match = labels[rows, None] == labels[neighbors]
        self.purity = float(is_match[:, :3].mean())
        self._scores = is_match @ _DISCOUNT ** np.arange(neighbors.shape[1])
        gaps = distances[:, -1] - distances[:, 0]
        # Rows whose neighbours are all equally far, as on a grid, give no scale.
        gaps = np.sort(gaps[gaps > 1e-3 * distances[:, -1]])
        #: The median rise in squared distance from the first neighbour to the last, or 0.
        self.gap = float(gaps[len(gaps) // 2]) if len(gaps) > 0 else 0.0

    def __len__(self) -> int:
        return len(self._scores)

    @property
    def score(self) -> float:
        """The mean number of matches among a row's neighbours, with the nearer counting more."""
        return float(self._scores.mean())

    def lead_over(self, other: "Neighborhoods") -> float:
        """By how many standard errors these are purer, in a paired test over the same rows."""
        gains = self._scores - other._scores
        return float(gains.sum() / (np.linalg.norm(gains) or 1))


def neighborhoods(Z: Rows, labels: Labels) -> Neighborhoods:
    chosen, k = Neighborhoods.choose(labels.codes), min(Neighborhoods.SIZE, len(labels))
    queries = Z.take(chosen)
    found = Z.sum(lambda block: [nearest(block.X, queries, k, block.engine, block.start)])
    return Neighborhoods(chosen, merge_top_k(found, k), labels.codes)


def grouped_sample(X: Points, known: Similar, size: int) -> tuple[Points, Array]:
    """About so many rows and their groups, with most groups' rows drawn together."""
    if isinstance(known, Pairs):
        pairs = np.flatnonzero(known.is_similar & (known.weights > 0))
        pairs = pairs[evenly_spaced(len(pairs), size // 2)]
        return stack([X[pairs], known.partners[pairs]]), np.tile(pairs, 2)
    codes = known.chunklets() if isinstance(known, Constraints) else known.codes
    rows = np.flatnonzero(codes >= 0)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    runs = evenly_spaced(-(-len(rows) // _RUN), size // _RUN)
    places = (_RUN * runs[:, None] + np.arange(_RUN)).ravel()
    rows = rows[places[places < len(rows)]]
    return X[rows], codes[rows]


@dataclass(frozen=True)
class PuritySample:
    rows: LocalRows
    labels: Labels

    @classmethod
    def of(cls, rows: LocalRows, known: Similar, centre: Array, whitening: Any) -> "PuritySample":
        """The maps to be compared act on whitening @ (x − centre)."""
        X, groups = grouped_sample(rows.X, known, _PURITY_ROWS)
        whitened = LocalRows(apply_map(X, centre, whitening, np.float32), rows.engine)
        return cls(whitened, Labels(encode_labels(groups, None)[1]))

    def purest(self, maps: Sequence[Array]) -> int:
        """Which of the maps is, or 0 if the groups cannot tell."""
        found = [
            neighborhoods(project(self.rows, A / (np.linalg.norm(A) or 1)), self.labels)
            for A in maps
        ]
        best = int(np.argmax([near.score for near in found]))
        return best if found[best].purity > _TELLING else 0
