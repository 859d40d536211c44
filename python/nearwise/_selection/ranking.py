"""Measures of a ranking. `grades` has a row for each query: those of its results, or 0."""

from typing import Any

import numpy as np
from scipy.special import expit

from nearwise._linalg.points import ranks_in_runs
from nearwise._typing import Array


def _discounts(ranks: Any) -> Array:
    return np.asarray(1 / np.log2(ranks + 1))


def grades_of(relevant: Any, found: Array) -> Array:
    """Look up each query's results in its row of a CSR array."""
    rows = np.arange(len(found)).repeat(found.shape[1])
    return np.asarray(relevant[rows, found.ravel()]).reshape(found.shape)


def best_grades(relevant: Any, k: int) -> Array:
    """The `grades` of the best ranking, from a CSR array."""
    counts, grades = np.diff(relevant.indptr), np.zeros((relevant.shape[0], k))
    rows, ranks = np.arange(len(counts)).repeat(counts), ranks_in_runs(counts)
    ordered = relevant.data[np.lexsort((-relevant.data, rows))]
    grades[rows[ranks < k], ranks[ranks < k]] = ordered[ranks < k]
    return grades


def dcg(grades: Array) -> Array:
    """Discounted cumulative gain, with the grade itself as the gain, as in trec_eval."""
    return np.asarray((grades * _discounts(np.arange(1, grades.shape[1] + 1))).sum(axis=1))


def smooth_dcg(grades: Array, distances: Array, width: float) -> Array:
    """`dcg`, where a result is behind another by a sigmoid of their gap (Qin, Liu and Li, 2010).

    It counts from the discount just past the end of the list, so that leaving the list is no step.
    """
    rows, places = grades.nonzero()
    gaps = distances[rows, places, None] - distances[rows]
    ranks = 0.5 + expit(gaps / width).sum(axis=1)  # its gap to itself adds the other half
    gains = grades[rows, places] * (_discounts(ranks) - _discounts(grades.shape[1] + 1))
    return np.bincount(rows, gains, len(grades)).astype(float)
