"""Metric learning for kernel regression: the class, its fit and its loss.

The fit is NCA's, in `softmax.py`, with the squared error in place of the purity.
"""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any

import numpy as np

from nearwise._base.estimator import with_parameters
from nearwise._base.labels import check_numeric_targets
from nearwise._base.parameters import check_real_or_auto
from nearwise._base.state import NUMBER, Field, saved
from nearwise._data.duplicates import MAX_DUPLICATES, Distinct, first_rows, row_groups
from nearwise._data.pools import Pools
from nearwise._data.rows import LocalRows, Rows
from nearwise._data.sampling import Partition
from nearwise._data.supervision import quantile_bins, standardised, winsorized
from nearwise._engine import Engine, running
from nearwise._index.neighbors import nearest
from nearwise._learner import REPORT, MahalanobisLearner
from nearwise._linalg.coordinates import Coordinates
from nearwise._linalg.points import sample_rows
from nearwise._linear.neighbor_lists import NeighborLists, SoftmaxLoss
from nearwise._linear.softmax import (
    Ridge,
    SoftmaxFit,
    SoftmaxProblem,
    choose_start,
    scaled_to_start_gap,
    softmax_cutoff,
    weighted_features,
)
from nearwise._linear.training_set import (
    ENOUGH_ROWS_PER_FEATURE,
    FitContext,
    TrainingSet,
    check_start,
    fit_context,
    precondition,
    small_sample_factor,
)
from nearwise._optim.descent import Approximation
from nearwise._optim.stopping import Callback
from nearwise._selection.priors import Prior, choose_prior
from nearwise._selection.votes import HeldOut, VoteRule, squared_error, tune_vote
from nearwise._typing import Array, Indices, Seed, Table

#: With fewer rows no row has a choice of neighbours.
_MIN_ROWS = 3
#: A smaller error, as a fraction of the target's variance, counts as this one in relative terms.
_LOSS_FLOOR = 0.01
#: The penalties on the full map and on the features' weights. Held-out error moves by a few
#: percent from a third to three times these, so no weaker one is tried.
_PENALTY, _WEIGHTING_PENALTY = Ridge(1.0, 0.15), Ridge(0.2, 0.0)
#: Few rows for each feature add up to this much to the noise, since a map can fit them by chance.
_MAX_CHANCE_FIT = 0.3
#: The features are weighed on at most this many rows.
_MAX_WEIGHTING_ROWS = 3000
#: The preconditioner's damping. Neighbours hardly differ in a column of few values, so long steps
#: there would part its groups for good, where no gradient is left. Only a penalty can undo that.
_DAMPING, _DAMPING_WITHOUT_PENALTY = 1e-2, 1.0
#: With fewer rows for each feature than the first, a map can place each row exactly by its target.
#: So a penalty that is stronger by the second, and keeps the prior, is tried on held-out rows.
_SAFE_ROWS_PER_FEATURE, _STRONG_PENALTY_FACTOR = 10, 100
#: That takes the first number of rows, and holds out the second. A vote of the third scores them.
_MIN_TUNED_ROWS, _ENOUGH_HELD_OUT, _N_VOTERS = 30, 200, 20
#: Smaller slopes on the lists are sampled, as in NCA.
_RESOLUTION = 1e-4
#: Closer than NCA's, since the last percent of this loss still lowers the error on new rows.
_APPROXIMATION = Approximation(accuracy=0.01, min_tol=5e-5, first_round=8)


