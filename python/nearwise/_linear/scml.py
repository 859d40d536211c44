"""Sparse compositional metric learning.

Its linear programme is solved by quasi-Newton steps on a smoothed hinge, which is sharpened in
stages until it differs little from the true one.
"""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nearwise._base.estimator import with_parameters
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_choice, check_integer, check_real_or_auto
from nearwise._base.state import saved
from nearwise._base.warnings import warn
from nearwise._engine import Engine
from nearwise._index.neighbors import nearest
from nearwise._learner import REPORT, LearnedMap
from nearwise._linalg.algebra import descending_eigh
from nearwise._linalg.differences import Differences
from nearwise._linalg.points import dense, reciprocal
from nearwise._linear.guard import prior_share
from nearwise._linear.shrinkage import full_rank_share
from nearwise._linear.tuples import ComparedPairs, ComparisonLearner, Comparisons, TupleFit
from nearwise._optim.descent import minimize
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Callback, Result, Stop, Stopping
from nearwise._typing import Array, Indices, Seed

#: By default the basis has this many directions for each dimension, within these bounds.
_PER_DIMENSION, _MIN_BASIS, _MAX_BASIS = 20, 100, 1000
#: Each stage divides the smoothing by this.
_SHARPENING = 4
#: With beta="auto": the penalty on a direction's mean squared distance, as a number of misplaced
#: rows.
_PENALTY = 4
#: A region holds so many of the rows of each class that are nearest its centre.
_REGION_SIZES = 10, 30
#: It is drawn from at most this many classes.
_MAX_CLASSES = 64
#: The ridge on a region's covariance within classes, relative to its mean variance: the least, and
#: what is added where it has as many features as rows.
_LEAST_SHRINKAGE, _SHRINKAGE = 0.01, 0.2
#: Regions are solved together, in blocks of about this many values.
_BLOCK = 2**16


@saved("SCML", **REPORT)
@with_parameters
class SCML(ComparisonLearner):
    """Sparse compositional metric learning (Shi, Bellet and Sha, 2014).

    The metric is a weighted sum of squared distances along fixed directions, the basis. The weights
    minimise a hinge loss on comparisons, with an L1 penalty that sets most of them to 0.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes: those along which the mapped rows vary most. None is as in `RCA`.
    beta : float or "auto", default="auto"
        The penalty. A number is the paper's problem, on the features as they are, whose optimum may
        have a low rank. "auto" has no units, and keeps a share of `ITML`'s "auto" prior.
    basis : {"auto", "fisher", "differences"} or ndarray, default="auto"
        "fisher" is Fisher's axes in many small regions, and needs labels. "differences" is the axes
        that small samples of the comparisons favour. "auto" is the first that can be had. An array
        has a direction in each row, of shape (n_basis, n_features).
    n_basis : int, optional
        The most directions in a named basis. None is 20 for each dimension, from 100 to 1,000.
    n_neighbors, n_impostors : int, default=3 and 10
        For `fit`: how many of a row's nearest classmates are compared with how many of its nearest
        rows of other classes, under the prior.
    max_iter : int, default=5000
        The most L-BFGS steps.
    tol : float, default=1e-2
        The hinge is smoothed, and sharpened whenever ten steps lower the loss by less than this
        fraction. The fit ends when the smoothing adds less than that to the loss.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds a named basis. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The mean smoothed hinge, which is never below the true one, plus the penalty.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` or the callback ended the fit.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    LSML : Learns from the same comparisons, near a prior.

    References
    ----------
    Shi, Bellet and Sha (2014). Sparse compositional metric learning. AAAI.

    Examples
    --------
    >>> import numpy as np
    >>> import nearwise as nw
    >>> random = np.random.default_rng(0)
    >>> things = random.normal(size=(300, 3))
    >>> A, B = things + random.normal(size=(2, 300, 3)) * [0.1, 0.1, 3]  # two readings of each
    >>> others = np.roll(B, 1, axis=0)
    >>> scml = nw.SCML().fit_triplets(A[:200], B[:200], others[:200])
    >>> is_right = scml.paired_similarity(A, B) > scml.paired_similarity(A, others)
    >>> accuracy = is_right[200:].mean()  # on new triplets
    >>> print(accuracy > 0.9)
    True
    """

    n_components: int | None = None
    _: KW_ONLY
    beta: float | str = "auto"
    basis: Any = "auto"
    n_basis: int | None = None
    n_neighbors: int = 3
    n_impostors: int = 10
    max_iter: int = 5000
    tol: float = 1e-2
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

    def _settings(self) -> tuple[float | None, str | Array, int | None]:
        count = None if self.n_basis is None else check_integer("n_basis", self.n_basis, 1)
        basis: str | Array
        if isinstance(self.basis, str) or self.basis is None:
            names = ("auto", "fisher", "differences")
            basis = check_choice("basis", self.basis, names, ", or an array")
        else:
            basis = self._check_map(dense(self.basis), "basis").astype(np.float64)
        return check_real_or_auto("beta", self.beta, 1e12), basis, count

    def _checked_prior(self, has_labels: bool) -> Any:
        beta, basis, _ = self._settings()
        if isinstance(basis, str) and basis == "fisher" and not has_labels:
            raise ValueError("basis='fisher' needs labels. Use fit(X, y), or basis='differences'.")
        return "auto" if beta is None else "identity"

    def _fit(self, given: ComparedPairs, fit: TupleFit) -> None:
        learned, result = fit_scml(given, fit, *self._settings())
        self._keep(learned, result)


