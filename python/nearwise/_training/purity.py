"""Compares maps by how often the nearest neighbours of some rows are in their group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearwise._linalg.coordinates import apply_map
from nearwise._linalg.points import evenly_spaced, stack
from nearwise._supervision.constraints import Constraints
from nearwise._supervision.labels import Labels
from nearwise._supervision.pairs import Pairs, Similar
from nearwise._training.rows import LocalRows, neighborhoods, project
from nearwise._typing import Array, Points
from nearwise._validation.labels import encode_labels

#: A sample is drawn in runs of this many rows from one group, so that small groups still meet.
_RUN = 8
#: More rows than this change little in which map is the purest.
_SAMPLE_ROWS = 10_000
#: Under this purity, similar rows are seldom neighbours, and tell nothing of the maps.
_TELLING = 0.05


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
        X, groups = grouped_sample(rows.X, known, _SAMPLE_ROWS)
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
