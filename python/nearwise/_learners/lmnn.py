"""Large-margin nearest neighbours."""

from typing import Any, ClassVar

import numpy as np

from nearwise._engine import running
from nearwise._fitting.descent import minimize_in_rounds
from nearwise._fitting.monitor import Callback, Monitor
from nearwise._fitting.objectives import MarginLoss, Scoring, Targets
from nearwise._fitting.training_set import whiten
from nearwise._learners.base import all_or_nothing
from nearwise._learners.labelled import LabelledLearner, Request
from nearwise._typing import Array, Seed, Table
from nearwise._validation.arrays import check_targets
from nearwise._validation.parameters import check_integer, check_real

#: The mean squared distance to a target at the start: about where fits end up.
_START_DISTANCE = 2.0
_RIDGE = 1e-3


class LMNN(LabelledLearner):
    """Large-margin nearest neighbours (Weinberger, Blitzer and Saul, 2005).

    Draws each point's target neighbours in, and pushes points of other classes a unit margin
    beyond them. With the defaults it minimises the paper's loss over all triplets.

    Parameters
    ----------
    n_components : int, optional
        The output's dimension. None keeps all features, or the data's span if that is narrower
        because there are fewer rows than features.
    n_neighbors : int, default=3
        Targets for each point: its nearest of the same class, by Euclidean distance in X.
    push_weight : float, default=1.0
        The weight of the margin violations against the distances to the targets.
    init : {"auto", "identity", "pca", "lda", "rca", "random"} or ndarray, default="auto"
        The start. A named one is rescaled to suit the margin, and an array of shape
        (n_components, n_features) is used as it is. "auto" whitens the target pairs.
    max_iter : int, default=1000
        The most quasi-Newton steps.
    tol : float, default=1e-5
        The fit ends when steps lower the loss by less than this share, on average.
    warm_start : bool, default=False
        Start from the last fit's components.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
        Between sweeps its loss counts the known impostors only.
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
    targets_ : ndarray of shape (n_samples, n_neighbors)
        Each row's targets, with −1 where its class has too few.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The exact loss per point of the best map confirmed so far, from the start on.
    n_iter_ : int
    converged_ : bool
    """

    _fitted: ClassVar[tuple[str, ...]] = (*LabelledLearner._fitted, "targets_")

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 3,
        push_weight: float = 1.0,
        init: Any = "auto",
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
        self.n_neighbors = n_neighbors
        self.push_weight = push_weight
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
    def fit(self, X: Table, y: Table, *, targets: Table = None) -> "LMNN":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Class labels.
        targets : array-like of shape (n_samples, k), optional
            Row numbers to use as the targets, with −1 for none.
        """
        if check_real("push_weight", self.push_weight, 0, 1e12) == 0:
            raise ValueError("push_weight must be above 0, or every distance would shrink to 0.")
        with running(self.backend, self.n_jobs) as engine, self._monitored() as monitor:
            request = self._request(X, y, engine)
            X, labels = request.training.X, request.training.labels
            if targets is None:
                k = check_integer("n_neighbors", self.n_neighbors, 1, len(X), "the rows of X")
                self.targets_ = engine.core.find_targets(X, labels, None, k, engine.threads)
            else:
                self.targets_ = check_targets(targets, labels)
                if (self.targets_ < 0).all():
                    raise ValueError("targets holds only -1, so there is nothing to learn from.")
            self.components_ = self._optimise(request, monitor)
        return self

    def _optimise(self, request: Request, monitor: Monitor) -> Array:
        training = request.training
        rows, columns = np.nonzero(self.targets_ >= 0)
        scatter = training.pair_scatter(rows, self.targets_[rows, columns])
        # The pull term is round in these coordinates, which shortens the path to the optimum.
        change = whiten(scatter, _RIDGE)

        if isinstance(request.init, str):
            is_auto = request.init == "auto"
            start = change[: request.rank] if is_auto else request.named_start(request.init)
            size = np.linalg.norm(np.linalg.solve(change.T, start.T))
            start = start * (np.sqrt(_START_DISTANCE) / size)
        else:
            start = request.init @ training.span.axes
        start = np.ascontiguousarray(np.linalg.solve(change.T, start.T).T)

        loss = MarginLoss(
            training.data(change),
            training.labels,
            Targets(self.targets_, training.dtype, training.engine),
            float(self.push_weight),
            Scoring(len(training.labels)),
        )
        monitor.unit = 1e-3
        # The fewer the rows, the sharper the loss's kinks, and the longer a descent can stall.
        monitor.patience = int(np.clip(1500 // len(training.X), 5, 25))
        monitor.to_components = lambda A: request.to_components(A @ change, training.raw_scale)
        return monitor.to_components(minimize_in_rounds(loss.at(start), start, monitor))
