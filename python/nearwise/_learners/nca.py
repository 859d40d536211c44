"""Neighbourhood components analysis."""

from typing import Any

from nearwise._engine import running
from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.estimator import all_or_nothing
from nearwise._learners.iterative import REPORT, check_start, fit_context, report
from nearwise._losses.nca import LOG_FLOORS
from nearwise._optim.monitor import Callback
from nearwise._supervision.labels import Labels
from nearwise._training.diagonal_nca import fit_diagonal_nca
from nearwise._training.nca import fit_nca
from nearwise._training.rows import LocalRows, Rows
from nearwise._typing import Seed, Table
from nearwise._validation.arrays import check_features
from nearwise._validation.parameters import check_choice, check_flag, check_real_or_auto
from nearwise._validation.state import NUMBER, Field, saved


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
