"""Fisher's discriminant from pairs."""

from dataclasses import KW_ONLY
from typing import Any

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_flag
from nearwise._base.state import saved
from nearwise._learner import MahalanobisLearner
from nearwise._linear.discriminant import pair_discriminant
from nearwise._linear.from_pairs import CORRELATIONS, ClosedFormLearner
from nearwise._linear.guard import with_floor


@saved("ConstraintFLD", correlations_=CORRELATIONS)
@with_parameters
class ConstraintFLD(ClosedFormLearner, MahalanobisLearner):
    """Fisher's linear discriminant from similar pairs (De Bie, Momma and Cristianini, 2003).

    Finds the axes along which the two rows of a pair are most correlated. Given pairs are used as
    they are. Given groups, every pair in a group counts, so weighted that each row counts once.

    Parameters
    ----------
    n_components : int, optional
        Keep this many of Fisher's axes. None is as in `RCA`.
    weighted : bool, default=True
        Scale each axis by its ratio of signal to noise, √(ρ / (1 − ρ)), or by 0 where ρ < 0.
        shrinkage="auto" adds a floor, so that no axis is lost. Otherwise each has unit variance,
        which at full rank is mere whitening.
    shrinkage : float in [0, 1] or "auto", default="auto"
        As in `RCA`. 0 is the paper's formula.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    correlations_ : ndarray of shape (n_components,)
        Each axis's ρ, in descending order. Shrinkage can raise it well above the pairs' own.
    shrinkage_ : float
        The shrinkage used.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    CodingSimilarity : A log-likelihood ratio on the same axes.
    RCA : Whitens the variation among similar rows.

    References
    ----------
    De Bie, Momma and Cristianini (2003). Efficiently learning the metric with side-information.
    ALT.

    Examples
    --------
    The readings agree along two axes, and hardly along the third.

    >>> import numpy as np
    >>> import nearwise as nw
    >>> random = np.random.default_rng(0)
    >>> things = random.normal(size=(300, 3))
    >>> A, B = things + random.normal(size=(2, 300, 3)) * [0.1, 0.1, 3]  # two readings of each
    >>> fld = nw.ConstraintFLD(shrinkage=0).fit_pairs(A, B)
    >>> print((fld.correlations_ > 0.5).tolist())
    [True, True, False]
    """

    n_components: int | None = None
    _: KW_ONLY
    weighted: bool = True
    shrinkage: float | str = "auto"
    n_jobs: int | None = None
    backend: str = "native"

    def _settings(self) -> tuple[Any, ...]:
        return *self._check_parameters(), check_flag("weighted", self.weighted)

    def _solve(self, d: int | None, shrinkage: float | None, weighted: bool) -> None:
        solution = pair_discriminant(self._stats, d, shrinkage)
        solution = with_floor(solution) if shrinkage is None else solution
        axes, self.correlations_ = solution.fisher_axes()
        L = solution.by_signal_to_noise(axes, self.correlations_) if weighted else axes
        self._keep_solution(L, self._stats.centre, solution)
