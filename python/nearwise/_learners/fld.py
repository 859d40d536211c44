"""Fisher's discriminant from pairs."""

from typing import ClassVar

import numpy as np

from nearwise._fitting.discriminant import Discriminant
from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.from_pairs import ClosedFormLearner
from nearwise._typing import Array
from nearwise._validation.arrays import warn
from nearwise._validation.parameters import check_flag


def fisher_axes(solution: Discriminant, n_components: int) -> tuple[Array, Array]:
    """Return the leading directions, and the correlation of similar rows along each."""
    correlations = np.zeros(n_components)
    found = 1 - solution.shares[:n_components]
    # Rounding must not turn an axis that says nothing into one that says a little.
    correlations[: len(found)] = np.where(abs(found) < 1e-12, 0, found.clip(-1 + 1e-12, 1 - 1e-15))
    if correlations[0] <= 0:
        warn("Similar rows are no more alike than any others, so the learned metric says nothing.")
    return solution.span.finish(solution.directions(n_components), n_components), correlations


def by_signal_to_noise(directions: Array, correlations: Array) -> Array:
    return np.asarray(directions * np.sqrt(correlations.clip(0) / (1 - correlations))[:, None])


class ConstraintFLD(ClosedFormLearner, MahalanobisLearner):
    """Fisher's linear discriminant from similar pairs (De Bie, Momma and Cristianini, 2003).

    Finds the axes along which the two rows of a pair are most correlated. Given pairs are used as
    they are. Given groups, every pair in a group counts, so weighted that each row counts once.

    Parameters
    ----------
    n_components : int, optional
        None keeps all features, or the data's span if there are fewer rows than features.
    weighted : bool, default=True
        Scale each axis by its ratio of signal to noise, √(ρ / (1 − ρ)), or by 0 where ρ < 0.
        Otherwise each has unit variance, which at full rank is mere whitening.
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
        Each axis's ρ, in descending order.
    shrinkage_ : float
        The shrinkage used.
    """

    _fitted: ClassVar[tuple[str, ...]] = (*ClosedFormLearner._fitted, "correlations_")

    def __init__(
        self,
        n_components: int | None = None,
        *,
        weighted: bool = True,
        shrinkage: float | str = "auto",
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        super().__init__(n_components, shrinkage=shrinkage, n_jobs=n_jobs, backend=backend)
        self.weighted = weighted

    def _adopt(self, solution: Discriminant, n_components: int) -> None:
        self.components_, self.correlations_ = fisher_axes(solution, n_components)
        if check_flag("weighted", self.weighted):
            self.components_ = by_signal_to_noise(self.components_, self.correlations_)