@dataclass(frozen=True)
class SCMLLoss:
    """Σ weight × [1 + near − far]₊ + Σ cost × w, under M = Σ w bbᵀ with w = theta²."""

    differences: Differences
    comparisons: Comparisons
    #: The directions b as rows, and the cost of a unit of each.
    basis: Differences
    costs: Array
    engine: Engine

    def _hinge(self, theta: Array, smoothing: float) -> tuple[float, float, Array]:
        distances = self.differences.forms(self.basis.scatter(theta**2))
        return self.engine.core.comparison_hinge(distances, *self.comparisons[1:], smoothing)

    def __call__(self, theta: Array, smoothing: float) -> tuple[float, Array]:
        """With the hinge's corner rounded off from above, over ±smoothing."""
        value, _, slopes = self._hinge(theta, smoothing)
        gradient = self.basis.forms(self.differences.scatter(slopes)) + self.costs
        return value + float(self.costs @ theta**2), np.asarray(2 * theta * gradient)

    def exact(self, theta: Array) -> float:
        return self._hinge(theta, 1)[1] + float(self.costs @ theta**2)


def _basis(given: ComparedPairs, fit: TupleFit, basis: str | Array, count: int | None) -> Array:
    """In the prior's coordinates, which are the features if `beta` is a number."""
    space, differences, comparisons, labelled = given
    if not isinstance(basis, str):
        if not isinstance(fit.prior, str):
            return basis
        whitened = space.basis.from_features(basis)
        return np.ascontiguousarray(np.linalg.lstsq(space.spread.T, whitened.T, rcond=None)[0].T)
    count = count or min(max(_PER_DIMENSION * space.width, _MIN_BASIS), _MAX_BASIS)
    check_memory("The basis", (count, space.width), 64, "Use a smaller n_basis.")
    found = np.empty(0)
    if labelled is not None and basis != "differences":
        found = fisher_basis(labelled[0], labelled[1].codes, count, fit.random, space.engine)
    # Classes with one mean in every region have no Fisher's axes.
    if not found.any():
        found = difference_basis(differences, comparisons, count, fit.random)
    return np.asarray(found * reciprocal(np.linalg.norm(found, axis=1))[:, None])


def _sharpen(loss: SCMLLoss, start: Array, stopping: Stopping) -> Result:
    """The curve holds the smoothed loss, which is above the true one and falls at each stage."""
    optimiser, result, smoothing = QuasiNewton(start.size, nonsmooth=False), Result(start), 1.0
    while True:
        rest = replace(stopping, max_iter=stopping.max_iter - result.n_iter)
        stage = minimize(partial(loss, smoothing=smoothing), result.x, rest, optimiser)
        result = stage._replace(curve=[*(result.curve or stage.curve[:1]), *stage.curve[1:]])
        excess = stage.curve[-1] - loss.exact(stage.x)
        is_sharp = stopping.is_negligible(excess, stage.curve[-1]) or smoothing < 1e-9
        if is_sharp or stage.stop != Stop.CONVERGED:
            return result
        smoothing /= _SHARPENING


def fit_scml(
    given: ComparedPairs, fit: TupleFit, beta: float | None, basis: str | Array, count: int | None
) -> tuple[LearnedMap, Result]:
    """A beta of None is chosen here, and then some of the prior is kept too."""
    space, differences, comparisons, _ = given
    directions, n_pairs = _basis(given, fit, basis, count), len(differences.distances)

    # The descent is on standardised coordinates, and on directions that each part pairs alike.
    scatter = differences.scatter(np.full(n_pairs, 1 / n_pairs))
    std = np.sqrt(np.diag(scatter).clip(0))
    variances = Differences(directions, space.engine).forms(scatter)
    rounding = 1e-14 * directions**2 @ std.clip(1e-6 * std.max()) ** 2
    if not (is_useful := variances > rounding).any():
        raise ValueError("The rows do not differ along any direction of the basis.")
    variances, directions = variances[is_useful], directions[is_useful]
    dof = space.degrees_of_freedom
    doubt = full_rank_share(space.width, dof)
    if beta is None:
        # Few pairs can miss a direction along which new rows differ, so the prior counts too.
        variances += doubt * (np.mean(std**2) * (directions**2).sum(axis=1) - variances)
    directions = directions / np.sqrt(variances)[:, None]

    costs = np.full(len(variances), _PENALTY / dof) if beta is None else beta / variances
    # With none, separable comparisons would have no optimum, and their gradient would underflow.
    costs = costs.clip(1e-14)
    standardised = differences.mapped(np.diag(reciprocal(std)))
    rescaled = Differences(directions * std, space.engine)
    loss = SCMLLoss(standardised, comparisons, rescaled, costs, space.engine)
    weights = np.bincount(comparisons.near, comparisons.weights, n_pairs)
    within = differences.scatter(weights / 2)

    def to_map(theta: Array) -> Array:
        A = theta[:, None] * directions
        if beta is None:
            near = np.vdot(A @ within, A)
            overlap = near / (np.linalg.norm(A @ space.spread) ** 2 or 1)
            # The share below is of all the pairs' distances, and the guard's is of the near ones'.
            overlap *= near / (theta @ theta or 1) / (np.trace(within) / (std @ std) or 1)
            # Half will do, since comparisons keep more axes than MMC's pairs.
            share = prior_share(space.width, dof, overlap / 2)
            prior = np.eye(space.width) * np.sqrt(share / (std @ std))
            A = np.vstack([A * np.sqrt((1 - share) / (theta @ theta or 1)), prior])
        return np.asarray(np.linalg.qr(A, mode="r"))

    start = (len(costs) * (1 + costs)) ** -0.5
    result = _sharpen(loss, start, replace(fit.stopping_rule(space, to_map), patience=10))
    if beta is not None and result.stop == Stop.CONVERGED and loss.exact(result.x) > 0.999:
        warn(
            f"With beta={beta:g}, SCML's metric does no better than none. Lower it, or use 'auto'."
        )
    return space.learned(space.components(to_map(result.x), fit.n_components)), result


