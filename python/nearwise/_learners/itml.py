"""Information-theoretic metric learning."""

from math import inf
from typing import Any

import numpy as np

from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.from_pairs import PairLearner
from nearwise._learners.from_tuples import tuple_fit
from nearwise._learners.iterative import REPORT, report
from nearwise._optim.monitor import Callback
from nearwise._supervision.pairs import Similar
from nearwise._training.logdet import fit_itml
from nearwise._training.rows import LocalRows
from nearwise._typing import Array, Seed
from nearwise._validation.parameters import check_real, check_real_or_auto
from nearwise._validation.state import NUMBER, Field, saved

#: An infinite gamma, which allows no slack, is taken as this.
_HARD = 1e6


def _check_bounds(bounds: Any) -> Array | None:
    if isinstance(bounds, str) and bounds == "auto":
        return None
    if isinstance(bounds, str) or np.shape(bounds) != (2,):
        raise ValueError(f"bounds must be 'auto' or two squared distances, not {bounds!r}.")
    return np.array([check_real("Each of bounds", bound, 1e-290, 1e290) for bound in bounds])


@saved("ITML", gamma_=NUMBER, bounds_=Field("f", "2"), **REPORT)
class ITML(PairLearner, MahalanobisLearner):
    """Information-theoretic metric learning (Davis, Kulis, Jain, Sra and Dhillon, 2007).

    Finds the metric nearest a prior, by the LogDet divergence, under which similar pairs lie within
    one bound and dissimilar pairs beyond another. A pair may miss its bound, at a price.

    From groups, pairs of both kinds are drawn. With gamma="auto", dissimilar ones are also drawn
    where only similar ones are listed.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes: those along which the mapped rows vary most. None is as in `RCA`.
    gamma : float or "auto", default="auto"
        The price of missing a bound, for a pair of weight 1. Infinity is taken as a million. With
        "auto" both kinds of pair weigh the same in all, and less if the rows are few.
    bounds : (float, float) or "auto", default="auto"
        The squared distances that similar pairs should be under, and dissimilar pairs over. "auto"
        takes the 5th and the 95th percentile among the rows, under the prior.
    prior : {"auto", "identity", "covariance"} or ndarray, default="auto"
        The metric to stay near. "auto" is `ConstraintFLD`'s on the similar pairs, mixed with as
        much of the plain one as suits their neighbours. "covariance" is the inverse covariance of
        the rows, and an array is a positive definite matrix of shape (n_features, n_features).
    max_iter : int, default=200
        The most Newton steps.
    tol : float, default=1e-6
        The fit ends at a step that lowers the loss by less than this fraction.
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
    gamma_ : float
        The price used. With "auto" it is the mean over the pairs.
    bounds_ : ndarray of shape (2,)
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The divergence from the prior, plus the price of the bounds that are missed.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` or the callback ended the fit.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        gamma: float | str = "auto",
        bounds: Any = "auto",
        prior: Any = "auto",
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
        self.bounds = bounds
        self.prior = prior
        self.max_iter = max_iter
        self.tol = tol
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    def _fit(self, rows: LocalRows, known: Similar) -> None:
        is_hard = isinstance(self.gamma, float) and self.gamma == inf
        gamma = check_real_or_auto("gamma", _HARD if is_hard else self.gamma, 1e12)
        bounds = _check_bounds(self.bounds)
        with tuple_fit(self, self.prior) as fit:
            learned, self.gamma_, self.bounds_, result = fit_itml(rows, known, fit, gamma, bounds)
        self._keep(learned)
        report(self, result)
