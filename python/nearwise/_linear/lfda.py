"""Local Fisher discriminant analysis."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import numpy as np

from nearwise._base.arrays import row_blocks
from nearwise._base.estimator import with_parameters
from nearwise._base.memory import check_memory
from nearwise._base.parameters import (
    check_choice,
    check_integer,
    check_n_components,
    check_real_or_auto,
)
from nearwise._base.state import NUMBER, Field, saved
from nearwise._base.warnings import warn
from nearwise._data.rows import LocalRows
from nearwise._data.screening import screen_labelled
from nearwise._data.supervision import Groups, Labels
from nearwise._engine import Engine, running
from nearwise._learner import LearnedMap, MahalanobisLearner
from nearwise._linalg.algebra import generalized_eigh
from nearwise._linalg.differences import Differences
from nearwise._linear.prior_space import PriorSpace
from nearwise._selection.priors import Prior, choose_prior, measure_on_groups
from nearwise._typing import Array, Indices, Table

#: Float32 serves while no row is farther from its class's mean than this many local scales.
_MAX_FLOAT32_SCALES = 100
#: A local scatter whose least ratio to the total is this far under its largest is singular.
_MIN_EIGENVALUE_RATIO = 1e-10
#: The prior is worth this many differences between classmates for each dimension, and ten more.
_PRIOR_PAIRS_PER_DIMENSION = 2
_MORE_SHRINKAGE = 0.3, 0.7, 0.95


@saved("LFDA", eigenvalues_=Field("f", "d"), shrinkage_=NUMBER)
@with_parameters
class LFDA(MahalanobisLearner):
    """Local Fisher discriminant analysis (Sugiyama, 2007).

    Fisher's discriminant, where two rows of a class count by their affinity, which falls with their
    distance. A class with several modes is thus not forced into one. The time is quadratic in the
    size of a class, and the memory linear.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes. None is as in `RCA`.
    n_neighbors : int, default=7
        A row's distance to its nth nearest classmate is the scale of its affinities.
    scaling : {"weighted", "plain", "orthonormal"}, default="weighted"
        "plain" gives each axis a scatter of 1 within classes, and "weighted" multiplies the axis by
        the root of its eigenvalue. "orthonormal" orthonormalises the axes, in their order.
    shrinkage : float in [0, 1] or "auto", default="auto"
        How far both scatters are drawn towards a prior, under which the affinities are
        taken too. For "auto" that is `ITML`'s default prior, and for a number Euclidean distance.
        0 is the paper's formula. If that leaves the scatter singular, the fit warns and shrinks it.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    eigenvalues_ : ndarray of shape (n_components,)
        Each axis's ratio of scatter between classes to scatter within them, in descending order.
    shrinkage_ : float
        The shrinkage used.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    ConstraintFLD : Fisher's discriminant, from pairs or groups.

    References
    ----------
    Sugiyama (2007). Dimensionality reduction of multimodal labeled data by local Fisher
    discriminant analysis. JMLR 8.

    Examples
    --------
    One class lies on both sides of the other along the third feature, so their means are equal.

    >>> import numpy as np
    >>> import nearwise as nw
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> X[:, 2] += np.repeat([-8, 0, 0, 8], 50)
    >>> y = np.repeat([1, 0, 0, 1], 50)
    >>> print(nw.LFDA(1).fit(X, y).feature_importances_.argmax())
    2
    """

    n_components: int | None = None
    _: KW_ONLY
    n_neighbors: int = 7
    scaling: str = "weighted"
    shrinkage: float | str = "auto"
    n_jobs: int | None = None
    backend: str = "native"

    def fit(self, X: Table, y: Table) -> "LFDA":
        """Learn the metric.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        """
        X = self._check_features(X, reset=True, min_rows=2)
        labels, d = Labels.check(y, X.shape[0]), check_n_components(self.n_components, X.shape[1])
        k = check_integer("n_neighbors", self.n_neighbors, 1)
        shape = X.shape[0], min(k, np.bincount(labels.codes).max()) + 2 * min(X.shape)
        check_memory(
            "The rows and their neighbours", shape, 16, "Use fewer n_neighbors or features."
        )
        scaling = check_choice("scaling", self.scaling, ("weighted", "plain", "orthonormal"))
        shrinkage = check_real_or_auto("shrinkage", self.shrinkage, 1)
        with running(self.backend, self.n_jobs) as engine:
            rows, labels, self._placeholders, _ = screen_labelled(
                LocalRows(X, engine), labels, shrinkage == 0
            )
            learned, self.eigenvalues_, self.shrinkage_ = fit_lfda(
                rows, labels, d, k, scaling, shrinkage
            )
        self._keep(learned)
        return self


def _local_scales(Z: Array, codes: Indices, k: int, engine: Engine) -> Array:
    """Each row's distance to its kth nearest classmate, or to its farthest if there are fewer."""
    sizes = np.bincount(codes)
    k = min(k, sizes.max() - 1)
    targets = engine.core.find_targets(Z.astype(np.float32), codes, None, k, engine.threads)
    last, scales = np.take_along_axis(targets, (sizes[codes, None] - 2).clip(0, k - 1), 1), []
    for some in row_blocks(*Z.shape):
        steps = Z[some] - Z[last[some, 0]]
        scales.append(np.sqrt(np.einsum("ij,ij->i", steps, steps)))
    found = np.where(sizes[codes] > 1, np.concatenate(scales), 0)
    # A row with k copies has no scale of its own.
    is_known = found**2 > 1e-14 * np.einsum("ij,ij->i", Z, Z)
    return np.where(is_known, found, np.median(found[is_known]) if is_known.any() else 1)


