"""Gaussian coding similarity."""

from typing import ClassVar

import numpy as np

from nearwise._fitting.discriminant import Discriminant
from nearwise._fitting.points import apply_map
from nearwise._learners.fld import by_signal_to_noise, fisher_axes
from nearwise._learners.from_pairs import ClosedFormLearner
from nearwise._typing import Array, Points, Table


class CodingSimilarity(ClosedFormLearner):
    """Gaussian coding similarity (Bar-Hillel and Weinshall, 2007).

    The similarity of two rows is the log-likelihood ratio, in nats, of their coming from one
    source against their being independent. It is symmetric but is not a distance: two rows that
    agree on something rare are more similar than two that agree on something common. If a share
    `a` of pairs match, the best test accepts those above log((1 − a) / a).

    Given pairs are used as they are. Given groups, every pair in a group counts, so weighted that
    each row counts once.

    Parameters
    ----------
    n_components : int, optional
        Keep this many of Fisher's axes. None keeps all features, or the data's span if there are
        fewer rows than features.
    shrinkage : float in [0, 1] or "auto", default="auto"
        As in `RCA`. 0 is the paper's formula. Any other value also sets negative correlations to
        0, since they are sampling noise that would reward opposite rows.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Fisher's axes, weighted as in `ConstraintFLD`.
    correlations_ : ndarray of shape (n_components,)
        The correlation ρ of similar rows along each axis, in descending order.
    mean_ : ndarray of shape (n_features,)
    shrinkage_ : float
        The shrinkage used.
    """

    _fitted: ClassVar[tuple[str, ...]] = (
        *ClosedFormLearner._fitted,
        "correlations_",
        "mean_",
        "_directions",
    )
    _is_symmetric: ClassVar[bool] = False

    def _adopt(self, solution: Discriminant, n_components: int) -> None:
        directions, rho = fisher_axes(solution, n_components)
        self.correlations_ = rho if self.shrinkage == 0 else rho.clip(0)
        self.components_ = by_signal_to_noise(directions, rho)
        # An axis with ρ = 0 adds two terms that cancel, and only their rounding would remain.
        self._directions = directions * (self.correlations_ != 0)[:, None]
        self.mean_ = self._centre = solution.span.mean

    def transform(self, X: Table) -> Array:
        """Return `(X - mean_) @ components_.T`, for steps that can only use Euclidean distance.

        Those distances are weighted FLD's. To rank by coding similarity itself, use `embed`.
        """
        X = self._check_input(X)
        return apply_map(X, self.mean_, self.components_, X.dtype)

    # With u and w two rows' coordinates on an axis, the axis adds
    # −log(1 − ρ²)/2 + u²/2 − (u − ρw)² / (2(1 − ρ²)).

    @property
    def _unexplained(self) -> Array:
        return np.asarray((1 - self.correlations_) * (1 + self.correlations_))

    def _side_map(self, side: str) -> Array:
        factors = (1 if side == "query" else self.correlations_) / np.sqrt(2 * self._unexplained)
        return np.asarray(self._directions * factors[:, None])

    def _offsets(self, queries: Array) -> Array:
        squares = np.square(queries, dtype=np.float64)
        return np.asarray(squares @ self._unexplained - np.log(self._unexplained).sum() / 2)

    def _symmetric_form(self, X: Points) -> tuple[Array, Array, Array]:
        # With q and r both rows' query coordinates, ‖q − ρr‖² = ρ(q − r)² + (1 − ρ)(q² − ρr²).
        rho, q = self.correlations_, self._coordinates(X, "query")
        own = (q**2 @ (1 - rho) ** 2 - self._offsets(q)) / 2
        return q * np.sqrt(abs(rho)), np.sign(rho), own
