"""Measures of a similarity, a clustering or a verifier. None needs an n×n array.

A row labelled −1, None or NaN is in no group: it matches no other row, and is not a query. But −1
is a class where the only other label is 1, or where −2 is a label too.

Among labelled rows, ties are ranked as in `KNNClassifier`, whatever order the rows come in.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.metrics import pair_confusion_matrix, roc_curve

from nearwise._base.arrays import check_points, check_same_length, row_blocks
from nearwise._base.frames import check_same_columns
from nearwise._base.labels import as_column, check_pair_labels, check_weights, encode_scored
from nearwise._base.parameters import check_integer
from nearwise._base.selections import check_row_pairs
from nearwise._index.index import Index, find_neighbors, index_of, query_coordinates
from nearwise._index.metrics import as_similarity
from nearwise._index.neighbors import without_selves
from nearwise._index.similarity import map_in_tiles
from nearwise._neighbors.vote import voting_order
from nearwise._selection.folds import standard_error
from nearwise._selection.ranking import best_grades, dcg, grades_of
from nearwise._typing import Array, Table

__all__ = [
    "equal_error_rate",
    "neighbor_purity",
    "pairwise_f_score",
    "retrieval_roc",
    "retrieval_scores",
]


def _codes_among(classes: Array, labels: Array) -> Array:
    """Each label's place among the classes, or their number if it is none of them."""
    if classes.dtype.kind == labels.dtype.kind:
        # Dates compare as Python's objects only in one unit.
        classes, labels = np.split(np.concatenate([classes, labels]), [len(classes)])
    known = {label: code for code, label in enumerate(classes.tolist())}
    return np.array([known.get(label, len(classes)) for label in labels.tolist()])


class _Rankings:
    """For blocks of queries, whether each item down the ranking is of the query's class."""

    def __init__(self, X: Table, y: Table, Q: Table, y_query: Table, metric: Any) -> None:
        if (Q is None) != (y_query is None):
            raise ValueError("Pass Q and y_query together, or neither.")
        similarity = as_similarity(metric)
        check_same_columns("X", X, "Q", Q, metric)
        items = similarity.check(X, "X")
        self._leaves_self_out = Q is None
        points = map_in_tiles(similarity.item_map, items, np.float64)
        classes, labels = encode_scored(y, len(points))
        order = voting_order(points, labels)
        self._index, self._labels = Index(points[order]), labels[order]
        queries = similarity.query_map(items if Q is None else similarity.check(Q, "Q"), np.float64)
        self._queries = queries[order] if Q is None else queries
        self._query_labels: Array = self._labels
        if Q is not None:
            asked = as_column(y_query, None, "y_query")
            check_same_length("Q", len(self._queries), "y_query", len(asked))
            self._query_labels = _codes_among(classes, asked)
        self._asking = np.flatnonzero(self._query_labels < len(classes))
        self.depth = len(self._index) - self._leaves_self_out
        self.n_queries = len(self._asking)

    def matches(self, block: slice, k: int) -> Array:
        rows = self._asking[block]
        found = self._index.search(self._queries[rows], k + self._leaves_self_out)
        if self._leaves_self_out:
            found = without_selves(*found, rows)
        return np.asarray(self._labels[found[1]] == self._query_labels[rows, None])


def neighbor_purity(X: Table, y: Table, n_neighbors: int = 10, *, metric: Any = None) -> Array:
    """Return the fraction of a row's k most similar other rows that are of its class, on average.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        Class labels.
    n_neighbors : int, default=10
        The largest k.
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        None is Euclidean distance.

    Returns
    -------
    ndarray of shape (n_neighbors,)
        The purity at k = 1, 2, and so on.

    Examples
    --------
    Three of these four rows have a nearest neighbour of their own class.

    >>> import nearwise as nw
    >>> nw.evaluation.neighbor_purity([[0], [1], [3], [7]], ["a", "a", "b", "b"], 2).tolist()
    [0.75, 0.375]
    """
    rankings = _Rankings(X, y, None, None, metric)
    if rankings.n_queries == 0:
        raise ValueError("Every row of y is in no group, so there is no purity to measure.")
    k = check_integer("n_neighbors", n_neighbors, 1, rankings.depth, "the other rows of X")
    matches = sum(
        rankings.matches(rows, k).sum(axis=0) for rows in row_blocks(rankings.n_queries, k)
    )
    return np.asarray(np.cumsum(matches) / (rankings.n_queries * np.arange(1, k + 1)))


