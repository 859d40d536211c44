"""LMNN's energy rule."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone

from nearwise._base.arrays import check_same_length
from nearwise._base.blocks import count_rows, in_blocks
from nearwise._base.estimator import Classifier, with_parameters
from nearwise._base.labels import encode_labels
from nearwise._base.memory import check_memory
from nearwise._base.state import Field, is_numbering, saved
from nearwise._data.sampling import max_sample_size
from nearwise._engine import EnergyRule, running
from nearwise._index.metrics import as_similarity, final_learner, steps_of, widest_row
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
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    KNNClassifier : Classifies by a vote.

    References
    ----------
    Weinberger, Blitzer and Saul (2005). Distance metric learning for large margin nearest neighbor
    classification. NIPS.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> model = nw.EnergyClassifier(nw.LMNN(n_neighbors=5)).fit(X[::2], y[::2])
    >>> accuracy = model.score(X[1::2], y[1::2])
    >>> print(accuracy > 0.85)
    True
    """

    learner: Any = None

    def fit(self, /, X: Table, y: Table, **params: Any) -> "EnergyClassifier":
        """Fit the learner, and record each training row's margins.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Class labels.
        **params
            Passed on to the `fit` of the learner, or of its Pipeline.
        """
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
            # A fit on a sample gives the rest no targets, and a frozen one has those of other rows.
            is_sampled = lmnn.batch_size_ and len(labels) > max_sample_size(lmnn.batch_size_)
            if is_sampled or is_frozen(learner):
                shape = len(labels), targets.shape[1]
                check_memory("The targets", shape, 64, "Give the learner fewer n_neighbors.")
                space = rows if lmnn.n_passes == 1 else points
                space = space if issparse(space) else np.asarray(space)
                targets = find_targets(space, labels, targets.shape[1], engine)
            loss = LMNNLoss(DenseCoordinates(points, engine), None, labels, targets)
            self._margins = loss.pull(np.eye(points.shape[1]))[2]
        self._points, self._labels = points, labels
        return self

    def _in_blocks(self, answer: Callable[[Array], Array], X: Table) -> Array:
        """`answer` takes a block's energies."""
        similarity = as_similarity(self.learner_)

        def from_rows(rows: Table) -> Array:
            queries = similarity.query_map(similarity.check(rows, "X"), self._points.dtype)
            return answer(self._energies(queries))

        width = max(widest_row(self.learner_, X), 2 * len(self.classes_))
        return np.asarray(in_blocks(from_rows, X, width))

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
        """Return minus each class's energy, or for two classes the first's less the second's.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
        """
        self._require_fitted()
        if len(self.classes_) == 2:
            return self._in_blocks(lambda energies: energies[:, 0] - energies[:, 1], X)
        check_memory("The energies", (count_rows(X), len(self.classes_)), 8, "Use predict.")
        return self._in_blocks(np.negative, X)

    def predict(self, X: Table) -> Array:
        """Return each row's class.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
        """
        self._require_fitted()
        return self._in_blocks(lambda energies: self.classes_[energies.argmin(axis=1)], X)
