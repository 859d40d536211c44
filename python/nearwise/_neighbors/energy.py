"""LMNN's energy rule."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import clone

from nearwise._base.arrays import check_same_length, row_blocks
from nearwise._base.estimator import Classifier, with_parameters
from nearwise._base.labels import encode_labels
from nearwise._base.memory import check_memory
from nearwise._base.state import Field, is_numbering, saved
from nearwise._engine import EnergyRule, running
from nearwise._index.metrics import as_similarity, final_learner, steps_of
from nearwise._index.neighbors import find_targets
from nearwise._linalg.coordinates import DenseCoordinates
from nearwise._linear.lmnn.learner import LMNN
from nearwise._linear.lmnn.loss import LMNNLoss
from nearwise._neighbors.wrapper import CLASSES, LEARNER, LearnerWrapper, is_frozen
from nearwise._typing import Array, Table

#: Each classifier's points, and the rule built on them. As an attribute it would not pickle.
_RULES: WeakKeyDictionary[Any, tuple[Array, EnergyRule]] = WeakKeyDictionary()


@saved(
    "EnergyClassifier",
    classes_=CLASSES,
    learner_=LEARNER,
    _points=Field("f", "nd"),
    _labels=Field("i", "n", holds=lambda self: is_numbering(self._labels, len(self.classes_))),
    # A missing target has a margin of −inf.
    _margins=Field("f", "nk", is_finite=False, holds=lambda self: (self._margins < np.inf).all()),
)
@with_parameters
class EnergyClassifier(Classifier, LearnerWrapper):
    """Gives a query the class in which it would add least to LMNN's loss.

    That counts its distance to its targets in the class, the rows of other classes inside its
    margins, and its own intrusion into theirs. It is often more accurate than a vote, and slower,
    since it needs the distance to every training row.

    Parameters
    ----------
    learner : LMNN or Pipeline that ends in one, default=LMNN()
        A copy of it is fitted. The rule takes its targets, push weight, precision and back end.
        A `FrozenEstimator` is used as it is, with targets found among the rows given here.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    learner_ : the fitted copy of `learner`
    """

    learner: Any = None

    def fit(self, /, X: Table, y: Table, **params: Any) -> "EnergyClassifier":
        """Fit the learner, which is given `params`, and record each training row's margins."""
        learner = LMNN() if self.learner is None else self.learner
        if not isinstance(steps_of(learner)[-1], LMNN):
            raise TypeError(f"learner must be an LMNN, whose loss the rule uses, not {learner!r}.")
        self.classes_, labels = encode_labels(y, None)
        # X goes on unchecked, since a pipeline may take what is not numeric.
        self._keep_learner(learner, clone(learner).fit(X, labels, **self._learner_params(params)))

        similarity, lmnn = as_similarity(self.learner_), final_learner(self.learner_, "learner")
        rows = similarity.check(X, "X")
        check_same_length("X", rows.shape[0], "y", len(labels))
        points = similarity.item_map(rows, lmnn.dtype)
        with running(lmnn.backend, lmnn.n_jobs) as engine:
            targets = lmnn.targets_
            # A sampled fit gives most rows no targets, and a frozen one has those of other rows.
            if lmnn.batch_size_ is not None or is_frozen(learner):
                space = rows if lmnn.n_passes == 1 else points
                targets = find_targets(space, labels, None, targets.shape[1], engine)
            loss = LMNNLoss(DenseCoordinates(points, engine), None, labels, targets)
            self._margins = loss.pull(np.eye(points.shape[1]))[2]
        self._points, self._labels = points, labels
        return self

    def _queries(self, X: Table) -> Array:
        self._require_fitted()
        similarity = as_similarity(self.learner_)
        return similarity.query_map(similarity.check(X, "X"), self._points.dtype)

    def _energies(self, queries: Array) -> Array:
        lmnn = final_learner(self.learner_, "learner")
        with running(lmnn.backend, lmnn.n_jobs) as engine:
            points, rule = _RULES.get(self, (None, None))
            if rule is None or points is not self._points:
                points = self._points
                rule = engine.core.energy_rule(points, self._labels, self._margins, engine.threads)
                _RULES[self] = points, rule
            return rule.energies(queries, lmnn.push_weight, engine.threads)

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
