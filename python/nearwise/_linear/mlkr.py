"""Metric learning for kernel regression.

With few rows for each feature a map can place the rows that it has seen exactly by their targets.
New rows then land between them, where a plain metric might have found their own cluster.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nearwise._base.arrays import check_features
from nearwise._base.estimator import all_or_nothing
from nearwise._base.labels import check_amounts
from nearwise._base.parameters import check_real_or_auto
from nearwise._base.state import NUMBER, Field, saved
from nearwise._data.duplicates import Distinct
from nearwise._data.rows import LocalRows, Rows
from nearwise._data.sampling import ALL_ROWS, Sample
from nearwise._data.statistics import kinds_of_rows
from nearwise._data.supervision import quantile_bins, standardised, winsorized
from nearwise._engine import running
from nearwise._index.neighbors import nearest
from nearwise._learner import REPORT, MahalanobisLearner, report
from nearwise._linalg.algebra import in_coordinates
from nearwise._linalg.coordinates import Coordinates, DenseCoordinates, Scratch
from nearwise._linalg.points import evenly_spaced
from nearwise._linear.softmax import (
    ROUGHLY,
    NCAFit,
    Step,
    choose_start,
    descend,
    learn_scale,
    rescaled,
    softmax_cutoff,
    warn_if_vanished,
)
from nearwise._linear.training_set import (
    ENOUGH_ROWS_PER_FEATURE,
    Candidate,
    FitContext,
    TrainingSet,
    aligned,
    check_start,
    diagonal_scarcity,
    fit_context,
    precondition,
    scarcity,
    start_size,
)
from nearwise._optim.descent import PenalizedMean, Penalty, minimize
from nearwise._optim.quasi_newton import Objective, QuasiNewton
from nearwise._optim.stopping import Callback, Stopping
from nearwise._selection.priors import Neighborhoods
from nearwise._typing import Array, Indices, Points, Seed, Table

#: The preconditioner's ridge. Neighbours hardly differ in a column of few values, so long steps
#: there would part its groups for good, where no gradient is left. Only a penalty can undo that.
_RIDGE, _RIDGE_WITHOUT_PENALTY = 1e-2, 1.0
#: A map that memorises is held to the prior by a penalty this many times the usual one.
_STIFFER = 100
#: Copies matter when they pass this fraction of the rows.
_MANY_COPIES = 0.1
#: With fewer rows no row has a choice of neighbours.
MIN_ROWS = 3
#: A smaller error, as a fraction of the target's variance, counts as this one in relative terms.
LOSS_FLOOR = 0.01
#: The penalties on the full map and on the features' weights. Held-out error moves by a few
#: percent from a third to three times these, so there is no path of them as for NCA.
_FULL, _DIAGONAL = Step(1.0, 0.15), Step(0.2, 0.0)
#: Few rows for each feature add up to this much to the noise, since a map can fit them by chance.
_CHANCE_FIT = 0.3
#: The features are weighed on at most this many rows.
_WEIGHING_ROWS = 3000
#: With more rows for each feature than this, the usual penalty is safe.
_SAFE_ROWS_PER_FEATURE = 10
#: Folds are held out in turn until this many rows have been.
_N_FOLDS, _ENOUGH_HELD_OUT = 3, 200
#: Fewer rows cannot tell two maps apart, and their penalty is stiff already.
_MIN_VALIDATED_ROWS = 30
_ROUGH_FIT = Stopping(max_iter=20, tol=5e-3, loss_floor=LOSS_FLOOR, patience=2)
#: A map is judged by a vote of so many neighbours, at the best of these temperatures.
_VOTERS, _TEMPERATURES = 20, np.geomspace(1 / 16, 4, 4)


@saved("MLKR", alpha_=NUMBER, batch_size_=Field(int | None), **REPORT)
class MLKR(MahalanobisLearner):
    """Metric learning for kernel regression (Weinberger and Tesauro, 2007).

    Each row's target is predicted by the mean of the others', with weights that fall with the
    squared distance. MLKR finds the map under which those predictions have the least squared error.

    Parameters
    ----------
    n_components : int, optional
        The output's dimension. None keeps all features, or the data's span if that is narrower
        because there are fewer rows than features.
    alpha : float or "auto", default="auto"
        The strength of the penalty, which is measured against distance on the standardised features
        and so has no units. "auto" weighs the features, and draws the map towards that metric, more
        strongly the less the rows say. A number draws the map towards 0. With either, far targets
        are clipped and frequent copies of rows merged. 0 is the paper's problem, with neither.
    init : {"auto", "identity", "pca", "lda", "rca", "random"} or ndarray, default="auto"
        The start. A named one is rescaled so that each point has a handful of likely neighbours,
        and an array of shape (n_components, n_features) is used as it is. "lda" and "rca" take up
        to five quantile bins of the target as classes.
    batch_size : int, None or "auto", default="auto"
        Fit on samples of this many points, each against at least 65,536 others, at a cost that
        does not grow with the rows. None is the exact fit, as is "auto" up to 100,000 rows.
    max_iter : int, default=1000
        The most L-BFGS steps.
    tol : float, default=1e-5
        The fit ends when the last few steps together lower the loss by less than this fraction.
        A sampled fit makes a fixed number of batches, and `tol` can only shorten each.
    warm_start : bool, default=False
        Start from the last fit's components.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds the samples and a random start. None is a fixed seed.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the loops over pairs.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map, with the axis of greatest variance first.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The mean squared leave-one-out error as a fraction of the target's variance, plus the
        penalty per point, from the start on. In a sampled fit it is an estimate.
    alpha_ : float
        The penalty's strength. Passing it as `alpha` does not repeat an "auto" fit.
    batch_size_ : int or None
        None if the fit was exact.
    feature_importances_ : ndarray of shape (n_features,)
    n_iter_ : int
    converged_ : bool
        False if `max_iter`, the callback or a stall ended the fit, or if a sampled fit was still
        improving at its last batch.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float | str = "auto",
        init: Any = "auto",
        batch_size: int | str | None = "auto",
        max_iter: int = 1000,
        tol: float = 1e-5,
        warm_start: bool = False,
        callback: Callback | None = None,
        verbose: bool = False,
        random_state: Seed = None,
        dtype: Any = "float32",
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.init = init
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.backend = backend

    @all_or_nothing
    def fit(self, X: Table, y: Table) -> "MLKR":
        """Learn the metric.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Numbers, not all equal. Whole numbers are amounts, not classes.
        """
        X = check_features(self, X, reset=True, min_rows=MIN_ROWS)
        amounts = check_amounts(y, X.shape[0])
        if amounts.min() == amounts.max():
            raise ValueError(f"y is {amounts[0]:g} in every row, so there is nothing to learn.")
        alpha = check_real_or_auto("alpha", self.alpha, 1e12)
        start = check_start(self, X.shape[1])
        with (
            running(self.backend, self.n_jobs) as engine,
            fit_context(self, LocalRows(X, engine), quantile_bins(amounts), start) as context,
        ):
            learned, self.alpha_, self.batch_size_, result = fit_mlkr(context, amounts, alpha)
        self._keep(learned)
        report(self, result)
        return self


