"""LMNN with a metric for each class or region."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.cluster import KMeans

from nearwise._engine import running
from nearwise._fitting.descent import minimize_in_rounds
from nearwise._fitting.margin_loss import MarginLoss
from nearwise._fitting.monitor import Callback, Monitor
from nearwise._fitting.objectives import Scoring
from nearwise._fitting.points import apply_map
from nearwise._fitting.training_set import TrainingSet
from nearwise._learners.base import all_or_nothing
from nearwise._learners.iterative import Iterative
from nearwise._learners.labelled import Request, make_request
from nearwise._learners.lmnn_fit import MarginFit, Settings, check_push_weight
from nearwise._neighbors.index import Index, best_of
from nearwise._neighbors.voting import Voter
from nearwise._typing import Array, Rows, Seed, Table
from nearwise._validation.arrays import check_features, check_memory
from nearwise._validation.labels import encode_labels
from nearwise._validation.parameters import check_integer, check_real, check_seed


class LocalLMNN(Voter, Iterative):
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

    _fitted: ClassVar[tuple[str, ...]] = (
        *("classes_", "regions_", "components_", "targets_", "_labels", "_centre", "_indexes"),
        *Iterative._report,
    )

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
        previous = self._previous_components()
        alpha = check_real("alpha", self.alpha, 0, 1e12)
        X = check_features(self, X, reset=True, min_rows=2)
        n_rows = X.shape[0]
        self.classes_, self._labels = encode_labels(y, n_rows)
        k = check_integer("n_neighbors", self.n_neighbors, 1, n_rows, f"n_samples={n_rows}")
        settings = Settings(k, check_push_weight(self.push_weight))

        with running(self.backend, self.n_jobs) as engine, self._monitored() as monitor:
            request = make_request(X, y, self.n_components, self.dtype, self.random_state, engine)
            with Monitor("", monitor.max_iter, monitor.tol, None, False) as first:
                fit = MarginFit(request, settings, first)
                fit.run_pass()
            self.regions_ = (
                self._find_regions(request.training)
                if regions is None
                else encode_labels(regions, n_rows, "regions")[1]
            )
            shape = (int(self.regions_.max()) + 1, *fit.parameters.shape)
            values = shape[1] * (n_rows + 30 * shape[2])
            check_memory("The regions' embeddings", (shape[0], values), 8, "Use fewer regions.")

            monitor.unit, monitor.patience = first.unit, first.patience
            monitor.to_components = lambda maps: np.stack([fit.components(A) for A in maps])
            start = self._start(fit, request, previous, shape)
            terms = replace(fit.terms(), regions=self.regions_)
            loss = MarginLoss(fit.data, terms, Scoring(n_rows, alpha, fit.parameters))
            self.components_ = monitor.to_components(
                minimize_in_rounds(loss.at(start), start, monitor)
            )

        self.targets_, self._centre = terms.targets, request.training.centre
        self._indexes = [
            Index(
                apply_map(X[self.regions_ == region], self._centre, L, X.dtype),
                backend=self.backend,
            )
            for region, L in enumerate(self.components_)
        ]
        return self

    def _start(
        self, fit: MarginFit, request: Request, previous: Array | None, shape: tuple[int, ...]
    ) -> Array:
        if previous is None:
            return np.array(np.broadcast_to(fit.parameters, shape))
        if previous.shape != (shape[0], request.n_components, self.n_features_in_):
            raise ValueError("warm_start needs the last fit's regions, components and features.")
        # Components are stored rotated, and the tie is to the global map as it is turned.
        maps = np.stack([fit.parameters_of(L[: shape[1]]) for L in previous])
        left, _, right = np.linalg.svd(fit.parameters @ maps.transpose(0, 2, 1))
        return np.asarray(left @ right @ maps)

    def _find_regions(self, training: TrainingSet) -> Rows:
        count = check_integer("regions_per_class", self.regions_per_class, 1)
        regions = self._labels.astype(np.int64) * count
        seed = int(check_seed(self.random_state).integers(2**31))
        if count == 1:
            return self._labels
        # The standardised features show a class's modes; the global map may have folded them.
        span = training.span
        standardising = np.diag(np.sqrt(span.variances)) @ span.whitening
        for label in range(len(self.classes_)):
            rows = training.X[self._labels == label]
            points = apply_map(rows, training.centre, standardising, np.float32)
            distinct = len(np.unique(points, axis=0))
            means = KMeans(min(count, distinct), n_init=3, random_state=seed)
            regions[self._labels == label] += means.fit_predict(points)
        return encode_labels(regions, None)[1]

    def _ballots(self, X: Table) -> tuple[Array, Array]:
        X = self._check_input(X)
        k = check_integer("n_neighbors", self.n_neighbors, 1, len(self._labels))
        found = []
        for region, (index, L) in enumerate(zip(self._indexes, self.components_, strict=True)):
            index.n_jobs = self.n_jobs
            scores, rows = index.search(apply_map(X, self._centre, L, X.dtype), min(k, len(index)))
            found.append((-scores, np.flatnonzero(self.regions_ == region)[rows]))
        rows = best_of(found, k)[1]
        return self._labels[rows], np.ones(rows.shape)
