"""Xing's Mahalanobis metric for clustering."""

from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.from_pairs import ShrinkageLearner
from nearwise._learners.iterative import REPORT, monitored, previous_components, report
from nearwise._optim.monitor import Callback
from nearwise._supervision.pairs import Similar
from nearwise._training.mmc import fit_mmc
from nearwise._training.rows import LocalRows
from nearwise._typing import Seed
from nearwise._validation.arrays import check_values
from nearwise._validation.parameters import check_flag
from nearwise._validation.state import saved


@saved("MMC", **REPORT)
class MMC(ShrinkageLearner, MahalanobisLearner):
    """The Mahalanobis metric for clustering of Xing, Ng, Jordan and Russell (2002).

    Maximises the sum of the distances within dissimilar pairs, while the squared distances within
    similar pairs sum to 1. The optimum often has a low rank, and the fit warns if that is likely to
    cost it its neighbours.

    If no dissimilar pairs are given, `fit` draws them from the rows that are not in one chunklet,
    and `fit_pairs` from the rows of different pairs.

    Parameters
    ----------
    n_components : int, optional
        None keeps all features, or the data's span if there are fewer rows than features.
    diagonal : bool, default=False
        Only weigh the features. `n_components` then keeps the strongest of them.
    shrinkage : float in [0, 1] or "auto", default="auto"
        How far the similar pairs' scatter is drawn towards a diagonal matrix. 0 is the paper's
        problem, which has no finite optimum if that scatter is singular.
    max_iter : int, default=1000
    tol : float, default=1e-6
        The fit ends when the last few steps raise the objective by less than this fraction in all.
    warm_start : bool, default=False
        Start from the last fit's components.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds the draw of dissimilar pairs, where none are given. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray, or sparse array if diagonal, of shape (n_components, n_features)
    shrinkage_ : float
        The shrinkage used.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        Minus the dissimilar pairs' mean distance, where the similar pairs' mean square is 2.
    n_iter_ : int
    converged_ : bool
        False if `max_iter`, the callback or a stall ended the fit.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        diagonal: bool = False,
        shrinkage: float | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-6,
        warm_start: bool = False,
        callback: Callback | None = None,
        verbose: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.diagonal = diagonal
        self.shrinkage = shrinkage
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    def _fit(self, rows: LocalRows, known: Similar) -> None:
        check_values(rows.X)
        previous, diagonal = previous_components(self), check_flag("diagonal", self.diagonal)
        if previous is not None and previous.shape[1] != self.n_features_in_:
            raise ValueError(f"warm_start needs the last fit's {previous.shape[1]} features.")
        d, shrinkage = self._check_parameters()
        with monitored(self) as (stopping, monitor):
            learned, self.shrinkage_, result = fit_mmc(
                rows, known, d, shrinkage, diagonal, previous, self.random_state, stopping, monitor
            )
        self._keep(learned)
        report(self, result)
