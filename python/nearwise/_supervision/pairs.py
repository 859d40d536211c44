"""Supervision by pairs: matching rows of two tables, or `Constraints` on the rows of one."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nearwise._supervision.constraints import Constraints
from nearwise._supervision.labels import Groups, stratified_folds
from nearwise._supervision.sampling import draw_pairs
from nearwise._typing import Array, Points, Seed, Table
from nearwise._validation.labels import check_pair_labels, check_weights
from nearwise._validation.parameters import check_seed

#: Where no pairs of a kind are given, this many are drawn for each row, up to the limit.
_DRAWN_PER_ROW = 10
_MAX_DRAWN = 20_000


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

    def folds(self, n_folds: int, random: np.random.Generator) -> Array:
        return stratified_folds(self.is_similar.astype(np.intp), n_folds, random)


#: Whatever says which rows are similar.
Similar: TypeAlias = Groups | Constraints | Pairs


def check_groups_or_constraints(y: Table, constraints: object, n_rows: int) -> Groups | Constraints:
    if isinstance(y, Constraints):
        raise TypeError("Constraints must be passed by name, as fit(X, constraints=...).")
    if constraints is None:
        if y is None:
            raise ValueError(
                "This learner requires y to be passed, but the target y is None. Give group ids "
                "as y, or pairs as constraints."
            )
        return Groups.check(y, n_rows)
    if y is not None:
        raise ValueError("Pass y or constraints, not both.")
    if not isinstance(constraints, Constraints):
        raise TypeError("constraints must be a nearwise.Constraints(len(X), similar_pairs).")
    if constraints.n_samples != n_rows:
        raise ValueError(
            f"constraints are for {constraints.n_samples} rows, but X has {n_rows}. "
            "Cross-validation slices X and y but not constraints: there, pass "
            "y=constraints.chunklets(), or use PairClassifier."
        )
    return constraints


def transitive_closure(known: Similar) -> Groups | Pairs:
    return Groups(known.chunklets().astype(np.int32)) if isinstance(known, Constraints) else known


def similar_pairs(known: Similar, seed: Seed) -> tuple[Array, Array, Array]:
    """Return the first rows, second rows and weights of those given, or of some from the groups."""
    if isinstance(known, Pairs):
        rows = np.flatnonzero(known.is_similar & (known.weights > 0))
        return rows, rows, known.weights[rows]
    pairs = _draw(known.codes, True, seed) if isinstance(known, Groups) else known.similar
    return pairs[:, 0], pairs[:, 1], np.ones(len(pairs))


def lists_dissimilar(known: Constraints | Pairs) -> bool:
    if isinstance(known, Constraints):
        return len(known.dissimilar) > 0
    return bool(known.weights[~known.is_similar].any())


def dissimilar_pairs(known: Similar, seed: Seed) -> tuple[Array, Array, Array]:
    """Return the first rows, second rows and weights of those given, or else of some drawn.

    For `Pairs`, the second rows are rows of the partners.
    """
    if isinstance(known, Pairs):
        rows = np.flatnonzero(~known.is_similar & (known.weights > 0))
        if len(rows) > 0:
            return rows, rows, known.weights[rows]
        rows = np.flatnonzero(known.weights > 0)
        first, second = rows[_draw_across(np.arange(len(rows)), seed)].T
        return first, second, known.weights[first] * known.weights[second]
    if isinstance(known, Groups):
        pairs = _draw_across(known.codes, seed)
    else:
        pairs = known.dissimilar if len(known.dissimilar) else _draw_across(known.chunklets(), seed)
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
