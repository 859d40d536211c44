"""Large-margin nearest neighbours."""

from typing import Any

from nearwise._engine import running
from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.estimator import all_or_nothing
from nearwise._learners.iterative import REPORT, check_start, fit_context, report
from nearwise._optim.monitor import Callback
from nearwise._supervision.labels import Labels
from nearwise._training.lmnn import LMNNSettings, fit_lmnn
from nearwise._training.rows import LocalRows, Rows
from nearwise._typing import Seed, Table
from nearwise._validation.arrays import check_features, check_targets
from nearwise._validation.parameters import check_integer, check_push_weight, check_real_or_auto
from nearwise._validation.state import NUMBER, Field, saved


@saved("LMNN", alpha_=NUMBER, targets_=Field("i", "nk"), batch_size_=Field(int | None), **REPORT)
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
        times the map's sum of squares, taken over standardised features.
    init : {"auto", "identity", "pca", "lda", "rca", "random"} or ndarray, default="auto"
        The start. A named one is rescaled to suit the margin, and an array of shape
        (n_components, n_features) is used as it is. "auto" is the better of "pca" and the map that
        whitens the pairs of targets.
    batch_size : int, None or "auto", default="auto"
        Fit on samples of this many points, each against at least 65,536 others, at a cost that
        does not grow with the rows. None is the exact fit, as is "auto" up to 100,000 rows.
    max_iter : int, default=1000
        The most quasi-Newton steps, over all passes.
    tol : float, default=2e-4
        The fit ends when the last few steps together lower the loss by less than this fraction.
        A sampled fit makes a fixed number of batches, and `tol` can only shorten each.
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
        Each row's targets, with −1 where its class has too few or it was not in the last sample.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The exact loss per point of the best map confirmed so far, from the start on.
        In a sampled fit it is an estimate, from the current sample.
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

    _runs_on_dask = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 3,
        push_weight: float = 1.0,
        n_passes: int = 1,
        n_impostors: int | None = None,
        alpha: float | str = "auto",
        init: Any = "auto",
        batch_size: int | str | None = "auto",
        max_iter: int = 1000,
        tol: float = 2e-4,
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
        self.n_passes = n_passes
        self.n_impostors = n_impostors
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
        X = check_features(self, X, reset=True, min_rows=2)
        with running(self.backend, self.n_jobs) as engine:
            self._fit(LocalRows(X, engine), Labels.check(y, X.shape[0]), targets)
        return self

    def _fit(self, rows: Rows, labels: Labels, targets: Table = None) -> None:
        settings = self._check_settings(labels, targets)
        with fit_context(self, rows, labels, check_start(self, rows.shape[1])) as context:
            fit = fit_lmnn(context, settings)
        self._keep(fit.learned)
        self.targets_, self.alpha_ = fit.data.distinct.targets_in_X(fit.targets), fit.setup.alpha
        self.batch_size_ = fit.data.context.sampler.batch_size
        report(self, fit.result)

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