def _fisher_axes(regions: Array, counts: Array, n_axes: int) -> Array:
    """Each region's leading axes. Its rows, which are standardised, come in runs of one class."""
    means = np.add.reduceat(regions, counts.cumsum() - counts, axis=1) / counts[:, None]
    residuals = regions - means.repeat(counts, axis=1)
    between = (means - regions.mean(axis=1, keepdims=True)) * np.sqrt(counts)[:, None]
    _, n_rows, width = regions.shape
    shrinkage = min(1, _LEAST_SHRINKAGE + _SHRINKAGE * (width / n_rows) ** 2)
    ridge = shrinkage * (residuals**2).sum(axis=(1, 2), keepdims=True) / width + 1e-6
    R, B = residuals / np.sqrt(ridge), between.swapaxes(1, 2)
    # (I + RᵀR)⁻¹ B, by Woodbury's identity where the rows are fewer than the features.
    Rt = R.swapaxes(1, 2)
    if n_rows < width:
        solved = B - Rt @ np.linalg.solve(np.eye(n_rows) + R @ Rt, R @ B)
    else:
        solved = np.linalg.solve(np.eye(width) + Rt @ R, B)
    mixtures = np.linalg.eigh(between @ solved)[1][:, :, : -n_axes - 1 : -1]
    return np.asarray((solved @ mixtures).swapaxes(1, 2))


def fisher_basis(
    Z: Array, codes: Indices, count: int, random: np.random.Generator, engine: Engine
) -> Array:
    """Fisher's axes in small regions, each around a random row."""
    sizes = np.bincount(codes)
    classes = np.lexsort((random.random(len(sizes)), sizes < 2))[:_MAX_CLASSES]
    n_axes = min(len(classes) - 1, Z.shape[1])
    n_centres = min(len(Z), -(-count // (n_axes * len(_REGION_SIZES))))
    centres = Z[random.choice(len(Z), n_centres, replace=False)]
    members = (np.flatnonzero(codes == code) for code in classes)
    nearby = [rows[nearest(Z[rows], centres, max(_REGION_SIZES), engine)[1]] for rows in members]

    std = Z.std(axis=0)
    scale, found = 1 / np.where(std > 1e-12 * std.max(), std, std.max()), []
    for size in _REGION_SIZES:
        regions = np.hstack([rows[:, :size] for rows in nearby])
        blocks = np.array_split(regions, min(n_centres, 1 + regions.size * len(scale) // _BLOCK))
        counts = sizes[classes].clip(max=size)
        found += [_fisher_axes(Z[block] * scale, counts, n_axes) for block in blocks]
    # If there are too many, each region's weakest go.
    return np.asarray(np.vstack(found).transpose(1, 0, 2).reshape(-1, len(scale))[:count] * scale)


def difference_basis(
    differences: Differences, comparisons: Comparisons, count: int, random: np.random.Generator
) -> Array:
    """For small samples of comparisons, the axes along which far pairs most outspread near ones."""
    _, near, far, weights = comparisons
    size, n_pairs = min(differences.width, len(near)), len(differences.distances)
    n_axes, found = -(-size // 2), []
    for _ in range(-(-count // n_axes)):
        # The sizes vary, or a short list of comparisons would give one sample again and again.
        drawn = random.choice(len(near), random.integers(n_axes, size + 1), p=weights)
        signs = np.bincount(far[drawn], minlength=n_pairs) - np.bincount(near[drawn], None, n_pairs)
        found.append(descending_eigh(differences.scatter(1.0 * signs))[1][:n_axes])
    return np.vstack(found)[:count]
