"""Labelled rows prepared for a descent: centred, whitened, and with few duplicates.

Outliers play no part in the whitening, and each gets a class of its own, so none is pulled in.

A map passes through three systems of coordinates. L acts on the features x, and is what users get.
A acts on the whitened u = whitening @ (x − centre), in which units and dependent columns are gone.
theta, the optimiser's point, acts on P @ u, for a preconditioner P that each method chooses.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series
from scipy.sparse import issparse

from nearwise._base.frames import column_names
from nearwise._base.parameters import check_choice, check_n_components, check_precision, check_seed
from nearwise._base.warnings import warn
from nearwise._data.duplicates import Distinct, find_distinct
from nearwise._data.far_rows import row_of_X
from nearwise._data.moments import Moments, block_moments
from nearwise._data.rows import Rows, project
from nearwise._data.sampling import Partition, check_batch_size, draw_sample, max_sample_size
from nearwise._data.screening import screen
from nearwise._data.supervision import Labels
from nearwise._learner import LearnedMap, monitored, previous_components
from nearwise._linalg.algebra import congruent, descending_eigh, in_coordinates, matmul, whiten
from nearwise._linalg.coordinates import apply_map
from nearwise._linalg.points import dense, sample_rows, sampled_median
from nearwise._optim.stopping import Monitor, Stopping
from nearwise._selection.priors import Neighborhoods, Prior
from nearwise._typing import Array

_STARTS = ("auto", "identity", "pca", "lda", "rca", "random")
#: A sweep holds about this many arrays of the embedding's size.
_EMBEDDING_COPIES = 7
#: With fewer rows for each feature, a fit with no penalty is often far worse than none.
_MIN_UNPENALIZED_ROWS_PER_FEATURE = 2
#: From this many rows for each feature, the rows alone determine a map.
ENOUGH_ROWS_PER_FEATURE = 4
#: With this many rows the penalty is twice as strong as with very many.
_DOUBLE_PENALTY_ROWS = 40


@dataclass(frozen=True)
class FitContext:
    """A checked call of `fit`, for a learner that descends on labelled rows."""

    rows: Rows
    labels: Labels
    #: The numbers of the rows that the fit is to learn nothing from.
    far_rows: Array
    n_components: int | None
    #: The name of a start, or components to be used as they are, and what errors call those.
    init: str | Array
    init_name: str
    dtype: np.dtype[Any]
    random: np.random.Generator
    #: None for an exact fit.
    batch_size: int | None
    #: The rows' numbers in X, and their share of those there that have a classmate.
    numbers: Array
    share: float
    stopping: Stopping
    monitor: Monitor

    def stopping_rule(self, to_components: Callable[[Array], Any], **changes: Any) -> Stopping:
        """The user's `max_iter` and `tol`, with each step shown to the bar and the callback."""
        return replace(self.stopping, on_step=self.monitor.observer(to_components), **changes)

    def subset(self, rows: Array) -> "FitContext":
        return replace(
            self,
            rows=self.rows[rows],
            labels=self.labels.subset(rows),
            far_rows=np.flatnonzero(np.isin(rows, self.far_rows)),
            numbers=self.numbers[rows],
        )

    def partition(self, labels: Labels) -> Partition | None:
        """The parts within which some rows list their neighbours, or None in an exact fit."""
        size = self.batch_size
        return None if size is None else Partition.draw(labels.codes, size, self.random)


def check_start(learner: Any, diagonal: bool = False) -> tuple[str | Array, str]:
    """Return the start that `init` and `warm_start` ask for, and what errors should call it."""
    init, name, n_features = learner.init, "init", learner.n_features_in_
    if (previous := previous_components(learner)) is not None:
        init, name = previous, "The map kept by warm_start"
    if isinstance(init, str) or init is None:
        choices, also = (_STARTS[:2], ", if diagonal") if diagonal else (_STARTS, "")
        return check_choice("init", init, choices, f", or an array{also}"), name
    if diagonal:
        # A vector of weights, or a map whose columns' norms are the weights.
        if issparse(init):
            init = np.sqrt(np.asarray(init.multiply(init).sum(axis=0)).ravel())
        if is_pandas_series(init):
            init = init.to_frame().T
        init = init if column_names(init) else np.atleast_2d(init)
        return np.linalg.norm(learner._check_map(init, name), axis=0), name
    start = learner._check_map(dense(init), name)
    n_components = check_n_components(learner.n_components, n_features)
    if n_components not in (None, len(start)):
        raise ValueError(f"{name} has {len(start)} rows, but needs n_components={n_components}.")
    if len(start) > n_features:
        raise ValueError(
            f"{name} has {len(start)} rows, but can have at most n_features={n_features}."
        )
    return start.astype(np.float64), name


