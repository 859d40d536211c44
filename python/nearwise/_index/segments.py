"""The parts of an index that changes, by the logarithmic method (Bentley and Saxe)."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from nearwise._base.arrays import MAX_ROWS, row_blocks
from nearwise._base.memory import check_memory
from nearwise._base.warnings import warn
from nearwise._engine import Engine, Searcher
from nearwise._index.extent import bounding_box, check_extent
from nearwise._index.locks import ProcessLock
from nearwise._index.similarity import Map
from nearwise._linalg.points import sample_rows
from nearwise._typing import Array, Points

#: Rounding moves centred rows by about 1/5,000 of their spread.
_MAX_ERROR = 0.02
_SAMPLE = 64
#: From this width, as with float16, the core may keep int8 codes in place of copies of the rows.
_MIN_CODED_WIDTH = 64


class _SharedSearcher:
    """That of some rows, made once for all the segments that differ only in which are removed."""

    def __init__(self) -> None:
        self.searcher: Searcher | None = None
        self.lock = ProcessLock()


class Segment:
    """Rows that are searched together: as items, and as queries too if those are other points.

    Their numbers ascend, and are below `end`. A search may be using a segment, so none is changed.
    """

    def __init__(
        self,
        sides: Sequence[Array],
        end: int,
        numbers: Array | None = None,
        corners: Array | None = None,
    ) -> None:
        self.sides, self.items, self.end, self.n_live = sides, sides[0], end, len(sides[0])
        self.corners = np.vstack(list(map(bounding_box, sides))) if corners is None else corners
        #: None where they run up to `end` without gaps.
        self._numbers = numbers
        #: False for a row that was removed, or None if none was.
        self._is_live: Array | None = None
        self._shared = _SharedSearcher()

    def __reduce__(self) -> tuple[Any, ...]:
        whole = self.compacted()
        return Segment, (whole.sides, whole.end, whole._numbers)

    def __len__(self) -> int:
        """Counting removed rows that it still holds."""
        return len(self.items)

    @property
    def has_gaps(self) -> bool:
        return self._numbers is not None or self._is_live is not None

    @property
    def may_have_codes(self) -> bool:
        return bool(self.items.itemsize == 2 or self.items.shape[1] >= _MIN_CODED_WIDTH)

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
        marked.n_live = int(np.count_nonzero(marked._is_live))
        return marked if 2 * marked.n_live > len(self) else marked.compacted()

    def __copy__(self) -> "Segment":
        same = object.__new__(Segment)
        vars(same).update(vars(self))
        return same

    def compacted(self) -> "Segment":
        return joined([self])

    def live_numbers(self) -> Array:
        return self.numbers() if self._is_live is None else self.numbers()[self._is_live]

    def copy_live(self, targets: Sequence[Array]) -> None:
        """Fill an array for each side with the rows that were not removed, a block at a time."""
        end = 0
        for rows in row_blocks(*self.items.shape):
            kept = slice(None) if self._is_live is None else self._is_live[rows]
            for side, target in zip(self.sides, targets, strict=True):
                block = side[rows][kept]
                target[end : end + len(block)] = block
            end += len(block)

    def searcher(self, engine: Engine, codes: dict[str, Array] | None = None) -> Searcher:
        """Made at the first call: from `codes`, if a searcher of the same rows gave those."""
        if (shared := self._shared).searcher is None:
            # The first searches of a loaded index may come together, and would each make one.
            with shared.lock.here():
                if shared.searcher is None:
                    shared.searcher = self._new_searcher(engine, codes)
        return shared.searcher

    def _new_searcher(self, engine: Engine, codes: dict[str, Array] | None) -> Searcher:
        if codes is None:
            bytes_each = 1 if self.may_have_codes else 2 * self.items.itemsize
            check_memory("The index", self.items.shape, bytes_each, "Use a smaller dtype.")
        return engine.core.searcher(self.items, len(self), engine.threads, codes=codes)


def joined(segments: Sequence[Segment]) -> Segment:
    """One segment, without the rows that were removed. Each other row is copied at most once."""
    first, end = segments[0], segments[-1].end
    if len(segments) == 1 and first.n_live == len(first):
        return first
    shape = sum(segment.n_live for segment in segments), first.items.shape[1]
    sides, start = [np.empty(shape, side.dtype) for side in first.sides], 0
    for segment in segments:
        segment.copy_live([side[start:] for side in sides])
        start += segment.n_live
    if not any(segment.has_gaps for segment in segments):
        return Segment(sides, end)
    return Segment(sides, end, np.concatenate([segment.live_numbers() for segment in segments]))


def appended(segments: Sequence[Segment], new: Segment) -> tuple[Segment, ...]:
    """The segments and one more, so joined that each is at most half the size of the one before."""
    kept, last = [segment for segment in segments if segment.end > 0], [new]
    if new.end > MAX_ROWS:
        raise ValueError(f"An index holds at most {MAX_ROWS:,} rows, counting those removed.")
    check_extent(np.vstack([segment.corners for segment in (*kept, new)]))
    while kept and 2 * sum(map(len, last)) > len(kept[-1]):
        last.insert(0, kept.pop())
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
