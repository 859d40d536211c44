"""Neighbourhood components analysis: the class, its fit, its fit of a diagonal map, and its loss.

A fit chooses a prior metric, starts from it, and is penalised for moving away from it. The steps
that it shares with MLKR are in `softmax.py`, and the names A, L and theta in `training_set.py`.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_choice, check_flag, check_real_or_auto
from nearwise._base.state import NUMBER, Field, saved
from nearwise._data.rows import LocalRows, Rows
from nearwise._data.sampling import Partition
from nearwise._data.scales import column_std
from nearwise._data.screening import usual_rows
from nearwise._data.supervision import Labels
from nearwise._engine import running
from nearwise._learner import REPORT, LearnedMap, MahalanobisLearner
from nearwise._linalg.algebra import congruent, descending_eigh, matmul
from nearwise._linalg.coordinates import Coordinates, coordinates, diagonal_map
from nearwise._linalg.points import reciprocal, sampled_median
from nearwise._linear.multistart import should_multistart, successive_halving
from nearwise._linear.neighbor_lists import NeighborLists, SoftmaxLoss
from nearwise._linear.softmax import (
    Ridge,
    SoftmaxFit,
    SoftmaxProblem,
    choose_start,
    scaled_to_start_gap,
    softmax_cutoff,
    start_size,
    weighted_features,
)
from nearwise._linear.training_set import (
    FitContext,
    TrainingSet,
    check_start,
    fit_context,
    precondition,
    rows_to_keep,
    small_sample_factor,
    warn_if_underdetermined,
)
from nearwise._optim.descent import Approximation
from nearwise._optim.stopping import Callback
from nearwise._selection.priors import Neighborhoods, Prior, choose_prior
from nearwise._typing import Array, Seed, Table

#: Each loss as the kernels take it: the ε of Σ log(p + ε), or 0 for Σ p, with no logarithm.
LOG_EPSILONS = {"accuracy": 0.0, "log": 1e-10}
#: The penalties that alpha="auto" tries, the default first. They come from the development sets.
_PENALTIES = Ridge(4.0, 0.35), Ridge(2.8, 0.05), Ridge(0.7, 0.1)
#: A diagonal map has few parameters to overfit with, and useless features should reach 0.
_DIAGONAL_PENALTIES = Ridge(0.4, 0.0), Ridge(2.0, 0.2)
#: The penalty of the rough diagonal fit that weighs the features for a prior.
_WEIGHTING_PENALTY = Ridge(0.2, 0.0)
#: Penalties and weights are tried only within these numbers of rows. Fewer cannot tell them apart,
#: and with more the error hardly depends on them.
_MIN_TUNED_ROWS, _MAX_TUNED_ROWS = 60, 6000
#: Added to the preconditioner's eigenvalues, as a fraction of their mean, to keep it finite.
_DAMPING = 1e-2
#: Smaller slopes on the lists are sampled, since a row that is plainly right has little else.
_RESOLUTION = 2e-3
#: On the development sets, a closer fit on the lists gave no lower error.
_APPROXIMATION = Approximation(accuracy=0.04, min_tol=1e-3, first_round=8)


@saved("NCA", alpha_=NUMBER, batch_size_=Field(int | None), **REPORT)
@with_parameters
class NCA(MahalanobisLearner):
    """Neighbourhood components analysis (Goldberger, Roweis, Hinton and Salakhutdinov, 2004).

    Each point picks a neighbour at random, with a chance that falls with the squared distance.
    NCA finds the map under which that neighbour is most likely to be of the point's own class.

    Parameters
    ----------
    n_components : int, optional
        The output's dimension. None keeps all features, or the data's span if that is narrower
        because there are fewer rows than features.
    loss : {"log", "accuracy"}, default="log"
        Maximise the sum of the logarithms of those chances, or of the chances themselves.
    alpha : float or "auto", default="auto"
        The strength of the penalty, which is measured against a plain metric and so has no units.
        "auto" draws the map towards that metric, more strongly the less the rows say, and with 60
        to 6,000 rows checks weaker pulls on held-out rows. A number is the weight of the map's
        squared norm. 0 is no penalty, and keeps repeated rows.
    diagonal : bool, default=False
        Only weigh the features, in memory linear in their number. `n_components` then keeps the
        strongest of them, and an array as `init` may be a vector of weights.
    init : {"auto", "identity", "pca", "lda", "rca", "random"} or ndarray, default="auto"
        The start. A named one is rescaled so that each point has a handful of likely neighbours,
        and an array of shape (n_components, n_features) is used as it is. For two components
        of four classes or more, "auto" first tries several starts, unless `max_iter` is under 40.
        Their steps are not counted, or shown to `callback`.
    batch_size : int, None or "auto", default="auto"
        List each row's neighbours within a random batch of this many rows, or of 16,384 if that
        is more, and learn from at most eight batches. None is the exact fit. So is "auto" up to
        4,096 rows, or up to 100,000 with a number as `alpha`. Otherwise it is 16,384.
    max_iter : int, default=300
        The most L-BFGS steps.
    tol : float, default=5e-4
        The fit ends when the last few steps together lower the loss per point by less than this,
        or by less than this fraction of it if it is above 1.
        Unless the fit is exact, it is taken to be at least 1e-3.
    warm_start : bool, default=False
        Start from the last fit's components.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds the samples, the held-out rows and any random starts. None is a fixed seed.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the loops over pairs.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray, or sparse array if diagonal, of shape (n_components, n_features)
        The map, with the axis of greatest variance first.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The penalty less the objective, per point, from the start on. Unless the fit is exact it is
        an estimate from the lists, which can rise when they are made again.
    alpha_ : float
        The penalty's strength. Passing it as `alpha` does not repeat an "auto" fit.
    batch_size_ : int or None
        None if the fit was exact.
    feature_importances_ : ndarray of shape (n_features,)
    n_iter_ : int
    converged_ : bool
        False if `max_iter`, the callback or a stall ended the fit.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    LMNN : Learns a map by a margin between the classes.
    MLKR : The same model for a numeric target.
    NonlinearNCA : The same loss under a small network.

    References
    ----------
    Goldberger, Roweis, Hinton and Salakhutdinov (2004). Neighbourhood components analysis. NIPS.

    Examples
    --------
    The wines' features have very different units, so Euclidean neighbours vote badly.

    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> nca = nw.NCA(2).fit(X[::2], y[::2])
    >>> Z = nca.transform(X)
    >>> Z.shape
    (178, 2)
    >>> before = nw.KNNClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    >>> after = nw.KNNClassifier().fit(Z[::2], y[::2]).score(Z[1::2], y[1::2])
    >>> print(before < 0.8, after > 0.85)
    True True
    """

    n_components: int | None = None
    _: KW_ONLY
    loss: str = "log"
    alpha: float | str = "auto"
    diagonal: bool = False
    init: Any = "auto"
    batch_size: int | str | None = "auto"
    max_iter: int = 300
    tol: float = 5e-4
    warm_start: bool = False
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    dtype: Any = "float32"
    n_jobs: int | None = None
    backend: str = "native"

    def fit(self, X: Table, y: Table) -> "NCA":
        """Learn the metric.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Class labels.
        """
        X = self._check_unread(X, min_rows=2)
        with running(self.backend, self.n_jobs) as engine:
            self._fit(LocalRows(X, engine), Labels.check(y, X.shape[0]))
        return self

    @property
    def _runs_on_dask(self) -> bool:  # type: ignore[override]
        return not self.diagonal

    def _fit(self, rows: Rows, labels: Labels) -> None:
        loss = check_choice("loss", self.loss, LOG_EPSILONS)
        alpha = check_real_or_auto("alpha", self.alpha, 1e12)
        diagonal = check_flag("diagonal", self.diagonal)
        fit = fit_diagonal_nca if diagonal else fit_nca
        start = check_start(self, diagonal)
        with fit_context(self, rows, labels, start, alpha) as context:
            learned, self.alpha_, result = fit(context, LOG_EPSILONS[loss], alpha)
        self.batch_size_ = context.batch_size
        self._keep(learned, result)


def fit_nca(context: FitContext, log_epsilon: float, alpha: float | None) -> SoftmaxFit:
    """An alpha of None is "auto"."""
    data = TrainingSet(context, alpha)
    # Duplicates are now gone if they were common. Only `labels` makes each outlier a class.
    context, labels = data.context, data.labels
    is_tuned = alpha is None and _can_tune(labels)

    plain = choose_prior(data.neighborhoods, data.plain_priors())
    candidates = [plain, _half_whitened(data, plain)]
    # With as many features as rows, a diagonal fit could memorise the labels.
    if is_tuned and len(plain.scale) < len(labels):
        weighted = _weighted(data, plain, log_epsilon)
        candidates += [weighted, _half_whitened(data, weighted)]
    chosen = choose_prior(data.neighborhoods, candidates)
    prior, scatter = scaled_to_start_gap(chosen), data.pair_scatter(*chosen.neighborhoods.pairs)
    if alpha is None:
        path = _auto_penalties(_PENALTIES, context, chosen)
    else:
        path = [Ridge(alpha * context.share, 0)]

    def loss_on(rows: Rows, some: Any, tol: float, partition: Partition | None) -> Any:
        kind = partial(NCALoss, tol=tol, partition=partition)
        return rows.loss(kind, None, labels.subset(some).codes, log_epsilon)

    # The loss's Hessian is about the scatter of the neighbours' differences, so that is whitened.
    preconditioner = precondition(prior, scatter, path[0].alpha / len(labels), _DAMPING)
    start = choose_start(data, prior, scatter)
    if data.n_axes == 2 and should_multistart(data):
        loss_of = partial(NCALoss, log_epsilon=log_epsilon)
        start = successive_halving(data, start, preconditioner, path[0], loss_of)
    problem = SoftmaxProblem.of_full_map(data, loss_on, prior, start, preconditioner, chosen.scale)
    ridge = _best_penalty(problem, path, labels) if is_tuned else path[0]
    return problem.solve(ridge, _APPROXIMATION)


def _can_tune(labels: Labels) -> bool:
    sizes = np.bincount(labels.codes)
    # Only a class of three can have a row held out and still a pair to learn from.
    return len(labels) <= _MAX_TUNED_ROWS and bool(sizes[sizes >= 3].sum() >= _MIN_TUNED_ROWS)


def _half_whitened(data: TrainingSet, prior: Prior) -> Prior:
    """The prior times the inverse fourth root of its covariance within classes.

    The inverse square root would whiten that covariance fully, as RCA does.
    """
    variances, directions = descending_eigh(congruent(prior.A, data.within_classes))
    if variances[0] <= 0:
        return prior
    damping = (min(1, 1 / data.rows_per_feature) ** 2 + 1e-4) * variances.mean()
    A = matmul(directions, prior.A) / (variances.clip(0) + damping)[:, None] ** 0.25
    return Prior(A / np.linalg.norm(A), prior.scale)


def _weighted(data: TrainingSet, plain: Prior, log_epsilon: float) -> Prior:
    """The prior with more weight on the features that tell the classes apart."""
    labels, n_weights = data.labels, int(np.count_nonzero(data.basis.std))
    (ridge,) = _auto_penalties([_WEIGHTING_PENALTY], data.context, plain, n_weights)

    def loss_on(rows: Coordinates, tol: float) -> NCALoss:
        return NCALoss(rows, None, labels.codes, log_epsilon, tol=tol)

    return weighted_features(data, plain, np.arange(len(labels)), loss_on, ridge)


def _auto_penalties(
    path: Sequence[Ridge], context: FitContext, prior: Prior, n_weights: int = 0
) -> list[Ridge]:
    """Scale penalties by √(rows × (1 − purity) / classes), an estimate of the gradient's noise."""
    labels = context.labels  # the user's classes, among which an outlier is none
    noise = (max(1.0, (1 - prior.neighborhoods.purity) * len(labels)) / labels.n_classes) ** 0.5
    return [ridge.scaled(noise, small_sample_factor(labels, n_weights)) for ridge in path]