def fit_mlkr(context: FitContext, amounts: Array, alpha: float | None) -> NCAFit:
    """The context's labels are bins of the amounts. An alpha of None is auto, and 0 the paper's."""
    data, targets = _prepared(context, amounts, alpha)
    chosen = standardised_metric(data)
    if alpha is None:
        chosen = weighted_metric(data, targets, chosen)
    step = auto_penalty(data, targets, chosen) if alpha is None else Step(alpha, 0)
    prior, scatter = rescaled(chosen), data.pair_scatter(*chosen.near.pairs)
    start = choose_start(data, context.init, prior, scatter)

    # The loss's Hessian is about the scatter of the neighbours' differences, so that is whitened.
    ridge = _RIDGE if step.alpha else _RIDGE_WITHOUT_PENALTY
    P, norm = precondition(prior, scatter, step.alpha / len(targets), ridge)
    start, towards = in_coordinates(start, P), in_coordinates(aligned(prior, start), P)
    penalty = Penalty(step.alpha * norm if step.alpha else 0, step.keep * towards)
    every_row = data.preconditioned(P, ALL_ROWS) if data.pilot is ALL_ROWS else None
    testable = every_row if alpha is None and may_memorise(data) else None
    if testable and is_worse_than_prior(data, testable, targets, penalty, towards):
        step = Step(_STIFFER * step.alpha, 1)
        penalty = Penalty(step.alpha * norm, towards)

    def loss_on(sample: Sample) -> Any:
        rows = every_row or data.preconditioned(P, sample)
        anchors = _without_outliers(sample, data)
        return rows.loss(MLKRLoss, anchors, targets[sample.rows], context.stopping.tol)

    def to_components(theta: Array) -> Array:
        return data.to_components(theta @ P, data.basis.inverse_std)

    result = descend(data.context, loss_on, penalty, start, to_components, LOSS_FLOOR)
    if alpha:
        warn_if_vanished(result.x, towards)
    learned = data.learned(to_components(result.x))
    return NCAFit(learned, step.alpha, data.context.sampler.batch_size, result)