def retrieval_roc(
    X: Table, y: Table, Q: Table = None, y_query: Table = None, *, metric: Any = None
) -> tuple[Array, Array]:
    """Return the false and the true positive rates at each depth of a ranking, over the queries.

    Queries whose class is none of the items, or all of them, have no rates and are left out.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The items.
    y : array-like of shape (n_samples,)
        Their classes.
    Q : array-like of shape (n_queries, n_features), optional
        By default each item is a query among the others.
    y_query : array-like of shape (n_queries,), optional
        The classes of Q.
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        None is Euclidean distance.

    Returns
    -------
    false_positive_rate, true_positive_rate : ndarray
        Both run from 0 to 1. `sklearn.metrics.auc` gives the area under the curve.

    Examples
    --------
    >>> import nearwise as nw
    >>> false, true = nw.evaluation.retrieval_roc([[1], [2], [3], [4]], [0, 1, 0, 1], [[0]], [0])
    >>> print(false.tolist(), true.tolist())
    [0.0, 0.0, 0.5, 0.5, 1.0] [0.0, 0.5, 0.5, 1.0, 1.0]
    """
    rankings = _Rankings(X, y, Q, y_query, metric)
    rates, n_counted = np.zeros((2, rankings.depth + 1)), 0
    for rows in row_blocks(rankings.n_queries * (rankings.depth > 1), rankings.depth):
        matches = rankings.matches(rows, rankings.depth)
        matches = matches[matches.any(axis=1) & ~matches.all(axis=1)]
        n_counted += len(matches)
        for rate, kind in zip(rates, (~matches, matches), strict=True):
            rate[1:] += (1 / kind.sum(axis=1)) @ kind
    if n_counted == 0:
        raise ValueError("No query has items both of its own class and of another.")
    false, true = (np.cumsum(rate) for rate in rates)
    return false / false[-1], true / true[-1]


def _graded(relevant: Table, grades: Table, n_queries: int, n_items: int) -> Any:
    """A CSR array of the grades above 0, on a scale on which their sums cannot overflow."""
    owners, wanted = check_row_pairs(relevant, n_queries, n_items, "relevant")
    grades = check_weights(grades, len(owners), "grades")
    _, firsts, same = np.unique(owners * n_items + wanted, return_index=True, return_inverse=True)
    for at in np.flatnonzero(grades != grades[firsts][same])[:1]:
        raise ValueError(
            f"The pair ({owners[at]}, {wanted[at]}) has two grades, {grades[firsts[same[at]]]:g} "
            f"and {grades[at]:g}. List it once, with their sum or the one that holds."
        )
    if len(kept := firsts[grades[firsts] > 0]) == 0:
        raise ValueError("Every grade is 0, so no query has a relevant item.")
    entries = grades[kept] / grades.max(), (owners[kept], wanted[kept])
    return csr_array(entries, (n_queries, n_items))


