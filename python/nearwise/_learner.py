"""What every learner has: its similarity, its linear map, and the report of its descent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from nearwise._base.arrays import check_map_size, check_same_length, split_pairs
from nearwise._base.blocks import LazyPoints
from nearwise._base.estimator import Estimator
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_choice, check_flag, check_integer, check_real
from nearwise._base.state import Field
from nearwise._base.values import refuse_masked, times_to_numbers
from nearwise._base.warnings import warn
from nearwise._data.placeholders import Placeholders
from nearwise._engine import running
from nearwise._index.similarity import Similarity, linear_map
from nearwise._linalg.coordinates import apply_map, map_in_float32, suits_float32
from nearwise._linalg.points import dense
from nearwise._optim.stopping import Monitor, Result, Stop, Stopping
from nearwise._typing import Array, Points, Table

#: The state that `report` sets.
REPORT = {"n_iter_": Field(int), "converged_": Field(bool), "loss_curve_": Field("f", "t")}
_WARNINGS = {
    Stop.MAX_ITER: "had not converged after max_iter={0.max_iter}. Raise max_iter or tol.",
    Stop.LINE_SEARCH: "stalled where its loss is too flat to descend. Try another init.",
}


class LearnedMap(NamedTuple):
    components: Any
    #: What `embed` subtracts from the rows, and each feature's standard deviation.
    centre: Array
    std: Array


class ScreeningEstimator(Estimator):
    """One whose fit screens its rows. The placeholders that it found are filled in new rows too."""

    _state: ClassVar[dict[str, Field]] = Estimator._state | {
        "_placeholders": Field(
            Placeholders,
            holds=lambda self: self._placeholders.columns.max() < self.n_features_in_,
            required=False,
            may_be_none=True,
        )
    }
    _placeholders: Placeholders | None = None

    def _filled(self, X: Points) -> Points:
        return X if self._placeholders is None else self._placeholders.fill(X)

    def _check_input(self, X: Table, name: str = "X") -> Points:
        points = super()._check_input(X, name)
        if self._placeholders is None or issparse(points):
            return self._filled(points)
        return LazyPoints(lambda rows: self._filled(points[rows]), points.shape, points.dtype)


class Learner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ScreeningEstimator):  # type: ignore[misc]
    """A learned similarity."""

    #: Whether `_fit` can take rows that are on a cluster.
    _runs_on_dask = False

    def __nearwise_similarity__(self) -> Similarity:
        """What search, linkage and votes take of a fitted learner."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def embed(self, X: Table, side: str, *, space: str = "euclidean") -> Array:
        """Return coordinates in which another library's search ranks items as `similarity` does.

        They are centred or of unit length, which keeps float32 search libraries accurate.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        side : {"query", "item"}
            Whether the rows will be searched for or searched among.
        space : {"euclidean", "inner_product"}, default="euclidean"
            What that search goes by: the least distance, or the largest dot product.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            For "inner_product" it has one column more, unless the similarity is a cosine.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import nearwise as nw
        >>> X, y = load_iris(return_X_y=True)
        >>> learner = nw.CodingSimilarity().fit(X, y)
        >>> queries = learner.embed(X[:5], "query", space="inner_product")
        >>> items = learner.embed(X[::10], "item", space="inner_product")
        >>> found = (queries @ items.T).argmax(axis=1)
        >>> print((found == learner.similarity(X[:5], X[::10]).argmax(axis=1)).all())
        True
        """
        check_choice("side", side, ("query", "item"))
        check_choice("space", space, ("euclidean", "inner_product"))
        return self.__nearwise_similarity__().embed(self._check_input(X), side, space)

    def similarity(self, X: Table, Y: Table = None) -> Array:
        """Return the similarity of every row of X to every row of Y. Larger is more alike.

        It is minus the squared distance after `transform`, except that `CodingSimilarity` gives a
        log-likelihood ratio and `EmbeddingAdapter` a cosine.

        Parameters
        ----------
        X : array-like of shape (n_x, n_features)
        Y : array-like of shape (n_y, n_features), default=X

        Returns
        -------
        ndarray of shape (n_x, n_y)
        """
        X, Y = [self._check_input(X)] * 2 if Y is None else self._check_inputs(X, Y)
        shape, dtype = (X.shape[0], Y.shape[0]), np.result_type(X.dtype, Y.dtype)
        way_out = "Use nearwise.Index for the most similar rows, or paired_similarity."
        check_memory("The similarity matrix", shape, dtype.itemsize, way_out)
        return self.__nearwise_similarity__().matrix(X, Y)

    def paired_similarity(self, X: Table, Y: Table) -> Array:
        """Return the similarity of each row of X to the same row of Y.

        Parameters
        ----------
        X, Y : array-like of shape (n_pairs, n_features)

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        X, Y = self._check_inputs(X, Y)
        check_same_length("X", X.shape[0], "Y", Y.shape[0])
        return self.__nearwise_similarity__().paired(X, Y)


class LinearLearner(Learner):
    """A learner whose map is a matrix. Its ways of fitting all call its one `_fit`."""

    _state: ClassVar[dict[str, Field]] = Learner._state | {
        "components_": Field("f", "dD", may_be_sparse=True),
        "_centre": Field("f", "D"),
        "_std": Field("f", "D", saved_as="_spread"),
    }

    def _check_features(self, X: Table, name: str = "X", **options: Any) -> Points:
        # A fit centres and sums in float64, so its copy of X need only be exact.
        options.setdefault("narrow", not options.get("lazy"))
        points = super()._check_features(X, name, **options)
        return self._check_size([points], options)[0]

    def _check_unread(self, X: Table, min_rows: int) -> Points:
        """For a fit that may take only a sample, so that no copy of all the rows is made yet."""
        points = self._check_features(X, reset=True, min_rows=min_rows, lazy=True, narrow=True)
        return self._check_size([points], {})[0]

    def _check_tables(self, tables: dict[str, Table], **options: Any) -> list[Points]:
        return self._check_size(super()._check_tables(tables, **options), options)

    def _check_size(self, tables: list[Points], options: dict[str, Any]) -> list[Points]:
        if not (options.get("lazy") or getattr(self, "diagonal", False) is True):
            check_map_size(tables, self.n_components)
        return tables

    def _keep(self, learned: LearnedMap, descent: Result | None = None) -> None:
        self.components_, self._centre, self._std = learned
        if descent is not None:
            report(self, descent)

    def __nearwise_similarity__(self) -> Similarity:
        self._require_fitted()
        map_ = linear_map(self._centre, self.components_)
        return Similarity(map_, map_, check=self._check_input, n_components=self._n_features_out)

    @property
    def _n_features_out(self) -> int:
        return int(self.components_.shape[0])

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the stretch that the map gives to one standard deviation of it.

        The shares sum to 1, and do not depend on the features' units.
        """
        self._require_fitted()
        stretches = self.components_ * self._std
        squares = np.asarray((stretches * stretches).sum(axis=0)).ravel()
        return np.asarray(squares / (squares.sum() or 1))

    def transform(self, X: Table) -> Any:
        """Map rows into the learned space, as `X @ components_.T`.

        If the fit warned of a placeholder for missing values, such as −999, it is filled in first.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Float32 if X is, else float64. It is a CSR array if X is sparse and the map diagonal.
        """
        X = self._check_input(X)
        if issparse(X) and issparse(self.components_):
            Z = (X @ self.components_.T).astype(X.dtype)
            # liblinear and the trees need 32-bit indices.
            kind = np.int32 if max(Z.nnz, *Z.shape) < 2**31 else np.int64
            return csr_array((Z.data, Z.indices.astype(kind), Z.indptr.astype(kind)), Z.shape)
        return self._mapped(X, None, self._centre)

    def _mapped(self, X: Points, origin: Array | None, centre: Array) -> Array:
        """(X − origin) Lᵀ, in X's precision. `centre` is a point near the rows."""
        if not suits_float32(X, centre, self.components_):
            return apply_map(X, origin, self.components_, X.dtype)
        with running(self.backend, self.n_jobs) as engine:
            return map_in_float32(X, origin, centre, self.components_, engine)


