"""Average linkage on a learned similarity."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearwise._base.arrays import check_points, row_blocks
from nearwise._base.blocks import tiled_blocks
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer, check_real
from nearwise._base.progress import progress_bar
from nearwise._base.warnings import warn
from nearwise._engine import Engine, running
from nearwise._index.extent import check_extent
from nearwise._index.metrics import as_similarity, is_plain
from nearwise._index.similarity import Similarity
from nearwise._linalg.points import sample_rows
from nearwise._typing import Array, Points, Table

#: With fewer values linkage takes under 0.7 GB, which is not worth a second search to save.
_MIN_SCREENED_VALUES = 2**25
#: Far below the length at which squared distances overflow float32.
_MAX_FLOAT32_LENGTH = 1e15
_ROUNDING = 1e-14


def _is_distance_matrix(X: Points) -> bool:
    """Whether X is square, and to rounding symmetric, not negative and 0 on its diagonal."""
    if issparse(X) or not X.shape[0] == X.shape[1] > 2:
        return False
    X = np.asarray(X)
    rounding = 1e-5 * X.max()
    is_hollow = abs(X.diagonal()).max() < rounding and X.min() > -rounding
    blocks = row_blocks(*X.shape)
    return is_hollow and all(abs(X[rows] - X.T[rows]).max() < rounding for rows in blocks)


def _checked_rows(X: Table, metric: Any, similarity: Similarity) -> Points:
    rows = check_points(X, "X", lazy=True) if is_plain(metric) else similarity.check(X, "X")
    if _is_distance_matrix(rows):
        warn(
            "X looks like a matrix of distances, but each of its rows is taken as a point. Pass "
            "the points, or give the distances to scipy.cluster.hierarchy.linkage."
        )
    return rows


def _linkage(
    similarity: Similarity, rows: Points, max_height: float, engine: Engine, verbose: bool | None
) -> Array:
    """The linkage matrix up to a height, with minus the mean similarities as its heights."""
    shape = rows.shape[0], similarity.width(rows.shape[1])
    check_memory("The clusters' centres", shape, 20, "Use fewer rows or n_components.")
    if engine.backend == "numpy":
        check_memory("The similarities", (shape[0], shape[0]), 32, "Use backend='native'.")
    points, signs, offsets = similarity.symmetric_form(rows)
    check_extent(points)
    with progress_bar("Clustering", verbose) as report:
        return engine.core.average_linkage(
            points, signs, offsets, max_height, engine.threads, report
        )


def _rows_that_may_merge(
    similarity: Similarity, rows: Points, max_height: float, engine: Engine, verbose: bool | None
) -> Array | None:
    """Those with another row within the height, and perhaps more. None stands for all.

    It searches in float32, with a quarter of the memory that linkage needs for a row.
    """
    n_rows = rows.shape[0]
    if n_rows * similarity.width(rows.shape[1]) < _MIN_SCREENED_VALUES:
        return None
    sample, signs, _ = similarity.symmetric_form(rows[sample_rows(n_rows, 64)])
    if signs.min() < 0:
        return None
    width = len(signs)
    check_memory("The centred rows", (n_rows, width), 6, "Use fewer rows or n_components.")
    centre, narrow = np.median(sample, axis=0), np.empty((n_rows, width), np.float32)
    lengths, offsets = np.empty((2, n_rows))
    for block in tiled_blocks(n_rows, width):
        points, _, offsets[block] = similarity.symmetric_form(rows[block])
        points = points - centre
        lengths[block] = np.sqrt(np.einsum("ij,ij->i", points, points))
        if not lengths[block].max() < _MAX_FLOAT32_LENGTH:
            return None
        narrow[block] = points
    least = offsets.min()
    reach_sq = max_height - offsets - least + 1e-9 * (abs(offsets) + abs(least))
    # Rounding moves a row by 2⁻²⁴ of its length, and its partner is at most a radius longer.
    radii = (np.sqrt(reach_sq.clip(0)) + 2**-22 * lengths) * (1 + 2**-22) + 1e-40
    searcher = engine.core.searcher(narrow, n_rows, engine.threads)
    with progress_bar("Finding near rows", verbose) as report, np.errstate(over="ignore"):
        partners = searcher.search(None, 1, engine.threads, None, radii**2, report)[1]
    return np.flatnonzero(partners[:, 0] >= 0)


def _roots(tree: Array, n_rows: int) -> Array:
    """For each row, the cluster that has it after all the tree's merges."""
    parents = np.arange(n_rows + len(tree))
    parents[tree[:, :2].astype(np.intp)] = n_rows + np.arange(len(tree))[:, None]
    while not np.array_equal(parents, grandparents := parents[parents]):
        parents = grandparents
    return parents[:n_rows]


