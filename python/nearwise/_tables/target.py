"""What the target says of a column's values: tests of it, and cross-fitted target encoding."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import fdtrc

from nearwise._base.labels import factorize
from nearwise._data.duplicates import first_rows
from nearwise._network.fit import Examples
from nearwise._selection.folds import folds, paired_test
from nearwise._typing import Array, Points

#: With more folds, a row's encoding would follow from the others of its value and its own target.
_N_FOLDS = 5
#: A p-value below this is no chance, even among hundreds of columns.
_SIGNIFICANCE = 1e-5
#: With fewer rows a value its mean is not normal, and a second test must give so many errors.
_MANY_ROWS, _MIN_Z = 20, 2.5


class Effects(NamedTuple):
    """A one-way analysis of variance. Each is a share of the target's variance."""

    #: That among the rows of one value, and that of the values' true means.
    within: float
    between: float
    #: The part of `between` that sets a value apart from the next one. 0 if it may be chance.
    rough: float


def _means(codes: Array, targets: Array, count: int) -> Array:
    sums = np.column_stack([np.bincount(codes, each, count) for each in targets.T])
    return np.asarray(sums / np.bincount(codes, minlength=count).clip(1)[:, None])


def effects_of(values: Array, targets: Array) -> Effects:
    """`values` has a number for each row, and `targets` a vector. Some value must repeat."""
    codes = factorize(values)[1]
    counts = np.bincount(codes)
    means = _means(codes, targets, len(counts))
    total, dof = targets.var(axis=0).sum() or 1.0, len(codes) - len(counts)
    within = float(((targets - means[codes]) ** 2).sum() / dof / total)
    if len(counts) < 3:
        return Effects(within, max(1 - within, 0), 0)
    # Von Neumann's successive differences, each weighed by its precision.
    precisions = 1 / (1 / counts[1:] + 1 / counts[:-1])
    steps = float(np.mean(precisions * (np.diff(means, axis=0) ** 2).sum(axis=1)) / total)
    # Neighbouring differences share a mean, which leaves two thirds of their degrees of freedom.
    is_real = fdtrc(2 * len(precisions) / 3, dof, steps / max(within, 1e-12)) < _SIGNIFICANCE
    if is_real and np.median(counts) < _MANY_ROWS:
        is_real = _halves_agree(codes, targets, means)
    rough = is_real * (steps - within) / (2 * precisions.mean())
    return Effects(within, max(1 - within, 0), float(rough))


def _halves_agree(codes: Array, targets: Array, means: Array) -> bool:
    """Whether one half of a value's rows differs from the last value as the other from the next.

    Unlike the F-test, this holds for a rare class or a long tail.
    """
    counts, order = np.bincount(codes), np.argsort(codes, kind="stable")
    first, second = (
        _means(codes[rows], targets[rows], len(counts)) for rows in (order[::2], order[1::2])
    )
    products = ((first[1:-1] - means[:-2]) * (second[1:-1] - means[2:])).sum(axis=1)
    return paired_test(products[counts[1:-1] > 1]) > _MIN_Z


@dataclass(frozen=True)
class Target:
    examples: Examples

    @property
    def vectors(self) -> Array:
        return self.examples.vectors

    @cached_property
    def weights(self) -> Array:
        """With a mean of 1, so that their sums are counts."""
        return np.asarray(self.examples.weights / self.examples.weights.mean())

    @cached_property
    def folds(self) -> list[Array]:
        groups = self.examples.groups
        return folds(np.zeros(len(groups), int), groups, np.inf, n_folds=_N_FOLDS)

    def independent_rows(self, values: Array) -> Array:
        """One for each value in each group, since a group's rows are no evidence of each other."""
        groups = self.examples.groups.astype(np.int64)
        return first_rows(factorize(values)[1] * (groups.max() + 1) + groups)

    def shrunk_means(self, has: Points, prior_count: float) -> tuple[Array, Array]:
        """For a sparse row of indicators for each row, as of its value or its words.

        Returns each indicator's mean target, drawn to 0 by so many rows, and then its log count.
        Also each row's sum of those, as the other folds alone give them.
        """
        weighted = np.column_stack([self.vectors, np.ones(len(self.weights))])
        weighted *= self.weights[:, None]
        has = csr_array(has, dtype=np.float64)

        def means(rows: Array) -> Array:
            sums = has[rows].T @ weighted[rows]
            counts = sums[:, -1:]
            as_of_all = np.log1p(counts * len(weighted) / len(rows))
            return np.hstack([sums[:, :-1] / (counts + prior_count), as_of_all])

        rows, cross_fitted = np.arange(len(weighted)), np.zeros(weighted.shape)
        for held in self.folds:
            cross_fitted[held] = has[held] @ means(np.delete(rows, held))
        return means(rows), cross_fitted


def effect_suffixes(count: int) -> list[str]:
    return [f"_target{at + 1}" for at in range(count)]
