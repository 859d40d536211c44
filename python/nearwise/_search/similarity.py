"""A similarity as a value, and how to get one from whatever is passed as `metric=`."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from nearwise._linalg.coordinates import apply_map
from nearwise._typing import Array, Points, Table
from nearwise._validation.arrays import check_points, row_blocks

#: Gives checked rows their coordinates, in a given precision. It need not be linear.
Map: TypeAlias = Callable[[Points, Any], Array]
#: Points z, signs and offsets o, such that −similarity = Σ signs (z − z′)² + o + o′.
SymmetricForm: TypeAlias = tuple[Array, Array, Array]
#: BLAS rounds the rows that are left over from whole tiles differently. Its tiles divide this.
_TILE = 64


def linear_map(centre: Array, L: Any) -> Map:
    return lambda X, dtype: apply_map(X, centre, L, dtype)


def map_in_tiles(map_: Map, X: Points, dtype: Any) -> Array:
    """A new array in which equal rows have equal coordinates, whatever batch they came in."""
    if issparse(X):
        return map_(X, dtype)
    step = row_blocks(*X.shape)[0].stop // _TILE * _TILE
    for start in range(0, len(X), step):
        block = X[start : start + step]
        if len(block) % _TILE > 0:
            block = block.take(np.arange(len(block) + -len(block) % _TILE), axis=0, mode="clip")
        mapped = map_(block, dtype)[: len(X) - start]
        if start == 0:
            result = np.empty((len(X), mapped.shape[1]), dtype)
        result[start : start + step] = mapped
    return result


@dataclass(frozen=True)
class Similarity:
    """offset(q) − ‖q − z‖², where q = query_map(query) and z = item_map(item).

    The defaults give Euclidean distance.
    """

    query_map: Map = np.asarray
    item_map: Map = np.asarray
    offset: Callable[[Array], Array] = lambda queries: np.zeros(len(queries))
    #: Takes a user's table and its name, and returns rows that the maps can take.
    check: Callable[[Table, str], Points] = check_points
    #: The maps' output dimension, or None if it is the input's.
    n_components: int | None = None
    #: From the queries' coordinates. Only a similarity with two maps needs one.
    to_symmetric: Callable[[Array], SymmetricForm] | None = None

    @property
    def is_distance(self) -> bool:
        return self.query_map is self.item_map

    def from_distances(self, queries: Array, distances: Array) -> Array:
        """From the queries' coordinates and a row of squared distances for each."""
        # Straight into the queries' precision, with no float64 copy of a large result.
        result = np.empty(distances.shape, queries.dtype)
        return np.asarray(np.subtract(self.offset(queries)[:, None], distances, out=result))

    def matrix(self, X: Points, Y: Points) -> Array:
        """Every row of X against every row of Y."""
        items = self.item_map(Y, np.float64)
        item_norms = np.einsum("ij,ij->i", items, items)
        result = np.empty((X.shape[0], Y.shape[0]), np.result_type(X.dtype, Y.dtype))
        for rows in row_blocks(*result.shape):
            queries = self.query_map(X[rows], np.float64)
            norms = np.einsum("ij,ij->i", queries, queries)[:, None] + item_norms
            distances = norms - 2 * queries @ items.T
            # Where that has cancelled most digits, the differences are taken instead.
            for row in np.flatnonzero((lost := distances < 1e-6 * norms).any(axis=1)):
                distances[row, lost[row]] = ((queries[row] - items[lost[row]]) ** 2).sum(axis=1)
            result[rows] = self.from_distances(queries, distances)
        return result

    def paired(self, X: Points, Y: Points) -> Array:
        """Each row of X against the same row of Y."""
        result = np.empty(X.shape[0], np.result_type(X.dtype, Y.dtype))
        for rows in row_blocks(*X.shape):
            queries = self.query_map(X[rows], np.float64)
            differences = queries - self.item_map(Y[rows], np.float64)
            result[rows] = self.offset(queries) - (differences**2).sum(axis=1)
        return result

    def symmetric_form(self, X: Points) -> SymmetricForm:
        Z = self.query_map(X, np.float64)
        if self.to_symmetric is None:
            return Z, np.ones(Z.shape[1]), np.zeros(len(Z))
        return self.to_symmetric(Z)


def coding_similarity(mean: Array, directions: Array, rho: Array, check: Any) -> Similarity:
    """The log-likelihood ratio of Gaussian pairs that correlate by ρ along whitened directions.

    Where two rows are at u and w, an axis adds −log(1 − ρ²)/2 + u²/2 − (u − ρw)² / (2(1 − ρ²)).
    """
    residual = (1 - rho) * (1 + rho)

    def offset(q: Array) -> Array:
        return np.asarray(np.square(q, dtype=np.float64) @ residual - np.log(residual).sum() / 2)

    def to_symmetric(q: Array) -> SymmetricForm:
        # With q and r both rows' query coordinates, ‖q − ρr‖² = ρ(q − r)² + (1 − ρ)(q² − ρr²).
        return q * np.sqrt(abs(rho)), np.sign(rho), (q**2 @ (1 - rho) ** 2 - offset(q)) / 2

    def scaled_map(scale: Array) -> Map:
        # To scale the directions instead would cost as much as several queries.
        def map_(X: Points, dtype: Any) -> Array:
            whitened = apply_map(X, mean, directions, np.float64)
            return np.asarray(np.multiply(whitened, scale, out=whitened), dtype)

        return map_

    query_map, item_map = (scaled_map(factor / np.sqrt(2 * residual)) for factor in (1, rho))
    return Similarity(query_map, item_map, offset, check, len(rho), to_symmetric)


def _thawed(metric: Any) -> Any:
    return _thawed(metric.estimator) if isinstance(metric, FrozenEstimator) else metric


def steps_of(metric: Any) -> list[Any]:
    """The estimators that rows pass through, out of any pipelines and `FrozenEstimator`s."""
    metric = _thawed(metric)
    if not isinstance(metric, Pipeline):
        return [metric]
    *first, last = (step for _, nested in metric.steps for step in steps_of(nested))
    return [*(step for step in first if step not in (None, "passthrough")), last]


def final_learner(metric: Any, name: str) -> Any:
    """A learner is whatever can give a `Similarity`, by `__nearwise_similarity__`."""
    metric = steps_of(metric)[-1]
    if not hasattr(type(metric), "__nearwise_similarity__"):
        raise TypeError(
            f"{name} must be a nearwise learner, a Pipeline that ends in one, or None for "
            f"Euclidean distance, not {metric!r}."
        )
    return metric


def as_similarity(metric: Any) -> Similarity:
    """That of a fitted learner, of a pipeline that ends in one, or of None."""
    if metric is None:
        return Similarity()
    similarity: Similarity = final_learner(metric, "metric").__nearwise_similarity__()
    return replace(similarity, check=partial(_check_after, steps_of(metric)[:-1], similarity.check))


def has_no_rows(X: Table) -> bool:
    """Asked before `Similarity.check`, since a pipeline's steps refuse such a table."""
    return bool(getattr(X, "shape", ())[:1] == (0,))


def _check_after(steps: list[Any], check: Any, X: Table, name: str) -> Points:
    for step in steps:
        X = step.transform(X)
    return check(X, name)


def snapshot(metric: Any) -> Any:
    """A copy that later fits of the metric leave unchanged."""
    # A callback need not be copyable, or want to be copied.
    learner = None if metric is None else final_learner(metric, "metric")
    callback = getattr(learner, "callback", None)
    return copy.deepcopy(_thawed(metric), {id(callback): callback})
