"""Neighbourhood components analysis."""

from typing import Any

import numpy as np

from nearwise._engine import running
from nearwise._fitting.descent import minimize
from nearwise._fitting.monitor import Callback, Monitor
from nearwise._fitting.neighborhoods import Neighborhoods
from nearwise._fitting.objectives import Scoring, SoftmaxLoss
from nearwise._fitting.span import descending_eigh
from nearwise._learners.base import all_or_nothing
from nearwise._learners.labelled import LabelledLearner, Request
from nearwise._typing import Array, Seed, Table
from nearwise._validation.parameters import check_choice, check_real_or_auto
from nearwise.reference._nca import LOG_FLOORS

#: At the start, the tenth neighbour is typically this much farther than the first, squared.
_START_GAP = 3.0
_RIDGE = 1e-2


def _sharpened(start: Array, neighborhoods: Neighborhoods) -> Array:
    gap = neighborhoods.gap or float(np.vdot(start, start))
    return np.asarray(start * np.sqrt(_START_GAP / gap))


class NCA(LabelledLearner):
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
        The strength of the penalty on the map. 0 is none.
    init : {"auto", "identity", "pca", "lda", "rca", "random"} or ndarray, default="auto"
        The start. A named one is rescaled so that each point has a handful of likely neighbours,
        and an array of shape (n_components, n_features) is used as it is.
    max_iter : int, default=300
        The most L-BFGS steps.
    tol : float, default=1e-4
        The fit ends when steps lower the loss per point by less than this, on average.
    warm_start : bool, default=False
        Start from the last fit's components.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds `init="random"`. None is a fixed seed.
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
        The penalty less the objective, per point, from the start on.
    n_iter_ : int
    converged_ : bool
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        loss: str = "log",
        alpha: float | str = "auto",
        init: Any = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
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
        self.init = init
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
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Class labels.
        """
        check_choice("loss", self.loss, LOG_FLOORS)
        alpha = check_real_or_auto("alpha", self.alpha, 1e12)
        with running(self.backend, self.n_jobs) as engine, self._monitored() as monitor:
            request = self._request(X, y, engine)
            self.components_ = self._optimise(request, 5.0 if alpha is None else alpha, monitor)
        return self

    def _optimise(self, request: Request, alpha: float, monitor: Monitor) -> Array:
        training, span = request.training, request.training.span
        scales = (training.raw_scale, span.inverse_spread)
        bases = [span.principal_map(scale) for scale in scales]
        probes = [training.neighborhoods(base) for base in bases]
        chosen = int(probes[1].purity > probes[0].purity)
        scale, probe = scales[chosen], probes[chosen]
        base = _sharpened(bases[chosen], probe)

        if not isinstance(request.init, str):
            start = request.init @ span.axes
        elif request.init == "auto" and request.rank == span.rank:
            start = base
        else:
            names = ["rca"] if request.init == "auto" else [request.init]
            starts = [request.named_start(name) for name in names]
            if request.init == "auto":
                starts.append(base[: request.rank])
            tried = [(start, training.neighborhoods(start)) for start in starts]
            start = _sharpened(*max(tried, key=lambda pair: pair[1].purity))

        scatter = training.pair_scatter(probe.rows.repeat(3), probe.found[:, :3].ravel())
        variances, directions = descending_eigh(base @ scatter @ base.T)
        stiffness = np.maximum(variances, 0) + _RIDGE * variances.mean() + alpha / len(training.X)
        change = directions @ base / np.sqrt(stiffness)[:, None]
        start = np.ascontiguousarray(np.linalg.solve(change.T, start.T).T)

        scoring = Scoring(len(training.X), alpha / stiffness)
        loss = SoftmaxLoss(training.data(change), training.labels, self.loss, scoring)
        monitor.unit = 1
        monitor.to_components = lambda A: request.to_components(A @ change, scale)
        return monitor.to_components(minimize(loss, start, monitor))