def _best_penalty(problem: SoftmaxProblem, path: Sequence[Ridge], labels: Labels) -> Ridge:
    def score_by_row(Z: Array, held: Array) -> Array:
        return Neighborhoods(LocalRows(Z, problem.context.rows.engine), labels, held).scores

    # One fold, since each costs about as much as the fit itself.
    return problem.choose_penalty(path, score_by_row, min_rows=1)


def fit_diagonal_nca(context: FitContext, log_epsilon: float, alpha: float | None) -> SoftmaxFit:
    """The same for a map that only weighs the features. Nothing larger than X is ever made."""
    init, engine, X = context.init, context.rows.engine, context.rows.take(slice(None))
    centre, usual = sampled_median(X), usual_rows(X.shape[0], context.far_rows)
    std = column_std(context.rows.take(usual), centre, context.labels.codes[usual])
    labels, ones = context.labels.isolate(context.far_rows), 1.0 * (std > 0)
    n_weights = int(ones.sum())
    if alpha == 0:
        warn_if_underdetermined(labels, n_weights)
    if distinct := rows_to_keep(context, alpha):
        context, labels = context.subset(distinct.kept), labels.subset(distinct.kept)

    def scaled_rows(scale: Array, some: Any = slice(None)) -> Coordinates:
        return coordinates(context.rows.take(some), centre, scale, context.dtype, engine)

    def measure(scale: Array) -> Neighborhoods:
        Z = scaled_rows(scale).project(np.ones(len(std)))
        return Neighborhoods(LocalRows(Z, engine), labels)

    # A number as alpha is to have no units, so it always goes with the standardised features.
    raw, standardised = Prior(ones / std.max()), Prior(reciprocal(std))
    chosen = choose_prior(measure, [raw, standardised] if alpha is None else [standardised])
    prior = chosen.A * start_size(chosen.neighborhoods, len(std))
    start = ones if isinstance(init, str) else init * reciprocal(prior)
    if not start.any():
        raise ValueError("init maps every row of X to one point, where no fit can start.")

    def loss_on(some: Any, tol: float, partition: Partition | None) -> NCALoss:
        rows, codes = scaled_rows(prior, some), labels.subset(some).codes
        return NCALoss(rows, None, codes, log_epsilon, tol=tol, partition=partition)

    def embed(weights: Array) -> Array:
        return scaled_rows(prior).project(weights)

    def to_learned(weights: Array) -> LearnedMap:
        return LearnedMap(
            diagonal_map(abs(weights) * prior, std, context.n_components), centre, std
        )

    problem = SoftmaxProblem(context, labels, loss_on, embed, to_learned, start, ones)
    if alpha is not None:
        return problem.solve(Ridge(alpha * context.share, 0), _APPROXIMATION)
    path = _auto_penalties(_DIAGONAL_PENALTIES, context, chosen, n_weights)
    is_tuned = _can_tune(labels)
    ridge = _best_penalty(problem, path, labels) if is_tuned else path[0]
    return problem.solve(ridge, _APPROXIMATION)


@dataclass
class NCALoss(SoftmaxLoss):
    """−Σ p or −Σ log p over the anchors, where p is the chance of picking a row of one's class."""

    log_epsilon: float
    list_sizes = 32, 32

    def __call__(
        self, theta: Array, working_set: NeighborLists | None = None
    ) -> tuple[float, Array]:
        engine, Z = self.coordinates.engine, self.coordinates.project(theta)
        gradient = self._scratch.like(Z)
        rest = self.log_epsilon, softmax_cutoff(Z, self.tol), gradient, engine.threads
        if working_set is None:
            value = engine.core.softmax_sweep(Z, self.y, self.anchors, *rest)
        else:
            anchors, items, offsets = working_set
            value = engine.core.softmax_lists(
                Z, self.y, anchors, items, offsets, _RESOLUTION, *rest
            )
        return -value, -self.coordinates.backproject(gradient)
