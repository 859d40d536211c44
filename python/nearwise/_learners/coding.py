"""Gaussian coding similarity."""

from dataclasses import replace

from nearwise._learners.from_pairs import CORRELATIONS, ClosedFormLearner
from nearwise._search.similarity import Similarity, SymmetricForm, coding_similarity
from nearwise._training.coding import fit_coding
from nearwise._typing import Array, Table
from nearwise._validation.state import Field, saved


def _shifted(similarity: Similarity, bias: float) -> Similarity:
    def to_symmetric(queries: Array) -> SymmetricForm:
        assert similarity.to_symmetric is not None
        points, signs, offsets = similarity.to_symmetric(queries)
        return points, signs, offsets - bias / 2

    return replace(
        similarity, offset=lambda q: similarity.offset(q) + bias, to_symmetric=to_symmetric
    )


@saved(
    "CodingSimilarity",
    correlations_=CORRELATIONS,
    mean_=Field("f", "D"),
    _directions=Field("f", "dD"),
    _odds_correlations=Field("f", "d", holds=lambda self: (abs(self._odds_correlations) < 1).all()),
    _bias=Field(float),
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
        Keep this many of Fisher's axes. None is as in `RCA`.
    shrinkage : float in [0, 1] or "auto", default="auto"
        As in `RCA`. 0 is the paper's formula. Any other value also sets negative correlations to
        0, since they are sampling noise that would reward opposite rows. "auto" also brings the
        similarity nearer to FLD's distance the fewer the pairs, and shifts it so that 0 is about
        even odds on pairs that it has not seen.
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

    def _solve(self, d: int | None, shrinkage: float | None) -> None:
        fit, self.correlations_, odds = fit_coding(self._stats, d, shrinkage)
        self._directions, self._odds_correlations, self._bias = odds
        self._keep_fit(fit)
        self.mean_ = self._centre

    def __nearwise_similarity__(self) -> Similarity:
        self._require_fitted()
        rho = self._odds_correlations
        similarity = coding_similarity(self._centre, self._directions, rho, self._check_input)
        return _shifted(similarity, self._bias)

    def transform(self, X: Table) -> Array:
        """Return `(X - mean_) @ components_.T`, for steps that can only use Euclidean distance.

        Those distances are weighted FLD's. To rank by coding similarity itself, use `embed`.
        """
        # An outlier can move the mean far from every other row, but not the median.
        return self._mapped(self._check_input(X), self.mean_, self._stats.centre)
