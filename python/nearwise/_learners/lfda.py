"""Local Fisher discriminant analysis."""

from nearwise._engine import running
from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.estimator import all_or_nothing
from nearwise._supervision.labels import Labels
from nearwise._training.lfda import fit_lfda
from nearwise._training.rows import LocalRows
from nearwise._typing import Table
from nearwise._validation.arrays import check_features
from nearwise._validation.parameters import (
    check_choice,
    check_integer,
    check_n_components,
    check_real_or_auto,
)
from nearwise._validation.state import NUMBER, Field, saved


@saved("LFDA", eigenvalues_=Field("f", "d"), shrinkage_=NUMBER)
class LFDA(MahalanobisLearner):
    """Local Fisher discriminant analysis (Sugiyama, 2007).

    Fisher's discriminant, where two rows of a class count by their affinity, which falls with their
    distance. A class with several modes is thus not forced into one. The time is quadratic in the
    size of a class, and the memory linear.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes. None is as in `RCA`.
    n_neighbors : int, default=7
        A row's distance to its nth nearest classmate is the scale of its affinities.
    scaling : {"weighted", "plain", "orthonormal"}, default="weighted"
        "plain" gives each axis a scatter of 1 within classes, and "weighted" multiplies the axis by
        the root of its eigenvalue. "orthonormal" orthonormalises the axes, in their order.
    shrinkage : float in [0, 1] or "auto", default="auto"
        How far both scatters are drawn towards a prior, under which the affinities are
        taken too. For "auto" that is `ITML`'s default prior, and for a number Euclidean distance.
        0 is the paper's formula. If that leaves the scatter singular, the fit warns and shrinks it.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    eigenvalues_ : ndarray of shape (n_components,)
        Each axis's ratio of scatter between classes to scatter within them, in descending order.
    shrinkage_ : float
        The shrinkage used.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 7,
        scaling: str = "weighted",
        shrinkage: float | str = "auto",
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.scaling = scaling
        self.shrinkage = shrinkage
        self.n_jobs = n_jobs
        self.backend = backend

    @all_or_nothing
    def fit(self, X: Table, y: Table) -> "LFDA":
        """Learn the metric.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        """
        X = check_features(self, X, reset=True, min_rows=2)
        labels, d = Labels.check(y, X.shape[0]), check_n_components(self.n_components, X.shape[1])
        k = check_integer("n_neighbors", self.n_neighbors, 1)
        scaling = check_choice("scaling", self.scaling, ("weighted", "plain", "orthonormal"))
        shrinkage = check_real_or_auto("shrinkage", self.shrinkage, 1)
        with running(self.backend, self.n_jobs) as engine:
            learned, self.eigenvalues_, self.shrinkage_ = fit_lfda(
                LocalRows(X, engine), labels, d, k, scaling, shrinkage
            )
        self._keep(learned)
        return self
