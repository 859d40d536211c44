"""Nearest-neighbour classification and regression under a learned similarity."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import OneToOneFeatureMixin, clone
from sklearn.utils import indexable

from nearwise._adapter.adapter import EmbeddingAdapter, fit_and_hold_out
from nearwise._base.estimator import with_parameters
from nearwise._base.frames import as_frame
from nearwise._base.labels import (
    as_counts,
    check_groups,
    check_numeric_targets,
    check_row_weights,
    encode_labels,
    with_class_weights,
)
from nearwise._base.parameters import check_choice, check_integer
from nearwise._base.state import Field, saved
from nearwise._data.class_means import ClassMeans
from nearwise._data.pools import counted_classes
from nearwise._index.index import Index, item_coordinates, query_coordinates
from nearwise._index.metrics import final_learner, is_plain, steps_of, widest_row
from nearwise._neighbors.held_out import held_out_neighbors
from nearwise._neighbors.novelty import usual_remoteness
from nearwise._neighbors.vote import Vote
from nearwise._neighbors.voting_estimator import (
    CALIBRATION,
    VotingClassifier,
    VotingEstimator,
    VotingRegressor,
)
from nearwise._neighbors.wrapper import (
    CLASSES,
    LEARNER,
    POOLED_CLASSES,
    POOLED_NUMBERS,
    LearnerWrapper,
    TrainingRows,
)
from nearwise._selection.calibration import Intervals, balancing_tilt, tilted
from nearwise._selection.votes import MAX_VOTERS, Loss, VoteRule, soft_error, squared_error
from nearwise._typing import Array, Table

#: The rule for each value of `weights`. A temperature of None is to be tuned.
_RULES = {
    "uniform": VoteRule(temperature=np.inf),
    "softmax": VoteRule(temperature=1.0),
    "auto": VoteRule(temperature=None),
    "distance": VoteRule(temperature=np.inf, kernel="inverse"),
}


class _KNN(VotingEstimator, LearnerWrapper):
    """Fits a learner, indexes the training rows under it, and tunes their vote."""

    _state: ClassVar[dict[str, Field]] = (
        LearnerWrapper._state
        | CALIBRATION
        | {
            "learner_": replace(LEARNER, may_be_none=True),
            "_index": Field(Index, holds=lambda self: len(self._index) == len(self._pools)),
            "_tuned_k": Field(
                int | None, saved_as="n_neighbors_", holds=lambda it: it._tuned_k > 0
            ),
            "temperature_": Field(float | None, holds=lambda self: self.temperature_ > 0),
        }
    )

    _class_means: ClassMeans | None = None

    @property
    def n_neighbors_(self) -> Any:
        """The number of neighbours that vote."""
        self._require_fitted()
        return self._tuned_k if isinstance(self.n_neighbors, str) else self.n_neighbors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse &= not isinstance(self.learner, str | None)
        return tags

    @property
    def feature_importances_(self) -> Array:
        """The learner's, for each column of X. An encoded column has the sum of its outputs'."""
        self._require_fitted()
        lacks = f"This {type(self).__name__} has no feature_importances_"
        if is_plain(self.learner_):
            raise AttributeError(
                f"{lacks}: they are a learner's, and learner is {self.learner_!r}."
            )
        *steps, last = steps_of(self.learner_)
        shares = last.feature_importances_
        for step in reversed(steps):
            if hasattr(step, "output_columns_"):
                shares = np.bincount(step.output_columns_, shares, step.n_features_in_)
            elif not isinstance(step, OneToOneFeatureMixin):
                raise AttributeError(
                    f"{lacks}: {type(step).__name__} does not say which column each of its "
                    "outputs came from. The last step of learner_ has those of its own inputs."
                )
        return np.asarray(shares)

    def _rule(self, n_rows: int) -> VoteRule:
        """As the parameters give it, with None for "auto"."""
        rule = _RULES[check_choice("weights", self.weights, _RULES)]
        if isinstance(self.n_neighbors, str):
            check_choice("n_neighbors", self.n_neighbors, ("auto",), ", or an integer")
            return rule
        k = check_integer("n_neighbors", self.n_neighbors, 1, n_rows, f"n_samples={n_rows}")
        return replace(rule, n_neighbors=k)

    def _check_rows(self, X: Table, params: dict[str, Any]) -> tuple[Table, int]:
        """Return X and its length. A learner gets it unchecked: a pipeline may take any table."""
        if is_plain(self.learner):
            if params:
                raise TypeError(f"fit got {', '.join(params)}, but has no learner to pass that to.")
            X = self._check_features(X, reset=True, sparse=False)
        as_frame(X := indexable(X)[0])  # refuses a lazy frame, which has no length
        if X is None or (n_rows := X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
            raise ValueError("X has 0 samples, but a fit needs at least 1.")
        return X, int(n_rows)

    def _fit(
        self,
        X: Table,
        y: Array,
        weights: Array,
        given: Array,
        groups: Table,
        params: dict[str, Any],
        loss: Loss,
    ) -> None:
        """`weights` are the `given` sample weights, times any weights of the classes."""
        params = params if is_plain(self.learner) else self._learner_params(params)
        classes, kept = getattr(self, "classes_", None), np.flatnonzero(weights)
        training = TrainingRows(X, y, weights, params, classes).subset(kept)
        training = replace(training, groups=check_groups(groups, len(y), kept))
        rule, held_out = self._rule(len(training.y)), None
        if rule.temperature is None and classes is not None:
            rule = replace(rule, shrinkage=None)
        if is_plain(self.learner):
            self.learner_ = self.learner
        elif (
            type(self.learner) is EmbeddingAdapter
            and loss is soft_error
            and not params
            and groups is None
        ):
            # Its own validation has held-out neighbours, which spare more fits.
            held_out = fit_and_hold_out(adapter := clone(self.learner), training.X, training.y)
            self._keep_learner(self.learner, adapter)
        else:
            final_learner(self.learner, "learner")
            self._keep_learner(self.learner, training.fit_weighted(clone(self.learner)))

        vote = Vote.of(training.X, y, weights, rule, self.learner_, n_jobs=self.n_jobs)
        frequencies, optimism = None, 1.0
        if np.ptp(weights) > 0 or (rule.n_neighbors or 0) > MAX_VOTERS:
            held_out = None
        # A regressor needs held-out rows for its intervals, also where it has nothing to tune.
        if held_out is None and not (rule.is_complete and vote.pools.are_classes):
            held_out, optimism = held_out_neighbors(vote, training, self.learner)
            frequencies = as_counts(given) if groups is None else None
        if held_out and not rule.is_complete:
            vote = vote.tune(held_out, loss, frequencies)
        for name in CALIBRATION:
            self.__dict__.pop(name, None)
        if groups is not None or optimism != 1:
            usual = usual_remoteness(vote.index, vote.pools, training.groups)
            self._remoteness = optimism * usual[:, None]
        if held_out and held_out.found.size > 0 and not vote.pools.are_classes:
            if rule.temperature is None:
                tilt = balancing_tilt(held_out, vote.rule, frequencies)
                held_out = held_out._replace(pools=tilted(held_out.pools, tilt))
                vote = replace(vote, pools=tilted(vote.pools, tilt))
            self._intervals = Intervals.fit(held_out, vote.rule, vote.rule, frequencies)
        self._index, self._pools = vote.index, vote.pools
        self._tuned_k = None if rule.n_neighbors else vote.rule.n_neighbors
        self.temperature_ = None if rule.temperature else vote.rule.temperature
        if classes is not None:
            self.shrinkage_, self._class_means = vote.rule.shrinkage, vote.means

    def _vote(self) -> Vote:
        rule = self._rule(len(self._pools.rows))
        k, temperature = rule.n_neighbors or self._tuned_k, rule.temperature or self.temperature_
        if temperature is None or k is None:
            raise ValueError("'auto' is worked out by fit, and was set after it. Fit again.")
        self._index.n_jobs = self.n_jobs
        means = None if rule.temperature else self._class_means
        shrinkage = 0.0 if means is None else self.shrinkage_
        rule = replace(rule, n_neighbors=k, temperature=temperature, shrinkage=shrinkage)
        return Vote(self._index, self._pools, rule, means=means)

    def _row_width(self, X: Table) -> int:
        return widest_row(self.learner_, X)

    def _queries(self, X: Table) -> Array:
        return query_coordinates(
            self._index, self._check_input(X) if is_plain(self.learner_) else X
        )


@saved(
    "KNNClassifier",
    classes_=CLASSES,
    _pools=POOLED_CLASSES,
    _has_row_numbers=Field(bool),
    # Format 4 has neither.
    shrinkage_=Field(float, holds=lambda self: 0 <= self.shrinkage_ <= 1, required=False),
    _class_means=Field(
        ClassMeans,
        holds=lambda self: (
            self.shrinkage_ > 0
            and self._class_means.means.shape
            == (len(self.classes_), item_coordinates(self._index).shape[1])
        ),
        required=False,
        may_be_none=True,
    ),
)
@with_parameters
class KNNClassifier(VotingClassifier, _KNN):
    """Learns a similarity, then lets the most similar training rows vote.

    A tied vote is taken again without the farthest neighbour, until one class leads. Where more
    rows are equally near than can vote, equal rows are chosen with their classes in proportion, and
    others at random. With "auto" for `n_neighbors` or `weights`, training rows that the metric puts
    at one point count as one neighbour, and all of them vote. Otherwise each row is a neighbour.

    Parameters
    ----------
    learner : learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        A copy of it is fitted, with the classes numbered from 0. None is Euclidean distance.
        A `FrozenEstimator` is used as it is.
    n_neighbors : int or "auto", default=3
        "auto" chooses up to 50 distinct rows, by how the vote fares on rows that the learner did
        not see. For that, copies of the learner are fitted on up to five folds.
    weights : {"uniform", "distance", "softmax", "auto"}, default="uniform"
        "distance" weighs a neighbour by 1 / its distance, as scikit-learn does, and "softmax" by
        exp(similarity), as NCA does. "auto" weighs it by exp(similarity / temperature), and chooses
        the temperature on those same rows. It also blends in the similarity to the mean of the
        neighbour's class, by as much as they gain from, which is most where the rows are few.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives the classes equal totals.
    n_jobs : int, optional
        Threads for the search. None uses every core that the process may.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Without those that only rows of weight 0 have, unless `class_weight` names them.
    learner_ : the fitted copy of `learner`, or None or the metric's name
    n_neighbors_ : int
        The number of neighbours that vote.
    temperature_ : float or None
        What weights="auto" chose, or else None.
    shrinkage_ : float
        The class mean's share in a neighbour's similarity. It is 0 unless weights="auto".
    feature_importances_ : ndarray of shape (n_features,)
        The learner's, traced back to the columns of X through a `TableEncoder` or a scaler.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    TableClassifier : For a table of mixed columns.
    KNNRegressor : For a numeric target.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> plain = cross_val_score(nw.KNNClassifier(), X, y, cv=3).mean()
    >>> learned = cross_val_score(nw.KNNClassifier(nw.NCA()), X, y, cv=3).mean()
    >>> print(plain < 0.8, learned > 0.9)
    True True
    """

    learner: Any = None
    _: KW_ONLY
    n_neighbors: int | str = 3
    weights: str = "uniform"
    class_weight: Mapping[Any, float] | str | None = None
    n_jobs: int | None = None

    def fit(
        self,
        /,
        X: Table,
        y: Table,
        sample_weight: Table = None,
        groups: Table = None,
        **params: Any,
    ) -> "KNNClassifier":
        """Fit the learner, index the training rows, and tune the vote.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), optional
            They multiply the votes, and go on to the learner if its fit takes them, unless it
            declines them by metadata routing. A row of weight 0 is no neighbour, and the learner
            does not see it.
        groups : array-like of shape (n_samples,), optional
            Rows with one label, such as a customer's, are held out together, and "auto" then takes
            up to 256 neighbours. They go on to the learner if its fit takes them.
        **params
            Passed on to the `fit` of the learner, or of its Pipeline.
        """
        X, n_rows = self._check_rows(X, params)
        classes, labels = encode_labels(y, n_rows)
        given = check_row_weights(sample_weight, n_rows)
        weights = with_class_weights(given, self.class_weight, classes, labels)
        self.classes_, labels = counted_classes(classes, labels, weights, self.class_weight)
        self._fit(X, labels, weights, given, groups, params, soft_error)
        self._has_row_numbers = True
        return self

    def _check_row_numbers(self) -> None:
        self._require_fitted()
        if not self._has_row_numbers:
            raise ValueError(
                "This KNNClassifier came from a file that does not hold its training rows' "
                "numbers, which kneighbors and explain give. Fit it again. It can still predict."
            )


@saved("KNNRegressor", _pools=POOLED_NUMBERS)
@with_parameters
class KNNRegressor(VotingRegressor, _KNN):
    """Learns a similarity, then predicts a weighted mean of the most similar rows' targets.

    With "auto" for `n_neighbors` or `weights`, training rows that the metric puts at one point
    count as one neighbour, and all of them vote. A row of weight 2 and two copies of it then give
    the same model. Otherwise each row is a neighbour, as in scikit-learn.

    Parameters
    ----------
    learner : learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        A copy of it is fitted. `MLKR` and `NonlinearNCA` learn from the targets themselves. One
        that needs classes is given up to eight, cut at the targets' quantiles. None is Euclidean
        distance. A `FrozenEstimator` is used as it is.
    n_neighbors : int or "auto", default="auto"
        "auto" chooses up to 50, by the squared error on rows that the learner did not see. For
        that, copies of the learner are fitted on up to five folds.
    weights : {"uniform", "distance", "softmax", "auto"}, default="auto"
        "distance" weighs a neighbour by 1 / its distance, as scikit-learn does, and "softmax" by
        exp(similarity), as MLKR does. "auto" weighs it by exp(similarity / temperature), and
        chooses the temperature on those same rows.
    n_jobs : int, optional
        Threads for the search. None uses every core that the process may.

    Attributes
    ----------
    learner_ : the fitted copy of `learner`, or None or the metric's name
    n_neighbors_ : int
        The number of neighbours that vote.
    temperature_ : float or None
        What weights="auto" chose, or else None.
    feature_importances_ : ndarray of shape (n_features,)
        The learner's, traced back to the columns of X through a `TableEncoder` or a scaler.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    TableRegressor : For a table of mixed columns.
    KNNClassifier : For classes.

    Examples
    --------
    >>> import numpy as np
    >>> import nearwise as nw
    >>> X = np.random.default_rng(0).normal(size=(300, 8))
    >>> y = np.sin(2 * X[:, 0])  # seven features are noise
    >>> plain = nw.KNNRegressor().fit(X[:200], y[:200]).score(X[200:], y[200:])
    >>> learned = nw.KNNRegressor(nw.MLKR()).fit(X[:200], y[:200]).score(X[200:], y[200:])
    >>> print(plain < 0.6, learned > 0.9)
    True True
    """

    learner: Any = None
    _: KW_ONLY
    n_neighbors: int | str = "auto"
    weights: str = "auto"
    n_jobs: int | None = None

    def fit(
        self,
        /,
        X: Table,
        y: Table,
        sample_weight: Table = None,
        groups: Table = None,
        **params: Any,
    ) -> "KNNRegressor":
        """Fit the learner, index the training rows, and tune the vote.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Numbers to regress on, also if they are whole.
        sample_weight : array-like of shape (n_samples,), optional
            They multiply the votes, and go on to the learner if its fit takes them, unless it
            declines them by metadata routing. A row of weight 0 is no neighbour, and the learner
            does not see it.
        groups : array-like of shape (n_samples,), optional
            Rows with one label, such as a customer's, are held out together, and "auto" then takes
            up to 256 neighbours. They go on to the learner if its fit takes them.
        **params
            Passed on to the `fit` of the learner, or of its Pipeline.
        """
        X, n_rows = self._check_rows(X, params)
        targets = check_numeric_targets(y, n_rows)
        weights = check_row_weights(sample_weight, n_rows)
        self._fit(X, targets, weights, weights, groups, params, squared_error)
        return self
