"""Labelled rows prepared for a descent: centred, cleared of outliers and copies, and whitened.

A map passes through three systems of coordinates. L acts on the features x, and is what users get.
A acts on the whitened u = whitening @ (x − centre), in which units and dependent columns are gone.
theta, the optimiser's point, acts on P @ u, for a preconditioner P that each method chooses.
"""

from functools import cached_property
from typing import Any

import numpy as np

from nearwise._linalg.coordinates import apply_map
from nearwise._linalg.eigen import whiten
from nearwise._linalg.points import dense, evenly_spaced, sampled_median
from nearwise._stats.accumulate import block_moments
from nearwise._stats.moments import Moments
from nearwise._stats.outliers import RobustScale, warn_of_outliers
from nearwise._supervision.labels import Labels
from nearwise._supervision.sampling import Sample
from nearwise._training.context import FitContext, LearnedMap
from nearwise._training.duplicates import Distinct, restricted, rows_to_keep
from nearwise._training.rows import Rows, project
from nearwise._typing import Array
from nearwise._validation.arrays import warn

#: A sweep holds about this many arrays of the embedding's size.
_EMBEDDING_COPIES = 7
#: With fewer rows for each feature, a fit with no penalty is often far worse than none.
_ROWS_WITHOUT_PENALTY = 2


def rows_per_feature(labels: Labels, n_features: int) -> float:
    """The degrees of freedom within classes, for each direction in which the rows vary."""
    return max(1, len(labels) - labels.n_classes) / n_features


def warn_if_underdetermined(labels: Labels, n_features: int) -> None:
    if rows_per_feature(labels, n_features) < _ROWS_WITHOUT_PENALTY:
        warn(
            f"With alpha=0, {len(labels)} rows of {labels.n_classes} classes are too few for "
            f"{n_features} directions, and the metric may be far worse than none on new rows. "
            "Use alpha='auto', or give more rows or fewer features."
        )


def class_moments(rows: Rows, labels: Labels) -> tuple[Array, Moments, Array]:
    """Return a robust centre, the classes' moments without the outliers, and those rows."""

    def moments_of(codes: Array) -> Moments:
        sizes = np.bincount(codes + 1)[1:]
        codes = codes.astype(np.min_scalar_type(-1 - len(sizes)))  # on a cluster they travel
        return rows.sum(lambda b, own: block_moments(b.X, own, sizes, b.engine), codes).moments

    n_rows, outliers = len(labels), np.empty(0, np.intp)
    sample = rows.take(evenly_spaced(n_rows))
    centre, moments = sampled_median(sample), moments_of(labels.codes)
    scale = RobustScale(sample, centre)
    if scale.suspects_outliers(moments.variances):
        outliers = warn_of_outliers(rows.sum(lambda b: scale.outliers(b.X, n_rows, b.start)))
    if len(outliers) > 0:
        moments = moments_of(np.where(np.isin(np.arange(n_rows), outliers), -1, labels.codes))
    return centre, moments, outliers


class TrainingSet:
    def __init__(
        self,
        context: FitContext,
        alpha: float | None,
        keeps_copies: bool = False,
        distinct: Distinct | None = None,
    ) -> None:
        """If it `keeps_copies` it looks for none, but still keeps to any `distinct` rows given."""
        rows, init = context.rows, context.init
        if context.sampler.batch_size is None:
            width = min(context.n_components or rows.shape[1], rows.shape[0])
            rows.check_memory(width, _EMBEDDING_COPIES * context.dtype.itemsize)
        self.centre, self._moments, outliers = class_moments(rows, context.labels)
        self.basis = basis = self._moments.whitened_basis()
        #: What the loss sees, in which each outlier is a class of its own.
        self.labels = context.labels.isolate(outliers)

        self.distinct = Distinct()
        if not keeps_copies:
            distinct = rows_to_keep(context, self.centre, basis.std, alpha)
        if distinct:
            self.distinct, self.labels = distinct, self.labels.subset(distinct.kept)
            context, outliers = restricted(context, distinct), distinct.positions[outliers]
        #: The far rows' numbers among those kept.
        self.outliers = outliers
        #: Its rows, labels and sampler are those without the copies.
        self.context, self.rows = context, context.rows
        #: The pilot sample, on which the start and P are chosen: all the rows in an exact fit.
        self.pilot = context.sampler.draw()
        self.pilot_labels = self.labels.subset(self.pilot.rows)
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
        self.rank = min(self.n_components, basis.rank)

    @cached_property
    def within_classes(self) -> Array:
        """The covariance of u about the classes' means."""
        return self.basis.whitened(self._moments.within, self._moments.dual_basis)

    @cached_property
    def whitened(self) -> Rows:
        """The pilot rows, as u."""
        return self._mapped(self.pilot, self.basis.whitening)

    def preconditioned(self, P: Array, sample: Sample) -> Rows:
        """A sample's rows, as P @ u. For the pilot's this frees `whitened`, which is as large."""
        if sample is not self.pilot:
            return self._mapped(sample, P @ self.basis.whitening)
        rows = project(self.whitened, P)
        del self.whitened
        return rows

    def _mapped(self, sample: Sample, L: Any) -> Rows:
        centre, dtype = self.centre, self.context.dtype
        rows = self.rows[sample.rows]
        return rows.map(lambda block: apply_map(block.X, centre, L, dtype), L.shape[0])

    def pair_scatter(self, first: Array, second: Array) -> Array:
        """The mean of δδᵀ over the differences in u between these pilot rows and those."""
        step, engine = 1 + len(first) // max(20_000, 50 * self.basis.rank), self.whitened.engine
        differences = self.whitened.take(first[::step])
        differences -= self.whitened.take(second[::step])
        lengths = np.einsum("ij,ij->i", differences, differences, dtype=np.float64)
        # An outlier's pairs would otherwise be all that the scatter describes.
        is_far = ~(lengths <= 1e4 * self.basis.rank)
        differences[is_far] = 0
        scatter = engine.core.backproject(differences, differences, engine.threads)
        return scatter / max(len(differences) - int(is_far.sum()), 1)

    def named_start(self, name: str) -> Array:
        """The A of an `init` other than "auto", at no particular scale."""
        basis, raw = self.basis, self.raw_scale
        if name == "identity" and self.n_components < basis.rank:
            first = np.zeros((self.rank, len(raw)))
            first[np.arange(self.rank), np.flatnonzero(raw)[: self.rank]] = raw.max()
            return basis.from_features(first)
        if name in ("identity", "pca"):
            return basis.principal_map(raw)[: self.rank]
        if name == "random":
            return np.asarray(self.context.random.standard_normal((self.rank, basis.rank)))
        # Fisher's axes are the first of RCA's.
        n_classes = self.context.labels.n_classes
        if name == "lda" and self.n_components >= n_classes:
            raise ValueError(
                f"init='lda' gives at most {n_classes - 1} components for {n_classes} classes, "
                f"not n_components={self.n_components}. Use init='rca', which extends it."
            )
        return whiten(self.within_classes, 1e-3)[: self.rank]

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