@saved("MLKR", alpha_=NUMBER, batch_size_=Field(int | None), **REPORT)
@with_parameters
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
        List each row's neighbours within a random batch of this many rows, or of 16,384 if that
        is more, and learn from at most eight batches. None is the exact fit. So is "auto" up to
        4,096 rows, or up to 100,000 with a number as `alpha`. Otherwise it is 16,384.
    max_iter : int, default=1000
        The most L-BFGS steps.
    tol : float, default=1e-5
        The fit ends when the last few steps together lower the loss by less than this fraction.
        Unless the fit is exact, it is taken to be at least 5e-5.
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
        penalty per point, from the start on. Unless the fit is exact it is an estimate.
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
    NCA : The same model for classes.
    KNNRegressor : Predicts under the learned metric.

    References
    ----------
    Weinberger and Tesauro (2007). Metric learning for kernel regression. AISTATS.

    Examples
    --------
    It finds the two features on which the target depends.

    >>> import numpy as np
    >>> import nearwise as nw
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> y = np.sin(2 * X[:, 1]) + X[:, 3]
    >>> mlkr = nw.MLKR().fit(X, y)
    >>> print(np.flatnonzero(mlkr.feature_importances_ > 0.05))
    [1 3]
    """

    n_components: int | None = None
    _: KW_ONLY
    alpha: float | str = "auto"
    init: Any = "auto"
    batch_size: int | str | None = "auto"
    max_iter: int = 1000
    tol: float = 1e-5
    warm_start: bool = False
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    dtype: Any = "float32"
    n_jobs: int | None = None
    backend: str = "native"

    def fit(self, X: Table, y: Table) -> "MLKR":
        """Learn the metric.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Numbers, not all equal. Whole numbers are not taken for classes.
        """
        X = self._check_unread(X, _MIN_ROWS)
        targets = check_numeric_targets(y, X.shape[0])
        if targets.min() == targets.max():
            raise ValueError(f"y is {targets[0]:g} in every row, so there is nothing to learn.")
        alpha = check_real_or_auto("alpha", self.alpha, 1e12)
        start, bins = check_start(self), quantile_bins(targets)
        with (
            running(self.backend, self.n_jobs) as engine,
            fit_context(self, LocalRows(X, engine), bins, start, alpha) as context,
        ):
            learned, self.alpha_, result = fit_mlkr(context, targets[context.numbers], alpha)
        self.batch_size_ = context.batch_size
        self._keep(learned, result)
        return self


def fit_mlkr(context: FitContext, targets: Array, alpha: float | None) -> SoftmaxFit:
    """The context's labels are bins of the targets. An alpha of None is auto, and 0 the paper's."""
    data, targets = _training_set(context, targets, alpha)
    chosen = choose_prior(data.neighborhoods, [data.scaled_features(data.basis.inverse_std)])
    # With as many features as rows, a diagonal fit could memorise the targets.
    if alpha is None and len(chosen.scale) < len(targets):
        chosen = choose_prior(data.neighborhoods, [chosen, _weighted(data, targets, chosen)])
    if alpha is None:
        ridge = _auto_penalty(data, targets, chosen)
    else:
        ridge = Ridge(alpha * context.share, 0)
    prior, scatter = scaled_to_start_gap(chosen), data.pair_scatter(*chosen.neighborhoods.pairs)

    def loss_on(rows: Rows, some: Any, tol: float, partition: Partition | None) -> Any:
        kind = partial(MLKRLoss, tol=tol, partition=partition)
        return rows.loss(kind, _without_outliers(some, data), targets[some])

    damping = _DAMPING if ridge.alpha else _DAMPING_WITHOUT_PENALTY
    preconditioner = precondition(prior, scatter, ridge.alpha / len(targets), damping)
    start, scale = choose_start(data, prior, scatter), data.basis.inverse_std
    problem = SoftmaxProblem.of_full_map(
        data, loss_on, prior, start, preconditioner, scale, _LOSS_FLOOR
    )
    may_overfit = data.rows_per_feature < _SAFE_ROWS_PER_FEATURE and len(targets) >= _MIN_TUNED_ROWS
    if alpha is None and may_overfit:
        path = [ridge, Ridge(_STRONG_PENALTY_FACTOR * ridge.alpha, 1)]
        score_by_row = partial(_vote_scores, Pools.of_rows(targets), context.rows.engine)
        ridge = problem.choose_penalty(path, score_by_row, _ENOUGH_HELD_OUT)
    return problem.solve(ridge, _APPROXIMATION)


def _training_set(
    context: FitContext, targets: Array, alpha: float | None
) -> tuple[TrainingSet, Array]:
    """The rows to learn from, and their standardised targets.

    If many rows are duplicates, each point is kept once, with its mean target.
    """
    if alpha == 0:
        return TrainingSet(context, alpha), standardised(targets)
    targets, ids, distinct = winsorized(targets), row_groups(context.rows), None
    kept = np.sort(firsts := first_rows(ids))
    positions = np.searchsorted(kept, firsts)[ids]
    means = np.bincount(positions, targets) / np.bincount(positions)
    if _MIN_ROWS <= len(kept) < (1 - MAX_DUPLICATES) * len(ids) and np.ptp(means) > 0:
        distinct, targets = Distinct(kept, positions), means
        context = replace(context, labels=quantile_bins(targets).subset(positions))
    data = TrainingSet(context, alpha, finds_duplicates=False, distinct=distinct)
    return data, standardised(targets)


def _weighted(data: TrainingSet, targets: Array, plain: Prior) -> Prior:
    """The prior with more weight on the features that predict the target."""
    rows = np.setdiff1d(sample_rows(len(targets), _MAX_WEIGHTING_ROWS), data.context.far_rows)
    factor = small_sample_factor(data.labels, int(np.count_nonzero(data.basis.std)))
    ridge = _WEIGHTING_PENALTY.scaled(_noise(data, targets, plain) * len(rows) ** 0.5, factor)

    def loss_on(coordinates: Coordinates, tol: float) -> MLKRLoss:
        return MLKRLoss(coordinates, None, targets[rows], tol=tol)

    return weighted_features(data, plain, rows, loss_on, ridge, _LOSS_FLOOR)


def _auto_penalty(data: TrainingSet, targets: Array, prior: Prior) -> Ridge:
    """A penalty must match the gradient's noise, which grows as the root of the rows."""
    noise = _noise(data, targets, prior)
    noise += _MAX_CHANCE_FIT * min(1, ENOUGH_ROWS_PER_FEATURE / data.rows_per_feature)
    return _PENALTY.scaled(noise * len(targets) ** 0.5, small_sample_factor(data.labels))


