"""Gaussian coding similarity."""

from nearwise._learners.from_pairs import CORRELATIONS, ClosedFormLearner
from nearwise._linalg.coordinates import apply_map
from nearwise._search.similarity import Similarity, coding_similarity
from nearwise._stats.moments import SufficientStats
from nearwise._supervision.pairs import Similar
from nearwise._training.coding import fit_coding
from nearwise._training.rows import Rows
from nearwise._typing import Array, Table
from nearwise._validation.state import Field, saved


@saved(
    "CodingSimilarity",
    correlations_=CORRELATIONS,
    mean_=Field("f", "D"),
    _directions=Field("f", "dD"),
)
class CodingSimilarity(ClosedFormLearner):
    """Gaussian coding similarity (Bar-Hillel and Weinshall, 2007).

    The similarity of two rows is the log-likelihood ratio, in nats, of their coming from one
    source against their being independent. It is symmetric but is not a distance: two rows that
    agree on something rare are more similar than two that agree on something common. If a
    fraction `a` of pairs match, the best test accepts those above log((1 − a) / a).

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

    def _fit(self, rows: Rows, known: Similar, seen: SufficientStats | None = None) -> None:
        d, shrinkage = self._check_parameters()
        fit, self._directions, self.correlations_ = fit_coding(rows, known, seen, d, shrinkage)
        self._keep_fit(fit)
        self.mean_ = self._centre

    def __nearwise_similarity__(self) -> Similarity:
        self._require_fitted()
        return coding_similarity(
            self._centre, self._directions, self.correlations_, self._check_input
        )

    def transform(self, X: Table) -> Array:
        """Return `(X - mean_) @ components_.T`, for steps that can only use Euclidean distance.

        Those distances are weighted FLD's. To rank by coding similarity itself, use `embed`.
        """
        X = self._check_input(X)
        return apply_map(X, self.mean_, self.components_, X.dtype)
