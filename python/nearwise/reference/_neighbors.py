"""Finding what is nearest, by brute force: neighbours, the int8 bound, and clusters to merge.

Distances are squared, and ties between neighbours go to the lower row.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import hadamard
from scipy.spatial.distance import cdist

from nearwise._typing import Array, Indices, Table
from nearwise.reference._points import as_points, distances_from, every

_LEVELS, _MAX_SHARED_NORM, _MIXED_PARTS, _CENTRE_SAMPLE = 90, 178, 16, 31
_STAGE_ENDS = 32, 64, 128, 192, 256, 384, 512, 768, 1024, 1536
#: The core calls it now and then, with the fraction of the work that is done.
_Progress = Callable[[float], None] | None


def _closest(point: Array, points: Array, candidates: Array, k: int) -> tuple[Array, Array]:
    d = distances_from(point.astype(np.float64), points[candidates])
    order = np.argsort(d, kind="stable")[:k]
    return d[order], candidates[order]


class Searcher:
    """Float16 points take float32 queries. Only rows whose `mask` is True can be found."""

    def __init__(
        self,
        points: Array,
        expected_queries: int = 0,
        threads: int = 1,
        codes: dict[str, Array] | None = None,
    ) -> None:
        self._points = points

    def codes(self) -> dict[str, Array] | None:
        """What the core takes as `codes`, so as not to read the same points again. None here."""
        return None

    def _allowed(self, mask: Array | None) -> Array:
        return np.arange(len(self._points)) if mask is None else np.flatnonzero(mask)

    def search(
        self,
        queries: Array | None,
        k: int,
        threads: int = 1,
        mask: Array | None = None,
        radii_sq: Array | None = None,
        progress: _Progress = None,
    ) -> tuple[Array, Array]:
        """Distances and rows, nearest first. Without queries, each item's other items.

        The distances are float64, as they were ranked, so that results merge in the same order.
        Only rows strictly inside a query's radius are found. Where the rows run out,
        the distances are inf and the rows −1.
        """
        allowed = self._allowed(mask)
        asked = self._points if queries is None else queries
        distances = np.full((len(asked), k), np.inf)
        rows = np.full((len(asked), k), -1, np.int64)
        for i, query in enumerate(asked):
            candidates = allowed[allowed != i] if queries is None else allowed
            d, found = _closest(query, self._points, candidates, k)
            distances[i, : len(d)], rows[i, : len(d)] = d, found
        if radii_sq is not None:
            is_outside = distances >= radii_sq[:, None]
            distances[is_outside], rows[is_outside] = np.inf, -1
        return distances, rows

    def search_within(
        self,
        queries: Array | None,
        radii_sq: Array,
        threads: int = 1,
        mask: Array | None = None,
        limit: int | None = None,
        progress: _Progress = None,
    ) -> tuple[Array, Array, Array]:
        """`search` for up to `limit` rows: how many each query found, their distances and rows."""
        k = min(limit or len(self._points), len(self._points))
        distances, rows = self.search(queries, k, threads, mask, radii_sq)
        is_inside = rows >= 0
        return is_inside.sum(axis=1), distances[is_inside], rows[is_inside]


def find_targets(
    points: Array, labels: Array, anchors: Indices | None, k: int, threads: int = 1
) -> Array:
    targets = np.full((len(points), k), -1, np.int64)
    for i in every(anchors, points):
        same_class = np.flatnonzero(labels == labels[i])
        _, found = _closest(points[i], points, same_class[same_class != i], k)
        targets[i, : len(found)] = found
    return targets


def nearest(X: Table, Q: Table, k: int) -> tuple[Array, Array]:
    """Return the squared distances and the rows of the k points of X nearest to each of Q.

    Parameters
    ----------
    X, Q, k
        As in `nearwise.kernels.nearest`.

    Examples
    --------
    >>> import nearwise as nw
    >>> distances, rows = nw.reference.nearest([[0.0], [3.0], [7.0]], [[6.0]], 2)
    >>> print(distances.round(2).tolist(), rows.tolist())
    [[1.0, 9.0]] [[2, 1]]
    """
    X = as_points(X)
    distances, rows = Searcher(X).search(np.asarray(Q, X.dtype), k)
    return distances.astype(X.dtype), rows


def target_neighbors(X: Table, y: Table, n_neighbors: int) -> Array:
    """Return each row's nearest other rows of its class, with −1 where the class has too few.

    Parameters
    ----------
    X, y, n_neighbors
        As in `nearwise.kernels.target_neighbors`.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.reference.target_neighbors([[0], [1], [3], [4], [9]], [0, 0, 0, 1, 1], 2).tolist()
    [[1, 2], [0, 2], [1, 0], [4, -1], [3, -1]]
    """
    return find_targets(as_points(X), np.asarray(y), None, n_neighbors)


def _quantised(stage: Array) -> Array:
    """Each row, rounded to the finest steps with which no sum of a scan can overflow."""
    # The axes that share a 16-bit sum: alternate pairs, in runs of 64.
    runs = np.pad(stage, [(0, 0), (0, -stage.shape[1] % 64)]).reshape(len(stage), -1, 16, 2, 2)
    longest = np.sqrt((runs**2).sum(axis=(2, 4)).max(axis=(1, 2)))
    scales = np.maximum(abs(stage).max(axis=1) / _LEVELS, longest / _MAX_SHARED_NORM)[:, None]
    return np.asarray(np.rint(stage / np.where(scales > 0, scales, 1)) * scales)


def _coded(centred: Array, axes: Array | None, ends: list[int]) -> tuple[Array, Array]:
    """The rows as their codes give them, and their residuals, with an allowance for float32."""
    dim = centred.shape[1]
    if axes is None:
        parts = np.pad(centred, [(0, 0), (0, ends[-1] - dim)]).reshape(
            len(centred), _MIXED_PARTS, -1
        )
        mixed = (hadamard(_MIXED_PARTS) @ parts).reshape(len(centred), -1) / np.sqrt(_MIXED_PARTS)
    else:
        mixed = centred @ axes.T
    rounded = np.hstack([_quantised(stage) for stage in np.split(mixed, ends[:-1], axis=1)])
    error = (8 if axes is None else (dim + 8) * dim**0.5) / 2**24 + (len(ends) + 4) ** 0.5 / 2**11
    lost = np.linalg.norm(mixed - rounded, axis=1)
    return rounded, (lost + error * (np.linalg.norm(rounded, axis=1) + lost)) * (1 + 2**-7)


def bound_distances(points: Array, queries: Array, radii_sq: Array, axes: Array | None) -> Array:
    """A lower bound on each distance, not squared, or inf if some stage puts it outside the radius.

    The int8 filter rules pairs out by it, and docs/development/sweep.md derives it. `axes` are
    those that the core rotates to, if any, since an eigenvector's sign is its own choice.
    """
    size, n_axes = (
        min(len(points), _CENTRE_SAMPLE),
        points.shape[1] + -points.shape[1] % _MIXED_PARTS,
    )
    sample = points[np.arange(size) * len(points) // size].astype(np.float64)
    centre = np.sort(sample, axis=0)[size // 2]
    checks = (n_axes // 4 + -(n_axes // 4) % 64,) if axes is None else _STAGE_ENDS
    ends = [*(end for end in checks if 5 * end <= 4 * n_axes), n_axes]
    (asked, own), (items, others) = (_coded(X - centre, axes, ends) for X in (queries, points))
    bounds = np.zeros((len(queries), len(points)))
    for end in ends:
        leading = (np.c_[Z[:, :end], np.linalg.norm(Z[:, end:], axis=1)] for Z in (asked, items))
        bounds = np.maximum(bounds, cdist(*leading) - own[:, None] - others)
        bounds[bounds >= np.sqrt(radii_sq)[:, None]] = np.inf
    return bounds


def average_linkage(
    points: Array,
    signs: Array,
    offsets: Array,
    max_height: float = np.inf,
    threads: int = 1,
    progress: _Progress = None,
) -> Array:
    """SciPy's linkage matrix up to a height, for Σ signs (a − b)² + offset(a) + offset(b).

    Of pairs that tie, the first to merge is that of the clusters whose last points come first.
    """
    n = len(points)
    D = np.array([(point - points) ** 2 @ signs for point in points]) + offsets + offsets[:, None]
    np.fill_diagonal(D, np.inf)
    numbers, sizes, tree = np.arange(n), np.ones(n), np.empty((n - 1, 4))
    for step in range(n - 1):
        a, b = np.unravel_index(D.argmin(), D.shape)
        if D[a, b] > max_height:
            return tree[:step]
        size = sizes[a] + sizes[b]
        tree[step] = *sorted(numbers[[a, b]]), D[a, b], size
        D[b] = D[:, b] = (sizes[a] * D[a] + sizes[b] * D[b]) / size
        D[a] = D[:, a] = np.inf
        numbers[b], sizes[b] = n + step, size
    return tree


def largest_products(
    query_starts: Array,
    columns: Indices,
    query_values: Array,
    column_starts: Array,
    items: Indices,
    item_values: Array,
    n_items: int,
    k: int,
    threads: int = 1,
) -> tuple[Array, Indices]:
    """Each query's k largest dot products, and their items. Queries are CSR, and items are CSC."""
    shape = len(query_starts) - 1, k
    products, found = np.empty(shape, np.float32), np.empty(shape, np.int32)
    for query in range(shape[0]):
        sums = np.zeros(n_items, np.float32)
        for entry in range(*query_starts[query : query + 2]):
            posting = slice(*column_starts[columns[entry] : columns[entry] + 2])
            sums[items[posting]] += query_values[entry] * item_values[posting]
        found[query] = np.argsort(-sums, kind="stable")[:k]
        products[query] = sums[found[query]]
    return products, found
