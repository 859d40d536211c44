"""The graph of nearest neighbours, as a step of a scikit-learn pipeline."""

from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix, identity
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_choice, check_integer
from nearwise._base.state import Field, saved
from nearwise._index.index import Index
from nearwise._index.metrics import final_learner, is_plain
from nearwise._neighbors.wrapper import LEARNER, LearnerWrapper
from nearwise._typing import Table


@saved(
    "KNeighborsTransformer",
    learner_=replace(LEARNER, may_be_none=True),
    _index=Field(Index, holds=lambda self: len(self._index) > 0),
)
@with_parameters
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, LearnerWrapper):  # type: ignore[misc]
    """Turns rows into the sparse graph of their nearest training rows, found exactly.

    The graph is laid out as that of scikit-learn's class of this name, for estimators that take
    `metric="precomputed"`. Each row's entries are stored nearest first, distances of 0 included.

    Parameters
    ----------
    learner : learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        A copy of it is fitted. None is Euclidean distance. A `FrozenEstimator` is used as it is.
    n_neighbors : int, default=5
        A training row counts as its own neighbour. With mode="distance" each row gets one more, so
        that it has this many others.
    mode : {"distance", "connectivity"}, default="distance"
        The entries are distances as `Index.kneighbors_graph` gives them, or ones.
    n_jobs : int, optional
        Threads for the search. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" searches with the slow reference.

    Attributes
    ----------
    learner_ : the fitted copy of `learner`, or None or the metric's name
    n_samples_fit_ : int
        The number of training rows, and so of the graph's columns.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    Index.kneighbors_graph : The same graph, from an index.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> graph = nw.KNeighborsTransformer(nw.NCA(), n_neighbors=5)
    >>> model = make_pipeline(graph, KNeighborsClassifier(5, metric="precomputed"))
    >>> accuracy = model.fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    >>> print(accuracy > 0.85)
    True
    >>> graph.transform(X[:1]).nnz
    6
    """

    learner: Any = None
    _: KW_ONLY
    n_neighbors: int = 5
    mode: str = "distance"
    n_jobs: int | None = None
    backend: str = "native"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse &= not isinstance(self.learner, str | None)
        tags.target_tags.required = False
        return tags

    @property
    def n_samples_fit_(self) -> int:
        """The number of training rows."""
        self._require_fitted()
        return len(self._index)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _row_length(self, n_rows: int | None = None) -> int:
        """The entries in each row of the graph."""
        extra = check_choice("mode", self.mode, ("distance", "connectivity")) == "distance"
        if n_rows is None:
            return check_integer("n_neighbors", self.n_neighbors, 1) + extra
        why = f"n_samples={n_rows}" + ", and mode='distance' takes one more" * extra
        return check_integer("n_neighbors", self.n_neighbors, 1, n_rows - extra, why) + extra

    def fit(self, /, X: Table, y: Table = None, **params: Any) -> "KNeighborsTransformer":
        """Fit the learner, and index the rows under it.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), optional
            For the learner.
        **params
            Passed on to the `fit` of the learner, or of its Pipeline.
        """
        self._row_length()
        if not is_plain(self.learner):
            final_learner(self.learner, "learner")
            fitted = clone(self.learner).fit(X, y, **self._learner_params(params))
            self._keep_learner(self.learner, fitted)
        elif params:
            raise TypeError(f"fit got {', '.join(params)}, but has no learner to pass that to.")
        else:
            X, self.learner_ = self._check_features(X, reset=True, sparse=False), self.learner
        self._index = Index(X, self.learner_, n_jobs=self.n_jobs, backend=self.backend)
        return self

    def transform(self, X: Table) -> Any:
        """Return the graph to the training rows, as CSR of shape (len(X), n_samples_fit_).

        A training row that is given here is ranked as any other, unlike in `fit_transform`.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
        """
        k = self._row_length(self.n_samples_fit_)
        self._index.n_jobs = self.n_jobs
        queries = self._check_input(X) if is_plain(self.learner_) else X
        return self._as_output(self._index.kneighbors_graph(queries, k))

    def fit_transform(self, /, X: Table, y: Table = None, **params: Any) -> Any:
        """Fit, and return the training rows' own graph. It is faster than `fit` and `transform`.

        Each row has itself first, at 0, even among its copies or under a metric with two maps.

        Parameters
        ----------
        X, y, **params
            As in `fit`.
        """
        n_rows = self.fit(X, y, **params).n_samples_fit_
        if (n_others := self._row_length(n_rows) - 1) == 0:
            return self._as_output(identity(n_rows, format="csr"))
        return self._as_output(self._index.kneighbors_graph(None, n_others))

    def _as_output(self, graph: Any) -> Any:
        if self.mode == "connectivity":
            graph.data = np.ones(graph.nnz)
        wants_array = get_config().get("sparse_interface") == "sparray"
        return csr_array(graph) if wants_array else csr_matrix(graph)
