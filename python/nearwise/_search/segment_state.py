"""An index's rows as a file holds them: in one segment, and without those that were removed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearwise._search.segments import Segment, joined
from nearwise._search.similarity import Similarity
from nearwise._validation.arrays import MAX_ROWS, check_points
from nearwise._validation.state import require

_SIDES = ("items", "queries")


def segments_state(segments: Sequence[Segment]) -> dict[str, Any]:
    state: dict[str, Any] = dict.fromkeys((*_SIDES, "numbers")) | {"n_rows": 0}
    if segments:
        whole = joined(segments)
        state.update(zip(_SIDES, whole.sides, strict=False), n_rows=whole.end)
        state["numbers"] = whole.numbers() if whole.has_gaps else None
    return state


def restored_segments(state: dict[str, Any], similarity: Similarity) -> tuple[Segment, ...]:
    n_rows, numbers = state["n_rows"], state["numbers"]
    if state["items"] is None and n_rows == 0:
        return ()
    names = _SIDES[: len(similarity.stored_maps)]
    sides = [check_points(state[name], name, min_rows=0, keep_half=True) for name in names]
    n_stored, width = sides[0].shape
    # A metric with no map takes any number of features.
    spare = width - similarity.width(0)
    fits = spare > 0 if similarity.n_components is None else spare == 0
    are_alike = len({(side.shape, side.dtype) for side in sides}) == 1
    require(fits and are_alike, "the index's rows do not suit its metric")
    if numbers is None:
        is_numbered = n_rows == n_stored
    else:
        is_numbered = numbers.dtype == np.int64 and numbers.shape == (n_stored,)
        is_numbered &= bool((np.diff(numbers, prepend=-1, append=n_rows) > 0).all())
    require(is_numbered and n_rows <= MAX_ROWS, "the index's row numbers are out of order")
    return (Segment(sides, n_rows, numbers),)
