"""What ITML, LSML, SCML and SDML share: from labels or tuples to differences of rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.linalg

from nearwise._base.arrays import MAX_ROWS, MAX_SPAN
from nearwise._base.labels import check_weights
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_choice, check_integer, check_n_components, check_seed
from nearwise._data.constraints import Constraints
from nearwise._data.duplicates import first_rows, row_groups
from nearwise._data.moments import pair_moments, row_moments
from nearwise._data.rows import LocalRows
from nearwise._data.screening import screen_labelled, screen_tuples
from nearwise._data.supervision import (
    Groups,
    Labels,
    Pairs,
    Similar,
    dissimilar_pairs,
    lists_dissimilar,
    similar_pairs,
)
from nearwise._engine import Engine, running
from nearwise._learner import MahalanobisLearner, monitored
from nearwise._linalg.differences import Differences
from nearwise._linalg.points import dense, in_one_precision, sample_rows, stack
from nearwise._linear.prior_space import PriorSpace, is_auto
from nearwise._optim.stopping import Monitor, Stopping
from nearwise._typing import Array, Indices, Points, Table

#: Under the estimated prior, more rows than this only serve as the neighbours of others.
_MAX_ANCHORS = 20_000
_Self = TypeVar("_Self", bound="ComparisonLearner")


class Comparisons(NamedTuple):
    """Comparison t says that pairs[near[t]] is nearer than pairs[far[t]]. The weights sum to 1."""

    pairs: Array
    near: Indices
    far: Indices
    weights: Array

    @classmethod
    def of_tables(cls, n_tables: int, weights: Array) -> "Comparisons":
        """Row for row, among three or four tables whose rows are numbered on from one another."""
        rows = np.arange(len(weights))
        a, b, *others = (rows + table * len(weights) for table in range(n_tables))
        pairs = np.vstack([np.column_stack([a, b]), np.column_stack([a, *others][-2:])])
        near = rows.astype(np.int32)
        return cls(pairs, near, near + len(rows), weights / weights.sum())

    @classmethod
    def of_neighbors(cls, targets: Array, impostors: Array) -> "Comparisons":
        """Each row's targets against each of its impostors.

        `targets` has a row for each row, padded with −1. `impostors` lists (row, impostor).
        """
        anchors, slots = np.nonzero(targets >= 0)
        numbers = np.full(targets.shape, -1, np.int32)
        numbers[anchors, slots] = np.arange(len(anchors))
        own = numbers[impostors[:, 0]]
        far, near = len(anchors) + np.nonzero(own >= 0)[0], own[own >= 0]
        pairs = np.vstack([np.column_stack([anchors, targets[anchors, slots]]), impostors])
        return cls(pairs, near, far.astype(np.int32), np.full(len(near), 1 / max(len(near), 1)))

    def renumbered(self, numbers: Array) -> "Comparisons":
        """With new numbers for the rows. Pairs that then coincide are listed once."""
        keys, places = np.unique(np.sort(numbers[self.pairs]) @ [len(numbers), 1], False, True)
        near, far = (places[side].astype(np.int32) for side in (self.near, self.far))
        return Comparisons(np.column_stack(np.divmod(keys, len(numbers))), near, far, self.weights)


def neighbor_comparisons(
    X: Array,
    codes: Indices,
    n_neighbors: int,
    n_impostors: int,
    engine: Engine,
    anchors: Indices | None = None,
) -> Comparisons:
    """A row takes fewer of either kind where there are not so many. None is every anchor."""
    core, threads, sizes = engine.core, engine.threads, np.bincount(codes)
    n_neighbors = max(1, min(n_neighbors, sizes.max() - 1))
    n_impostors = max(1, min(n_impostors, len(X) - sizes.min()))
    shape = len(X if anchors is None else anchors), n_neighbors * n_impostors
    check_memory("The triplets", shape, 64, "Use fewer neighbours or impostors.")
    targets = core.find_targets(X, codes, anchors, n_neighbors, threads)
    anywhere = np.full(len(X), np.inf, X.dtype)
    found = core.find_impostors(X, codes, anchors, None, anywhere, n_impostors, MAX_ROWS, threads)
    if found is None:
        raise ValueError(f"There would be over {MAX_ROWS:,} impostors. Use fewer for each row.")
    return Comparisons.of_neighbors(targets, found.pairs())


def neighbor_triplets(
    X: Array, codes: Indices, n_neighbors: int, n_impostors: int, engine: Engine
) -> Array:
    """The same as row numbers, of shape (n_triplets, 3)."""
    pairs, near, far, _ = neighbor_comparisons(X, codes, n_neighbors, n_impostors, engine)
    return np.column_stack([pairs[near], pairs[far, 1]])


@dataclass(frozen=True)
class TupleFit:
    """A checked call of a learner that descends on tuples."""

    prior: str | Array
    n_components: int | None
    random: np.random.Generator
    stopping: Stopping
    monitor: Monitor

    def stopping_rule(self, space: PriorSpace, to_map: Any = np.asarray) -> Stopping:
        """`to_map` turns the optimiser's point into a map of the prior's coordinates."""
        shown = self.monitor.observer(lambda x: space.components(to_map(x), self.n_components))
        return replace(self.stopping, on_step=shown)


def _first_copies(X: Points) -> Array:
    """For each row, the first that is equal to it. Tuples often share their rows."""
    ids = row_groups(X, tolerance=0)
    return np.asarray(first_rows(ids)[ids])


class LabelledPairs(NamedTuple):
    space: PriorSpace
    differences: Differences
    is_similar: Array
    weights: Array
    #: Some of the distinct rows in those pairs.
    sample: Points

    @classmethod
    def of(
        cls, rows: LocalRows, supervision: Similar, fit: TupleFit, is_exact: bool
    ) -> "LabelledPairs":
        """If the problem `is_exact` and its pairs are listed, no dissimilar ones are drawn."""
        kinds, others = [similar_pairs(supervision, fit.random)], None
        if not is_exact or isinstance(supervision, Groups) or lists_dissimilar(supervision):
            kinds.append(dissimilar_pairs(supervision, fit.random))
        first, second, weights = map(np.concatenate, zip(*kinds, strict=True))
        if isinstance(supervision, Constraints):
            others = row_moments(
                rows.X, np.setdiff1d(supervision.dissimilar, supervision.similar), rows.engine
            )
        space = PriorSpace.of(rows, supervision, fit.prior, others)

        X = stack([rows.X, supervision.partners]) if isinstance(supervision, Pairs) else rows.X
        pairs = _first_copies(X)[np.column_stack([first, second + X.shape[0] - rows.shape[0]])]
        differences = space.differences(X, pairs)
        # No metric can part a point from itself.
        if not (weights := weights * (differences.distances > 0)).any():
            raise ValueError("Every pair is one point twice, so nothing can be learned.")
        used = np.unique(pairs)
        sample = X[used[sample_rows(len(used))]]
        return cls(space, differences, np.arange(len(pairs)) < len(kinds[0][0]), weights, sample)

    def balanced_weights(self) -> Array:
        """The same in proportion, but summing to 1 for each kind of pair."""
        relative = self.weights / self.weights.max()
        totals = np.bincount(self.is_similar, relative)
        return np.asarray(relative / np.where(totals > 0, totals, 1)[self.is_similar.astype(int)])


class ComparedPairs(NamedTuple):
    space: PriorSpace
    differences: Differences
    comparisons: Comparisons
    #: The rows in the prior's coordinates, and their classes, if that is what was given.
    labelled: tuple[Array, Labels] | None = None

    @classmethod
    def of_labels(
        cls, rows: LocalRows, labels: Labels, fit: TupleFit, n_neighbors: int, n_impostors: int
    ) -> "ComparedPairs":
        check_memory("The mapped rows", (len(labels), min(rows.shape)), 40, "Use fewer rows.")
        space = PriorSpace.of(rows, Groups(labels.codes), fit.prior)
        Z = space.embed(rows.X)
        anchors = np.flatnonzero(np.bincount(labels.codes)[labels.codes] > 1)
        if is_auto(fit.prior):
            anchors = anchors[sample_rows(len(anchors), _MAX_ANCHORS)]
        found = neighbor_comparisons(
            Z, labels.codes, n_neighbors, n_impostors, rows.engine, anchors.astype(np.int32)
        )
        return cls(space, space.differences(rows.X, found.pairs), found, (Z, labels))

    @classmethod
    def of_tables(
        cls, rows: LocalRows, others: list[Points], weights: Array, fit: TupleFit
    ) -> "ComparedPairs":
        """Triplets or quadruplets. The prior takes their near pairs for similar ones."""
        if not weights.any():
            raise ValueError("sample_weight is 0 for every row, so there is nothing to learn.")
        # Rows that do not count must not even change the rounding, which SCML's descent magnifies.
        if not (weights := weights / weights.max()).all():
            kept = np.flatnonzero(weights)
            rows, others, weights = rows[kept], [X[kept] for X in others], weights[kept]
        given = Comparisons.of_tables(1 + len(others), weights)
        tables, near = [rows.X, *others], Pairs(others[0], np.ones(len(weights), bool), weights)
        far = pair_moments(
            tables[2] if len(tables) == 4 else rows.X, tables[-1], weights, rows.engine
        )
        space = PriorSpace.of(rows, near, fit.prior, far)
        given = given.renumbered(_first_copies(X := stack(tables)))
        return cls(space, space.differences(X, given.pairs), given)


def _check_prior(learner: Any, prior: Any) -> str | Array:
    """Return the name of one that the data decide, or else a root of the matrix."""
    n_features = learner.n_features_in_
    if isinstance(prior, str) or prior is None:
        choices = ("auto", "identity", "covariance")
        if check_choice("prior", prior, choices, ", or an array") != "identity":
            return str(prior)
        if n_features > MAX_SPAN:
            raise ValueError(
                f"X has {n_features:,} features, and only the 'auto' settings take more than "
                f"{MAX_SPAN:,}. Use those, or put PCA or TruncatedSVD before the learner."
            )
        check_memory("The prior", (n_features, n_features), 160, "Use the 'auto' settings.")
        return np.eye(n_features)
    M = learner._check_map(dense(prior), "prior").astype(np.float64)
    sizes = np.sqrt(abs(np.diag(M)))
    if len(M) != n_features or (abs(M - M.T) > 1e-5 * np.outer(sizes, sizes)).any():
        raise ValueError(f"prior must be a symmetric matrix of shape {(n_features, n_features)}.")
    root, failure = scipy.linalg.lapack.dpotrf((M + M.T) / 2)
    if failure or (np.diag(root) < 1e-7 * sizes).any():
        raise np.linalg.LinAlgError("prior must be positive definite, and this one is not.")
    return np.ascontiguousarray(root)


@contextmanager
def tuple_fit(learner: Any, prior: Any) -> Iterator[TupleFit]:
    """`monitored`, and also check the prior, `n_components` and `random_state`."""
    n_features, random = learner.n_features_in_, check_seed(learner.random_state)
    d, prior = check_n_components(learner.n_components, n_features), _check_prior(learner, prior)
    with monitored(learner) as (stopping, monitor):
        yield TupleFit(prior, d, random, stopping, monitor)


class ComparisonLearner(MahalanobisLearner):
    """One that learns from which of two pairs is the nearer, in its `_fit(given, fit)`."""

    def _checked_prior(self, has_labels: bool) -> Any:
        """Check the learner's own parameters, before any work, and return the prior to use."""
        raise NotImplementedError

    def fit(self: _Self, X: Table, y: Table) -> _Self:
        """Learn that each row's nearest classmates are nearer than its nearest of other classes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        """
        X = self._check_features(X, reset=True, min_rows=2)
        labels = Labels.check(y, X.shape[0])
        counts = [check_integer(n, getattr(self, n), 1) for n in ("n_neighbors", "n_impostors")]
        prior = self._checked_prior(has_labels=True)
        with running(self.backend, self.n_jobs) as engine, tuple_fit(self, prior) as fit:
            rows, labels, self._placeholders, _ = screen_labelled(
                LocalRows(X, engine), labels, not is_auto(prior)
            )
            self._fit(ComparedPairs.of_labels(rows, labels, fit, *counts), fit)
        return self

    def fit_triplets(
        self: _Self,
        anchors: Table,
        positives: Table,
        negatives: Table,
        *,
        sample_weight: Table = None,
    ) -> _Self:
        """Learn that anchors[i] is nearer to positives[i] than to negatives[i].

        Parameters
        ----------
        anchors, positives, negatives : array-like of shape (n_triplets, n_features)
        sample_weight : array-like of shape (n_triplets,), optional
            How much each triplet counts. Only the ratios matter.
        """
        self._fit_tables(sample_weight, anchors=anchors, positives=positives, negatives=negatives)
        return self

    def fit_quadruplets(
        self: _Self, A: Table, B: Table, C: Table, D: Table, *, sample_weight: Table = None
    ) -> _Self:
        """Learn that A[i] is nearer to B[i] than C[i] is to D[i].

        Parameters
        ----------
        A, B, C, D : array-like of shape (n_quadruplets, n_features)
        sample_weight : array-like of shape (n_quadruplets,), optional
            How much each quadruplet counts. Only the ratios matter.
        """
        self._fit_tables(sample_weight, A=A, B=B, C=C, D=D)
        return self

    def _fit_tables(self, sample_weight: Table, **named: Table) -> None:
        tables = dict(zip(named, in_one_precision(self._check_tables(named)), strict=True))
        weights = check_weights(sample_weight, next(iter(tables.values())).shape[0])
        prior = self._checked_prior(has_labels=False)
        with running(self.backend, self.n_jobs) as engine, tuple_fit(self, prior) as fit:
            (X, *others), weights, self._placeholders = screen_tuples(
                tables, weights, weights > 0, not is_auto(prior), engine
            )
            self._fit(ComparedPairs.of_tables(LocalRows(X, engine), others, weights, fit), fit)
