"""Holding rows out, and choosing among candidates by their scores on those rows."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from scipy.special import ndtri, stdtr

from nearwise._base.labels import factorize
from nearwise._base.parameters import check_seed
from nearwise._data.duplicates import first_rows
from nearwise._typing import Array, Seed

_Candidate = TypeVar("_Candidate")
#: By default folds are taken until they hold this many rows, which gives an error to about a point.
_ENOUGH_ROWS = 1000
#: They must also hold this many groups, since the groups are the paired test's observations.
ENOUGH_GROUPS = 10


def folds(
    strata: Array,
    groups: Array | None = None,
    min_rows: float = _ENOUGH_ROWS,
    *,
    n_folds: float = 5,
    random: Seed = None,
) -> list[Array]:
    """The rows that each fold holds out, for only as many folds as hold `min_rows` in all.

    `strata` and `groups` have a number for each row. Each fold has the strata in proportion, and
    1 / `n_folds` of the groups, each of them whole. A group counts for the rarest of its strata.
    One that is alone in its stratum is never held out, since nothing like it would be left.
    """
    ids: Array = np.arange(len(strata))
    if groups is not None:
        # Numbered by their first rows, so that the folds do not depend on the groups' names.
        _, firsts, ids = np.unique(groups, return_index=True, return_inverse=True)
        ids = factorize(firsts[ids])[1]
        by_rarity = np.argsort(np.bincount(strata)[strata], kind="stable")
        strata = strata[by_rarity[first_rows(ids[by_rarity])]]
    order = check_seed(random).permutation(len(strata))
    order = order[np.bincount(strata)[strata[order]] > 1]
    numbers = np.full(len(strata), -1)
    numbers[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(order)) % n_folds
    n_rows, n_groups = (np.bincount(each + 1)[1:].cumsum() for each in (numbers[ids], numbers))
    count = 1 + int(np.sum((n_rows < min_rows) | (n_groups < ENOUGH_GROUPS)))
    return [np.flatnonzero(numbers[ids] == fold) for fold in range(min(count, len(n_rows)))]


def standard_error(values: Array, groups: Array | None = None) -> float:
    """That of their mean, allowing for the values of a group being alike.

    One group says nothing of it, so it is then 1, the whole range of a score.
    """
    deviations = values - values.mean()
    if groups is not None:
        deviations = np.bincount(factorize(groups)[1], deviations)
    if (count := len(deviations)) < 2:
        return 1.0
    return math.sqrt(count / (count - 1) * (deviations @ deviations)) / len(values)


def paired_test(gains: Array, groups: Array | None = None) -> float:
    """By how many standard errors the mean gain is above 0.

    It is a t-test, given as the z-score of the same p-value, so that one margin suits any count.
    `groups` may go on past the gains.
    """
    groups = None if groups is None else groups[: len(gains)]
    dof = len(gains if groups is None else np.unique(groups)) - 1
    if dof < 1 or not gains.any():
        return 0.0
    t = float(gains.mean()) / (standard_error(gains, groups) or 1e-300)
    return math.copysign(ndtri(stdtr(dof, -abs(t))), t)


def choose(
    candidates: Sequence[_Candidate],
    score_by_row: Callable[[_Candidate], Array],
    margin: float,
    groups: Array | None = None,
) -> _Candidate:
    """The first candidate is the default. Each other, in turn, replaces the best so far if it
    scores higher by over `margin` standard errors. One that was scored on fewer rows never does.
    """
    best, *others = candidates
    for candidate in others:
        scores, to_beat = score_by_row(candidate), score_by_row(best)
        is_complete = len(scores) >= len(to_beat)
        if is_complete and paired_test(scores[: len(to_beat)] - to_beat, groups) > margin:
            best = candidate
    return best