class Distance:
    """What `get_metric` returns. It is a class because a closure could not be pickled."""

    def __init__(self, components: Any, placeholders: Placeholders | None = None) -> None:
        self._components, self._placeholders = components.copy(), placeholders

    def __call__(self, u: Table, v: Table, squared: bool = False) -> float:
        refuse_masked((u, v), "u or v")
        u, v = (times_to_numbers(np.asarray(dense(x))).astype(float).ravel() for x in (u, v))
        if not len(u) == len(v) == self._components.shape[1]:
            raise ValueError(
                f"u and v have {len(u)} and {len(v)} values, but the metric has "
                f"{self._components.shape[1]} features."
            )
        if self._placeholders is not None:
            u, v = self._placeholders.fill(np.array([u, v]))
        difference = self._components @ (u - v)
        square = float(difference @ difference)
        return square if squared else square**0.5


class MahalanobisLearner(LinearLearner):
    """A learner whose similarity is minus the squared distance after `transform`."""

    def get_mahalanobis_matrix(self) -> Array:
        """Return M = LᵀL, of shape (n_features, n_features), with L the `components_`."""
        self._require_fitted()
        size = self.n_features_in_
        check_memory("The Mahalanobis matrix", (size, size), 8, "Use components_ instead.")
        return dense(self.components_.T @ self.components_)

    def pair_distance(self, pairs: Table) -> Array:
        """Return the distance, not squared, within each pair.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features)

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        return np.sqrt(np.abs(self.paired_similarity(*split_pairs(pairs, "pairs"))))

    def get_metric(self) -> Callable[..., float]:
        """Return a picklable function `(u, v, squared=False)` that later fits leave unchanged.

        Examples
        --------
        >>> from scipy.spatial.distance import cdist
        >>> from sklearn.datasets import load_iris
        >>> import nearwise as nw
        >>> X, y = load_iris(return_X_y=True)
        >>> distance = nw.RCA().fit(X, y).get_metric()
        >>> print(cdist(X[:1], X[[1, 50, 100]], distance).argsort())  # its own class is nearest
        [[0 1 2]]
        """
        self._require_fitted()
        return Distance(self.components_, self._placeholders)


def previous_components(learner: Any) -> Any:
    """The last fit's components if this fit is to start from them, else None."""
    is_warm = check_flag("warm_start", learner.warm_start) and learner.__sklearn_is_fitted__()
    return learner.components_ if is_warm else None


def progress(learner: Any, max_iter: int) -> Monitor:
    """Check `callback`, and start a progress bar if `verbose`."""
    if learner.callback is not None and not callable(learner.callback):
        raise TypeError(f"callback must be a function or None, not {learner.callback!r}.")
    bar = {"desc": type(learner).__name__, "total": max_iter} if learner.verbose else {}
    return Monitor(learner.callback, **bar)


@contextmanager
def monitored(learner: Any) -> Iterator[tuple[Stopping, Monitor]]:
    """Check `max_iter` and `tol`, and show the `progress` meanwhile."""
    max_iter, tol = check_integer("max_iter", learner.max_iter, 1), check_real("tol", learner.tol)
    with progress(learner, max_iter) as monitor:
        yield Stopping(max_iter, tol), monitor


def report(learner: Any, result: Result) -> None:
    """Record how the descent went, and warn if it was cut short unasked."""
    learner.n_iter_, learner.loss_curve_ = result.n_iter, np.array(result.curve)
    learner.converged_ = Stop.CONVERGED in result.stop
    if result.stop in _WARNINGS:
        reason = _WARNINGS[result.stop].format(learner)
        warn(f"{type(learner).__name__} {reason}", ConvergenceWarning)
