"""Least squared-residual metric learning."""

from typing import Any

from nearwise._learners.from_tuples import ComparisonLearner
from nearwise._learners.iterative import REPORT, report
from nearwise._optim.monitor import Callback
from nearwise._training.logdet import fit_lsml
from nearwise._training.tuples import ComparedPairs, TupleFit
from nearwise._typing import Seed
from nearwise._validation.parameters import check_real_or_auto
from nearwise._validation.state import NUMBER, saved


@saved("LSML", gamma_=NUMBER, **REPORT)
class LSML(ComparisonLearner):
    """Metric learning from relative comparisons (Liu, Guo, Zhang, Jojic and Wang, 2012).

    Each comparison says that one pair is nearer than another. LSML stays near a prior, by the
    LogDet divergence, and pays the square of the amount by which a comparison comes out wrong.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes: those along which the mapped rows vary most. None is as in `RCA`.
    gamma : float or "auto", default="auto"
        The comparisons' total weight against the prior. 1 is the paper's, whose effect depends on
        the features' units. "auto" does not, and is larger the more rows there are.
    prior : {"auto", "identity", "covariance"} or ndarray, default="auto"
        As in `ITML`. The nearer pair of each comparison counts as similar.
    n_neighbors, n_impostors : int, default=3 and 10
        For `fit`: how many of a row's nearest classmates are compared with how many of its nearest
        rows of other classes, under the prior.
    max_iter : int, default=200
        The most Newton steps.
    tol : float, default=1e-6
        The fit ends at a step that lowers the loss by less than this fraction.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Is checked, but nothing here is drawn at random. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    gamma_ : float
        The weight used.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The divergence from the prior, plus the weighted squared residuals.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` or the callback ended the fit.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        gamma: float | str = "auto",
        prior: Any = "auto",
        n_neighbors: int = 3,
        n_impostors: int = 10,
        max_iter: int = 200,
        tol: float = 1e-6,
        callback: Callback | None = None,
        verbose: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.gamma = gamma
        self.prior = prior
        self.n_neighbors = n_neighbors
        self.n_impostors = n_impostors
        self.max_iter = max_iter
        self.tol = tol
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    def _checked_prior(self, has_labels: bool) -> Any:
        check_real_or_auto("gamma", self.gamma)
        return self.prior

    def _fit(self, given: ComparedPairs, fit: TupleFit) -> None:
        learned, self.gamma_, result = fit_lsml(given, fit, check_real_or_auto("gamma", self.gamma))
        self._keep(learned)
        report(self, result)
