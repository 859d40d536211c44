"""Relevant component analysis."""

import numpy as np

from nearwise._constraints import Constraints
from nearwise._engine import Engine
from nearwise._fitting.discriminant import Discriminant, solve_discriminant
from nearwise._fitting.evidence import Evidence, from_groups
from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.from_pairs import ClosedFormLearner
from nearwise._typing import Points, Rows


class RCA(ClosedFormLearner, MahalanobisLearner):
    """Relevant component analysis (Shental, Hertz, Weinshall and Pavel, 2002).

    Whitens the variation inside chunklets, the groups of rows known to be alike, so that it
    counts for little. `Constraints` are joined into chunklets by their transitive closure.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes: those where all the rows vary most, relative to the chunklets. None
        keeps all features, or the data's span if there are fewer rows than features.
    shrinkage : float in [0, 1] or "auto", default="auto"
        How far the covariances are drawn towards a diagonal matrix. 0 is the paper's formula, and
        "auto" shrinks more the fewer pairs there are for the features.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        If square, the symmetric inverse root of the chunklets' covariance, so that the output's
        columns still stand for the input's. Otherwise the strongest axis is first.
    shrinkage_ : float
        The shrinkage used.
    """

    def _gather(self, X: Points, supervision: Rows | Constraints, engine: Engine) -> Evidence:
        if isinstance(supervision, Constraints):
            supervision = supervision.chunklets().astype(np.int32)
        return from_groups(X, supervision, engine)

    def _discriminant(self, evidence: Evidence, shrinkage: float | None) -> Discriminant:
        chunklets = evidence.grouped
        everything = chunklets.merged(evidence.loose)
        return solve_discriminant(
            everything, chunklets, chunklets.within, evidence.freedom, shrinkage
        )

    def _adopt(self, solution: Discriminant, n_components: int) -> None:
        L = solution.directions(n_components) / np.sqrt(solution.shares[:n_components, None])
        if n_components < L.shape[1]:
            self.components_ = solution.span.finish(L, n_components)
        else:
            # Rotating L itself keeps its metric, even where the SVD has lost the smallest values.
            left, _, right = np.linalg.svd(L, full_matrices=False)
            self.components_ = (right * (solution.span.spread > 0)).T @ (left.T @ L)
