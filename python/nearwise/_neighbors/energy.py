"""LMNN's energy rule."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, clone

from nearwise._engine import running
from nearwise._fitting.data import DenseData
from nearwise._fitting.margin_loss import MarginLoss, MarginTerms
from nearwise._fitting.neighborhoods import find_targets
from nearwise._fitting.objectives import Scoring
from nearwise._learners.base import Estimator, all_or_nothing
from nearwise._learners.lmnn import LMNN
from nearwise._neighbors.metric import Metric, final_learner
from nearwise._typing import Array, Table
from nearwise._validation.arrays import check_memory, row_blocks
from nearwise._validation.labels import encode_labels


class EnergyClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Gives a query the class in which it would add least to LMNN's loss.

    That counts its distance to its targets in the class, the rows of other classes inside its
    margins, and its own intrusion into theirs. It is often more accurate than a vote, and slower,
    since it needs the distance to every training row.

    Parameters
    ----------
    learner : LMNN or Pipeline that ends in one, default=LMNN()
        A copy of it is fitted. The rule takes its targets, push weight, precision and back end.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    learner_ : the fitted copy of `learner`
    """

    _fitted: ClassVar[tuple[str, ...]] = ("classes_", "learner_", "_points", "_labels", "_margins")

    def __init__(self, learner: Any = None) -> None:
        self.learner = learner

    @all_or_nothing
    def fit(self, X: Table, y: Table) -> "EnergyClassifier":
        """Fit the learner, and record each training row's margins."""
        learner = LMNN() if self.learner is None else self.learner
        if not isinstance(final_learner(learner, "learner"), LMNN):
            raise TypeError(f"learner must be an LMNN, whose loss the rule uses, not {learner!r}.")
        self.classes_, labels = encode_labels(y, None)
        self.learner_ = clone(learner).fit(X, labels)
        self._adopt_features(self.learner_)

        metric, lmnn = Metric(self.learner_), final_learner(self.learner_, "learner")
        rows = metric.check(X)
        points = metric.coordinates(rows, "item", lmnn.dtype)
        with running(lmnn.backend, lmnn.n_jobs) as engine:
            targets = lmnn.targets_
            if lmnn.batch_size_ is not None:  # then most rows have not been given any
                space = rows if lmnn.n_passes == 1 else points
                targets = find_targets(space, labels, None, targets.shape[1], engine)
            loss = MarginLoss(DenseData(points, engine), MarginTerms(labels, targets, 1), Scoring())
            self._margins = loss.measure(np.eye(points.shape[1]))[2]
        self._points, self._labels = points, labels
        return self

    def _queries(self, X: Table) -> Array:
        self._require_fitted()
        metric = Metric(self.learner_)
        return metric.coordinates(metric.check(X), "query", self._points.dtype)

    def _energies(self, queries: Array) -> Array:
        lmnn = final_learner(self.learner_, "learner")
        with running(lmnn.backend, lmnn.n_jobs) as (core, threads):
            return core.class_energies(
                self._points, self._labels, self._margins, queries, lmnn.push_weight, threads
            )

    def decision_function(self, X: Table) -> Array:
        """Return minus each class's energy, or for two classes the first's less the second's."""
        queries = self._queries(X)
        check_memory("The energies", (len(queries), len(self.classes_)), 16, "Use predict.")
        energies = self._energies(queries)
        return energies[:, 0] - energies[:, 1] if len(self.classes_) == 2 else -energies

    def predict(self, X: Table) -> Array:
        """Return each row's class."""
        queries = self._queries(X)
        blocks = row_blocks(len(queries), len(self.classes_))
        winners = [self._energies(queries[rows]).argmin(axis=1) for rows in blocks]
        return np.asarray(self.classes_[np.concatenate(winners)])
