"""Relevant component analysis."""

import numpy as np

from nearwise._base.state import saved
from nearwise._data.moments import SufficientStats
from nearwise._data.placeholders import Placeholders
from nearwise._data.rows import Rows
from nearwise._data.supervision import Similar, transitive_closure
from nearwise._learner import MahalanobisLearner
from nearwise._linear.discriminant import solve_discriminant
from nearwise._linear.from_pairs import ClosedFormLearner


@saved("RCA")
class RCA(ClosedFormLearner, MahalanobisLearner):
    """Relevant component analysis (Shental, Hertz, Weinshall and Pavel, 2002).

    Whitens the variation inside chunklets, the groups of rows known to be alike, so that it
    counts for little. `Constraints` are joined into chunklets by their transitive closure.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes: those where all the rows vary most, relative to the chunklets. None
        keeps all features, or the data's span if there are fewer rows than features. From mere
        pairs, shrinkage="auto" keeps all of up to 2,048 features, since new rows leave that span.
    shrinkage : float in [0, 1] or "auto", default="auto"
        How far the covariances are drawn towards a diagonal matrix. 0 is the paper's formula.
        With "auto", the fewer the pairs, the nearer the metric stays to Euclidean distance, and
        repeated rows and pairs count once.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        If square, the symmetric inverse root of the chunklets' covariance, so that the output's
        columns still stand for the input's. Otherwise, or by default with fewer rows than
        features, the strongest axis is first.
    shrinkage_ : float
        The shrinkage used.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    Constraints : Lists the pairs that are known to be alike.
    ConstraintFLD : Also weighs each axis by how well similar rows agree along it.

    References
    ----------
    Shental, Hertz, Weinshall and Pavel (2002). Adjustment learning and relevant component analysis.
    ECCV.

    Examples
    --------
    Sixty similar pairs are enough to make most of a row's ten nearest share its class.

    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> pairs = nw.Constraints.from_labels(y, 60, n_dissimilar=0)
    >>> rca = nw.RCA().fit(X, constraints=pairs)
    >>> before = nw.evaluation.neighbor_purity(X, y)[-1]
    >>> after = nw.evaluation.neighbor_purity(X, y, metric=rca)[-1]
    >>> print(before < 0.7, after > 0.85)
    True True
    """

    def _sum(
        self, rows: Rows, supervision: Similar, seen: SufficientStats | None
    ) -> tuple[SufficientStats, Placeholders | None]:
        return super()._sum(rows, transitive_closure(supervision), seen)

    def _solve(self, d: int | None, shrinkage: float | None) -> None:
        stats = self._stats
        total, within = stats.grouped + stats.ungrouped, stats.grouped.within
        solution = solve_discriminant(stats, total, within, d, shrinkage, whitens=True)
        basis, (axes, eigenvalues) = solution.basis, solution.axes()
        L = axes / np.sqrt(eigenvalues[:, None])
        if (d or basis.default_components(stats.n_rows)) < L.shape[1]:
            L = basis.fix_signs(L, solution.n_components)
        else:
            # The symmetric root. Rotating L keeps its metric even if the SVD loses small values.
            left, _, right = np.linalg.svd(L, full_matrices=False)
            L = (right * (basis.std > 0)).T @ (left.T @ L)
        self._keep_solution(L, stats.centre, solution)