def retrieval_scores(
    queries: Table,
    items: Table,
    relevant: Table,
    *,
    grades: Table = None,
    metric: Any = None,
    k: int = 10,
) -> dict[str, float]:
    """Return nDCG, recall and the mean reciprocal rank, of the first k that `Index.search` finds.

    Parameters
    ----------
    queries : array-like of shape (n_queries, n_features)
    items : array-like of shape (n_items, n_features)
    relevant : array-like of shape (n_pairs, 2)
        A row of `queries`, and a row of `items` that is relevant to it. Queries that are in no pair
        are left out.
    grades : array-like of shape (n_pairs,), optional
        Each pair's gain in nDCG, as in trec_eval and scikit-learn. For the exponential gain, pass
        `2**grades - 1`. A pair of grade 0 is not relevant, and the others count alike in recall.
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        None is Euclidean distance.
    k : int, default=10
        How many results of each query count.

    Returns
    -------
    dict
        "ndcg", "recall" and "mrr" are means over the queries, from 0 to 1. "ndcg_se", "recall_se"
        and "mrr_se" are their standard errors, and "n_queries" is how many counted.

    Examples
    --------
    The first query finds its item first, and the other finds its item second.

    >>> import nearwise as nw
    >>> queries, items = [[0.0], [9.0]], [[1.0], [5.0], [8.0]]
    >>> scores = nw.evaluation.retrieval_scores(queries, items, [(0, 0), (1, 1)], k=2)
    >>> print(f"{scores['ndcg']:.1f} {scores['recall']:.1f} {scores['mrr']:.2f}")
    0.8 1.0 0.75
    """
    k, index = check_integer("k", k, 1), index_of(items, metric, name="items")
    asked, n_items = query_coordinates(index, queries, "queries"), len(index)
    graded = _graded(relevant, grades, asked.shape[0], n_items)
    judged = np.flatnonzero(np.diff(graded.indptr))
    found = grades_of(graded := graded[judged], find_neighbors(index, asked[judged], k).rows)
    scores = {
        "ndcg": dcg(found) / dcg(best_grades(graded, found.shape[1])),
        "recall": (found > 0).sum(axis=1) / np.diff(graded.indptr),
        "mrr": ((found > 0) / np.arange(1, found.shape[1] + 1)).max(axis=1),
    }
    means = {name: float(each.mean()) for name, each in scores.items()}
    errors = {f"{name}_se": standard_error(each) for name, each in scores.items()}
    return means | errors | {"n_queries": len(judged)}


def pairwise_f_score(y_true: Table, y_pred: Table) -> float:
    """Return the F-score of "in one cluster" as a test of "of one class", over all pairs.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        Each row's class.
    y_pred : array-like of shape (n_samples,)
        Each row's cluster.

    Returns
    -------
    float

    Examples
    --------
    >>> import nearwise as nw
    >>> round(nw.evaluation.pairwise_f_score(["a", "a", "b", "b"], [0, 0, 0, 1]), 2)
    0.4
    """
    classes = encode_scored(y_true, None, "y_true")[1]
    clusters = encode_scored(y_pred, None, "y_pred")[1]
    check_same_length("y_true", len(classes), "y_pred", len(clusters))
    (_, false_joins), (false_splits, joined) = pair_confusion_matrix(classes, clusters).tolist()
    mistakes = false_joins + false_splits
    return 1.0 if mistakes == 0 else float(2 * joined / (2 * joined + mistakes))


def equal_error_rate(y_true: Table, scores: Table) -> float:
    """Return the error at the threshold where false accepts and false rejects are equally likely.

    Parameters
    ----------
    y_true : array-like of shape (n_pairs,)
        1 or True for a similar pair, and −1, 0 or False for a dissimilar one.
    scores : array-like of shape (n_pairs,)
        Larger is more alike.

    Returns
    -------
    float

    Examples
    --------
    >>> import nearwise as nw
    >>> same = [1, 1, 1, 0, 1, 0, 0, 0]
    >>> round(nw.evaluation.equal_error_rate(same, scores=[8, 7, 6, 5, 4, 3, 2, 1]), 2)
    0.25
    """
    values = check_points(as_column(scores, None, "scores")[:, None], "scores")[:, 0]
    labels = as_column(y_true, None, "y_true")
    check_same_length("y_true", len(labels), "scores", len(values))
    same = check_pair_labels(labels, len(values))
    if same.all() or not same.any():
        raise ValueError("y_true needs both similar and dissimilar pairs.")
    false_accepts, true_accepts, _ = roc_curve(same, values)
    return float(np.interp(1, false_accepts + true_accepts, false_accepts))
