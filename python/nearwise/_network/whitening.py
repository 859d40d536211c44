"""Whitening collinear features, whose small differences a descent would take too long to find."""

import numpy as np

from nearwise._linalg.algebra import descending_eigh
from nearwise._linalg.points import sample_rows
from nearwise._typing import Array

#: It is judged on a sample of so many rows, and not at all if both sides of that pass the second.
_MAX_ROWS, _MAX_RANK = 4096, 1024
#: The penalties of ridge regression that are tried, as multiples of the features' mean variance.
_PENALTIES = np.geomspace(1e-9, 1e2, 23)
#: Small differences matter if a penalty below this has under this share of the error of any above.
_FAINT_PENALTY, _MAX_ERROR_RATIO = 1e-2, 0.8
_MAX_AXES = 32


def whitening(X: Array, features: Array, rows: Array, targets: Array) -> Array | None:
    """A column for each principal axis of some features and rows, or None if it would not help.

    Each is scaled to unit variance, as far as the best penalty for a ridge regression allows.
    """
    rows = rows[sample_rows(len(rows), _MAX_ROWS)]
    if not 1 < min(len(rows), len(features)) <= _MAX_RANK:
        return None
    A = X[np.ix_(rows, features)].astype(np.float64)
    A, is_wide = A - A.mean(axis=0), len(rows) < len(features)
    squares, vectors = descending_eigh(A @ A.T if is_wide else A.T @ A)
    mean, is_kept = squares.sum() / len(features), squares > 1e-13 * abs(squares[0])
    squares, vectors = squares[is_kept], vectors[is_kept].T
    if not (squares < _FAINT_PENALTY * mean).any():
        return None
    vectors = A.T @ vectors / np.sqrt(squares) if is_wide else vectors
    errors = _leave_one_out_errors(A @ vectors, squares, mean * _PENALTIES, targets[rows])
    if errors.min() >= _MAX_ERROR_RATIO * errors[_PENALTIES >= _FAINT_PENALTY].min():
        return None
    scales = np.sqrt(len(rows) * squares) / (squares + mean * _PENALTIES[errors.argmin()])
    # The faint axes that count may lie behind many others, of which the networks have enough.
    kept = np.flatnonzero(squares < mean)[:_MAX_AXES]
    axes = np.zeros((X.shape[1], len(kept)))
    axes[features] = vectors[:, kept] * scales[kept]
    return axes


def _leave_one_out_errors(scores: Array, squares: Array, penalties: Array, targets: Array) -> Array:
    """Those of ridge regression for each penalty, from principal components and their squares."""
    inverses = 1 / (squares[:, None] + penalties)
    slacks = (1 - 1 / len(scores) - scores**2 @ inverses).clip(1e-9)
    errors = np.zeros(len(penalties))
    for y in (targets - targets.mean(axis=0)).T:
        residuals = y[:, None] - scores @ (inverses * (y @ scores)[:, None])
        errors += np.mean((residuals / slacks) ** 2, axis=0)
    return errors
