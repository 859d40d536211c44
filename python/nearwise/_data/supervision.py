"""What is known about the rows: classes, groups, numeric targets or pairs."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from nearwise._base.labels import (
    check_pair_labels,
    check_weights,
    encode_labels,
    factorize,
    read_groups,
)
from nearwise._base.parameters import check_seed
from nearwise._data.constraints import Constraints
from nearwise._data.sampling import draw_pairs
from nearwise._typing import Array, Indices, Points, Seed, Table

#: The bulk of the targets leaves out this fraction at each end.
_TAIL_FRACTION = 0.05
#: Where no pairs of a kind are given, this many are drawn for each row, up to the limit.
_DRAWN_PER_ROW = 10
_MAX_DRAWN = 20_000


@dataclass(frozen=True)
class Labels:
    """Each row's class. The codes run from 0 without gaps, as the kernels need."""

    codes: Indices

    @classmethod
    def check(cls, y: Table, n_rows: int, *, may_be_distinct: bool = False) -> "Labels":
        """Refuse labels that no metric can be learned from."""
        classes, codes = encode_labels(y, n_rows, may_be_codes=True)
        if len(classes) < 2:
            only = classes.tolist()[0]
            raise ValueError(f"y has one class, {only!r}, but at least two are needed.")
        if len(classes) == n_rows and not may_be_distinct:
            raise ValueError(
                "Each row of y is its own class, so there are no neighbours to learn from."
            )
        return cls(codes)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def n_classes(self) -> int:
        return int(self.codes.max()) + 1

    def subset(self, rows: Any) -> "Labels":
        is_all = isinstance(rows, slice) and rows == slice(None)
        return self if is_all else Labels(factorize(self.codes[rows])[1])

    def isolate(self, rows: Array) -> "Labels":
        """Make each of some rows a class of its own, so that no loss pulls it towards another."""
        if len(rows) == 0:
            return self
        codes = self.codes.astype(np.int64)
        codes[rows] = len(self) + rows
        isolated = Labels(factorize(codes)[1])
        return isolated if isolated.n_classes < len(self) else self


@dataclass(frozen=True)
class Groups:
    """Each row's chunklet, or −1. Rows of different groups need not be dissimilar."""

    #: An array, or on a cluster a block of it beside each block of X.
    codes: Any
    #: Groups that span blocks have the lowest codes, and these sizes.
    spanning: Array = field(default_factory=lambda: np.empty(0, np.int64))
    #: The `outline` of the user's labels, with those of any earlier batches.
    outline: Collection[int] = ()

    @classmethod
    def check(cls, y: Table, n_rows: int, earlier: Collection[int] = ()) -> "Groups":
        _, codes, outline = read_groups(y, n_rows, "y", earlier)
        if outline == {-1} and not earlier:
            raise ValueError(
                "y holds only -1, which means 'in no group' here, so there are no similar pairs to "
                "learn from. If it is a class, number the classes from 0."
            )
        return cls(codes, outline=outline)


