"""Neighbourhood components analysis."""

from functools import partial
from typing import Any

import numpy as np

from nearwise._base.arrays import check_features
from nearwise._base.estimator import all_or_nothing
from nearwise._base.parameters import check_choice, check_flag, check_real_or_auto
from nearwise._base.state import NUMBER, Field, saved
from nearwise._data.rows import LocalRows, Rows
from nearwise._data.sampling import ALL_ROWS, Sample
from nearwise._data.screening import robust_std
from nearwise._data.supervision import Labels
from nearwise._engine import running
from nearwise._learner import REPORT, LearnedMap, MahalanobisLearner, report
from nearwise._linalg.algebra import in_coordinates
from nearwise._linalg.coordinates import Coordinates, DenseCoordinates, coordinates, diagonal_map
from nearwise._linalg.points import reciprocal, sampled_median
from nearwise._linear.multistart import is_worth_racing, race_starts
from nearwise._linear.softmax import (
    LOG_FLOORS,
    NCAFit,
    NCALoss,
    Step,
    can_validate,
    choose_start,
    descend,
    relevance_scale,
    rescaled,
    scale_path,
    validate_path,
    warn_if_vanished,
)
from nearwise._linear.training_set import (
    Candidate,
    FitContext,
    TrainingSet,
    aligned,
    check_start,
    choose_plain_metric,
    diagonal_scarcity,
    fit_context,
    is_clearly_purer,
    precondition,
    restricted,
    rows_to_keep,
    scarcity,
    start_size,
    warn_if_underdetermined,
    whitened_if_purer,
)
from nearwise._optim.descent import Penalty
from nearwise._optim.stopping import Callback
from nearwise._selection.priors import Neighborhoods, neighborhoods
from nearwise._typing import Array, Seed, Table

_PATH = (Step(4.0, 0.35), Step(2.8, 0.05), Step(0.7, 0.1))
_RIDGE = 1e-2
#: There are few parameters to overfit with, and features of no use should reach a weight of 0.
_DIAGONAL_PATH = (Step(0.4, 0.0), Step(2.0, 0.2))


@saved("NCA", alpha_=NUMBER, batch_size_=Field(int | None), **REPORT)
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
        "auto" draws the map towards that metric, more strongly the less the rows say, and checks
        weaker pulls on held-out rows. A number draws the map towards 0, and 0 is no penalty.
    diagonal : bool, default=False
        Only weigh the features, in memory linear in their number. `n_components` then keeps the
        strongest of them, and an array as `init` may be a vector of weights.
    init : {"auto", "identity", "pca", "lda", "rca", "random"} or ndarray, default="auto"
        The start. A named one is rescaled so that each point has a handful of likely neighbours,
        and an array of shape (n_components, n_features) is used as it is. For two components
        of four classes or more, "auto" first races several starts, unless `max_iter` is under 40.
        The race's steps are not counted, or shown to `callback`.
    batch_size : int, None or "auto", default="auto"
        Fit on samples of this many points, each against at least 65,536 others, at a cost that
        does not grow with the rows. None is the exact fit, as is "auto" up to 100,000 rows.
    max_iter : int, default=300
        The most L-BFGS steps.
    tol : float, default=5e-4
        The fit ends when the last few steps together lower the loss per point by less than this.
        A sampled fit makes a fixed number of batches, and `tol` can only shorten each.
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
        The penalty less the objective, per point, from the start on. In a sampled fit it is an
        estimate, from the current sample.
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
        loss: str = "log",
        alpha: float | str = "auto",
        diagonal: bool = False,
        init: Any = "auto",
        batch_size: int | str | None = "auto",
        max_iter: int = 300,
        tol: float = 5e-4,
        warm_start: bool = False,
        callback: Callback | None = None,
        verbose: bool = False,
        random_state: Seed = None,
        dtype: Any = "float32",
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.loss = loss
        self.alpha = alpha
        self.diagonal = diagonal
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
    def fit(self, X: Table, y: Table) -> "NCA":
        """Learn the metric.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Class labels.
        """
        X = check_features(self, X, reset=True, min_rows=2)
        with running(self.backend, self.n_jobs) as engine:
            self._fit(LocalRows(X, engine), Labels.check(y, X.shape[0]))
        return self

    @property
    def _runs_on_dask(self) -> bool:  # type: ignore[override]
        return not self.diagonal

    def _fit(self, rows: Rows, labels: Labels) -> None:
        loss = check_choice("loss", self.loss, LOG_FLOORS)
        alpha = check_real_or_auto("alpha", self.alpha, 1e12)
        diagonal = check_flag("diagonal", self.diagonal)
        fit = fit_diagonal_nca if diagonal else fit_nca
        with fit_context(self, rows, labels, check_start(self, rows.shape[1], diagonal)) as context:
            learned, self.alpha_, self.batch_size_, result = fit(context, LOG_FLOORS[loss], alpha)
        self._keep(learned)
        report(self, result)


