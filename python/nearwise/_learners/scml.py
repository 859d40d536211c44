"""Sparse compositional metric learning."""

from typing import Any

import numpy as np

from nearwise._learners.from_tuples import ComparisonLearner
from nearwise._learners.iterative import REPORT, report
from nearwise._linalg.points import dense
from nearwise._optim.monitor import Callback
from nearwise._training.scml import fit_scml
from nearwise._training.tuples import ComparedPairs, TupleFit
from nearwise._typing import Array, Seed
from nearwise._validation.arrays import check_map
from nearwise._validation.parameters import check_choice, check_integer, check_real_or_auto
from nearwise._validation.state import saved


@saved("SCML", **REPORT)
class SCML(ComparisonLearner):
    """Sparse compositional metric learning (Shi, Bellet and Sha, 2014).

    The metric is a weighted sum of squared distances along fixed directions, the basis. The weights
    minimise a hinge loss on comparisons, with an L1 penalty that sets most of them to 0.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes: those along which the mapped rows vary most. None is as in `RCA`.
    beta : float or "auto", default="auto"
        The penalty. A number is the paper's problem, on the features as they are, whose optimum may
        have a low rank. "auto" has no units, and keeps a share of `ITML`'s "auto" prior.
    basis : {"auto", "fisher", "differences"} or ndarray, default="auto"
        "fisher" is Fisher's axes in many small regions, and needs labels. "differences" is the axes
        that small samples of the comparisons favour. "auto" is the first that can be had. An array
        has a direction in each row, of shape (n_basis, n_features).
    n_basis : int, optional
        The most directions in a named basis. None is 20 for each dimension, from 100 to 1,000.
    n_neighbors, n_impostors : int, default=3 and 10
        For `fit`: how many of a row's nearest classmates are compared with how many of its nearest
        rows of other classes, under the prior.
    max_iter : int, default=5000
        The most L-BFGS steps.
    tol : float, default=1e-2
        The hinge is smoothed, and sharpened whenever ten steps lower the loss by less than this
        fraction. The fit ends when the smoothing adds less than that to the loss.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds a named basis. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The mean smoothed hinge, which is never below the true one, plus the penalty.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` or the callback ended the fit.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        beta: float | str = "auto",
        basis: Any = "auto",
        n_basis: int | None = None,
        n_neighbors: int = 3,
        n_impostors: int = 10,
        max_iter: int = 5000,
        tol: float = 1e-2,
        callback: Callback | None = None,
        verbose: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.beta = beta
        self.basis = basis
        self.n_basis = n_basis
        self.n_neighbors = n_neighbors
        self.n_impostors = n_impostors
        self.max_iter = max_iter
        self.tol = tol
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    def _settings(self) -> tuple[float | None, str | Array, int | None]:
        count = None if self.n_basis is None else check_integer("n_basis", self.n_basis, 1)
        basis: str | Array
        if isinstance(self.basis, str) or self.basis is None:
            names = ("auto", "fisher", "differences")
            basis = check_choice("basis", self.basis, names, ", or an array")
        else:
            basis = check_map(dense(self.basis), "basis", self.n_features_in_).astype(np.float64)
        return check_real_or_auto("beta", self.beta, 1e12), basis, count

    def _checked_prior(self, has_labels: bool) -> Any:
        beta, basis, _ = self._settings()
        if isinstance(basis, str) and basis == "fisher" and not has_labels:
            raise ValueError("basis='fisher' needs labels. Use fit(X, y), or basis='differences'.")
        return "auto" if beta is None else "identity"

    def _fit(self, given: ComparedPairs, fit: TupleFit) -> None:
        learned, result = fit_scml(given, fit, *self._settings())
        self._keep(learned)
        report(self, result)
