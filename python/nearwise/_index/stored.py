"""An index's segments as the state that a file holds, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearwise._base.arrays import MAX_ROWS, check_points
from nearwise._base.state import require
from nearwise._engine import Engine
from nearwise._index.segments import Segment, joined
from nearwise._index.similarity import Similarity
from nearwise._typing import Array

_SIDES = ("items", "queries")
#: The fields that may stay in the file. The row numbers serve as indices, so they are always read.
MAPPED_FIELDS = (*_SIDES, "codes")
#: Under so many values, the corners and codes are quick to make again, and a file goes without.
_MIN_LARGE = 2**22


def segments_state(segments: Sequence[Segment], engine: Engine) -> dict[str, Any]:
    state: dict[str, Any] = dict.fromkeys((*_SIDES, "numbers")) | {"n_rows": 0}
    if not segments:
        return state
    # If a row was removed this is a new segment, so its corners and codes owe that row nothing.
    whole = joined(segments)
    state.update(zip(_SIDES, whole.sides, strict=False), n_rows=whole.end)
    state["numbers"] = whole.numbers() if whole.has_gaps else None
    if whole.items.size >= _MIN_LARGE:
        state["corners"] = whole.corners
        if whole.may_have_codes and (codes := whole.searcher(engine).codes()) is not None:
            state["codes"] = codes
    return state


def _checked_side(stored: Array, name: str, has_corners: bool) -> Array:
    """Mapped rows are not read, unless they must be to find their corners."""
    scan = not (has_corners and isinstance(stored, np.memmap))
    points = check_points(np.asarray(stored), name, min_rows=0, scan=scan, lazy=True)
    is_half = stored.dtype == np.float16
    return np.require(stored, requirements=["C", "A", "E"]) if is_half else np.asarray(points)


def _check_numbers(numbers: Array | None, n_stored: int, n_rows: int) -> None:
    fault = "the index's row numbers are out of order"
    require(0 <= n_rows <= MAX_ROWS, fault)
    if numbers is None:
        require(n_rows == n_stored, fault)
        return
    require(numbers.dtype == np.int64 and numbers.shape == (n_stored,), fault)
    bounded = np.concatenate([[-1], numbers, [n_rows]])
    require((bounded[1:] > bounded[:-1]).all(), fault)


def _check_corners(corners: Array, sides: list[Array]) -> None:
    is_typed = corners.dtype == np.promote_types(sides[0].dtype, np.float32)
    fits = is_typed and corners.shape == (2 * len(sides), sides[0].shape[1])
    is_box = fits and np.isfinite(corners).all() and (corners[::2] <= corners[1::2]).all()
    require(is_box, "the index's corners do not suit its rows")


def restored_segments(
    state: dict[str, Any], similarity: Similarity, engine: Engine
) -> tuple[Segment, ...]:
    n_rows, numbers, corners = state["n_rows"], state["numbers"], state.get("corners")
    if state["items"] is None and n_rows == 0:
        return ()
    names = _SIDES[: len(similarity.stored_maps)]
    sides = [_checked_side(state[name], name, corners is not None) for name in names]
    n_stored, width = sides[0].shape
    # A metric with no map takes any number of features.
    spare = width - similarity.width(0)
    fits = spare > 0 if similarity.n_components is None else spare == 0
    are_alike = len({(side.shape, side.dtype) for side in sides}) == 1
    require(fits and are_alike, "the index's rows do not suit its metric")
    _check_numbers(numbers, n_stored, n_rows)
    if corners is not None:
        _check_corners(corners, sides)
    segment = Segment(sides, n_rows, numbers, corners)
    if (codes := state.get("codes")) is not None:
        are_arrays = all(isinstance(part, np.ndarray) for part in codes.values())
        require(are_arrays and n_stored > 0, "the index's codes do not suit its rows")
        segment.searcher(engine, {name: np.asarray(part) for name, part in codes.items()})
    return (segment,)
