"""LMNN with a metric for each class or region."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.cluster import KMeans

from nearwise._base.arrays import check_map_size
from nearwise._base.blocks import count_rows, in_blocks
from nearwise._base.estimator import Classifier, with_parameters
from nearwise._base.labels import encode_labels, factorize
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer, check_push_weight, check_real, check_seed
from nearwise._base.state import Field, is_numbering, saved
from nearwise._data.pools import Pools
from nearwise._data.rows import LocalRows
from nearwise._data.supervision import Labels
from nearwise._engine import running
from nearwise._index.index import Index
from nearwise._index.neighbors import Found, Neighbors, merge_top_k
from nearwise._index.similarity import linear_map, map_in_tiles
from nearwise._learner import REPORT, LearnedMap, ScreeningEstimator, previous_components, report
from nearwise._linalg.algebra import in_coordinates
from nearwise._linalg.coordinates import apply_map
from nearwise._linear.lmnn.learner import LMNNSettings, fit_lmnn, stopping_rule
from nearwise._linear.lmnn.loss import LMNNLoss
from nearwise._linear.training_set import FitContext, TrainingSet, fit_context
from nearwise._neighbors.vote import Vote, voting_order
from nearwise._neighbors.wrapper import CLASSES, POOLED_CLASSES
from nearwise._optim.descent import PenalizedMean, Penalty, minimize_on_working_sets
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Callback, Monitor, Result
from nearwise._selection.votes import VoteRule
from nearwise._typing import Array, Indices, Points, Seed, Table


@dataclass(frozen=True)
class _LocalVote(Vote):
    """A vote among the rows of several indexes. It takes the queries as they are, unmapped."""

    search_regions: Callable[[Points, int], Found]

    def search(self, queries: Points, k: int) -> Found:
        return self.search_regions(queries, k)


def _has_an_index_of_each_region(model: "LocalLMNN") -> bool:
    lengths = [isinstance(index, Index) and len(index) for index in model._indexes]
    return bool(lengths == np.bincount(model.regions_).tolist())


@saved(
    "LocalLMNN",
    classes_=CLASSES,
    regions_=Field("i", "n", holds=lambda self: is_numbering(self.regions_, len(self.components_))),
    components_=Field("f", "rdD"),
    targets_=Field("i", "nk"),
    _pools=POOLED_CLASSES,
    # Each row's place in the voting order, region after region.
    _ranks=Field("i", "n", holds=lambda self: is_numbering(self._ranks, len(self._pools))),
    _centre=Field("f", "D"),
    _indexes=Field(list, holds=_has_an_index_of_each_region),
    **REPORT,
)
@with_parameters
class LocalLMNN(Classifier, ScreeningEstimator):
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
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    LMNN : Learns one metric for all rows.

    References
    ----------
    Weinberger and Saul (2009). Distance metric learning for large margin nearest neighbor
    classification. JMLR 10.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> model = nw.LocalLMNN(2).fit(X[::2], y[::2])
    >>> model.components_.shape  # a map for each class
    (3, 2, 13)
    >>> accuracy = model.score(X[1::2], y[1::2])
    >>> print(accuracy > 0.85)
    True
    """

    n_components: int | None = None
    _: KW_ONLY
    n_neighbors: int = 3
    push_weight: float = 1.0
    regions_per_class: int = 1
    alpha: float = 300.0
    max_iter: int = 1000
    tol: float = 1e-3
    warm_start: bool = False
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    dtype: Any = "float32"
    n_jobs: int | None = None
    backend: str = "native"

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
        X = self._check_features(X, reset=True, min_rows=2)
        check_map_size([X], self.n_components)
        n_rows = X.shape[0]
        self.classes_, codes = encode_labels(y, n_rows)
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
        self._index_regions(self._filled(X), codes)
        report(self, result)
        return self

    def _index_regions(self, X: Points, codes: Indices) -> None:
        order = voting_order(X, codes)
        self._pools, regions = Pools.of_rows(codes[order]), self.regions_[order]
        self._ranks = np.argsort(regions, kind="stable")
        self._indexes = [
            Index(
                map_in_tiles(linear_map(self._centre, L), X[order[regions == at]], X.dtype),
                backend=self.backend,
            )
            for at, L in enumerate(self.components_)
        ]

    def predict_proba(self, X: Table) -> Array:
        """Return each class's share of the vote, of shape (n_queries, n_classes).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
        """
        vote, shape = self._vote(), (count_rows(X), len(self.classes_))
        check_memory("The probabilities", shape, 8, "Use predict.")
        return self._in_blocks(vote.probabilities, X, max(vote.width, shape[1]))

    def predict(self, X: Table) -> Array:
        """Return each row's class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
        """
        vote = self._vote()
        return self._in_blocks(lambda rows: self.classes_[vote.predict(rows)], X, vote.width)

    def _in_blocks(self, answer: Callable[[Points], Array], X: Table, width: int) -> Array:
        width = max(width, self.components_.shape[1])
        return np.asarray(in_blocks(lambda rows: answer(self._check_input(rows)), X, width))

    def _vote(self) -> Vote:
        self._require_fitted()
        k = check_integer("n_neighbors", self.n_neighbors, 1, len(self._pools))
        return _LocalVote(self._indexes[0], self._pools, VoteRule(k, np.inf), self._search)

    def _search(self, X: Points, k: int) -> Found:
        """Each region's rows are searched under that region's map, and the results merged."""
        ranks = self._ranks
        best: list[Neighbors] = []
        for index, L in zip(self._indexes, self.components_, strict=True):
            index.n_jobs = self.n_jobs
            scores, rows = index.search(apply_map(X, self._centre, L, X.dtype), min(k, len(index)))
            best, ranks = [merge_top_k([*best, (-scores, ranks[rows])], k)], ranks[len(index) :]
        squares, rows = best[0]
        return Found(squares, np.sqrt(squares), rows)


