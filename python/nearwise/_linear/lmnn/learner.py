"""Large-margin nearest neighbours: choose the targets, and descend on working sets of impostors."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearwise._base.arrays import check_targets
from nearwise._base.estimator import with_parameters
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer, check_push_weight, check_real_or_auto
from nearwise._base.state import NUMBER, Field, saved
from nearwise._data.rows import LocalRows, Rows, project, target_neighbors
from nearwise._data.supervision import Labels
from nearwise._engine import running
from nearwise._learner import REPORT, LearnedMap, MahalanobisLearner
from nearwise._linear.lmnn.loss import LMNNLoss
from nearwise._linear.lmnn.rank_reduction import MIN_RANK, NonzeroRows, RankReduction
from nearwise._linear.lmnn.start import (
    Setup,
    among,
    auto_penalty,
    choose_scale,
    near_prior,
    target_space,
    with_weight_decay,
)
from nearwise._linear.training_set import FitContext, TrainingSet, check_start, fit_context
from nearwise._optim.descent import EXACT, Approximation, PenalizedMean, minimize_on_working_sets
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Callback, Result, Stop, Stopping, patience_for
from nearwise._typing import Array, Seed, Table

#: On the development sets, a closer fit on the lists gave no lower error.
_APPROXIMATION = Approximation(accuracy=0.02, min_tol=2e-3, first_round=6)


@dataclass(frozen=True)
class LMNNSettings:
    n_neighbors: int
    push_weight: float
    n_passes: int = 1
    n_impostors: int | None = None
    #: None is "auto".
    alpha: float | None = None
    #: The first pass's targets, if the user gave them.
    targets: Array | None = None


class LMNNFit(NamedTuple):
    learned: LearnedMap
    #: Numbered as the rows of `data` are, which has no copies.
    targets: Array
    result: Result
    #: For `LocalLMNN`, which descends further from `result.x` in the same coordinates.
    data: TrainingSet
    setup: Setup
    to_components: Callable[[Array], Array]


@saved("LMNN", alpha_=NUMBER, targets_=Field("i", "nk"), batch_size_=Field(int | None), **REPORT)
@with_parameters
class LMNN(MahalanobisLearner):
    """Large-margin nearest neighbours (Weinberger, Blitzer and Saul, 2005).

    Draws each point's target neighbours in, and pushes points of other classes a unit margin
    beyond them. With `alpha=0` it minimises the paper's loss over all triplets.

    Parameters
    ----------
    n_components : int, optional
        The output's dimension. None keeps all features, or the data's span if that is narrower
        because there are fewer rows than features.
    n_neighbors : int, default=3
        Targets for each point: its nearest of the same class, by Euclidean distance in X.
    push_weight : float, default=1.0
        The weight of the margin violations against the distances to the targets.
    n_passes : int, default=1
        After each pass but the last, choose the targets again under the learned metric.
    n_impostors : int, optional
        Count only so many of each point's nearest impostors, which limits the influence of points
        deep in another class. None counts all.
    alpha : float or "auto", default="auto"
        "auto" draws the map towards the plain metric where there are under four rows for each
        feature, and adds nothing with more. It also counts repeated rows once, and finds targets
        among standardised features if one loud feature would drown the rest. A number adds that
        times the map's sum of squares, taken over standardised features. 0 is no penalty, and keeps
        repeated rows.
    init : {"auto", "identity", "pca", "lda", "rca", "random"} or ndarray, default="auto"
        The start. A named one is rescaled to suit the margin, and an array of shape
        (n_components, n_features) is used as it is. "auto" is the better of "pca" and the map that
        whitens the pairs of targets.
    batch_size : int, None or "auto", default="auto"
        List each row's neighbours within a random batch of this many rows, or of 16,384 if that
        is more, and learn from at most eight batches. None is the exact fit. So is "auto" up to
        4,096 rows, or up to 100,000 with a number as `alpha`. Otherwise it is 16,384.
    max_iter : int, default=1000
        The most quasi-Newton steps, over all passes.
    tol : float, default=2e-4
        The fit ends when the last few steps together lower the loss by less than this fraction.
        Unless the fit is exact, it is taken to be at least 2e-3.
    warm_start : bool, default=False
        Start from the last fit's components.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
        Its loss counts only the impostors last listed, so it can be below `loss_curve_`.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds the samples and `init="random"`. None is a fixed seed.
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
    targets_ : ndarray of shape (n_samples, n_neighbors)
        Each row's targets, with −1 where its class has too few or it was not in the sample.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The exact loss per point of the best map confirmed so far, from the start on.
        Unless the fit is exact it is an estimate, from the listed impostors.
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
    EnergyClassifier : Classifies by this loss.
    LocalLMNN : Learns a metric for each class or region.
    NCA : Learns a map by a soft vote.

    References
    ----------
    Weinberger, Blitzer and Saul (2005). Distance metric learning for large margin nearest neighbor
    classification. NIPS.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> before = nw.KNNClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    >>> after = nw.KNNClassifier(nw.LMNN()).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    >>> print(before < 0.8, after > 0.85)
    True True
    """

    _runs_on_dask = True

    n_components: int | None = None
    _: KW_ONLY
    n_neighbors: int = 3
    push_weight: float = 1.0
    n_passes: int = 1
    n_impostors: int | None = None
    alpha: float | str = "auto"
    init: Any = "auto"
    batch_size: int | str | None = "auto"
    max_iter: int = 1000
    tol: float = 2e-4
    warm_start: bool = False
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    dtype: Any = "float32"
    n_jobs: int | None = None
    backend: str = "native"

    def fit(self, X: Table, y: Table, *, targets: Table = None) -> "LMNN":
        """Learn the metric.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Class labels.
        targets : array-like of shape (n_samples, k), optional
            Row numbers to use as the targets, with −1 for none.
        """
        X = self._check_unread(X, min_rows=2)
        with running(self.backend, self.n_jobs) as engine:
            self._fit(LocalRows(X, engine), Labels.check(y, X.shape[0]), targets)
        return self

    def _fit(self, rows: Rows, labels: Labels, targets: Table = None) -> None:
        settings = self._check_settings(labels, targets)
        start = check_start(self)
        with fit_context(self, rows, labels, start, settings.alpha, settings.targets) as context:
            fit = fit_lmnn(context, settings)
        numbers, found = context.numbers, fit.data.distinct.targets_in_X(fit.targets)
        self.targets_ = np.full((len(labels), found.shape[1]), -1)
        self.targets_[numbers] = np.where(found >= 0, numbers[found], -1)
        if settings.targets is not None and settings.n_passes == 1 and len(numbers) < len(labels):
            self.targets_ = settings.targets
        self.alpha_, self.batch_size_ = fit.setup.alpha / context.share, context.batch_size
        self._keep(fit.learned, fit.result)

    def _check_settings(self, labels: Labels, targets: Table) -> LMNNSettings:
        if targets is None:
            k = check_integer("n_neighbors", self.n_neighbors, 1, len(labels), "the rows of X")
        else:
            targets = check_targets(targets, labels.codes)
            if (targets < 0).all():
                raise ValueError("targets holds only -1, so there is nothing to learn from.")
            k = targets.shape[1]
        cap = self.n_impostors
        cap = None if cap is None else check_integer("n_impostors", cap, 1)
        n_passes = check_integer("n_passes", self.n_passes, 1)
        alpha = check_real_or_auto("alpha", self.alpha, 1e12)
        return LMNNSettings(k, check_push_weight(self.push_weight), n_passes, cap, alpha, targets)


def fit_lmnn(context: FitContext, settings: LMNNSettings) -> LMNNFit:
    alpha, given, k = settings.alpha, settings.targets, settings.n_neighbors
    check_memory("The targets", (len(context.labels), k), 96, "Use fewer n_neighbors.")
    data = TrainingSet(context, alpha, finds_duplicates=given is None)
    context, labels = data.context, data.labels

    # Each row's targets are its nearest rows of the same class, under the plain metric.
    scale = choose_scale(data) if alpha is None else data.raw_scale
    if given is None:
        targets = target_neighbors(target_space(data, scale), labels, k)
    else:
        targets = _without_outliers(among(given, context.numbers), labels)

    if alpha is None and auto_penalty(data) > 0:
        setup = near_prior(data, targets, scale)
    else:
        setup = with_weight_decay(data, targets, (alpha or 0.0) * context.share)

    def to_components(theta: Array) -> Array:
        return data.to_components(theta @ setup.preconditioner, scale)

    result, stopping = Result(setup.start), stopping_rule(context, to_components)
    for done in range(settings.n_passes):
        if done > 0:
            targets = target_neighbors(project(setup.rows, result.x), labels, k)
        rule = replace(stopping, max_iter=stopping.max_iter - result.n_iter)
        found = _descend(data, setup, settings, targets, result.x, rule)
        result = found._replace(curve=[*(result.curve or found.curve[:1]), *found.curve[1:]])
        if Stop.CALLBACK in result.stop or result.n_iter == stopping.max_iter:
            if done + 1 < settings.n_passes:
                result = result._replace(stop=result.stop & Stop.CALLBACK or Stop.MAX_ITER)
            break

    learned = data.learned(to_components(result.x))
    return LMNNFit(learned, targets, result, data, setup, to_components)


def _descend(
    data: TrainingSet,
    setup: Setup,
    settings: LMNNSettings,
    targets: Array,
    start: Array,
    rule: Stopping,
) -> Result:
    partition, rank = data.context.partition(data.labels), RankReduction()
    terms = data.labels.codes, targets, settings.push_weight, settings.n_impostors, partition
    loss, simplify = setup.rows.loss(LMNNLoss, None, *terms), None
    # A pull to a prior keeps every axis.
    if len(start) >= MIN_RANK and not np.any(setup.penalty.centre):
        loss, simplify = NonzeroRows(loss), rank.reduced
    objective = PenalizedMean(loss, len(data.labels), setup.penalty)
    optimiser = QuasiNewton(start.size, nonsmooth=True)
    closeness = EXACT if partition is None else _APPROXIMATION
    found = minimize_on_working_sets(objective, loss, start, rule, optimiser, closeness, simplify)
    return found._replace(x=rank.restored(found.x))


def stopping_rule(context: FitContext, to_components: Callable[[Array], Array]) -> Stopping:
    patience = patience_for(len(context.labels), 25)
    return context.stopping_rule(to_components, loss_floor=1e-3, patience=patience)


def _without_outliers(targets: Array, labels: Labels) -> Array:
    """Each outlier is a class of its own in `labels`, so it neither has a target nor is one."""
    is_kept = (targets >= 0) & (labels.codes[targets] == labels.codes[:, None])
    return np.where(is_kept, targets, -1) if is_kept.any() else targets
