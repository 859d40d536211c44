"""Metric learning for kernel regression."""

from typing import Any

from nearwise._engine import running
from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.estimator import all_or_nothing
from nearwise._learners.iterative import REPORT, check_start, fit_context, report
from nearwise._optim.monitor import Callback
from nearwise._supervision.amounts import quantile_bins
from nearwise._training.mlkr import MIN_ROWS, fit_mlkr
from nearwise._training.rows import LocalRows
from nearwise._typing import Seed, Table
from nearwise._validation.arrays import check_features
from nearwise._validation.parameters import check_real_or_auto
from nearwise._validation.state import NUMBER, Field, saved
from nearwise._validation.targets import check_amounts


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
