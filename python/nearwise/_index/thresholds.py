"""From a threshold on a similarity to the radius of a search, and back.

A threshold may come from a search that mapped its query in another batch, and so rounded it
otherwise. `drift` bounds that difference, relative to a row's length.
"""

from typing import Any

import numpy as np

from nearwise._base.memory import check_memory
from nearwise._index.metrics import is_plain
from nearwise._index.similarity import Similarity
from nearwise._typing import Array

#: BLAS rounds a mapped query differently in another batch, by less than this much of its length.
_MAX_BATCH_ROUNDING = 1e-12
#: What one row found by a threshold takes, at the most, while the result is put together.
_BYTES_PER_HIT = 48


def drift_of(metric: Any) -> float:
    return 0 if is_plain(metric) else _MAX_BATCH_ROUNDING


def lengths(points: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", points, points, dtype=np.float64)))


def padded_radii(queries: Array, similarity: Similarity, thresholds: Array, drift: float) -> Array:
    """Squared radii that hold all that reach the thresholds, though both rows of a pair drift."""
    moves = 2 * drift * lengths(queries) if drift else 0
    with np.errstate(over="ignore"):  # a radius may be infinite
        radii = np.sqrt(np.maximum(similarity.radii_sq(queries, thresholds), 0))
        return np.asarray((radii * (1 + 2 * drift + 1e-15) + moves) ** 2)


def reaching(
    similarity: Similarity,
    queries: Array,
    owners: Array,
    distances: Array,
    thresholds: Array,
    drift: float,
) -> tuple[Array, Array]:
    """The similarities at the squared distances of queries[owners], and which of them are kept."""
    scores = most = similarity.from_distances(queries, distances, owners)
    if drift:
        least = np.maximum(np.sqrt(distances) - drift * lengths(queries)[owners], 0) ** 2
        most = similarity.from_distances(queries, least, owners)
    floors = thresholds.astype(scores.dtype)[owners]
    return np.maximum(scores, floors), most >= floors


def check_hits(n_queries: int, n_hits: int, bytes_each: int = _BYTES_PER_HIT) -> None:
    shape = n_queries, n_hits // max(n_queries, 1)
    way_out = "Raise the threshold, or search for fewer queries at a time."
    check_memory("The rows that reach the threshold", shape, bytes_each, way_out)
