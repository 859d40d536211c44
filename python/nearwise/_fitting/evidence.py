"""What rows in groups or in pairs tell a closed-form learner. Batches of it merge."""

from dataclasses import dataclass

import numpy as np

from nearwise._engine import Engine
from nearwise._fitting.accumulate import (
    group_moments,
    list_groups,
    listed_pair_moments,
    pair_moments,
    row_moments,
)
from nearwise._fitting.moments import Moments
from nearwise._fitting.outliers import dominating_rows
from nearwise._fitting.points import sampled_median
from nearwise._typing import Array, Points, Rows
from nearwise._validation.arrays import check_values


@dataclass(frozen=True)
class Evidence:
    #: The rows that have a similar row, and the others.
    grouped: Moments
    loose: Moments
    n_rows: int
    #: How many independent differences between similar rows there were.
    freedom: float
    centre: Array

    def merged(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.grouped.merged(other.grouped),
            self.loose.merged(other.loose),
            self.n_rows + other.n_rows,
            self.freedom + other.freedom,
            self.centre,
        )


def _checked(evidence: Evidence, parts: dict[str, Points]) -> Evidence:
    """Look for bad values and outliers, reading the rows again only if the moments show some."""
    everything = evidence.grouped.merged(evidence.loose)
    variances = everything.variances
    for name, X in parts.items():
        if not variances.sum() < 1e250:
            check_values(X, name)
        dominating_rows(X, evidence.centre, variances, name)
    return evidence


@np.errstate(invalid="ignore", over="ignore")
def from_groups(X: Points, groups: Rows, engine: Engine) -> Evidence:
    """X's values need not have been checked."""
    members, bounds = list_groups(groups)
    is_loose = np.ones(len(groups), bool)
    is_loose[members] = False
    evidence = Evidence(
        group_moments(X, members, bounds, engine),
        row_moments(X, np.flatnonzero(is_loose), engine),
        len(groups),
        len(members) - (len(bounds) - 1),
        sampled_median(X),
    )
    return _checked(evidence, {"X": X})


def from_pairs(A: Points, B: Points, is_similar: Array, weights: Array, engine: Engine) -> Evidence:
    """A weight counts a pair that many times, where it is not below 1."""
    similar, others = weights * is_similar, weights * ~is_similar
    loose = pair_moments(A, B, others, engine) if others.any() else Moments.empty(A.shape[1])
    # Weights that are shares, not counts, still leave the pairs their effective number.
    shares = similar / (similar.max() or 1)
    freedom = max(similar.sum(), shares.sum() ** 2 / ((shares**2).sum() or 1))
    grouped = pair_moments(A, B, similar, engine)
    evidence = Evidence(grouped, loose, 2 * len(weights), float(freedom), sampled_median(A))
    return _checked(evidence, {"A": A, "B": B})


def from_listed_pairs(X: Points, pairs: Array, n_chunklets: int, engine: Engine) -> Evidence:
    """The pairs of rows as they are given, with no closure taken."""
    check_values(X)
    # Pairs that share rows repeat one another.
    freedom = len(np.unique(pairs)) - n_chunklets
    grouped, nothing = listed_pair_moments(X, pairs, engine), Moments.empty(X.shape[1])
    return _checked(Evidence(grouped, nothing, X.shape[0], freedom, sampled_median(X)), {"X": X})
