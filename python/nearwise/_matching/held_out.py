"""The candidates that a link model is fitted on, scored by learners that did not see their rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from nearwise._adapter.adapter import EmbeddingAdapter, fit_with_folds
from nearwise._adapter.corpus import NothingToLearn
from nearwise._base.arrays import check_points
from nearwise._base.warnings import quietly
from nearwise._data.duplicates import row_groups
from nearwise._index.metrics import is_plain, snapshot
from nearwise._linalg.points import sample_rows
from nearwise._matching.candidates import Candidates
from nearwise._neighbors.wrapper import is_frozen, silent_clone, take_rows
from nearwise._selection.folds import folds
from nearwise._typing import Array, Table

#: Folds are taken until they hold so many rows of A. Up to that, every row is held out.
_ENOUGH_ROWS = 3000
#: A learner is fitted on at most so many rows of A, if enough are then left to need no folds.
_MAX_TRAINING_ROWS = 12_000
#: In a longer A, only so many rows are scored, and the only others searched are their rivals: the
#: nearest few to each of their candidates.
_MAX_ROWS, _SCORED_ROWS, _N_RIVALS = 30_000, 1200, 2
#: Matches are hidden until this share of the rows has none, or no row would show what that is like.
_MIN_UNMATCHED_SHARE = 0.04

#: Takes A, B, a metric and the number of candidates.
Search = Callable[[Table, Table, Any, int], Candidates]


class CrossFit(NamedTuple):
    learner: Any
    #: For each fold, some rows of A that have a match, and a learner that did not see them.
    folds: list[tuple[Array, Any]]


def cross_fit(learner: Any, A: Table, B: Table, matches: Array) -> CrossFit:
    matched = np.unique(matches[:, 0])
    if is_plain(learner) or is_frozen(learner):
        return CrossFit(fixed := snapshot(learner), [(matched, fixed)])
    if not hasattr(learner, "fit_pairs"):
        raise TypeError(
            f"{type(learner).__name__} has no fit_pairs, so it cannot learn from matches. Fit it "
            "first, and pass it in a FrozenEstimator."
        )
    try:
        return _cross_fit(learner, A, B, matches, matched)
    except NothingToLearn:
        return CrossFit("cosine", [(matched, "cosine")])


def _cross_fit(learner: Any, A: Table, B: Table, matches: Array, matched: Array) -> CrossFit:
    is_long = len(matched) >= _MAX_TRAINING_ROWS + _ENOUGH_ROWS
    if type(learner) is EmbeddingAdapter and learner.validation_fraction and not is_long:
        # Its own validation has a map for each fold, which spares more fits.
        parts = fit_with_folds(adapter := clone(learner), A, B, matches, _ENOUGH_ROWS)
        return CrossFit(adapter, parts or [(matched, adapter)])
    # Copies of a row are held out together.
    copies = row_groups(check_points(A, "A", sparse=True, narrow=True))[matched]
    if is_long:
        distinct = np.unique(copies)
        chosen = distinct[
            sample_rows(len(distinct), len(distinct) * _MAX_TRAINING_ROWS // len(copies) or 1)
        ]
        held = matched[~np.isin(copies, chosen)]
        fitted = _fit(clone(learner), A, B, matches[~np.isin(matches[:, 0], held)])
        return CrossFit(fitted, [(held, fitted)])
    fitted, parts = _fit(clone(learner), A, B, matches), []
    for held in folds(0 * matched, copies, _ENOUGH_ROWS):
        with quietly():  # the fit on all the rows has given the warnings
            others = matches[~np.isin(matches[:, 0], matched[held])]
            parts.append((matched[held], _fit(silent_clone(learner), A, B, others)))
    return CrossFit(fitted, parts or [(matched, fitted)])


def _fit(learner: Any, A: Table, B: Table, matches: Array) -> Any:
    if isinstance(learner, EmbeddingAdapter):
        return learner.fit_retrieval(A, B, matches)
    # Some learners need dissimilar pairs too.
    shuffled = np.column_stack([matches[:, 0], np.random.default_rng(0).permutation(matches[:, 1])])
    pairs = np.vstack([matches, shuffled[~is_among(shuffled[:, 0], shuffled[:, 1], matches)]])
    is_similar = np.arange(len(pairs)) < len(matches)
    return learner.fit_pairs(take_rows(A, pairs[:, 0]), take_rows(B, pairs[:, 1]), is_similar)


def is_among(a: Array, b: Array, matches: Array) -> Array:
    return np.isin(a.astype(np.int64) << 32 | b, matches[:, 0] << 32 | matches[:, 1])


def held_out_candidates(
    fit: CrossFit, A: Table, B: Table, n_rows: int, matches: Array, search: Search, k: int
) -> tuple[Candidates, Array]:
    """The candidates of A's `n_rows` rows, and which of those rows are to be scored."""
    learners, owners = [each for _, each in fit.folds], np.full(n_rows, -1)
    for number, (rows, _) in enumerate(fit.folds):
        owners[rows] = number
    # No learner saw the rows without a match. They join the folds in the same proportion.
    matched = np.unique(matches[:, 0])
    unmatched = np.setdiff1d(np.arange(n_rows), matched)
    owners[unmatched] = np.resize(
        np.random.default_rng(0).permutation(owners[matched]), len(unmatched)
    )

    def of(rows: Array, learner: Any) -> Candidates:
        found = search(A if len(rows) == n_rows else take_rows(A, rows), B, learner, k)
        return found._replace(a=rows[found.a])

    if n_rows > _MAX_ROWS:
        held = np.flatnonzero(owners >= 0)
        owners[np.delete(held, sample_rows(len(held), _SCORED_ROWS))] = -1
    parts = [
        of(rows, each)
        for at, each in enumerate(learners)
        if len(rows := np.flatnonzero(owners == at))
    ]
    rivals = np.flatnonzero(owners < 0)
    if n_rows > _MAX_ROWS:
        wanted = take_rows(B, np.unique(Candidates.joined(parts).b))
        rivals = np.intersect1d(rivals, search(wanted, A, fit.learner, _N_RIVALS).b)
    return Candidates.joined(
        [*parts, of(rivals, fit.learner)] if len(rivals) else parts
    ), owners >= 0


def with_unmatched_rows(
    pairs: Candidates, is_scored: Array, matches: Array
) -> tuple[Candidates, Array]:
    """The candidates and the matches, without some rows of B if too few rows of A lack a match."""
    matched = np.intersect1d(matches[:, 0], np.flatnonzero(is_scored))
    n_rows = np.count_nonzero(is_scored)
    n_wanted = round(_MIN_UNMATCHED_SHARE * n_rows) - (n_rows - len(matched))
    # A row of B that several rows match would take more of them than were asked for.
    is_shared = np.bincount(matches[:, 1])[matches[:, 1]] > n_wanted
    order = np.random.default_rng(0).permutation(np.setdiff1d(matched, matches[is_shared, 0]))
    hidden = matches[np.isin(matches[:, 0], order[: max(n_wanted, 0)]), 1]
    return pairs.subset(~np.isin(pairs.b, hidden)), matches[~np.isin(matches[:, 1], hidden)]
