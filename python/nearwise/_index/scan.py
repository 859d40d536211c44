"""One search of an index: of its segments as they were when it began, under a mask."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearwise._base.arrays import widened
from nearwise._base.blocks import LARGE_BLOCK, tiled_blocks
from nearwise._base.memory import check_memory
from nearwise._engine import Engine
from nearwise._index.neighbors import Neighbors, merge_top_k, padding, without_selves
from nearwise._index.segments import Segment
from nearwise._index.similarity import Similarity
from nearwise._linalg.points import sample_rows
from nearwise._typing import Array, Points

#: A block of queries is so small that it could find at most this many rows, unless it has only
#: the fewest that the core searches efficiently.
_BLOCK_PAIRS, _MIN_BLOCK = 2**25, 96
#: So many queries are tried first, to tell early of a result that will not fit in memory.
_PILOT_QUERIES = 16
#: What one row found by a threshold takes, at the most, while the result is put together.
_BYTES_PER_HIT = 48


def sparse_rows(values: Array, columns: Array, counts: Array, n_columns: int) -> Any:
    """A CSR array whose entries stay in the order given, zeros included."""
    kind = np.int32 if len(values) < 2**31 else np.int64
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(kind)
    return csr_array((values, columns.astype(kind), starts), (len(counts), n_columns))


class Scan:
    def __init__(
        self,
        segments: Sequence[Segment],
        similarity: Similarity,
        mask: Array | None,
        engine: Engine,
    ) -> None:
        self._segments, self._similarity, self._threads = segments, similarity, engine.threads
        self._parts = [(s, s.searcher(engine), s.allowed(mask)) for s in segments if len(s) > 0]
        self.n_rows = segments[-1].end if segments else 0

    def own_queries(self) -> tuple[Array, Array]:
        """The rows that were not removed, as queries, and their numbers."""
        if not (parts := [segment.compacted() for segment in self._segments]):
            return np.empty((0, 0)), np.empty(0, np.int64)
        stored = widened(np.vstack([part.sides[-1] for part in parts]))
        return self._similarity.as_queries(stored), np.hstack([part.numbers() for part in parts])

    def scored(
        self, queries: Points, k: int, selves: Array | None, score: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array]:
        """`nearest` in blocks, with `score(queries, distances)` in place of the distances."""
        blocks = tiled_blocks(len(queries), max(queries.shape[1], k), LARGE_BLOCK)
        check_memory("The neighbours", (len(queries), k), 16, "Search for fewer queries at a time.")
        for block in blocks or [slice(0, 0)]:
            own = None if selves is None else selves[block]
            distances, found = self.nearest(some := queries[block], k, own)
            part = score(some, distances)
            if len(blocks) < 2:
                return part, found
            if block.start == 0:
                scores, rows = (np.empty((len(queries), k), each.dtype) for each in (part, found))
            scores[block], rows[block] = part, found
        return scores, rows

    def nearest(self, queries: Array, k: int, selves: Array | None) -> Neighbors:
        """Padded with inf and −1. With `selves`, no query finds the row of that number."""
        depth = k + (selves is not None)
        way_out = "Search for fewer queries at a time."
        check_memory("The neighbours", (len(queries), depth), 48, way_out)
        if len(tied := self._similarity.tied_queries(queries)) > 0 and self._parts:
            # No filter could rule a row out for these, so any row stands in for them.
            queries = queries.copy()
            queries[tied] = self._parts[0][0].items[0]
        found = []
        for segment, searcher, allowed in self._parts:
            count = min(depth, len(segment))
            distances, places = searcher.search(queries, count, self._threads, allowed)
            found.append((distances, segment.numbers(places)))
        if (missing := depth - sum(rows.shape[1] for _, rows in found)) > 0:
            found.append(padding(len(queries), missing))
        distances, rows = merge_top_k(found, depth)
        if len(tied) > 0:
            first = self._first_rows(depth)
            rows[tied, : len(first)] = first
        return (distances, rows) if selves is None else without_selves(distances, rows, selves)

    def _first_rows(self, count: int) -> Array:
        found = [np.empty(0, np.int64)]
        for segment, _, allowed in self._parts:
            places = np.arange(len(segment)) if allowed is None else np.flatnonzero(allowed)
            found.append(segment.numbers(places[:count]))
        return np.concatenate(found)[:count]

    def above(
        self, queries: Points, thresholds: Array, selves: Array | None, drift: float
    ) -> tuple[Array, Array, Array]:
        """The similarities that reach each query's threshold, their rows, and how many each has.

        A threshold may come from a search that mapped its query in another batch, and so rounded it
        otherwise. `drift` bounds that difference, relative to the query's length.
        """

        def within(block: Any) -> tuple[Array, ...]:
            some = queries[block]
            drifts = drift * np.linalg.norm(some.astype(np.float64), axis=1)
            with np.errstate(over="ignore"):  # a radius may be infinite
                radii_sq = self._similarity.radii_sq(some, thresholds[block])
                radii_sq = (np.sqrt(np.maximum(radii_sq, 0)) + drifts) ** 2 * (1 + 1e-15)
            return *self._within(some, radii_sq), some, drifts

        found = [(np.empty(0, queries.dtype), np.empty(0, np.int32), np.empty(0, np.int64))]
        for block, (owners, distances, rows, some, drifts) in self._by_blocks(within, queries):
            least = np.maximum(np.sqrt(distances) - drifts[owners], 0) ** 2
            scores, most = (
                self._similarity.from_distances(some, each, owners)
                for each in (distances, least if drift else distances)
            )
            floors = thresholds[block][owners].astype(scores.dtype)
            is_kept = most >= floors
            if selves is not None:
                is_kept &= rows != selves[block][owners]
            counts = np.bincount(owners[is_kept], minlength=len(some))
            found.append(
                (np.maximum(scores, floors)[is_kept], rows[is_kept].astype(np.int32), counts)
            )
        scores, rows, counts = map(np.concatenate, zip(*found, strict=True))
        return scores, rows, counts

    def _by_blocks(
        self, within: Callable[[Any], tuple[Array, ...]], queries: Points
    ) -> Iterator[tuple[slice, tuple[Array, ...]]]:
        """`within` takes the numbers of some queries, and first gives the query of each hit."""

        def check_size(count: int) -> None:
            shape = len(queries), count // len(queries)
            way_out = "Raise the threshold, or search for fewer queries at a time."
            check_memory("The rows that reach the threshold", shape, _BYTES_PER_HIT, way_out)

        step, n_found = max(_BLOCK_PAIRS // max(self.n_rows, 1), _MIN_BLOCK), 0
        if len(queries) > step:
            pilot = sample_rows(len(queries), _PILOT_QUERIES)
            counts = np.bincount(within(pilot)[0], minlength=_PILOT_QUERIES)
            check_size(int(np.median(counts)) * len(queries) // 2)
            # Short lists allow longer blocks, which share out better among the threads.
            step = max(step, _BLOCK_PAIRS // (64 * (int(counts.max()) + 64)))
        step = min(step, max(LARGE_BLOCK // max(queries.shape[1], 1), _MIN_BLOCK))
        for start in range(0, len(queries), step):
            block = slice(start, start + step)
            found = within(block)
            check_size(n_found := n_found + len(found[0]))
            yield block, found

    def _within(self, queries: Array, radii_sq: Array) -> tuple[Array, Array, Array]:
        """Each row inside a query's radius: that query, their distance and the row, in order."""
        found = [(np.empty(0, np.intp), np.empty(0), np.empty(0, np.int64))]
        for segment, searcher, allowed in self._parts:
            counts, distances, places = searcher.search_within(
                queries, radii_sq, self._threads, allowed
            )
            found.append(
                (np.arange(len(queries)).repeat(counts), distances, segment.numbers(places))
            )
        owners, distances, rows = map(np.concatenate, zip(*found, strict=True))
        if len(tied := self._similarity.tied_queries(queries)) == 0 and len(self._parts) == 1:
            return owners, distances, rows
        order = np.lexsort((rows, np.where(np.isin(owners, tied), 0, distances), owners))
        return owners[order], distances[order], rows[order]