def linkage(
    X: Table,
    *,
    metric: Any = None,
    verbose: bool | None = None,
    n_jobs: int | None = None,
    backend: str = "native",
) -> Array:
    """Return the tree that merges, again and again, the two clusters most similar on average.

    It takes time quadratic in the rows, and memory linear in them.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Points. A table that looks like a matrix of distances gets a warning.
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        With None, similarity is minus the squared Euclidean distance.
    verbose : bool, optional
        Show a progress bar. With None, one appears after a few seconds in a terminal or notebook.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference, on the dense matrix.

    Returns
    -------
    ndarray of shape (n_samples - 1, 4)
        As from `scipy.cluster.hierarchy.linkage`. A height is minus the mean similarity, or 1
        minus the mean cosine. If any would be negative, all are raised so that the first is 0.

    See Also
    --------
    cluster : Cuts the tree into labels.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.linkage([[0.0], [1.0], [4.0]]).round(2).tolist()  # two clusters, a height and a size
    [[0.0, 1.0, 1.0, 2.0], [2.0, 3.0, 12.5, 3.0]]
    """
    similarity = as_similarity(metric)
    rows = _checked_rows(X, metric, similarity)
    with running(backend, n_jobs) as engine:
        tree = _linkage(similarity, rows, np.inf, engine, verbose)
    tree[:, 2] += similarity.top
    tree[:, 2] -= tree[:, 2].min(initial=0)
    return tree


def cluster(
    X: Table,
    n_clusters: int | None = None,
    *,
    metric: Any = None,
    threshold: float | None = None,
    verbose: bool | None = None,
    n_jobs: int | None = None,
    backend: str = "native",
) -> Array:
    """Return each row's cluster under average linkage, numbered in order of first appearance.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    n_clusters : int, optional
        Merge until this many are left.
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        With None, similarity is minus the squared Euclidean distance.
    threshold : float, optional
        In place of `n_clusters`: merge while two clusters' mean similarity is at least this.
        For a distance it is negative, and for coding similarity 0 means even odds. This is
        much faster than the whole tree.
    verbose, n_jobs, backend
        As in `linkage`.

    Returns
    -------
    ndarray of shape (n_samples,)

    See Also
    --------
    linkage : The whole tree.
    nearwise.dask.cluster : Clusters rows that are in a Dask array.

    Examples
    --------
    >>> import nearwise as nw
    >>> X = [[0.0], [0.5], [4.0], [4.5], [20.0]]
    >>> print(nw.cluster(X, 2))
    [0 0 0 0 1]
    >>> print(nw.cluster(X, threshold=-1.0))  # a mean squared distance of at most 1
    [0 0 1 1 2]
    """
    if (n_clusters is None) == (threshold is None):
        raise ValueError("Give either n_clusters or threshold, and not both.")
    similarity = as_similarity(metric)
    rows = _checked_rows(X, metric, similarity)
    n_rows = n_merges = rows.shape[0]
    if threshold is None:
        n_merges -= check_integer("n_clusters", n_clusters, 1, n_rows, "X's rows")
        max_height = np.inf
    else:
        threshold = check_real("threshold", threshold, -np.inf)
        if fault := similarity.threshold_fault(threshold):
            raise ValueError(fault)
        # A similarity that equals the threshold may be rounded below it, a cosine relative to 1.
        max_height = _ROUNDING * max(similarity.top, min(abs(threshold), 1e300)) - threshold

    roots, kept = -1 - np.arange(n_rows), None
    with running(backend, n_jobs) as engine:
        if threshold is not None:
            kept = _rows_that_may_merge(similarity, rows, max_height, engine, verbose)
        if kept is None or len(kept) > 0:
            some = rows if kept is None else rows[kept]
            tree = _linkage(similarity, some, max_height, engine, verbose)
            roots[slice(None) if kept is None else kept] = _roots(tree[:n_merges], some.shape[0])
    _, firsts, labels = np.unique(roots, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[labels]