def _prepared(
    context: FitContext, amounts: Array, alpha: float | None
) -> tuple[TrainingSet, Array]:
    """The rows to learn from, and their standardised targets."""
    if alpha == 0:
        return TrainingSet(context, alpha), standardised(amounts)
    amounts, distinct = winsorized(amounts), None
    if merged := _merge_copies(context.rows.take(slice(None)), amounts):
        distinct, amounts = merged
        context = replace(context, labels=quantile_bins(amounts).subset(distinct.positions))
    return TrainingSet(context, alpha, keeps_copies=True, distinct=distinct), standardised(amounts)


def _merge_copies(X: Points, amounts: Array) -> tuple[Distinct, Array] | None:
    """Keep each point once, with its mean amount. Copies predict one another under any map."""
    kinds = kinds_of_rows(X)
    firsts = np.unique(kinds, return_index=True)[1]
    if not MIN_ROWS <= len(firsts) < (1 - _MANY_COPIES) * len(kinds):
        return None
    kept = np.sort(firsts)
    positions = np.searchsorted(kept, firsts)[kinds]
    means = np.bincount(positions, amounts) / np.bincount(positions)
    if np.ptp(means) == 0:
        return None
    return Distinct(kept, positions), means


def _without_outliers(sample: Sample, data: TrainingSet) -> Indices | None:
    """A sample's anchors. A far row is nobody's neighbour, but its own error would be steep."""
    if len(data.outliers) == 0:
        return sample.anchors
    is_usual = ~np.isin(np.arange(len(data.labels))[sample.rows], data.outliers)
    anchors = np.arange(len(is_usual), dtype=np.int32) if sample.anchors is None else sample.anchors
    return anchors[is_usual[anchors]]


def standardised_metric(data: TrainingSet) -> Candidate:
    return Candidate.tried(data.basis.principal_map(data.basis.inverse_std), data)


def weighted_metric(data: TrainingSet, targets: Array, plain: Candidate) -> Candidate:
    """The standardised metric `plain`, with more weight on the features that predict the target."""
    scale = data.basis.inverse_std
    if len(scale) >= len(targets):
        return plain  # a weight for each feature could memorise the rows
    some = np.setdiff1d(evenly_spaced(len(targets), _WEIGHING_ROWS), data.outliers)
    stiffness = diagonal_scarcity(data.labels, data.basis.std)
    step = _suited(_DIAGONAL, _noise(plain.near, targets[data.pilot.rows]), len(some), stiffness)

    def loss_on(rows: Coordinates) -> Objective:
        return MLKRLoss(rows, None, targets[some], ROUGHLY.tol)

    start = scale * start_size(plain.near, len(scale))
    learned = learn_scale(data, some, start, loss_on, step, replace(ROUGHLY, loss_floor=LOSS_FLOOR))
    return Candidate.tried(data.basis.principal_map(learned), data)


