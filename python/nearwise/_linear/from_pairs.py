"""The ways of fitting that the learners from pairs and groups share."""

from dataclasses import KW_ONLY
from threading import RLock
from typing import Any, ClassVar, TypeVar
from weakref import WeakKeyDictionary

from nearwise._base.arrays import check_values
from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_n_components, check_real_or_auto
from nearwise._base.state import NUMBER, Field
from nearwise._data.constraints import Constraints
from nearwise._data.moments import SufficientStats
from nearwise._data.placeholders import Placeholders
from nearwise._data.rows import LocalRows, Rows
from nearwise._data.screening import screen_similar
from nearwise._data.statistics import screened_stats
from nearwise._data.supervision import Pairs, Similar, check_groups_or_constraints
from nearwise._engine import running
from nearwise._learner import LearnedMap, Learner, LinearLearner
from nearwise._linalg.points import in_one_precision
from nearwise._linear.discriminant import Discriminant
from nearwise._typing import Array, Table

_Self = TypeVar("_Self", bound="PairLearner")
#: Kept outside the learners, since a lock can be neither pickled nor copied.
_LOCKS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
CORRELATIONS = Field("f", "d", holds=lambda self: (abs(self.correlations_) < 1).all())


class PairLearner(LinearLearner):
    @property
    def _is_exact(self) -> bool:
        """Whether the parameters ask for the paper's problem, on the rows as they are."""
        raise NotImplementedError

    def _screen_and_fit(self, rows: Rows, supervision: Similar) -> None:
        check_values(rows.take(slice(None)))
        rows, supervision, self._placeholders = screen_similar(rows, supervision, self._is_exact)
        self._fit(rows, supervision)

    def fit(
        self: _Self, X: Table, y: Table = None, *, constraints: Constraints | None = None
    ) -> _Self:
        """Learn from groups of similar rows, or from pairs of rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            A C-ordered float32 or float64 array, memory-mapped or not, is read in place.
        y : array-like of shape (n_samples,), optional
            Each row's class or chunklet. −1, None and NaN mean that it is in none. But −1 is a
            class where the only other label is 1, or where −2 is a label too.
        constraints : Constraints, optional
            In place of y. Only `ITML`, `MMC` and `SDML` use its dissimilar pairs.
        """
        X = self._check_features(X, reset=True, scan=False, min_rows=2)
        with running(self.backend, self.n_jobs) as engine:
            supervision = check_groups_or_constraints(y, constraints, X.shape[0])
            self._screen_and_fit(LocalRows(X, engine), supervision)
        return self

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
            How many times each pair counts. Settings of "auto" heed only their ratios.

        Examples
        --------
        >>> import numpy as np
        >>> import nearwise as nw
        >>> random = np.random.default_rng(0)
        >>> things = random.normal(size=(300, 3))
        >>> A, B = things + random.normal(size=(2, 300, 3)) * [0.1, 0.1, 3]  # two readings of each
        >>> rca = nw.RCA().fit_pairs(A, B)
        >>> print(rca.feature_importances_.argmin())  # the noisy feature counts least
        2
        """
        A, B = in_one_precision(self._check_tables({"A": A, "B": B}))
        with running(self.backend, self.n_jobs) as engine:
            self._screen_and_fit(LocalRows(A, engine), Pairs.check(B, y, sample_weight))
        return self


class ShrinkageLearner(PairLearner):
    """One whose covariances are drawn towards a diagonal matrix."""

    _state: ClassVar[dict[str, Field]] = LinearLearner._state | {"shrinkage_": NUMBER}

    @property
    def _is_exact(self) -> bool:
        return self._check_parameters()[1] == 0

    def _check_parameters(self) -> tuple[int | None, float | None]:
        """Return the number of components and the shrinkage, each None if left to the data."""
        shrinkage = check_real_or_auto("shrinkage", self.shrinkage, 1)
        return check_n_components(self.n_components, self.n_features_in_), shrinkage


@with_parameters
class ClosedFormLearner(ShrinkageLearner):
    """One that needs only sufficient statistics, from which its `_solve` sets the rest.

    After `partial_fit` the rest is missing until it is first read. `_unsolved` then holds the
    arguments for `_solve`, as they were when the batch came.
    """

    _state = ShrinkageLearner._state | {
        "_stats": Field(SufficientStats, saved_as="_evidence"),
        # Of the labels so far, so that −1 means the same in every batch.
        "_outline": Field(
            list, required=False, holds=lambda self: set(self._outline) <= set(range(-3, 3))
        ),
    }
    _runs_on_dask = True

    n_components: int | None = None
    _: KW_ONLY
    shrinkage: float | str = "auto"
    n_jobs: int | None = None
    backend: str = "native"

    def _settings(self) -> tuple[Any, ...]:
        """The checked parameters that `_solve` takes."""
        return self._check_parameters()

    def _sum(
        self, rows: Rows, supervision: Similar, seen: SufficientStats | None
    ) -> tuple[SufficientStats, Placeholders | None]:
        count_once = self._check_parameters()[1] is None
        return screened_stats(rows, supervision, seen, count_once, self._is_exact)

    def _screen_and_fit(self, rows: Rows, supervision: Similar) -> None:
        settings = self._settings()
        self._stats, self._placeholders = self._sum(rows, supervision, None)
        self._outline = sorted(getattr(supervision, "outline", ()))
        self._solve(*settings)
        self.__dict__.pop("_unsolved", None)

    def _keep_solution(self, L: Array, centre: Array, solution: Discriminant) -> None:
        self._keep(LearnedMap(L, centre, solution.basis.std))
        self.shrinkage_ = solution.shrinkage.within

    def __getattr__(self, name: str) -> Any:
        if self._is_solved_for(name):
            with _LOCKS.setdefault(self, RLock()):
                if "_unsolved" in vars(self):
                    with running(self.backend, self.n_jobs):
                        self._solve(*self._unsolved)
                    del self._unsolved
                return super().__getattribute__(name)
        return super().__getattribute__(name)

    @classmethod
    def _is_solved_for(cls, name: str) -> bool:
        return name in cls._state and name not in ("_stats", "_outline", *Learner._state)

    def partial_fit(
        self: _Self, X: Table, y: Table = None, *, constraints: Constraints | None = None
    ) -> _Self:
        """Add a batch to what has been learned.

        Ids and row numbers belong to this batch alone. If no group is split between batches, the
        result is that of one `fit` on them all. The first batch must be enough to fit by itself.
        Later ones are only summed, and the map is solved for when it is next used. Several
        threads may add batches at once.

        Parameters
        ----------
        X, y, constraints
            As in `fit`.

        Examples
        --------
        >>> import numpy as np
        >>> import nearwise as nw
        >>> X, y = nw.datasets.make_gaussian_classes(n_classes=40)  # in the order of the classes
        >>> batched = nw.RCA(shrinkage=0).partial_fit(X[:200], y[:200])
        >>> batched = batched.partial_fit(X[200:], y[200:])
        >>> np.allclose(batched.components_, nw.RCA(shrinkage=0).fit(X, y).components_)
        True
        """
        with _LOCKS.setdefault(self, RLock()):
            if "_stats" not in vars(self):
                # Not self.fit, which a subclass may have built on this method.
                return PairLearner.fit(self, X, y, constraints=constraints)
            X = self._check_features(X, reset=False, scan=False)
            earlier = getattr(self, "_outline", ())
            supervision = check_groups_or_constraints(y, constraints, X.shape[0], earlier)
            settings = self._settings()
            with running(self.backend, self.n_jobs) as engine:
                stats, found = self._sum(
                    LocalRows(self._filled(X), engine), supervision, self._stats
                )
            if found is not None:
                self._placeholders = self._placeholders + found if self._placeholders else found
            self._stats, self._unsolved = stats, settings
            self._outline = sorted(getattr(supervision, "outline", earlier))
            for name in filter(self._is_solved_for, list(vars(self))):
                delattr(self, name)
        return self
