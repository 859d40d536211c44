"""Average linkage down to a threshold, among rows that are in chunks.

Two clusters whose mean similarity reaches the threshold have a pair that does. So no merge crosses
a connected component of the graph of those pairs, and the components can be clustered apart.
"""

from typing import Any

import dask
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nearwise._base.parameters import check_real
from nearwise._base.warnings import quietly
from nearwise._engine import Engine
from nearwise._index import clustering
from nearwise._index.similarity import Similarity
from nearwise._index.thresholds import lengths, padded_radii
from nearwise._typing import Array
from nearwise.dask._database import Database, extent_check
from nearwise.dask._join import pairs_within
from nearwise.dask._tasks import task, tree_sum

#: Linkage works in float64 on cluster means, and the search on coordinates that may be float32.
#: Their similarities differ by less than this much of the terms that make them up.
_MAX_ROUNDING = 1e-5


def _radii(queries: Array, similarity: Similarity, threshold: float) -> Array:
    """With room for rounding, since a component may be too large, but not too small."""
    terms = abs(threshold) + (not similarity.is_distance) * lengths(queries) ** 2
    drift = max(4 * float(np.finfo(queries.dtype).eps), 1e-12)
    return padded_radii(queries, similarity, threshold - _MAX_ROUNDING * terms, drift)


def _forest(*edge_lists: Array) -> Array:
    """Edges with the same components: from each node but the lowest of one, to that lowest.

    Edges are the columns of an array with two rows.
    """
    nodes, ends = np.unique(np.hstack(edge_lists).ravel(), return_inverse=True)
    heads, tails = ends.reshape(2, -1)
    if len(nodes) == 0:
        return np.empty((2, 0), np.int64)
    graph = coo_array((np.ones(len(heads), bool), (heads, tails)), (len(nodes), len(nodes)))
    labels = connected_components(graph, directed=False)[1]
    roots = nodes[np.unique(labels, return_index=True)[1]][labels]
    return np.stack([nodes, roots])[:, nodes != roots]


def _link(
    items: Array, queries: Array | None, radii_sq: Array, starts: tuple[int, int], engine: Engine
) -> Array:
    """The forest of a chunk of queries and one of items, which begin at the rows in `starts`."""
    n_queries = len(radii_sq)
    numbers = np.r_[starts[0] + np.arange(n_queries), starts[1] + np.arange(len(items))]
    roots = np.arange(len(numbers))
    for owners, _, rows in pairs_within(items, queries, radii_sq, engine):
        edges = np.stack([roots[owners], roots[n_queries + rows]])
        nodes, lowest = _forest(edges[:, edges[0] != edges[1]])
        roots[nodes] = lowest
        roots = roots[roots]
    edges = np.stack([numbers, numbers[roots]])
    return _forest(edges[:, edges[0] != edges[1]])


def _components(base: Database, threshold: float) -> Array:
    """The lowest row of each row's component."""
    items, queries = base.items(), base.queries(None)
    is_mutual = base.similarity.is_symmetric
    # Under two maps that disagree, linkage takes the mean of both directions. One reaches it too.
    is_symmetric = is_mutual or base.similarity.to_symmetric is not None
    forests = []
    for i, (block, span) in enumerate(zip(queries.blocks, queries.ranges, strict=True)):
        radii_sq = task(_radii, block, base.shared, threshold=threshold)
        for j in range(i if is_symmetric else 0, len(items.blocks)):
            asked = block if not is_mutual else None if i == j else items.blocks[i]
            starts = span.start, int(items.bounds[j])
            forests.append(
                task(_link, items.blocks[j], asked, radii_sq, starts=starts, engine=items.engine)
            )
    _, (nodes, lowest) = dask.compute(extent_check(items), tree_sum(forests, _forest))
    roots = np.arange(items.shape[0])
    roots[nodes] = lowest
    return roots


def _groups(roots: Array, size: int) -> list[Array]:
    """Ascending rows that make up whole components, about `size` in each. Lone rows are in none."""
    sizes = np.bincount(roots)
    sizes[sizes == 1] = 0
    rows = np.flatnonzero(sizes[roots])
    groups = ((sizes.cumsum() - sizes) // size)[roots[rows]]
    order = np.argsort(groups, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(groups[order])) + 1) if len(rows) else []


def _firsts(metric: Any, *blocks: Array, threshold: float, engine: Engine) -> Array:
    """The place of the first row of each row's cluster."""
    with quietly():  # what a group of rows looks like says nothing of X
        rows = np.concatenate(blocks)
        labels = clustering.cluster(
            rows, metric=metric, threshold=threshold, verbose=False, n_jobs=engine.threads
        )
    return np.asarray(np.unique(labels, return_index=True)[1][labels])


def cluster(X: Any, *, threshold: float, metric: Any = None, n_jobs: int | None = None) -> Array:
    """Return what `nearwise.cluster(X, threshold=threshold, metric=metric)` would, from X's chunks.

    Rows that are joined by a chain of pairs that reach the threshold must fit on one worker.

    Parameters
    ----------
    X : Dask array of shape (n_samples, n_features)
        It is read twice, so persist it if that is slow.
    threshold : float
        Merge while two clusters' mean similarity is at least this. For a distance r, it is −r².
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        With None, similarity is minus the squared Euclidean distance.
    n_jobs : int, optional
        The threads of each task. None is 1.

    Returns
    -------
    ndarray of shape (n_samples,)
        Each row's cluster, numbered in order of first appearance.

    Examples
    --------
    >>> import dask.array as da
    >>> import nearwise as nw
    >>> X = da.from_array([[0.0], [1.0], [3.0], [7.0]], chunks=2)
    >>> print(nw.dask.cluster(X, threshold=-(3.0**2)))
    [0 0 0 1]
    """
    base = Database.of(X, metric, n_jobs)
    threshold = check_real("threshold", threshold, -np.inf)
    if fault := base.similarity.threshold_fault(threshold):
        raise ValueError(fault)
    rows, shared = base.rows, dask.delayed(base.metric, traverse=False)
    groups = _groups(_components(base, threshold), rows.shape[0] // len(rows.blocks))
    tasks = [
        task(_firsts, shared, *rows[group].blocks, threshold=threshold, engine=rows.engine)
        for group in groups
    ]
    firsts = np.arange(rows.shape[0])
    for group, places in zip(groups, dask.compute(*tasks), strict=True):
        firsts[group] = group[places]
    return np.unique(firsts, return_inverse=True)[1]
