"""The parts of an index that grows, by the logarithmic method (Bentley and Saxe)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearwise._engine import Engine
from nearwise._engine.protocol import Searcher
from nearwise._search.extent import bounding_box, check_extent
from nearwise._typing import Array
from nearwise._validation.arrays import MAX_ROWS


class Segment:
    """Rows that are searched together: as items, and as queries too if those are other points."""

    def __init__(self, *sides: Array) -> None:
        self.sides, self.items, self.queries = sides, sides[0], sides[-1]
        self.corners = np.vstack([bounding_box(side) for side in sides])
        self._searcher: Searcher | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Segment, self.sides

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Any) -> "Segment":
        return Segment(*(side[rows] for side in self.sides))

    def searcher(self, engine: Engine) -> Searcher:
        if (searcher := self._searcher) is None:
            searcher = self._searcher = engine.core.searcher(self.items, len(self), engine.threads)
        return searcher

    def drop_searcher(self) -> None:
        self._searcher = None


def joined(segments: Sequence[Segment]) -> Segment:
    if len(segments) == 1:
        return segments[0]
    return Segment(*map(np.vstack, zip(*(segment.sides for segment in segments), strict=True)))


def appended(segments: Sequence[Segment], new: Segment) -> tuple[Segment, ...]:
    """The segments and one more, so joined that each is at most half the size of the one before."""
    kept, last = [segment for segment in segments if len(segment) > 0], [new]
    if sum(map(len, kept)) + len(new) > MAX_ROWS:
        raise ValueError(f"An index holds at most {MAX_ROWS:,} rows.")
    check_extent(np.vstack([segment.corners for segment in (*kept, new)]))
    while kept and 2 * sum(map(len, last)) > len(kept[-1]):
        last.insert(0, kept.pop())
        last[0].drop_searcher()  # to make room for the joined rows
    return *kept, joined(last)
