"""A linear adapter for embeddings that are searched by cosine."""

from copy import copy
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from nearwise._adapter.fit import AdapterFit, Settings, fit_adapter
from nearwise._adapter.folds import ENOUGH_QUERIES
from nearwise._adapter.relevance import Relevance, incidence
from nearwise._base.arrays import MAX_SPAN, check_same_length
from nearwise._base.blocks import LazyPoints
from nearwise._base.estimator import with_parameters
from nearwise._base.labels import as_column, check_weights, factorize_groups
from nearwise._base.memory import check_memory
from nearwise._base.parameters import (
    check_choice,
    check_integer,
    check_n_components,
    check_real,
    check_seed,
)
from nearwise._base.selections import check_row_pairs
from nearwise._base.state import Field, saved
from nearwise._base.warnings import warn
from nearwise._data.supervision import Labels, Pairs
from nearwise._engine import running
from nearwise._index.cosine import cosine_similarity
from nearwise._index.similarity import Similarity
from nearwise._learner import LinearLearner, progress
from nearwise._linalg.points import stack
from nearwise._optim.stopping import Callback, Stop
from nearwise._selection.votes import HeldOut
from nearwise._typing import Array, Points, Seed, Table


@saved(
    "EmbeddingAdapter",
    components_=Field("f", "dD"),
    validation_=Field(dict),
    n_iter_=Field(int),
    converged_=Field(bool),
    # It is empty where nothing was tried.
    loss_curve_=Field(np.ndarray),
    _maps_items=Field(
        bool, holds=lambda self: self._maps_items or len(self.components_) == len(self._std)
    ),
)
@with_parameters
class EmbeddingAdapter(LinearLearner):
    """Learns a linear map L under which cos(L query, L item) ranks better than plain cosine.

    It minimises the InfoNCE loss (van den Oord et al., 2018) from a weighting of the principal
    axes, and stops when queries that it does not train on cease to gain. It then shrinks the map
    towards the identity: as far as spares the items that nobody clicked, further if the gain may be
    chance, and all the way if there is none. Only a row's direction counts, and a row of zeros
    scores 0.

    Parameters
    ----------
    n_components : int, optional
        The output's dimension. If it is less than the input's, the leading principal axes take the
        identity's place.
    adapt : {"both", "query"}, default="both"
        "query" leaves the items as they are, so that a store of them need not be rebuilt.
    temperature : float, default=0.05
        The softmax is of cosine / temperature. A lower one heeds only the hardest negatives.
    validation_fraction : float in [0, 0.5], default=0.2
        The share of the queries that a fold holds out, up to 2,000 of them, and of the items. With
        0 the fit takes `max_iter` steps and is kept untested.
    max_iter : int, default=2000
        The most steps, each on a batch of 256 queries.
    callback : function, optional
        Gets a `Progress` after each step. True ends the descent, whose best map is judged as usual.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds the folds and the batches. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    validation_ : dict
        "kept" is "adapter" or "cosine", "reason" says why, and "map_fraction" is how much of the
        map's change from the identity was kept. "cosine" and "adapter" are their nDCG@10 on
        "n_queries" held-out queries, and "gain_se" is the standard error of the difference.
        "seen_items" is the gain on items that training had clicks for, and "new_items" on those
        that it had none for. A score that no query measured is None. With `n_components`, the
        cosine is that on so many principal axes.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` or the callback ended the fit.
    loss_curve_ : ndarray of shape (n_iter_,)
        Each step's loss on its batch.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    Index : Searches under the adapted cosine.
    nearwise.evaluation.retrieval_scores : Measures the ranking.

    References
    ----------
    van den Oord, Li and Vinyals (2018). Representation learning with contrastive predictive coding.
    arXiv:1807.03748.

    Examples
    --------
    A query and its answer share 12 dimensions, and differ in 4 that dominate the cosine.

    >>> import numpy as np
    >>> import nearwise as nw
    >>> random = np.random.default_rng(0)
    >>> topics = random.normal(size=(300, 12))
    >>> queries = np.hstack([topics, 3 * random.normal(size=(300, 4))])
    >>> items = np.hstack([topics, 3 * random.normal(size=(300, 4))])
    >>> clicks = np.column_stack([np.arange(300), np.arange(300)])  # a query, and its item
    >>> adapter = nw.EmbeddingAdapter().fit_retrieval(queries, items, clicks[:200])
    >>> adapter.validation_["kept"]
    'adapter'
    >>> before, after = (
    ...     nw.evaluation.retrieval_scores(queries, items, clicks[200:], metric=metric)["ndcg"]
    ...     for metric in ("cosine", adapter)
    ... )
    >>> print(before < 0.4, after > 0.8)
    True True
    """

    n_components: int | None = None
    _: KW_ONLY
    adapt: str = "both"
    temperature: float = 0.05
    validation_fraction: float = 0.2
    max_iter: int = 2000
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

    def fit(self, X: Table, y: Table) -> "EmbeddingAdapter":
        """Learn from classes: each row is a query, and the others of its class are relevant.

        With one row a class there is nothing to learn, and cosine is kept.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        """
        fit_and_hold_out(self, X, y)
        return self

    def fit_pairs(
        self, A: Table, B: Table, y: Table = None, *, sample_weight: Table = None
    ) -> "EmbeddingAdapter":
        """Learn from matching rows: B[i] is relevant to the query A[i], and B's others are not.

        Parameters
        ----------
        A, B : array-like of shape (n_pairs, n_features)
        y : array-like of shape (n_pairs,), optional
            −1, 0 or False marks a pair that does not match, which serves as a hard negative.
        sample_weight : array-like of shape (n_pairs,), optional
            How much each matching pair counts in the loss. A pair of weight 0 is left out.
        """
        A, B = self._check_tables({"A": A, "B": B}, lazy=True)
        pairs, shape = Pairs.check(B, y, sample_weight), (A.shape[0], A.shape[0])
        rows, other = np.arange(shape[0]), np.flatnonzero(~pairs.is_similar & (pairs.weights > 0))
        matches = _weighted(rows, rows, shape, pairs.weights * pairs.is_similar)
        self._fit(A, B, Relevance.of_pairs(matches, incidence(other, other, shape)))
        return self

    def fit_triplets(
        self, anchors: Table, positives: Table, negatives: Table
    ) -> "EmbeddingAdapter":
        """Learn that anchors[i] is to find positives[i], and not negatives[i] or the other rows.

        Parameters
        ----------
        anchors, positives, negatives : array-like of shape (n_triplets, n_features)
        """
        tables = {"anchors": anchors, "positives": positives, "negatives": negatives}
        A, P, N = self._check_tables(tables, lazy=True)
        rows = np.arange(n := A.shape[0])
        matches, given = (incidence(rows, first + rows, (n, 2 * n)) for first in (0, n))

        def read(some: Array) -> Points:
            """The corpus asks for rows in ascending order."""
            parts = (P, some[some < n]), (N, some[some >= n] - n)
            return stack([X[own] for X, own in parts if len(own) > 0])

        items = LazyPoints(read, (2 * n, A.shape[1]), np.result_type(P.dtype, N.dtype))
        self._fit(A, items, Relevance.of_pairs(matches, given))
        return self

    def fit_retrieval(
        self,
        queries: Table,
        items: Table,
        relevant: Table,
        *,
        sample_weight: Table = None,
        irrelevant: Table = None,
        groups: Table = None,
    ) -> "EmbeddingAdapter":
        """Learn from queries and the items that answered them.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features)
        items : array-like of shape (n_items, n_features)
            All that are searched among, since those that answer no query are the negatives.
        relevant : array-like of shape (n_pairs, 2)
            A row of `queries`, and a row of `items` that is relevant to it. The weights of a pair
            that is listed several times add up.
        sample_weight : array-like of shape (n_pairs,), optional
            Click counts or grades. A pair of weight 0 is left out.
        irrelevant : array-like of shape (m, 2), optional
            A query, and an item that was shown for it and passed over, which serves as a hard
            negative. A pair that is also in `relevant` stays relevant.
        groups : array-like of shape (n_queries,), optional
            Queries of one group, such as a user's or a document's, are held out together. Give it
            if the queries to come will be of new groups. −1, None and NaN mean no group.
        """
        tables = {"queries": queries, "items": items}
        Q, X = self._check_tables(tables, row_for_row=False, lazy=True)
        shape = Q.shape[0], X.shape[0]
        askers, answers = check_row_pairs(relevant, *shape, "relevant")
        matches = _weighted(askers, answers, shape, check_weights(sample_weight, len(askers)))
        passed = () if irrelevant is None else irrelevant
        negatives = incidence(*check_row_pairs(passed, *shape, "irrelevant", min_pairs=0), shape)
        if groups is not None:
            groups = as_column(groups, None, "groups")
            check_same_length("queries", shape[0], "groups", len(groups))
            groups = factorize_groups(groups, "groups")[1]
        self._fit(Q, X, Relevance.of_pairs(matches, negatives, groups))
        return self

    def _check_map_parameters(self) -> tuple[int | None, bool]:
        """The output's dimension if it is less than the input's, and whether items are mapped."""
        width = self.n_features_in_
        if width == 1:
            raise ValueError("X has n_features=1, and a cosine of such rows is only a sign.")
        maps_items = check_choice("adapt", self.adapt, ("both", "query")) == "both"
        d = check_n_components(self.n_components, width) or width
        if d < width and not maps_items:
            raise ValueError(
                f"adapt='query' leaves the items with {width} columns, so it cannot have "
                f"n_components={d}. Use adapt='both'."
            )
        if d > MAX_SPAN:
            raise ValueError(
                f"The map would have {d:,} rows, and can have at most {MAX_SPAN:,}. Set "
                "n_components, or put TruncatedSVD before the adapter."
            )
        check_memory("The map", (d, width), 32, "Set a lower n_components.")
        return d if d < width else None, maps_items

    def _fit(
        self,
        queries: Points,
        items: Points,
        relevance: Relevance,
        min_held_out: int = ENOUGH_QUERIES,
    ) -> AdapterFit:
        d, maps_items = self._check_map_parameters()
        temperature = check_real("temperature", self.temperature, 1e-3, 100)
        fraction = check_real("validation_fraction", self.validation_fraction, 0, 0.5)
        max_iter = check_integer("max_iter", self.max_iter, 1)
        random = check_seed(self.random_state)
        options = d, maps_items, temperature, fraction, min_held_out, max_iter, random
        with running(self.backend, self.n_jobs) as engine, progress(self, max_iter) as monitor:
            fit = fit_adapter(queries, items, relevance, Settings(*options, monitor, engine))
        self._keep(fit.learned)
        self._maps_items, self.validation_ = maps_items, fit.validation
        self.n_iter_, self.loss_curve_ = len(fit.curve), np.array(fit.curve)
        self.converged_ = fit.stop is Stop.CONVERGED
        if fit.stop is Stop.MAX_ITER and fraction > 0:
            message = (
                f"EmbeddingAdapter may gain more than it had after max_iter={max_iter}. Raise it."
            )
            warn(message, ConvergenceWarning)
        return fit

    def __nearwise_similarity__(self) -> Similarity:
        self._require_fitted()
        return cosine_similarity(self.components_, self._maps_items, self._check_input)

    def transform(self, X: Table) -> Array:
        """Return `X @ components_.T` with each row at unit length: `embed(X, "query")`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        with running(self.backend, self.n_jobs):
            return self.embed(X, "query")


def _weighted(queries: Array, items: Array, shape: tuple[int, int], weights: Array) -> Any:
    """The pairs of positive weight, as a CSR array."""
    if not weights.any():
        raise ValueError("There are no similar pairs with a weight above 0 to learn from.")
    weights = weights / weights.max()
    return incidence(queries[weights > 0], items[weights > 0], shape, weights[weights > 0])


def fit_and_hold_out(adapter: EmbeddingAdapter, X: Table, y: Table) -> HeldOut | None:
    """The adapter's `fit`. Returns the neighbours of the rows that it held out, if any."""
    X = adapter._check_features(X, reset=True, min_rows=2, lazy=True)
    labels = Labels.check(y, X.shape[0], may_be_distinct=True)
    return adapter._fit(X, X, Relevance.of_classes(labels.codes)).neighbors


def fit_with_folds(
    adapter: EmbeddingAdapter, A: Table, B: Table, matches: Array, min_held_out: int
) -> list[tuple[Array, EmbeddingAdapter]]:
    """Its `fit_retrieval`. Returns each fold's rows of A, and a copy that did not train on them."""
    A, B = adapter._check_tables({"A": A, "B": B}, row_for_row=False, lazy=True)
    relevance = Relevance.of_pairs(
        incidence(matches[:, 0], matches[:, 1], (A.shape[0], B.shape[0]))
    )
    parts = []
    for rows, learned in adapter._fit(A, B, relevance, min_held_out).folds():
        parts.append((rows, part := copy(adapter)))
        part._keep(learned)
    return parts
