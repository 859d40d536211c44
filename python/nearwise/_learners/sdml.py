"""Sparse high-dimensional metric learning."""

from typing import Any

from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.from_pairs import PairLearner
from nearwise._learners.from_tuples import tuple_fit
from nearwise._learners.iterative import REPORT, report
from nearwise._optim.monitor import Callback
from nearwise._supervision.pairs import Similar
from nearwise._training.rows import LocalRows
from nearwise._training.sdml import fit_sdml
from nearwise._typing import Seed
from nearwise._validation.parameters import check_real_or_auto
from nearwise._validation.state import NUMBER, saved


@saved("SDML", balance_=NUMBER, sparsity_=NUMBER, **REPORT)
class SDML(PairLearner, MahalanobisLearner):
    """Sparse metric learning (Qi, Tang, Zha, Chua and Zhang, 2009).

    Stays near a prior, shortens similar pairs and lengthens dissimilar ones, and has an L1 penalty
    that sets entries off the diagonal of the Mahalanobis matrix to 0, to within rounding. Pairs are
    drawn as in `ITML`, with `balance` in gamma's place.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes: those along which the mapped rows vary most. None is as in `RCA`.
    balance : float or "auto", default="auto"
        The weight of each pair against the prior. Past a limit that the pairs set there is no
        optimum, and the fit warns and takes a lower one. "auto" stays well within that limit, and
        weighs both kinds of pair the same in all.
    sparsity : float or "auto", default="auto"
        The L1 penalty. A number is in the features' own units. "auto" is on standardised features,
        falls as the rows grow, and is 0 for dependent features or more than 256.
    prior : {"auto", "identity", "covariance"} or ndarray, default="auto"
        As in `ITML`.
    max_iter : int, default=1000
        The most passes of the graphical lasso.
    tol : float, default=1e-8
        The fit ends at a pass that lowers the loss by less than this fraction.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds the draw of pairs. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    balance_, sparsity_ : float
        Those used. Passing them does not repeat an "auto" fit.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The divergence from the prior, plus the pairs' signed distances and the penalty.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` or the callback ended the fit.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        balance: float | str = "auto",
        sparsity: float | str = "auto",
        prior: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-8,
        callback: Callback | None = None,
        verbose: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.balance = balance
        self.sparsity = sparsity
        self.prior = prior
        self.max_iter = max_iter
        self.tol = tol
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    def _fit(self, rows: LocalRows, known: Similar) -> None:
        settings = [
            check_real_or_auto(name, getattr(self, name)) for name in ("balance", "sparsity")
        ]
        with tuple_fit(self, self.prior) as fit:
            learned, self.balance_, self.sparsity_, result = fit_sdml(rows, known, fit, *settings)
        self._keep(learned)
        report(self, result)