def quantile_bins(targets: Array, max_bins: int = 5, min_rows: int = 4) -> Labels:
    """Classes of about equal size, and of about `min_rows` or more, cut from a numeric target.

    They go by mean rank, so equal targets share a bin, and any that differ fill at least two.
    """
    _, kinds, counts = np.unique(targets, return_inverse=True, return_counts=True)
    n_bins = min(max(len(targets) // min_rows, 2), max_bins)
    twice_ranks = 2 * counts.cumsum() - counts
    return Labels(factorize(twice_ranks * n_bins // (2 * len(targets)))[1][kinds])


def winsorized(targets: Array) -> Array:
    """Clip at one width of the bulk beyond it, or a few targets could be all that a loss sees."""
    ends = []
    # The distinct values count too, or where most rows share one value it would be the whole bulk.
    for values in np.sort(targets), np.unique(targets):
        skipped = min(max(1, int(_TAIL_FRACTION * len(values))), (len(values) - 1) // 2)
        ends += [values[skipped], values[-1 - skipped]]
    low, high = min(ends), max(ends)
    reach = high - low
    return targets.clip(low - reach, high + reach) if reach > 0 else targets


def standardised(targets: Array) -> Array:
    """With mean 0 and variance 1. They must not all be equal."""
    # Their squares could overflow or vanish in their own units.
    unit = (targets - targets.min()) / np.ptp(targets)
    return np.asarray((unit - unit.mean()) / unit.std())


@dataclass(frozen=True)
class Pairs:
    """Row i of X and row i of `partners` are a pair."""

    partners: Points
    is_similar: Array
    weights: Array

    @classmethod
    def check(cls, partners: Points, y: Table, sample_weight: Table) -> "Pairs":
        n_pairs = partners.shape[0]
        return cls(partners, check_pair_labels(y, n_pairs), check_weights(sample_weight, n_pairs))

    def subset(self, rows: Any) -> "Pairs":
        return Pairs(self.partners[rows], self.is_similar[rows], self.weights[rows])


#: Whatever says which rows are similar.
Similar: TypeAlias = Groups | Constraints | Pairs


def check_groups_or_constraints(
    y: Table, constraints: object, n_rows: int, earlier: Collection[int] = ()
) -> Groups | Constraints:
    if isinstance(y, Constraints):
        raise TypeError("Constraints must be passed by name, as fit(X, constraints=...).")
    if constraints is None:
        if y is None:
            raise ValueError(
                "This learner requires y to be passed, but the target y is None. Give group ids "
                "as y, or pairs as constraints."
            )
        return Groups.check(y, n_rows, earlier)
    if y is not None:
        raise ValueError("Pass y or constraints, not both.")
    if not isinstance(constraints, Constraints):
        raise TypeError("constraints must be a nearwise.Constraints(len(X), similar_pairs).")
    if constraints.n_samples != n_rows:
        raise ValueError(
            f"constraints are for {constraints.n_samples} rows, but X has {n_rows}. "
            "Cross-validation slices X and y but not constraints: give each fold "
            "constraints.subset(rows), or cross-validate a PairClassifier on the pairs."
        )
    return constraints


def transitive_closure(supervision: Similar) -> Groups | Pairs:
    return (
        Groups(supervision.chunklets().astype(np.int32))
        if isinstance(supervision, Constraints)
        else supervision
    )


def similar_pairs(supervision: Similar, seed: Seed) -> tuple[Array, Array, Array]:
    """Return the first rows, second rows and weights of those given, or of some from the groups."""
    if isinstance(supervision, Pairs):
        rows = np.flatnonzero(supervision.is_similar & (supervision.weights > 0))
        return rows, rows, supervision.weights[rows]
    pairs = (
        _draw(supervision.codes, True, seed)
        if isinstance(supervision, Groups)
        else supervision.similar
    )
    return pairs[:, 0], pairs[:, 1], np.ones(len(pairs))


def lists_dissimilar(supervision: Constraints | Pairs) -> bool:
    if isinstance(supervision, Constraints):
        return len(supervision.dissimilar) > 0
    return bool(supervision.weights[~supervision.is_similar].any())


def dissimilar_pairs(supervision: Similar, seed: Seed) -> tuple[Array, Array, Array]:
    """Return the first rows, second rows and weights of those given, or else of some drawn.

    For `Pairs`, the second rows are rows of the partners.
    """
    if isinstance(supervision, Pairs):
        rows = np.flatnonzero(~supervision.is_similar & (supervision.weights > 0))
        if len(rows) > 0:
            return rows, rows, supervision.weights[rows]
        rows = np.flatnonzero(supervision.weights > 0)
        first, second = rows[_draw_across(np.arange(len(rows)), seed)].T
        return first, second, supervision.weights[first] * supervision.weights[second]
    if isinstance(supervision, Groups):
        pairs = _draw_across(supervision.codes, seed)
    else:
        pairs = (
            supervision.dissimilar
            if len(supervision.dissimilar)
            else _draw_across(supervision.chunklets(), seed)
        )
    return pairs[:, 0], pairs[:, 1], np.ones(len(pairs))


def _draw(groups: Array, alike: bool, seed: Seed) -> Array:
    count = min(_DRAWN_PER_ROW * len(groups), _MAX_DRAWN)
    return draw_pairs(groups, alike, count, check_seed(seed))


def _draw_across(groups: Array, seed: Seed) -> Array:
    """Draw pairs that are not in one group, counting a row in none as a group of its own."""
    groups = np.where(groups < 0, groups.max(initial=0) + 1 + np.arange(len(groups)), groups)
    if len(pairs := _draw(groups, False, seed)) == 0:
        raise ValueError("All the rows are in one class or chunklet, so none are dissimilar.")
    return pairs
