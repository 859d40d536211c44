"""What the learners from pairs and groups share."""

from typing import ClassVar, TypeVar

from nearwise._constraints import Constraints
from nearwise._engine import Engine, running
from nearwise._fitting.discriminant import Discriminant, solve_discriminant
from nearwise._fitting.evidence import Evidence, from_groups, from_listed_pairs, from_pairs
from nearwise._learners.base import Learner, all_or_nothing
from nearwise._typing import Array, Points, Rows, Table
from nearwise._validation.arrays import check_features, check_same_length
from nearwise._validation.parameters import check_n_components, check_real_or_auto
from nearwise._validation.supervision import (
    NO_SIMILAR_PAIRS,
    check_pair_labels,
    check_supervision,
    check_weights,
)

_Self = TypeVar("_Self", bound="ClosedFormLearner")


class PairLearner(Learner):
    _fitted: ClassVar[tuple[str, ...]] = (*Learner._fitted, "shrinkage_")
    n_components: int | None
    shrinkage: float | str

    def _check_pairs(
        self, A: Table, B: Table, y: Table, sample_weight: Table
    ) -> tuple[Points, Points, Array, Array]:
        """Return both sides in one precision, whether each pair is similar, and its weight."""
        A = check_features(self, A, "A", reset=True)
        B = check_features(self, B, "B", reset=False)
        check_same_length("A", A.shape[0], "B", B.shape[0])
        if A.dtype != B.dtype:
            A, B = A.astype(float, copy=False), B.astype(float, copy=False)
        return A, B, check_pair_labels(y, A.shape[0]), check_weights(sample_weight, A.shape[0])

    def _gather(self, X: Points, supervision: Rows | Constraints, engine: Engine) -> Evidence:
        if isinstance(supervision, Constraints):
            n_chunklets = int(supervision.chunklets().max()) + 1
            return from_listed_pairs(X, supervision.similar, n_chunklets, engine)
        return from_groups(X, supervision, engine)

    def _discriminant(self, evidence: Evidence, shrinkage: float | None) -> Discriminant:
        pairs = evidence.grouped
        return solve_discriminant(pairs, pairs, pairs.half_differences, evidence.freedom, shrinkage)

    def _check_request(self, evidence: Evidence) -> tuple[float | None, int | None]:
        """Return the shrinkage and the number of components, each None if left to the data."""
        shrinkage = check_real_or_auto("shrinkage", self.shrinkage, 1)
        n_components = check_n_components(self.n_components, self.n_features_in_)
        if evidence.grouped.count == 0:
            raise ValueError(NO_SIMILAR_PAIRS)
        self._centre = evidence.centre
        return shrinkage, n_components

    def _solve(self, evidence: Evidence) -> tuple[Discriminant, int]:
        """Return the eigenproblem's solution, and the number of components wanted."""
        shrinkage, n_components = self._check_request(evidence)
        solution = self._discriminant(evidence, shrinkage)
        self.shrinkage_, self._spread = solution.shrinkage, solution.span.spread
        return solution, n_components or solution.span.default_components(evidence.n_rows)


class ClosedFormLearner(PairLearner):
    _fitted: ClassVar[tuple[str, ...]] = (*PairLearner._fitted, "_evidence")
    _evidence: Evidence

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: float | str = "auto",
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.n_jobs = n_jobs
        self.backend = backend

    def _adopt(self, solution: Discriminant, n_components: int) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _learn(self, evidence: Evidence) -> None:
        self._adopt(*self._solve(evidence))
        self._evidence = evidence

    def _read(
        self, X: Table, y: Table, constraints: object, engine: Engine, *, reset: bool
    ) -> Evidence:
        X = check_features(self, X, reset=reset, scan=False, min_rows=2 if reset else 1)
        return self._gather(X, check_supervision(y, constraints, X.shape[0]), engine)

    @all_or_nothing
    def fit(
        self: _Self, X: Table, y: Table = None, *, constraints: Constraints | None = None
    ) -> _Self:
        """Learn from groups of similar rows, or from pairs of rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            A C-ordered float32 or float64 array, memory-mapped or not, is read in place.
        y : array-like of shape (n_samples,), optional
            Each row's class or chunklet. −1, None and NaN mean that it is in none.
        constraints : Constraints, optional
            In place of y. Only its similar pairs are used.
        """
        with running(self.backend, self.n_jobs) as engine:
            self._learn(self._read(X, y, constraints, engine, reset=True))
        return self

    @all_or_nothing
    def partial_fit(
        self: _Self, X: Table, y: Table = None, *, constraints: Constraints | None = None
    ) -> _Self:
        """Add a batch to what has been learned. The arguments are as in `fit`.

        Ids and row numbers belong to this batch alone. If no group is split between batches, the
        result is that of one `fit` on them all. The first batch must be enough to fit by itself.
        """
        is_first = not self.__sklearn_is_fitted__()
        with running(self.backend, self.n_jobs) as engine:
            evidence = self._read(X, y, constraints, engine, reset=is_first)
            self._learn(evidence if is_first else self._evidence.merged(evidence))
        return self

    @all_or_nothing
    def fit_pairs(
        self: _Self, A: Table, B: Table, y: Table = None, *, sample_weight: Table = None
    ) -> _Self:
        """Learn from matching rows: A[i] and B[i] are a pair. No closure is taken.

        Parameters
        ----------
        A, B : array-like of shape (n_pairs, n_features)
        y : array-like of shape (n_pairs,), optional
            −1, 0 or False marks a dissimilar pair. By default all are similar.
        sample_weight : array-like of shape (n_pairs,), optional
            How many times each pair counts.
        """
        with running(self.backend, self.n_jobs) as engine:
            self._learn(from_pairs(*self._check_pairs(A, B, y, sample_weight), engine))
        return self
