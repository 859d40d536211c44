"""Scores each labelled pair as the learner would if it had not seen it."""

from typing import Any

import numpy as np

from nearwise._estimators.common import silent_clone
from nearwise._linalg.points import sampled_median
from nearwise._stats.duplicates import fingerprints
from nearwise._stats.optimism import is_past_overfitting
from nearwise._stats.outliers import RobustScale
from nearwise._supervision.pairs import Pairs
from nearwise._typing import Array
from nearwise._validation.arrays import quietly

_FOLDS = 5
#: No more folds are fitted once this many pairs of each kind have been scored.
_ENOUGH = 2000


def _row_numbers(A: Array, B: Array) -> Array:
    """For each pair, numbers for its two rows, which every copy of a row shares."""
    centre = sampled_median(A)
    scale = RobustScale(A, centre).scale
    keys = np.stack([fingerprints(X, centre, scale, len(A)) for X in (A, B)], axis=1)
    return np.asarray(np.unique(keys, return_inverse=True)[1].reshape(-1, 2))


def _split(rows: Array, pairs: Pairs) -> list[tuple[Array, Array]]:
    """For each fold, which pairs are trained on and which are scored.

    A row is seen in any pair, so the pairs that share one with a scored pair are not trained on,
    unless rows recur so often that few would be left.
    """
    is_used = pairs.weights > 0
    folds = pairs.folds(_FOLDS, np.random.default_rng(0))
    # Pairs with one first row go together, as do a pair's copies and an anchor's negatives.
    by_row = np.full(rows.max() + 1, -1)
    for of_kind in ~pairs.is_similar, pairs.is_similar:
        by_row[rows[of_kind, 0]] = folds[of_kind]
    splits = []
    for fold in range(_FOLDS):
        is_scored = is_used & (by_row[rows[:, 0]] == fold)
        is_other = is_used & ~is_scored
        is_apart = is_other & ~np.isin(rows, rows[is_scored]).any(axis=1)
        is_enough = 2 * (is_apart & pairs.is_similar).sum() > (is_other & pairs.is_similar).sum()
        splits.append((is_apart if is_enough else is_other, is_scored))
    return splits


def _refitted(learner: Any, A: Array, pairs: Pairs) -> Any:
    """None if these pairs are too few for it."""
    copy = silent_clone(learner)
    with quietly():  # the fit on all the pairs has given the warnings
        try:
            return copy.fit_pairs(A, pairs.partners, pairs.is_similar, sample_weight=pairs.weights)
        except ValueError:
            return None


def _quartiles(scores: Array) -> tuple[float, float]:
    low, middle, high = np.percentile(scores, [25, 50, 75])
    return middle, (high - low) or 1


def held_out_scores(learner: Any, A: Array, pairs: Pairs) -> tuple[Array, Array]:
    """Return the numbers of some of the pairs that `learner` was fitted on, and their scores.

    Each fold's scores are brought to the learner's scale, by the dissimilar pairs that both saw.
    """
    B, is_similar = pairs.partners, pairs.is_similar
    own = np.asarray(learner.paired_similarity(A, B), np.float64)
    if is_past_overfitting((pairs.weights[is_similar] > 0).sum(), A.shape[1]):
        return np.arange(len(A)), own

    def fewest(chosen: Array) -> int:
        return int(np.bincount(is_similar[chosen], minlength=2).min())

    scores = np.full(len(A), np.nan)
    for is_trained, is_scored in _split(_row_numbers(A, B), pairs):
        if fewest(is_trained) < _FOLDS - 1 or fewest(~np.isnan(scores)) >= _ENOUGH:
            continue
        if (copy := _refitted(learner, A[is_trained], pairs.subset(is_trained))) is not None:
            found, is_common = copy.paired_similarity(A, B), is_trained & ~is_similar
            (middle, spread), (its, its_spread) = (_quartiles(s[is_common]) for s in (own, found))
            scores[is_scored] = middle + (found[is_scored] - its) * (spread / its_spread)
    rows = np.flatnonzero(~np.isnan(scores))
    return (rows, scores[rows]) if fewest(rows) > 0 else (np.arange(len(A)), own)
