"""Finds, for some training rows, their neighbours under a metric that was not fitted on them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearwise._base.warnings import quietly
from nearwise._data.duplicates import find_duplicates, fingerprints
from nearwise._data.supervision import stratified_folds
from nearwise._index.index import Index
from nearwise._index.neighbors import without_selves
from nearwise._linalg.points import evenly_spaced, reciprocal, sampled_median
from nearwise._neighbors.wrapper import take_rows
from nearwise._selection.votes import HeldOutVoters, spread
from nearwise._typing import Array, Indices, Table

_FOLDS = 5
#: No more folds are fitted once the first number of rows is held out. None gives over the second.
_ENOUGH, _MAX_ROWS = 1000, 2000


def distinct_rows(index: Index, labels: Indices) -> Array:
    """The index's rows less their copies, since one that was held out would find its own."""
    points = index._segments[0].items
    centre = sampled_median(points)
    size = np.linalg.norm(points[evenly_spaced(len(points))] - centre, axis=1)
    scale = reciprocal(np.full(len(centre), (np.median(size) or size.max()) / np.sqrt(len(centre))))
    originals = find_duplicates(fingerprints(points, centre, scale, len(points)), labels)
    return np.flatnonzero(originals == np.arange(len(points)))


def left_out(index: Index, labels: Indices, depth: int) -> HeldOutVoters:
    """Some of an index's own rows, each among the others. It suits a metric that was not fitted."""
    rows = evenly_spaced(len(index), _MAX_ROWS)
    similarities, found = without_selves(*index._search_rows(rows, depth + 1), rows)
    return HeldOutVoters(similarities, labels[found], labels[rows])


def cross_fitted(
    refit: Callable[[Array], Any],
    X: Table,
    labels: Indices,
    rows: Array,
    strata: Array,
    own: HeldOutVoters,
    n_jobs: int | None,
) -> HeldOutVoters | None:
    """By folds of `rows`, each with their `strata` in proportion. None if none could be fitted.

    `refit` fits a copy of the learner on some of the rows.
    Each copy's similarities are brought to the scale of `own`, which is `left_out` of the learner
    that saw every row, by comparing it with the same of the copy.
    """
    folds, parts = stratified_folds(strata, _FOLDS, np.random.default_rng(0)), []
    depth = min(own.classes.shape[1], len(rows) - int((folds == 0).sum()) - 1)
    for fold in range(min(_FOLDS, folds.max() + 1) if depth > 0 else 0):
        held, rest = rows[folds == fold], rows[folds != fold]
        held = held[evenly_spaced(len(held), _MAX_ROWS)]
        with quietly():  # the fit on all the rows has given the warnings
            try:
                index, order = Index._of_voters(
                    take_rows(X, rest), labels[rest], refit(rest), n_jobs
                )
                similarities, found = index.search(take_rows(X, held), depth)
            except ValueError:  # too few rows are left, or a step has never seen some category
                continue
        voters = labels[rest[order]]
        its = left_out(index, voters, depth)
        scale = spread(own.similarities[:, :depth]) / spread(its.similarities)
        parts.append((scale * similarities.astype(float), voters[found], labels[held]))
        if sum(len(part[0]) for part in parts) >= _ENOUGH:
            break
    return HeldOutVoters(*map(np.concatenate, zip(*parts, strict=True))) if parts else None
