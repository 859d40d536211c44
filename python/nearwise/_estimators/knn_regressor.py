"""Nearest-neighbour regression under a learned similarity."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import indexable

from nearwise._estimators.common import clone_for, is_frozen, silent_clone
from nearwise._estimators.explaining import Voters
from nearwise._estimators.lessons import Lessons
from nearwise._estimators.neighbor_vote import NeighborVote
from nearwise._estimators.vote_tuning import cross_fitted, left_out
from nearwise._learners.estimator import all_or_nothing
from nearwise._search.index import Index
from nearwise._search.metrics import final_learner, is_plain
from nearwise._search.pools import Pools, group_equal_rows
from nearwise._search.soft_vote import MAX_VOTERS, HeldOutVoters, Vote, best_mean
from nearwise._typing import Array, Table
from nearwise._validation.state import Field, saved
from nearwise._validation.targets import check_amounts, check_row_weights


@saved(
    "KNNRegressor",
    _pools=Field(Pools),
    _index=Field(Index, holds=lambda self: len(self._index) == len(self._pools)),
)
class KNNRegressor(RegressorMixin, NeighborVote):  # type: ignore[misc]
    """Learns a similarity, then predicts a weighted mean of the most similar rows' targets.

    Training rows that the metric puts at the same point count as one neighbour, and all of them
    vote. So a row of weight 2 and two copies of it give the same model.

    Parameters
    ----------
    learner : learner, Pipeline that ends in one, or "cosine", optional
        A copy of it is fitted. `MLKR` and `NonlinearNCA` learn from the targets themselves. One
        that needs classes is given up to eight, cut at the targets' quantiles. None is Euclidean
        distance. A `FrozenEstimator` is used as it is.
    n_neighbors : int or "auto", default="auto"
        "auto" chooses up to 50, by the squared error on rows that the learner did not see. For
        that, copies of the learner are fitted on up to five folds.
    weights : {"uniform", "softmax", "auto"}, default="auto"
        "softmax" weighs a neighbour by exp(similarity), as MLKR does. "auto" weighs it by
        exp(similarity / temperature), and chooses the temperature on those same rows.
    n_jobs : int, optional
        Threads for the search. None uses every core that the process may.

    Attributes
    ----------
    learner_ : the fitted copy of `learner`, or None or "cosine"
    n_neighbors_ : int or None
    temperature_ : float or None
        What "auto" chose. Each is None if its parameter was not "auto".
    feature_importances_ : ndarray of shape (n_features,)
        The learner's, by the columns of X.
    """

    _task = "regression"

    def __init__(
        self,
        learner: Any = None,
        *,
        n_neighbors: int | str = "auto",
        weights: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.learner = learner
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.n_jobs = n_jobs

    @property
    def _n_voters(self) -> int:
        return len(self._pools.rows)

    @all_or_nothing
    def fit(
        self, /, X: Table, y: Table, sample_weight: Table = None, **params: Any
    ) -> "KNNRegressor":
        """Fit the learner, which is given `params`, index the training rows, and tune the vote.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Amounts, also if they are whole numbers.
        sample_weight : array-like of shape (n_samples,), optional
            They multiply the votes, and go on to the learner if its fit takes them. A row of
            weight 0 is no neighbour, and the learner does not see it.
        """
        X = self._fit_plain(X, params) if is_plain(self.learner) else indexable(X)[0]
        targets = check_amounts(y, _count_rows(X))
        weights = check_row_weights(sample_weight, len(targets))
        params = params if is_plain(self.learner) else self._learner_params(params)
        kept = np.flatnonzero(weights)
        lessons = Lessons(X, targets, weights, params).subset(kept)
        if not is_plain(self.learner):
            final_learner(self.learner, "learner")
            self._keep_learner(self.learner, lessons.teach(clone_for(self._task, self.learner)))

        def one_of_each_pool(coordinates: Array) -> Array:
            order, sizes = group_equal_rows(coordinates, lessons.y)
            self._pools = Pools(kept[order], sizes, targets, weights)
            return np.asarray(order[self._pools.starts])

        self._index, _ = Index._of_chosen(lessons.X, one_of_each_pool, self.learner_, self.n_jobs)
        self._keep_vote(self._tune(lessons, kept) if None in self._check_vote() else None)
        return self

    def _tune(self, lessons: Lessons, kept: Array) -> Vote:
        if len(self._pools) == 1:
            return Vote(1, 1.0, 0)
        k, temperature = self._check_vote()
        voters = self._held_out(lessons, kept, min(k or MAX_VOTERS, len(self._pools) - 1))
        amounts = self._pools.held_out(voters, self._index._similarity.top, lessons.weights)
        return best_mean(amounts, k, temperature)

    def _held_out(self, lessons: Lessons, kept: Array, depth: int) -> HeldOutVoters:
        """The numbers of the pools stand for classes. `kept` are the rows that `lessons` holds."""
        numbers = np.arange(len(self._pools), dtype=np.int32)
        own = left_out(self._index, numbers, depth)
        if is_plain(self.learner) or is_frozen(self.learner):
            return own
        rows, pools = np.searchsorted(kept, self._pools.rows), np.empty(len(kept), np.int32)
        pools[rows] = numbers.repeat(self._pools.sizes)

        def refit(some: Array) -> Any:
            theirs = lessons.subset(np.flatnonzero(np.isin(pools, pools[some])))
            return theirs.teach(silent_clone(clone_for(self._task, self.learner)))

        firsts, strata = rows[self._pools.starts], np.zeros_like(numbers)
        found = cross_fitted(refit, lessons.X, pools, firsts, strata, own, self.n_jobs)
        return own if found is None else found

    def predict(self, X: Table) -> Array:
        """Return the weighted mean of each row's neighbours' targets."""
        _, found, shares = self._pools_vote(X)
        return np.asarray((shares * self._pools.means[found]).sum(axis=1))

    def _pools_vote(self, X: Table) -> tuple[Array, Array, Array]:
        distances, found, closeness = self._vote(X)
        shares = closeness * self._pools.totals[found]
        return distances, found, shares / shares.sum(axis=1, keepdims=True)

    def _voters(self, X: Table) -> Voters:
        return Voters(*self._pools.split(*self._pools_vote(X)))

    def _nearest(self, X: Table, k: int | None) -> tuple[Array, Array]:
        k = self._check_count(X, k)
        if X is None:
            return self._pools.nearest_others(*self._search(None, k + 1)[1:], k)
        return self._pools.nearest_rows(*self._search(self._queries(X), k)[1:], k)

    def _targets_of(self, rows: Array) -> Array:
        return np.asarray(self._pools.targets[rows])


def _count_rows(X: Table) -> int:
    """Of a table that only the learner can check."""
    if X is None or (n_rows := X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
        raise ValueError("X has 0 samples, but a fit needs at least 1.")
    return int(n_rows)
