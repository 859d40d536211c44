"""The parts of an index that changes, by the logarithmic method (Bentley and Saxe)."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from nearwise._base.arrays import MAX_ROWS, check_points
from nearwise._base.memory import check_memory
from nearwise._base.state import require
from nearwise._base.warnings import warn
from nearwise._engine import Engine, Searcher
from nearwise._index.extent import bounding_box, check_extent
from nearwise._index.similarity import Map, Similarity
from nearwise._linalg.points import sample_rows
from nearwise._typing import Array, Points

#: Rounding moves centred rows by about 1/5,000 of their spread.
_MAX_ERROR = 0.02
_SAMPLE = 64
#: From this width, as with float16, the core may keep int8 codes in place of copies of the rows.
_MIN_CODED_WIDTH = 192
_SIDES = ("items", "queries")


class Segment:
    """Rows that are searched together: as items, and as queries too if those are other points.

    Their numbers ascend, and are below `end`. A search may be using a segment, so none is changed.
    """

    def __init__(self, sides: Sequence[Array], end: int, numbers: Array | None = None) -> None:
        self.sides, self.items, self.end = sides, sides[0], end
        self.corners = np.vstack([bounding_box(side) for side in sides])
        #: None where they run up to `end` without gaps.
        self._numbers = numbers
        #: False for a row that was removed, or None if none was.
        self._is_live: Array | None = None
        self._searcher: Searcher | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        whole = self.compacted()
        return Segment, (whole.sides, whole.end, whole._numbers)

    def __len__(self) -> int:
        """Counting removed rows that it still holds."""
        return len(self.items)

    @property
    def has_gaps(self) -> bool:
        return self._numbers is not None or self._is_live is not None

    def numbers(self, places: Array | None = None) -> Array:
        """Those of the rows at some places, or of all. −1 stays."""
        places = np.arange(len(self)) if places is None else places
        if self.end == len(self):
            return places
        found = places + (self.end - len(self)) if self._numbers is None else self._numbers[places]
        return np.where(places < 0, -1, found)

    def allowed(self, mask: Array | None) -> Array | None:
        """Which rows a search may find, given a mask by row number. None is all."""
        if mask is None:
            return self._is_live
        own = np.s_[self.end - len(self) : self.end] if self._numbers is None else self._numbers
        return np.asarray(mask[own] if self._is_live is None else mask[own] & self._is_live)

    def without(self, numbers: Array) -> "Segment":
        """Rows are only marked, until they are half of those held. Others' numbers are ignored."""
        if self._numbers is None:
            places = numbers[numbers < self.end] - (self.end - len(self))
        else:
            places = np.searchsorted(self._numbers, numbers, "right") - 1
            places = places[self._numbers[places] == numbers] if len(self) else places
        if len(places := places[places >= 0]) == 0:
            return self
        marked = copy.copy(self)
        marked._is_live = (
            np.ones(len(self), bool) if self._is_live is None else self._is_live.copy()
        )
        marked._is_live[places] = False
        return marked if 2 * np.count_nonzero(marked._is_live) > len(self) else marked.compacted()

    def __copy__(self) -> "Segment":
        same = object.__new__(Segment)
        vars(same).update(vars(self))
        return same

    def compacted(self) -> "Segment":
        if (is_live := self._is_live) is None:
            return self
        return Segment([side[is_live] for side in self.sides], self.end, self.numbers()[is_live])

    def before(self, end: int) -> "Segment":
        """Undoes `appended`, given the `end` that there was."""
        count = int(np.searchsorted(self.numbers(), end))
        numbers = None if self._numbers is None else self._numbers[:count]
        return Segment([side[:count] for side in self.sides], end, numbers)

    def searcher(self, engine: Engine) -> Searcher:
        if (searcher := self._searcher) is None:
            has_codes = self.items.itemsize == 2 or self.items.shape[1] >= _MIN_CODED_WIDTH
            bytes_each = 1 if has_codes else 2 * self.items.itemsize
            check_memory("The index", self.items.shape, bytes_each, "Use a smaller dtype.")
            searcher = self._searcher = engine.core.searcher(self.items, len(self), engine.threads)
        return searcher

    def drop_searcher(self) -> None:
        self._searcher = None


def joined(segments: Sequence[Segment]) -> Segment:
    """One segment, without the rows that were removed."""
    parts = [segment.compacted() for segment in segments]
    if len(parts) == 1:
        return parts[0]
    sides = list(map(np.vstack, zip(*(part.sides for part in parts), strict=True)))
    has_gaps = any(part.has_gaps for part in parts)
    numbers = np.concatenate([part.numbers() for part in parts]) if has_gaps else None
    return Segment(sides, parts[-1].end, numbers)


def appended(segments: Sequence[Segment], new: Segment) -> tuple[Segment, ...]:
    """The segments and one more, so joined that each is at most half the size of the one before."""
    kept, last = [segment for segment in segments if segment.end > 0], [new]
    if new.end > MAX_ROWS:
        raise ValueError(f"An index holds at most {MAX_ROWS:,} rows, counting those removed.")
    check_extent(np.vstack([segment.corners for segment in (*kept, new)]))
    while kept and 2 * sum(map(len, last)) > len(kept[-1]):
        last.insert(0, kept.pop())
        last[0].drop_searcher()  # to make room for the joined rows
    return *kept, joined(last)


def check_half(new: Segment, rows: Points, item_map: Map, earlier: Array) -> None:
    """`new` holds `rows` under the map, and `earlier` are some rows that the index has."""
    if not np.isfinite(new.corners).all():
        raise ValueError(
            "The rows have coordinates beyond 65,504, which float16 cannot hold. Rescale them, or "
            "use dtype='float32'."
        )
    some = sample_rows(len(new), _SAMPLE)
    exact = item_map(rows[some], np.float64)
    known = np.vstack([exact, earlier[sample_rows(len(earlier), _SAMPLE)]])
    error = np.linalg.norm(exact - new.items[some], axis=1).mean()
    spread = np.linalg.norm(known - known[0], axis=1).mean()
    if 0 < _MAX_ERROR * spread < error:
        warn(
            f"float16 moves the rows by about {error:.2g}, and they are only about {spread:.2g} "
            "apart, so their neighbours may change. Centre and scale them, or use dtype='float32'."
        )


def segments_state(segments: Sequence[Segment]) -> dict[str, Any]:
    state: dict[str, Any] = dict.fromkeys((*_SIDES, "numbers")) | {"n_rows": 0}
    if segments:
        whole = joined(segments)
        state.update(zip(_SIDES, whole.sides, strict=False), n_rows=whole.end)
        state["numbers"] = whole.numbers() if whole.has_gaps else None
    return state


def _checked_side(stored: Array, name: str) -> Array:
    points = check_points(stored, name, min_rows=0, lazy=True)
    is_half = stored.dtype == np.float16
    return np.require(stored, requirements=["C", "A"]) if is_half else np.asarray(points)


def restored_segments(state: dict[str, Any], similarity: Similarity) -> tuple[Segment, ...]:
    n_rows, numbers = state["n_rows"], state["numbers"]
    if state["items"] is None and n_rows == 0:
        return ()
    names = _SIDES[: len(similarity.stored_maps)]
    sides = [_checked_side(state[name], name) for name in names]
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
