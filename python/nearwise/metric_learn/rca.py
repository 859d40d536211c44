"""Relevant component analysis, from chunks or from labels."""

from typing import Any, ClassVar

import numpy as np

from nearwise._base.estimator import with_parameters
from nearwise._base.warnings import warn
from nearwise._data.screening import placeholders_as_amounts
from nearwise._linear import rca as learner
from nearwise._typing import Array, Seed, Table
from nearwise.metric_learn._arguments import DEPRECATED, whole
from nearwise.metric_learn._base import Transformer
from nearwise.metric_learn._inputs import read_partial_labels
from nearwise.metric_learn.constraints import Constraints


class _RCA(Transformer):
    _map_copies = 12

    def _learn(self, points: Array, chunks: Array) -> None:
        size = points.shape[1] if self.n_components is None else whole(self.n_components)
        # From 2 up, so that -1 cannot be taken for a class.
        ids = np.where(chunks < 0, -1, chunks + 2)
        try:
            fitted = learner.RCA(size, shrinkage=0).fit(points, ids)
        except ValueError:
            # Any fault but a singular covariance is raised again here.
            with placeholders_as_amounts():
                fitted = learner.RCA(size).fit(points, ids)
            warn("The covariance within the chunks is singular, so it was shrunk to invert it.")
        self.components_ = fitted.components_


@with_parameters
class RCA(_RCA):
    """Whitens the variation within chunks, the groups of rows known to be alike.

    Parameters
    ----------
    n_components : int, optional
        None keeps every feature.
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearwise import evaluation, metric_learn
    >>> X, y = load_wine(return_X_y=True)
    >>> chunks = metric_learn.Constraints(y).chunks(30, 4, random_state=0)
    >>> Z = metric_learn.RCA(n_components=2).fit(X, chunks).transform(X)
    >>> before, after = (evaluation.neighbor_purity(rows, y)[-1] for rows in (X, Z))
    >>> print(before < 0.7, after > 0.8)
    True True
    """

    n_components: int | None = None
    preprocessor: Any = None

    def fit(self, X: Table, chunks: Table) -> "RCA":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        chunks : array-like of shape (n_samples,)
            Each row's chunk, or −1 if it is in none.
        """
        if chunks is None:  # as from a Pipeline that is fitted without y
            raise ValueError(
                "RCA requires y to be passed, but the target y is None. Pass the chunks."
            )
        points = self._training_points(X)
        self._learn(points, read_partial_labels(chunks, len(points), "chunks"))
        return self


@with_parameters
class RCA_Supervised(_RCA):
    """`RCA` on chunks that are drawn from the classes.

    Parameters
    ----------
    n_components : int, optional
        None keeps every feature.
    n_chunks : int, default=100
        The chunks to draw.
    chunk_size : int, default=2
        The rows in each. No row is in two.
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.
    random_state : int or RandomState, optional
        Seeds the draw.
    num_chunks : int, optional
        The old name of `n_chunks`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearwise import evaluation, metric_learn
    >>> X, y = load_wine(return_X_y=True)
    >>> Z = metric_learn.RCA_Supervised(2, n_chunks=80, random_state=0).fit_transform(X, y)
    >>> before, after = (evaluation.neighbor_purity(rows, y)[-1] for rows in (X, Z))
    >>> print(before < 0.7, after > 0.8)
    True True
    """

    _renamed: ClassVar[dict[str, str]] = {"num_chunks": "n_chunks"}

    n_components: int | None = None
    n_chunks: int = 100
    chunk_size: int = 2
    preprocessor: Any = None
    random_state: Seed = None
    num_chunks: Any = DEPRECATED

    def fit(self, X: Table, y: Table) -> "RCA_Supervised":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : array-like of shape (n_samples,)
            Class labels, with −1 for unknown.
        """
        points = self._training_points(X)
        known = Constraints(read_partial_labels(y, len(points)))
        self._learn(points, known.chunks(self.n_chunks, self.chunk_size, self.random_state))
        return self