@contextmanager
def fit_context(
    learner: Any,
    rows: Rows,
    labels: Labels,
    start: tuple[str | Array, str] = ("auto", "init"),
    alpha: float | None = None,
    partners: Array | None = None,
) -> Iterator[FitContext]:
    """`monitored`, with the parameters that these learners share checked, and the rows screened.

    Of very many rows it keeps a sample, with any `partners` of those: a row of numbers for each.
    """
    d = check_n_components(learner.n_components, rows.shape[1])
    dtype, random = check_precision(learner.dtype), check_seed(learner.random_state)
    size = check_batch_size(getattr(learner, "batch_size", None), len(labels), alpha is not None)
    with monitored(learner) as (stopping, monitor):
        numbers, share, name = np.arange(len(labels)), 1.0, "X"
        if size is not None and len(labels) > max_sample_size(size):
            numbers = draw_sample(labels.codes, max_sample_size(size), random)
            share = _count_paired(labels.codes[numbers]) / _count_paired(labels.codes)
            if partners is not None:
                numbers = np.union1d(numbers, partners[numbers][partners[numbers] >= 0])
            rows, labels, name = rows.sampled(numbers), labels.subset(numbers), "A sample of X"
        else:
            rows = rows[:]  # converted once, if they must be
        rows, far_rows, learner._placeholders = screen(
            rows, labels.codes, alpha == 0, None, name, lambda row: row_of_X(numbers[row])
        )
        yield FitContext(
            rows,
            labels,
            far_rows,
            d,
            *start,
            dtype,
            random,
            size,
            numbers,
            share,
            stopping,
            monitor,
        )


def _count_paired(codes: Array) -> int:
    sizes = np.bincount(codes)
    return int(sizes[sizes > 1].sum())


def rows_to_keep(context: FitContext, alpha: float | None) -> Distinct | None:
    """None for all. With an `alpha` of 0 the problem is the paper's, in which copies count."""
    distinct, n_rows = find_distinct(context.rows, context.labels), len(context.labels)
    if alpha != 0:
        return distinct
    if distinct and 2 * len(distinct.kept) <= n_rows:
        warn(
            f"Only {len(distinct.kept)} of the {n_rows} rows are distinct. With alpha=0 a row's "
            "neighbours are then its copies, and little is learned. Use alpha='auto', or drop them."
        )
    return None


def rows_per_feature(labels: Labels, n_features: int) -> float:
    """The degrees of freedom within classes, for each direction in which the rows vary."""
    return max(1, len(labels) - labels.n_classes) / n_features


def warn_if_underdetermined(labels: Labels, n_features: int) -> None:
    if rows_per_feature(labels, n_features) < _MIN_UNPENALIZED_ROWS_PER_FEATURE:
        warn(
            f"With alpha=0, {len(labels)} rows of {labels.n_classes} classes are too few for "
            f"{n_features} directions, and the metric may be far worse than none on new rows. "
            "Use alpha='auto', or give more rows or fewer features."
        )


def class_moments(rows: Rows, codes: Array) -> Moments:
    """Without the rows whose code is −1."""
    sizes = np.bincount(codes + 1)[1:]
    codes = codes.astype(np.min_scalar_type(-1 - len(sizes)))  # on a cluster they travel
    return rows.sum(lambda b, own: block_moments(b.X, own, sizes, b.engine), codes).moments