def fit_local_lmnn(
    context: FitContext,
    settings: LMNNSettings,
    regions: Indices | int,
    alpha: float,
    previous: Array | None,
    seed: Seed,
) -> tuple[LearnedMap, Indices, Array, Result]:
    """Also return the regions and targets. `regions` are each row's, or a number for each class."""
    shared = fit_lmnn(replace(context, monitor=Monitor()), settings)
    data, preconditioner, prior = shared.data, shared.setup.preconditioner, shared.result.x
    if isinstance(regions, int):
        regions = _split_classes(context, data, regions, seed)
    n_regions, n_rows = int(regions.max()) + 1, len(regions)
    size = n_regions, len(prior) * (n_rows + 30 * prior.shape[1])
    check_memory("The regions' embeddings", size, 8, "Use fewer regions.")

    if previous is None:
        start = np.array(np.broadcast_to(prior, (n_regions, *prior.shape)))
    elif previous.shape != (n_regions, *shared.learned.components.shape):
        raise ValueError("warm_start needs the last fit's regions, components and features.")
    else:
        # Components are stored rotated. Procrustes turns each back towards the global map.
        maps = (data.basis.from_features(L[: len(prior)]) for L in previous)
        start = np.stack([in_coordinates(A, preconditioner) for A in maps])
        left, _, right = np.linalg.svd(prior @ start.transpose(0, 2, 1))
        start = left @ right @ start

    def to_components(thetas: Array) -> Array:
        return np.stack([shared.to_components(theta) for theta in thetas])

    kind = partial(LMNNLoss, push_weight=settings.push_weight, regions=regions[data.distinct.kept])
    loss = shared.setup.rows.loss(kind, None, data.labels.codes, shared.targets)
    # The regions share out the global map's own penalty, and each is also tied to that map.
    penalised = PenalizedMean(loss, 1, shared.setup.penalty.times(1 / n_regions))
    objective = PenalizedMean(penalised, len(data.labels), Penalty(alpha, prior))
    rule, optimiser = stopping_rule(context, to_components), QuasiNewton(start.size, nonsmooth=True)
    result = minimize_on_working_sets(objective, loss, start, rule, optimiser)
    targets = data.distinct.targets_in_X(shared.targets)
    return data.learned(to_components(result.x)), regions, targets, result


def _split_classes(context: FitContext, data: TrainingSet, count: int, seed: Seed) -> Indices:
    """By k-means on the standardised features: the global map may have merged a class's modes."""
    codes, means_seed = context.labels.codes, int(check_seed(seed).integers(2**31))
    if count == 1:
        return codes
    regions = codes.astype(np.int64) * count
    standardising = np.diag(np.sqrt(data.basis.variances)) @ data.basis.whitening
    for code in range(context.labels.n_classes):
        members = np.flatnonzero(codes == code)
        points = apply_map(context.rows.take(members), data.centre, standardising, np.float32)
        distinct = len(np.unique(points, axis=0))
        means = KMeans(min(count, distinct), n_init=3, random_state=means_seed)
        regions[members] += means.fit_predict(points)
    return factorize(regions)[1]
