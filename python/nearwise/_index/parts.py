"""One segment's part in a search, and its self-join if its rows are among the queries."""

import numpy as np

from nearwise._base.progress import Report
from nearwise._engine import Engine
from nearwise._index.neighbors import Neighbors, padded, without_selves
from nearwise._index.segments import Segment
from nearwise._typing import Array

#: For each row inside a query's radius: that query, their squared distance, and the row.
Hits = tuple[Array, Array, Array]


def _interleaved(is_first: Array, first: Array, second: Array) -> Array:
    both = np.empty(len(is_first), first.dtype)
    both[is_first], both[~is_first] = first, second
    return both


class Part:
    """`selves` are ascending numbers of the rows that are the queries, or None for new queries."""

    def __init__(self, segment: Segment, mask: Array | None, engine: Engine) -> None:
        self.segment, self.allowed, self._threads = segment, segment.allowed(mask), engine.threads
        self._searcher = segment.searcher(engine)
        #: Those of the rows held, once they are joined.
        self._numbers: Array | None = None

    def _locate(self, numbers: Array, selves: Array) -> tuple[slice, Array]:
        """The queries that are this segment's rows, and their places in it."""
        own = slice(*np.searchsorted(selves, [numbers[0], numbers[-1] + 1]))
        return own, np.searchsorted(numbers, selves[own])

    def _by_place(self, selves: Array, radii_sq: Array) -> Array:
        """Rows that are not among the queries get a radius of 0."""
        self._numbers = self.segment.numbers()
        own, places = self._locate(self._numbers, selves)
        placed = np.zeros(len(self.segment))
        placed[places] = radii_sq[own]
        return placed

    def join_nearest(self, selves: Array, radii_sq: Array, k: int, report: Report) -> None:
        """Visit each pair of the rows once. `nearest` then takes their neighbours from that."""
        k, placed = min(k, len(self.segment)), self._by_place(selves, radii_sq)
        self._joined = self._searcher.search(None, k, self._threads, self.allowed, placed, report)

    def join_within(self, selves: Array, radii_sq: Array, limit: int, report: Report) -> None:
        """The same for `within`, which searches again for a row that has `limit` hits."""
        counts, distances, places = self._searcher.search_within(
            None, self._by_place(selves, radii_sq), self._threads, self.allowed, limit, report
        )
        self._is_whole = counts < limit
        if not self._is_whole.all():
            is_kept = self._is_whole.repeat(counts)
            distances, places = distances[is_kept], places[is_kept]
        self._joined = distances, places
        self._starts = np.concatenate([[0], (counts * self._is_whole).cumsum()])

    def _search(self, queries: Array, k: int, radii_sq: Array | None) -> Neighbors:
        k = min(k, len(self.segment))
        return self._searcher.search(queries, k, self._threads, self.allowed, radii_sq)

    def nearest(
        self, queries: Array, k: int, selves: Array | None, radii_sq: Array | None
    ) -> Neighbors:
        """At most k columns. No query finds its own row."""
        if selves is None or self._numbers is None:
            distances, places = self._search(queries, k + (selves is not None), radii_sq)
            found = distances, self.segment.numbers(places)
            return found if selves is None else without_selves(*padded(found, k + 1), selves)
        own, rows = self._locate(self._numbers, selves)
        pieces = [
            self._search(queries[others], k, None if radii_sq is None else radii_sq[others])
            for others in (slice(own.start), slice(own.stop, None))
        ]
        pieces.insert(1, (self._joined[0][rows], self._joined[1][rows]))
        distances, places = map(np.vstack, zip(*pieces, strict=True))
        return distances, self.segment.numbers(places)

    def within(self, queries: Array, radii_sq: Array, selves: Array | None) -> Hits:
        """In order of query, distance and row. A query may find its own row."""
        if selves is None or self._numbers is None:
            counts, distances, places = self._search_within(queries, radii_sq)
            return np.arange(len(queries)).repeat(counts), distances, self.segment.numbers(places)
        own, rows = self._locate(self._numbers, selves)
        counts, is_joined = np.zeros(len(queries), np.intp), np.zeros(len(queries), bool)
        counts[own] = self._starts[rows + 1] - self._starts[rows]
        is_joined[own] = self._is_whole[rows]
        kept = counts[is_joined]
        shifts = self._starts[rows[is_joined[own]]] - (kept.cumsum() - kept)
        hits = np.arange(kept.sum()) + shifts.repeat(kept)
        counts[~is_joined], *searched = self._search_within(
            queries[~is_joined], radii_sq[~is_joined]
        )
        distances, places = (
            _interleaved(is_joined.repeat(counts), joined[hits], others)
            for joined, others in zip(self._joined, searched, strict=True)
        )
        return np.arange(len(queries)).repeat(counts), distances, self.segment.numbers(places)

    def _search_within(self, queries: Array, radii_sq: Array) -> tuple[Array, Array, Array]:
        return self._searcher.search_within(queries, radii_sq, self._threads, self.allowed)
