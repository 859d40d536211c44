"""Finds, for some training rows, their neighbours under a metric that was not fitted on them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from nearwise._linalg.points import evenly_spaced
from nearwise._search.index import Index
from nearwise._search.neighbors import without_selves
from nearwise._search.soft_vote import HeldOutVoters, spread
from nearwise._supervision.labels import stratified_folds
from nearwise._typing import Array, Indices, Table
from nearwise._validation.arrays import quietly

_FOLDS = 5
#: No more folds are fitted once the first number of rows is held out. None gives over the second.
_ENOUGH, _MAX_ROWS = 1000, 2000


def left_out(index: Index, labels: Indices, depth: int) -> HeldOutVoters:
    """Some of an index's own rows, each among the others. It suits a metric that was not fitted."""
    rows = evenly_spaced(len(index), _MAX_ROWS)
    similarities, found = without_selves(*index._search_rows(rows, depth + 1), rows)
    return HeldOutVoters(similarities, labels[found], labels[rows])


def cross_fitted(
    refit: Callable[[Array], Any], X: Table, labels: Indices, own: HeldOutVoters, n_jobs: int | None
) -> HeldOutVoters | None:
    """`refit` fits a copy of the learner on some rows. None if no copy could be fitted.

    Each copy's similarities are brought to the scale of `own`, which is `left_out` of the learner
    that saw every row, by comparing it with the same of the copy.
    """
    folds, parts = stratified_folds(labels, _FOLDS, np.random.default_rng(0)), []
    depth = min(own.classes.shape[1], len(labels) - int((folds == 0).sum()) - 1)
    for fold in range(min(_FOLDS, folds.max() + 1) if depth > 0 else 0):
        held, rest = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        held = held[evenly_spaced(len(held), _MAX_ROWS)]
        with quietly():  # the fit on all the rows has given the warnings
            try:
                index, order = Index._of_voters(
                    _safe_indexing(X, rest), labels[rest], refit(rest), n_jobs
                )
                similarities, found = index.search(_safe_indexing(X, held), depth)
            except ValueError:  # too few rows are left, or a step has never seen some category
                continue
        voters = labels[rest[order]]
        scale = spread(own.similarities[:, :depth]) / spread(
            left_out(index, voters, depth).similarities
        )
        parts.append((scale * similarities.astype(float), voters[found], labels[held]))
        if sum(len(part[0]) for part in parts) >= _ENOUGH:
            break
    return HeldOutVoters(*map(np.concatenate, zip(*parts, strict=True))) if parts else None