def fit_nca(context: FitContext, log_floor: float, alpha: float | None) -> NCAFit:
    """The penalty is measured on the map as one of the prior's space. An alpha of None is auto."""
    data = TrainingSet(context, alpha)
    context, labels = data.context, data.labels
    chosen, scale = _choose_prior(data, log_floor, weighs_features=alpha is None)
    prior, scatter = rescaled(chosen), data.pair_scatter(*chosen.near.pairs)
    start = choose_start(data, context.init, prior, scatter)
    path = scale_path(_PATH, labels, chosen.near, scarcity(labels), alpha)

    # The loss's Hessian is about the scatter of the neighbours' differences, so that is whitened.
    P, norm = precondition(prior, scatter, path[0].alpha / len(labels), _RIDGE)
    if isinstance(context.init, str) and context.init == "auto" and is_worth_racing(data):
        start = race_starts(data, start, P, norm, path[0], log_floor)
    start, towards = in_coordinates(start, P), in_coordinates(aligned(prior, start), P)
    penalties = [
        Penalty(step.alpha * norm if step.alpha else 0, step.keep * towards) for step in path
    ]
    every_row = data.preconditioned(P, ALL_ROWS) if data.pilot is ALL_ROWS else None

    def loss_on(sample: Sample) -> Any:
        rows, codes = every_row or data.preconditioned(P, sample), labels.subset(sample.rows).codes
        return rows.loss(NCALoss, sample.anchors, codes, log_floor, context.stopping.tol)

    def coordinates_of(some: Array) -> Coordinates:
        assert every_row is not None, "sampled fits are not validated"
        return DenseCoordinates(every_row.take(some), every_row.engine)

    def to_components(theta: Array) -> Array:
        return data.to_components(theta @ P, scale)

    best = validate_path(context, labels, coordinates_of, log_floor, penalties, towards)
    result = descend(context, loss_on, penalties[best], start, to_components)
    if alpha:
        warn_if_vanished(result.x, towards)
    learned = data.learned(to_components(result.x))
    return NCAFit(learned, path[best].alpha, context.sampler.batch_size, result)


def _choose_prior(
    data: TrainingSet, log_floor: float, weighs_features: bool
) -> tuple[Candidate, Array]:
    """Return the metric with the purest neighbourhoods, and the features' scale under it."""
    plain, scale = choose_plain_metric(data)
    best = whitened_if_purer(plain, data)
    has_rows = can_validate(data.context, data.labels) and len(scale) < len(data.labels)
    if weighs_features and has_rows:
        learned = relevance_scale(data, scale, plain.near, log_floor)
        weighted = Candidate.tried(data.basis.principal_map(learned), data)
        if is_clearly_purer(weighted.near, plain.near):
            # Whitening may give all that the weights do, so the two are compared again after it.
            weighted = whitened_if_purer(weighted, data)
            if best is plain or is_clearly_purer(weighted.near, best.near):
                return weighted, learned
    return best, scale


def fit_diagonal_nca(context: FitContext, log_floor: float, alpha: float | None) -> NCAFit:
    """The prior is the standardised features, or for an alpha of None perhaps the raw ones."""
    init, engine, X = context.init, context.rows.engine, context.rows.take(ALL_ROWS.rows)
    centre = sampled_median(X)
    std, outliers = robust_std(X, centre, context.labels.codes)
    labels, is_varying = context.labels.isolate(outliers), (std > 0) * 1.0
    if alpha == 0:
        warn_if_underdetermined(labels, int(is_varying.sum()))
    if distinct := rows_to_keep(context, centre, std, alpha):
        context, labels = restricted(context, distinct), labels.subset(distinct.kept)
    pilot = context.sampler.draw()

    def scaled_rows(some: Any, scale: Array) -> Coordinates:
        return coordinates(context.rows.take(some), centre, scale, context.dtype, engine)

    def near_under(scale: Array) -> Neighborhoods:
        Z = scaled_rows(pilot.rows, scale).project(np.ones(len(std)))
        return neighborhoods(LocalRows(Z, engine), labels.subset(pilot.rows))

    scale, raw_scale = reciprocal(std), is_varying / std.max()
    near = near_under(scale)
    if alpha is None and not is_clearly_purer(near, raw := near_under(raw_scale)):
        scale, near = raw_scale, raw
    prior = scale * start_size(near, len(std))
    start = is_varying if isinstance(init, str) else init * reciprocal(prior)
    if not start.any():
        raise ValueError("init maps every row of X to one point, where no fit can start.")

    path = scale_path(_DIAGONAL_PATH, labels, near, diagonal_scarcity(labels, std), alpha)
    penalties = [Penalty(step.alpha, step.keep * is_varying) for step in path]

    def loss_on(sample: Sample) -> NCALoss:
        scaled, codes = scaled_rows(sample.rows, prior), labels.subset(sample.rows).codes
        return NCALoss(scaled, sample.anchors, codes, log_floor, context.stopping.tol)

    def to_components(weights: Array) -> Any:
        return diagonal_map(abs(weights) * prior, std, context.n_components)

    under_prior = partial(scaled_rows, scale=prior)
    best = validate_path(context, labels, under_prior, log_floor, penalties, is_varying)
    result = descend(context, loss_on, penalties[best], start, to_components)
    if alpha:
        warn_if_vanished(result.x, is_varying)
    learned = LearnedMap(to_components(result.x), centre, std)
    return NCAFit(learned, path[best].alpha, context.sampler.batch_size, result)