def auto_penalty(data: TrainingSet, targets: Array, prior: Candidate) -> Step:
    noise = _noise(prior.near, targets[data.pilot.rows])
    noise += _CHANCE_FIT * min(1, ENOUGH_ROWS_PER_FEATURE / data.rows_per_feature)
    return _suited(_FULL, noise, len(targets), scarcity(data.labels))


def _noise(near: Neighborhoods, targets: Array) -> float:
    """The variance that neighbours do not explain: half their targets' mean squared difference."""
    first, second = near.pairs
    return max(float(np.mean((targets[first] - targets[second]) ** 2)) / 2, LOSS_FLOOR)


def _suited(step: Step, noise: float, n_rows: int, stiffness: float) -> Step:
    """A penalty must match the gradient's noise, which grows as the root of the rows."""
    return Step(step.alpha * noise * n_rows**0.5 * stiffness, 1 - (1 - step.keep) / stiffness)


def may_memorise(data: TrainingSet) -> bool:
    return (
        len(data.labels) >= _MIN_VALIDATED_ROWS and data.rows_per_feature < _SAFE_ROWS_PER_FEATURE
    )


def is_worse_than_prior(
    data: TrainingSet, rows: Rows, targets: Array, penalty: Penalty, prior: Array
) -> bool:
    """Whether a fit under the penalty errs more than the prior does, by a standard error.

    `rows` are all the rows, in the coordinates that `prior` maps.
    """
    folds = data.labels.folds(_N_FOLDS, data.context.random)
    everything = DenseCoordinates(np.asarray(rows.take(slice(None))), rows.engine)
    excess = np.empty(0)
    for fold in range(_N_FOLDS):
        if len(excess) >= _ENOUGH_HELD_OUT:
            break
        seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        loss = rows[seen].loss(MLKRLoss, None, targets[seen], _ROUGH_FIT.tol)
        objective = PenalizedMean(loss, len(seen), penalty.times(len(seen) / len(targets)))
        fitted = minimize(objective, prior, _ROUGH_FIT, QuasiNewton(prior.size, nonsmooth=False)).x
        ours, plain = (_errors(everything, A, targets, seen, unseen) for A in (fitted, prior))
        excess = np.append(excess, ours - plain)
    return bool(excess.sum() > np.linalg.norm(excess))


def _errors(
    rows: DenseCoordinates, theta: Array, targets: Array, seen: Array, unseen: Array
) -> Array:
    """Each unseen row's squared error, in a soft vote among the seen ones."""
    Z = rows.project(theta)
    distances, voters = nearest(Z[seen], Z[unseen], _VOTERS, rows.engine)
    weights = np.exp((distances[:, :1] - distances) / _TEMPERATURES[:, None, None])
    votes = (weights * targets[seen][voters]).sum(axis=2) / weights.sum(axis=2)
    errors = (votes - targets[unseen]) ** 2
    return np.asarray(errors[errors.sum(axis=1).argmin()])


@dataclass
class MLKRLoss:
    coordinates: Coordinates
    anchors: Indices | None
    targets: Array
    tol: float = 0
    _scratch: Scratch = field(default_factory=Scratch)

    def __call__(self, theta: Array) -> tuple[float, Array]:
        engine, Z = self.coordinates.engine, self.coordinates.project(theta)
        cutoff, gradient = softmax_cutoff(Z, self.tol), self._scratch.like(Z)
        targets = self.targets.astype(Z.dtype, copy=False)
        value = engine.core.regression_sweep(
            Z, targets, self.anchors, cutoff, gradient, engine.threads
        )
        return value, self.coordinates.backproject(gradient)
