"""Average linkage on a learned similarity."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearwise._base.arrays import row_blocks
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer, check_real
from nearwise._base.warnings import warn
from nearwise._engine import running
from nearwise._index.extent import check_extent
from nearwise._index.metrics import as_similarity
from nearwise._index.similarity import Similarity
from nearwise._typing import Array, Points, Table


def _is_distance_matrix(X: Points) -> bool:
    """Whether X is square, and to rounding symmetric, not negative and 0 on its diagonal."""
    if issparse(X) or not X.shape[0] == X.shape[1] > 2:
        return False
    X = np.asarray(X)
    rounding = 1e-5 * X.max()
    is_hollow = abs(X.diagonal()).max() < rounding and X.min() > -rounding
    blocks = row_blocks(*X.shape)
    return is_hollow and all(abs(X[rows] - X.T[rows]).max() < rounding for rows in blocks)


def _linkage(similarity: Similarity, rows: Points, n_jobs: int | None, backend: str) -> Array:
    """The linkage matrix, with minus the mean similarities as its heights."""
    if _is_distance_matrix(rows):
        warn(
            "X looks like a matrix of distances, but each of its rows is taken as a point. Pass "
            "the points, or give the distances to scipy.cluster.hierarchy.linkage."
        )
    shape = rows.shape[0], similarity.width(rows.shape[1])
    check_memory("The clusters' centres", shape, 30, "Use fewer rows or n_components.")
    if backend == "numpy":
        check_memory("The similarities", (shape[0], shape[0]), 32, "Use backend='native'.")
    with running(backend, n_jobs) as engine:
        points, signs, offsets = similarity.symmetric_form(rows)
        check_extent(points)
        return engine.core.average_linkage(points, signs, offsets, engine.threads)


def linkage(
    X: Table, *, metric: Any = None, n_jobs: int | None = None, backend: str = "native"
) -> Array:
    """Return the tree that merges, again and again, the two clusters most similar on average.

    It takes time quadratic in the rows, and memory linear in them.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        With None, similarity is minus the squared Euclidean distance.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference, on the dense matrix.

    Returns
    -------
    ndarray of shape (n_samples - 1, 4)
        As from `scipy.cluster.hierarchy.linkage`. A height is minus the mean similarity, or 1
        less the mean cosine. If any would be negative, all are raised so that the first is 0.
    """
    similarity = as_similarity(metric)
    tree = _linkage(similarity, similarity.check(X, "X"), n_jobs, backend)
    tree[:, 2] += similarity.top
    tree[:, 2] -= tree[:, 2].min(initial=0)
    return tree


def cluster(
    X: Table,
    n_clusters: int | None = None,
    *,
    metric: Any = None,
    threshold: float | None = None,
    n_jobs: int | None = None,
    backend: str = "native",
) -> Array:
    """Return each row's cluster under average linkage, numbered in order of first appearance.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    n_clusters : int, optional
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        With None, similarity is minus the squared Euclidean distance.
    threshold : float, optional
        In place of `n_clusters`: merge while two clusters' mean similarity is at least this.
        For a distance it is negative, and for coding similarity 0 means even odds.
    n_jobs, backend
        As in `linkage`.
    """
    if (n_clusters is None) == (threshold is None):
        raise ValueError("Give either n_clusters or threshold, and not both.")
    similarity = as_similarity(metric)
    rows = similarity.check(X, "X")
    n_rows = rows.shape[0]
    if threshold is None:
        n_merges = n_rows - check_integer("n_clusters", n_clusters, 1, n_rows, "X's rows")
    else:
        threshold = check_real("threshold", threshold, -np.inf)
        if fault := similarity.threshold_fault(threshold):
            raise ValueError(fault)
    tree = _linkage(similarity, rows, n_jobs, backend)
    if threshold is not None:
        n_merges = int((tree[:, 2] <= -threshold).sum())

    parents = np.arange(n_rows + n_merges)
    parents[tree[:n_merges, :2].astype(np.intp)] = n_rows + np.arange(n_merges)[:, None]
    while not np.array_equal(parents, grandparents := parents[parents]):
        parents = grandparents
    _, firsts, labels = np.unique(parents[:n_rows], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[labels]
