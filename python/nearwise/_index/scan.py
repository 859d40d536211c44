"""One search of an index: of its segments as they were when it began, under a mask."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearwise._base.arrays import widened
from nearwise._base.blocks import LARGE_BLOCK, TILE, LazyPoints, tiled_blocks
from nearwise._base.memory import check_memory
from nearwise._base.progress import Report, progress_bar
from nearwise._engine import Engine
from nearwise._index.neighbors import Neighbors, merge_top_k, padded, padding, without_selves
from nearwise._index.parts import Hits, Part
from nearwise._index.segments import Segment
from nearwise._index.similarity import Similarity
from nearwise._index.thresholds import check_hits, padded_radii, reaching
from nearwise._linalg.points import sample_rows
from nearwise._typing import Array, Points

#: A block of queries is so small that it could find at most this many rows, unless it has only
#: the fewest that the core searches efficiently.
_BLOCK_PAIRS, _MIN_BLOCK = 2**25, 96
#: So many queries are tried first, to tell early of a result that will not fit in memory.
_PILOT_QUERIES = 16
#: A self-join keeps this many hits in all, but this many for each row at the least.
_JOINED_HITS, _MIN_JOINED_HITS = 2**24, 16
#: Where most rows have more hits, measuring those is the work, and a self-join saves none of it.
_MAX_USUAL_HITS = 512
#: To measure and list a hit takes about as long as to scan this many pairs.
_PAIRS_PER_HIT = 256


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
        self._segments, self._similarity = segments, similarity
        self._parts = [Part(segment, mask, engine) for segment in segments if len(segment) > 0]
        self.n_rows = segments[-1].end if segments else 0

    def _has_self_join(self) -> bool:
        return any(self._similarity.has_self_join(part.segment.items.dtype) for part in self._parts)

    def own_queries(self) -> tuple[Points, Array]:
        """The rows that were not removed, as queries, and their numbers."""
        if not self._segments:
            return np.empty((0, 0)), np.empty(0, np.int64)
        sides = [segment.sides[-1] for segment in self._segments]
        ends = np.cumsum([len(side) for side in sides])
        numbers = np.hstack([segment.numbers() for segment in self._segments])
        selves = np.hstack([segment.live_numbers() for segment in self._segments])
        places = np.searchsorted(numbers, selves)

        def read(rows: Any) -> Array:
            if len(sides) == 1 and len(selves) == len(numbers):
                stored = sides[0][rows]
            else:
                pieces = np.split(places[rows], np.searchsorted(places[rows], ends[:-1]))
                triples = zip(sides, pieces, ends, strict=True)
                stored = np.vstack([side[some - end] for side, some, end in triples])
            return self._similarity.as_queries(stored)

        shape = len(selves), sides[0].shape[1]
        queries = LazyPoints(read, shape, widened(sides[0][:0]).dtype)
        # Queries that need a map are made now, while the caller has BLAS limited.
        return queries if self._similarity.is_symmetric else np.asarray(queries), selves

    def scored(
        self, queries: Points, k: int, selves: Array | None, score: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array]:
        """`nearest` in blocks, with `score(queries, distances)` in place of the distances."""
        way_out, bytes_each = "Search for fewer queries at a time.", 16 if selves is None else 48
        check_memory("The neighbours", (len(queries), k), bytes_each, way_out)
        if selves is None and len(queries) < 2 * TILE and isinstance(queries, np.ndarray):
            distances, rows = self.nearest(queries, k, None)
            return score(queries, distances), rows
        blocks = tiled_blocks(len(queries), max(queries.shape[1], k), LARGE_BLOCK) or [slice(0, 0)]
        with progress_bar("Searching", None if selves is not None else False) as report:
            if selves is not None and self._has_self_join():
                radii_sq = np.full(len(queries), np.inf)
                for block in blocks:
                    radii_sq[block][self._similarity.tied_queries(queries[block])] = 0
                for each in self._parts:
                    each.join_nearest(selves, radii_sq, k, report)
            for block in blocks:
                own = None if selves is None else selves[block]
                distances, found = self.nearest(some := queries[block], k, own)
                part = score(some, distances)
                if len(blocks) < 2:
                    return part, found
                if block.start == 0:
                    scores, rows = (np.empty((len(queries), k), x.dtype) for x in (part, found))
                scores[block], rows[block] = part, found
                report(block.stop / len(queries))
        return scores, rows

    def nearest(self, queries: Array, k: int, selves: Array | None) -> Neighbors:
        """Padded with inf and −1. With `selves`, no query finds the row of that number."""
        check_memory("The neighbours", (len(queries), k), 48, "Search for fewer queries at a time.")
        radii_sq = None
        if len(tied := self._similarity.tied_queries(queries)) > 0:
            # No filter could rule a row out for these, and they need no search.
            radii_sq = np.full(len(queries), np.inf)
            radii_sq[tied] = 0
        found = [part.nearest(queries, k, selves, radii_sq) for part in self._parts]
        distances, rows = padded(merge_top_k(found or [padding(len(queries), 0)], k), k)
        if len(tied) > 0:
            first = np.tile(self._first_rows(k + 1), (len(tied), 1))
            lowest = padded((np.ones(first.shape), first), k + 1)
            own = np.full(len(tied), -2) if selves is None else selves[tied]
            distances[tied], rows[tied] = without_selves(*lowest, own)
        return distances, rows

    def _first_rows(self, count: int) -> Array:
        found = [np.empty(0, np.int64)]
        for part in self._parts:
            allowed = part.allowed
            places = np.arange(len(part.segment)) if allowed is None else np.flatnonzero(allowed)
            found.append(part.segment.numbers(places[:count]))
        return np.concatenate(found)[:count]

    def above(
        self, queries: Points, thresholds: Array, selves: Array | None, drift: float
    ) -> tuple[Array, Array, Array]:
        """The similarities that reach each query's threshold, their rows, and how many each has."""

        def prepared(block: Any) -> tuple[Array, Array]:
            some = queries[block]
            return some, padded_radii(some, self._similarity, thresholds[block], drift)

        found = [(np.empty(0, queries.dtype), np.empty(0, np.int32), np.empty(0, np.int64))]
        n_found = 0
        with progress_bar("Searching", None if selves is not None else False) as report:
            for block in self._plan_blocks(queries, prepared, selves, report):
                some, radii_sq = prepared(block)
                own = None if selves is None else selves[block]
                owners, distances, rows = self._within(some, radii_sq, own)
                check_hits(len(queries), n_found := n_found + len(rows))
                scores, is_kept = reaching(
                    self._similarity, some, owners, distances, thresholds[block], drift
                )
                if own is not None:
                    is_kept &= rows != own[owners]
                counts = np.bincount(owners[is_kept], minlength=len(some))
                found.append((scores[is_kept], rows[is_kept].astype(np.int32), counts))
                report(min(block.stop / len(queries), 1))
        scores, rows, counts = map(np.concatenate, zip(*found, strict=True))
        return scores, rows, counts

    def _plan_blocks(
        self,
        queries: Points,
        prepared: Callable[[Any], tuple[Array, Array]],
        selves: Array | None,
        report: Report,
    ) -> list[slice]:
        """Blocks of queries whose hits fit in memory. A self-join is made first, if that serves."""
        step = max(_BLOCK_PAIRS // max(self.n_rows, 1), _MIN_BLOCK)
        counts: Array = np.zeros(1)
        may_join = selves is not None and self._has_self_join()
        if len(queries) > (min(step, _MAX_USUAL_HITS) if may_join else step):
            some, radii_sq = prepared(sample_rows(len(queries), _PILOT_QUERIES))
            counts = np.bincount(self._within(some, radii_sq, None)[0], minlength=_PILOT_QUERIES)
            check_hits(len(queries), int(np.median(counts)) * len(queries) // 2)
            # Short lists allow longer blocks, which share out better among the threads.
            step = max(step, _BLOCK_PAIRS // (64 * (int(counts.max()) + 64)))
        step = min(step, max(LARGE_BLOCK // max(queries.shape[1], 1), _MIN_BLOCK))
        blocks = [slice(start, start + step) for start in range(0, len(queries), step)]
        limit = max(_JOINED_HITS // max(self.n_rows, 1), _MIN_JOINED_HITS)
        # A join halves the scan, but lists `limit` hits in vain for each row that has more.
        waste = np.mean(counts >= limit) * (self.n_rows + _PAIRS_PER_HIT * limit)
        pays = waste <= self.n_rows / 2 and np.median(counts) < _MAX_USUAL_HITS
        if selves is not None and may_join and blocks and pays:
            radii_sq = np.concatenate([prepared(block)[1] for block in blocks])
            for part in self._parts:
                part.join_within(selves, radii_sq, limit, report)
        return blocks

    def _within(self, queries: Array, radii_sq: Array, selves: Array | None) -> Hits:
        """In order of query, distance and row."""
        found = [part.within(queries, radii_sq, selves) for part in self._parts]
        if len(tied := self._similarity.tied_queries(queries)) == 0 and len(found) == 1:
            return found[0]
        found.append((np.empty(0, np.intp), np.empty(0), np.empty(0, np.int64)))
        owners, distances, rows = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((rows, np.where(np.isin(owners, tied), 0, distances), owners))
        return owners[order], distances[order], rows[order]