class TrainingSet:
    def __init__(
        self,
        context: FitContext,
        alpha: float | None,
        finds_duplicates: bool = True,
        distinct: Distinct | None = None,
    ) -> None:
        """Unless it `finds_duplicates` itself, it keeps the `distinct` rows, or for None all."""
        rows, init = context.rows, context.init
        if context.batch_size is None:
            width = min(context.n_components or rows.shape[1], rows.shape[0])
            rows.check_memory(width, _EMBEDDING_COPIES * context.dtype.itemsize)
        codes = context.labels.codes.copy()
        codes[context.far_rows] = -1
        self.centre = sampled_median(rows.take(sample_rows(len(codes))))
        self._moments = class_moments(rows, codes)
        self.basis = basis = self._moments.whitened_basis()
        #: What the loss sees, in which each outlier is a class of its own.
        self.labels = context.labels.isolate(context.far_rows)

        self.distinct = Distinct()
        if finds_duplicates:
            distinct = rows_to_keep(context, alpha)
        if distinct:
            self.distinct, self.labels = distinct, self.labels.subset(distinct.kept)
            context = context.subset(distinct.kept)
        #: Its rows and labels are those without the copies.
        self.context, self.rows = context, context.rows
        self.rows_per_feature = rows_per_feature(self.labels, basis.rank)
        if alpha == 0:
            warn_if_underdetermined(self.labels, basis.rank)
        #: The scale under which the features keep their own units.
        self.raw_scale: Array = (basis.std > 0) / basis.std.max()

        if not isinstance(init, str) and not basis.from_features(init).any():
            raise ValueError(
                f"{context.init_name} maps every row of X to one point, where no fit can start."
            )
        n_components = context.n_components if isinstance(init, str) else len(init)
        self.n_components = n_components or basis.default_components(rows.shape[0])
        #: The axes to learn. Any further components stay zero.
        self.n_axes = min(self.n_components, basis.rank)

    @cached_property
    def within_classes(self) -> Array:
        """The covariance of u about the classes' means."""
        return self.basis.whitened(self._moments.within, self._moments.dual_basis)

    @cached_property
    def whitened(self) -> Rows:
        """The rows, as u."""
        centre, L, dtype = self.centre, self.basis.whitening, self.context.dtype
        return self.rows.map(lambda block: apply_map(block.X, centre, L, dtype), L.shape[0])

    def preconditioned(self, P: Array) -> Rows:
        """The rows, as P @ u. This frees `whitened`, which is as large."""
        rows = project(self.whitened, P)
        del self.whitened
        return rows

    def neighborhoods(self, A: Array) -> Neighborhoods:
        """The rows' under a map of u. It is the `measure` for `choose_prior`."""
        return Neighborhoods(project(self.whitened, A), self.labels)

    def scaled_features(self, scale: Array) -> Prior:
        """Euclidean distance between the features times `scale`."""
        return Prior(self.basis.principal_map(scale), scale)

    def plain_priors(self) -> list[Prior]:
        """Euclidean distance on the raw features, and on the standardised ones."""
        return [self.scaled_features(self.raw_scale), self.scaled_features(self.basis.inverse_std)]

    def pair_scatter(self, first: Array, second: Array) -> Array:
        """The mean of δδᵀ over the differences in u between these rows and those."""
        step, engine = 1 + len(first) // max(20_000, 50 * self.basis.rank), self.whitened.engine
        differences = self.whitened.take(first[::step])
        differences -= self.whitened.take(second[::step])
        lengths = np.einsum("ij,ij->i", differences, differences, dtype=np.float64)
        # An outlier's pairs would otherwise be all that the scatter describes.
        is_far = ~(lengths <= 1e4 * self.basis.rank)
        differences[is_far] = 0
        scatter = engine.core.backproject(differences, differences, engine.threads)
        return np.asarray(scatter / max(len(differences) - int(is_far.sum()), 1))

    def named_start(self, name: str) -> Array:
        """The A of an `init` other than "auto", at no particular scale."""
        basis, raw = self.basis, self.raw_scale
        if name == "identity" and self.n_components < basis.rank:
            first = np.zeros((self.n_axes, len(raw)))
            first[np.arange(self.n_axes), np.flatnonzero(raw)[: self.n_axes]] = raw.max()
            return basis.from_features(first)
        if name in ("identity", "pca"):
            return basis.principal_map(raw)[: self.n_axes]
        if name == "random":
            return np.asarray(self.context.random.standard_normal((self.n_axes, basis.rank)))
        # Fisher's axes are the first of RCA's.
        n_classes = self.context.labels.n_classes
        if name == "lda" and self.n_components >= n_classes:
            raise ValueError(
                f"init='lda' gives at most {n_classes - 1} components for {n_classes} classes, "
                f"not n_components={self.n_components}. Use init='rca', which extends it."
            )
        return whiten(self.within_classes, 1e-3)[: self.n_axes]

    def to_components(self, A: Array, scale: Array) -> Array:
        """Turn A into the L that users get. `scale` is as in `WhitenedBasis.to_features`."""
        basis, init = self.basis, self.context.init
        L = dense(basis.to_features(A, scale))
        if not isinstance(init, str) and basis.rank < len(basis.mean):
            # The loss ignores directions outside the data's span, so `init` is kept in those.
            L = L + init - dense(basis.to_features(basis.from_features(init), scale))
        return basis.canonical(L, self.n_components)

    def learned(self, components: Array) -> LearnedMap:
        return LearnedMap(components, self.centre, self.basis.std)


def small_sample_factor(labels: Labels, n_weights: int = 0) -> float:
    """How many times as strong a penalty is for the lack of rows. With many it nears 1.

    For a diagonal map give `n_weights`: with as many as there are rows, it can memorise the labels.
    """
    return 1 + (_DOUBLE_PENALTY_ROWS / len(labels)) ** 2 + min(1, n_weights / len(labels)) ** 2


def leading_axes(prior: Array, count: int) -> Array:
    """The prior's principal axes, as a map with so many rows."""
    return prior if count == len(prior) else descending_eigh(prior @ prior.T)[1][:count] @ prior


def aligned(prior: Array, A: Array) -> Array:
    """The prior rotated, and cut to A's number of rows, to lie nearest A (Procrustes)."""
    if A is prior:
        return prior
    left, _, right = np.linalg.svd(in_coordinates(A, prior), full_matrices=False)
    return np.asarray(left @ right @ prior)


def precondition(prior: Array, scatter: Array, alpha: float, damping: float) -> tuple[Array, Array]:
    """Return the P that whitens a scatter plus the Hessian of a penalty of strength `alpha`.

    Also return the penalty's weight for each column of theta. `damping` is relative to the scatter.
    """
    variances, directions = descending_eigh(congruent(prior, scatter))
    curvature = variances.clip(0) + damping * max(variances.mean(), 1e-2 / len(prior)) + alpha
    return matmul(directions, prior) / np.sqrt(curvature)[:, None], 1 / curvature
