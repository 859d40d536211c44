"""LMNN with a metric for each class or region."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from nearwise._engine import running
from nearwise._estimators.common import CLASSES, LABELS
from nearwise._learners.estimator import Estimator, all_or_nothing
from nearwise._learners.iterative import REPORT, fit_context, previous_components, report
from nearwise._linalg.coordinates import apply_map
from nearwise._optim.monitor import Callback
from nearwise._search.index import Index
from nearwise._search.neighbors import Neighbors, merge_top_k
from nearwise._search.similarity import linear_map, map_in_tiles
from nearwise._search.voting import majority_vote, vote_fractions, voting_order
from nearwise._supervision.labels import Labels
from nearwise._training.lmnn import LMNNSettings
from nearwise._training.local_lmnn import fit_local_lmnn
from nearwise._training.rows import LocalRows
from nearwise._typing import Array, Points, Seed, Table
from nearwise._validation.arrays import check_features
from nearwise._validation.labels import encode_labels
from nearwise._validation.parameters import check_integer, check_push_weight, check_real
from nearwise._validation.state import Field, is_numbering, saved


def _has_an_index_of_each_region(model: "LocalLMNN") -> bool:
    lengths = [isinstance(index, Index) and len(index) for index in model._indexes]
    return bool(lengths == np.bincount(model.regions_).tolist())


@saved(
    "LocalLMNN",
    classes_=CLASSES,
    regions_=Field("i", "n", holds=lambda self: is_numbering(self.regions_, len(self.components_))),
    components_=Field("f", "rdD"),
    targets_=Field("i", "nk"),
    _labels=LABELS,
    # Each row's place in the voting order, region after region.
    _ranks=Field("i", "n", holds=lambda self: is_numbering(self._ranks, len(self._labels))),
    _centre=Field("f", "D"),
    _indexes=Field(list, holds=_has_an_index_of_each_region),
    **REPORT,
)
class LocalLMNN(ClassifierMixin, Estimator):  # type: ignore[misc]
    """A kNN classifier with one metric for each class, or each region (Weinberger and Saul, 2009).

    The distance from anything to a training row is measured by that row's metric. All the metrics
    are trained in LMNN's one loss, starting from the global solution and tied to it. Use it where
    no single metric suits all classes, or all the modes of a class.

    Parameters
    ----------
    n_components : int, optional
        The rank of each metric. None keeps all features.
    n_neighbors : int, default=3
        The targets of each row, and the neighbours that vote.
    push_weight : float, default=1.0
        As in `LMNN`.
    regions_per_class : int, default=1
        Split each class into so many regions by k-means, unless `fit` is given regions.
    alpha : float, default=300.0
        How strongly each map is tied to the global one: as strongly as this many pairs of targets
        pull on it. It does not depend on the features' units.
    max_iter, tol, warm_start, callback, verbose, dtype, n_jobs, backend
        As in `LMNN`. They govern the local maps' descent, and the global fit is held to `max_iter`
        and `tol` too. A warm start takes the last fit's local maps.
    random_state : int, Generator or RandomState, optional
        Seeds k-means. None is a fixed seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    regions_ : ndarray of shape (n_samples,)
        Each training row's region, numbered from 0.
    components_ : ndarray of shape (n_regions, n_components, n_features)
    targets_, loss_curve_, n_iter_, converged_
        As in `LMNN`. The curve starts at the global solution's loss.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 3,
        push_weight: float = 1.0,
        regions_per_class: int = 1,
        alpha: float = 300.0,
        max_iter: int = 1000,
        tol: float = 1e-3,
        warm_start: bool = False,
        callback: Callback | None = None,
        verbose: bool = False,
        random_state: Seed = None,
        dtype: Any = "float32",
        n_jobs: int | None = None,
        backend: str = "native",
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.push_weight = push_weight
        self.regions_per_class = regions_per_class
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.backend = backend

    @all_or_nothing
    def fit(self, X: Table, y: Table, *, regions: Table = None) -> "LocalLMNN":
        """Learn the metrics.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        regions : array-like of shape (n_samples,), optional
            Rows with one value share a metric. A region may hold several classes.
        """
        previous, alpha = previous_components(self), check_real("alpha", self.alpha, 0, 1e12)
        X = check_features(self, X, reset=True, min_rows=2)
        n_rows = X.shape[0]
        self.classes_, self._labels = encode_labels(y, n_rows)
        k = check_integer("n_neighbors", self.n_neighbors, 1, n_rows, f"n_samples={n_rows}")
        settings = LMNNSettings(k, check_push_weight(self.push_weight))
        if regions is None:
            regions = check_integer("regions_per_class", self.regions_per_class, 1)
        else:
            regions = encode_labels(regions, n_rows, "regions")[1]

        with running(self.backend, self.n_jobs) as engine:
            rows, labels = LocalRows(X, engine), Labels.check(y, n_rows)
            with fit_context(self, rows, labels) as context:
                learned, self.regions_, self.targets_, result = fit_local_lmnn(
                    context, settings, regions, alpha, previous, self.random_state
                )
        self.components_, self._centre = learned.components, learned.centre
        self._index_regions(X)
        report(self, result)
        return self

    def _index_regions(self, X: Points) -> None:
        order = voting_order(X, self._labels)
        self._labels, regions = self._labels[order], self.regions_[order]
        self._ranks = np.argsort(regions, kind="stable")
        self._indexes = [
            Index(
                map_in_tiles(linear_map(self._centre, L), X[order[regions == at]], X.dtype),
                backend=self.backend,
            )
            for at, L in enumerate(self.components_)
        ]

    def predict_proba(self, X: Table) -> Array:
        """Return each class's share of the vote, of shape (n_queries, n_classes)."""
        return vote_fractions(*self._votes(X), len(self.classes_))

    def predict(self, X: Table) -> Array:
        """Return each row's class."""
        winners = majority_vote(*self._votes(X), len(self.classes_))
        return np.asarray(self.classes_[winners])

    def _votes(self, X: Table) -> tuple[Array, Array]:
        """Each row's neighbours' labels, nearest first, and their weights."""
        X = self._check_input(X)
        k = check_integer("n_neighbors", self.n_neighbors, 1, len(self._labels))
        ranks = self._ranks
        best: list[Neighbors] = []
        for index, L in zip(self._indexes, self.components_, strict=True):
            index.n_jobs = self.n_jobs
            scores, rows = index.search(apply_map(X, self._centre, L, X.dtype), min(k, len(index)))
            best, ranks = [merge_top_k([*best, (-scores, ranks[rows])], k)], ranks[len(index) :]
        voters = best[0][1]
        return self._labels[voters], np.ones(voters.shape)