def _scatters(Z: Array, codes: Indices, k: int, engine: Engine) -> tuple[Array, Array]:
    """Return the local scatters within and between classes. Z is in order of class, and is lost."""
    n_rows, sizes = len(Z), np.bincount(codes)
    bounds = np.append(0, sizes.cumsum())
    means = np.add.reduceat(Z, bounds[:-1]) / sizes[:, None]
    Z -= means[codes]
    # At unit size, no square can overflow float32.
    if not (unit := np.sqrt(np.vdot(Z, Z) / n_rows)) > 0:
        raise ValueError("The rows of each class are all the same point, so none are near or far.")
    Z /= unit
    scales = _local_scales(Z, codes, k, engine)
    suits_float32 = (np.einsum("ij,ij->i", Z, Z) < (_MAX_FLOAT32_SCALES * scales) ** 2).all()
    dtype = np.float32 if suits_float32 else np.float64
    degrees, later = engine.core.affinity_sums(
        Z.astype(dtype, copy=False), bounds, (1 / scales).astype(dtype), engine.threads
    )
    # Zᵀ times the Laplacian is the sum of affinity × δδᵀ, once it is made symmetric. Each row's
    # weight in a scatter goes into that factor.
    offsets = (means - sizes @ means / n_rows) / unit
    factors, own_sizes = np.empty((2, *Z.shape)), sizes[codes, None]
    for some in row_blocks(*Z.shape):
        laplacian = degrees[some, None] * Z[some] - 2 * later[some]
        np.divide(laplacian, own_sizes[some], out=factors[0, some])
        np.multiply(Z[some] - factors[0, some], 1 - own_sizes[some] / n_rows, out=factors[1, some])
    within, between = (engine.core.backproject(each, Z, engine.threads) for each in factors)
    between += Differences(offsets, engine).scatter(1.0 * sizes)
    return (within + within.T) * (unit**2 / 2), (between + between.T) * (unit**2 / 2)


def _shrunk(scatter: Array, amount: float) -> Array:
    return np.asarray(
        (1 - amount) * scatter + amount * np.diag(scatter).mean() * np.eye(len(scatter))
    )


class _Solution(NamedTuple):
    """Least first, the μ of W v = μ (W + B) v. That sum is positive, where W may not be."""

    ratios: Array
    vectors: Array

    @classmethod
    def of(cls, within: Array, between: Array, shrinkage: float) -> "_Solution":
        W = _shrunk(within, shrinkage)
        ratios, vectors = generalized_eigh(W, W + _shrunk(between, shrinkage))
        return cls(ratios[::-1].clip(1e-300), vectors[::-1])

    @property
    def eigenvalues(self) -> Array:
        return np.asarray((1 / self.ratios - 1).clip(0))

    def axes(self, is_weighted: bool) -> Array:
        lengths = np.sqrt(self.eigenvalues) if is_weighted else 1
        return np.asarray(self.vectors * (lengths / np.sqrt(self.ratios))[:, None])


def fit_lfda(
    rows: LocalRows, labels: Labels, d: int | None, k: int, scaling: str, shrinkage: float | None
) -> tuple[LearnedMap, Array, float]:
    """Also return the eigenvalues, and the shrinkage, which is chosen here if None."""
    groups, order = Groups(labels.codes), np.argsort(labels.codes, kind="stable")
    space = PriorSpace.of(rows, groups, "auto" if shrinkage is None else "span")
    scatters = _scatters(space.embed(rows.X)[order], labels.codes[order], k, rows.engine)
    d, prior_pairs = d or space.n_components, _PRIOR_PAIRS_PER_DIMENSION * (space.width + 10)
    least = prior_pairs / (prior_pairs + space.degrees_of_freedom)

    def solved(amount: float) -> tuple[float, _Solution]:
        return amount, _Solution.of(*scatters, amount)

    if shrinkage is None:
        # Whitening can cost near neighbours their detail, however well the scatter is known.
        tried = [solved(least), *(solved(amount) for amount in _MORE_SHRINKAGE if amount > least)]
        measure = measure_on_groups(rows, groups, space.stats.centre, space.root)
        maps = [Prior(each.axes(scaling != "plain")[:d]) for _, each in tried]
        shrinkage, solution = tried[maps.index(choose_prior(measure, maps))]
    else:
        shrinkage, solution = solved(shrinkage)
    if not solution.ratios[0] > _MIN_EIGENVALUE_RATIO * solution.ratios[-1] and shrinkage < least:
        warn(
            "Rows of one class do not differ at all along some directions, so LFDA's scatter "
            f"cannot be inverted at shrinkage={shrinkage:g}, and {least:.2g} is used."
        )
        shrinkage, solution = solved(least)

    L = space.to_features(solution.axes(scaling == "weighted")[:d])
    if scaling == "orthonormal":
        L = np.linalg.qr(L.T)[0].T
    eigenvalues = np.pad(solution.eigenvalues[:d], (0, d - len(L)))
    return space.learned(space.basis.fix_signs(L, d)), eigenvalues, shrinkage