def _noise(data: TrainingSet, targets: Array, prior: Prior) -> float:
    """The variance that neighbours do not explain: half their targets' mean squared difference."""
    first, second = targets[np.array(prior.neighborhoods.pairs)]
    return max(float(np.mean((first - second) ** 2)) / 2, _LOSS_FLOOR)


def _vote_scores(pools: Pools, engine: Engine, Z: Array, held: Array) -> Array:
    """Minus each held-out row's squared error, in a vote of the others at its best temperature."""
    rest = np.delete(np.arange(len(Z)), held)
    distances, found = nearest(Z[rest], Z[held], _N_VOTERS, engine)
    rule = VoteRule(found.shape[1], temperature=None)
    return -tune_vote(HeldOut(pools, held, rest[found], distances), rule, squared_error).losses


def _without_outliers(rows: Any, data: TrainingSet) -> Indices | None:
    """Some rows' anchors. A far row is nobody's neighbour, but its own error would be steep."""
    if len(data.context.far_rows) == 0:
        return None
    is_usual = ~np.isin(np.arange(len(data.labels))[rows], data.context.far_rows)
    return np.flatnonzero(is_usual).astype(np.int32)


class MLKRLoss(SoftmaxLoss):
    """Σ (y − ŷ)² over the anchors, where ŷ is the softmax vote of the other rows' targets."""

    list_sizes = 0, 64

    def classes(self, rows: Array) -> Indices:
        return np.zeros(len(rows), np.int32)

    def __call__(
        self, theta: Array, working_set: NeighborLists | None = None
    ) -> tuple[float, Array]:
        engine, Z = self.coordinates.engine, self.coordinates.project(theta)
        targets, gradient = self.y.astype(Z.dtype, copy=False), self._scratch.like(Z)
        rest = softmax_cutoff(Z, self.tol), gradient, engine.threads
        if working_set is None:
            value = engine.core.regression_sweep(Z, targets, self.anchors, *rest)
        else:
            value = engine.core.regression_lists(Z, targets, *working_set, _RESOLUTION, *rest)
        return value, self.coordinates.backproject(gradient)
