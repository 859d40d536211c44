"""NCA and MLKR under a small network."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NoReturn

import numpy as np

from nearwise._base.arrays import check_span, row_blocks
from nearwise._base.estimator import with_parameters
from nearwise._base.labels import check_groups, check_numeric_targets, check_row_weights, guess_task
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_choice, check_integer, check_seed
from nearwise._base.state import Field, saved
from nearwise._base.warnings import warn
from nearwise._data.duplicates import first_rows, row_groups
from nearwise._data.rows import LocalRows
from nearwise._data.scales import Anova, without_dead_columns
from nearwise._data.screening import screen, usual_rows
from nearwise._data.supervision import Labels
from nearwise._engine import NUMPY, Engine, running
from nearwise._index.similarity import Similarity
from nearwise._learner import REPORT, Learner, progress, report
from nearwise._linalg.algebra import descending_eigh
from nearwise._linalg.coordinates import empty_coordinates
from nearwise._linalg.points import dense, reciprocal, sample_rows
from nearwise._network.fit import MIN_ROWS, Examples, check_networks_size, fit_networks, strata
from nearwise._network.networks import OUTPUTS, Networks, Shape, product
from nearwise._optim.stopping import Callback, Stopping
from nearwise._typing import Array, Points, Seed, Table

#: The central 95% of a normal variable spans about four standard deviations.
_LEVELS, _SPAN = (0.025, 0.975), 4
_LIMIT = 8
_TASKS = ("classification", "regression")
_MAPS = 6


@saved("Standardiser", centre=Field("f", "D"), scale=Field("f", "D"))
@dataclass(eq=False)
class Standardiser:
    centre: Array
    #: What a feature is multiplied by. It is 0 for one that is constant.
    scale: Array

    @classmethod
    def fit(cls, X: Points, codes: Array) -> "Standardiser":
        """By the span of the bulk: the standard deviation would blow up a rare indicator.

        The rows' classes tell a dead column from one in small units.
        """
        rows = sample_rows(X.shape[0], 4096)
        check_memory("A dense sample of X", (len(rows), X.shape[1]), 32, "Reduce its width first.")
        sample = dense(X[rows]).astype(np.float64)
        firsts = first_rows(row_groups(sample, tolerance=0))  # duplicates count once
        sample, codes = sample[firsts], codes[rows][firsts]
        low, high = np.quantile(sample, _LEVELS, axis=0, method="inverted_cdf")
        ranges = dense(X.max(axis=0)).astype(np.float64).ravel() - dense(X.min(axis=0)).ravel()
        centre, spans = (low + high) / 2, np.where(high > low, high - low, ranges)
        # What varies only in its last digits is rounding.
        spans[spans <= 2 * np.finfo(X.dtype).eps * np.abs(centre)] = 0
        alive = without_dead_columns(
            spans, lambda: Anova.of(sample - centre, codes, sample.var(axis=0))
        )
        return cls(centre, _SPAN * reciprocal(alive))

    def __call__(self, X: Points, dtype: type) -> Array:
        """A dense copy, with outliers clipped."""
        way_out = "Reduce its width first, as with TruncatedSVD."
        check_memory("X, made dense,", X.shape, np.dtype(dtype).itemsize, way_out)
        result: Array = np.empty(X.shape, dtype)
        with np.errstate(over="ignore"):
            for rows in row_blocks(*X.shape):
                result[rows] = ((dense(X[rows]) - self.centre) * self.scale).clip(-_LIMIT, _LIMIT)
        return result


def _fits_its_parts(self: "NonlinearNCA") -> bool:
    networks, standardiser = self._networks, self._standardiser
    widths = {len(networks.centre), len((standardiser or networks).centre), self.n_features_in_}
    is_joined = self._axes is None or len(self._axes) == len(networks) * networks.n_outputs
    return len(widths) == 1 and is_joined


@saved(
    "NonlinearNCA",
    task_=Field(str, holds=lambda self: self.task_ in _TASKS),
    feature_importances_=Field("f", "D"),
    _standardiser=Field(Standardiser, may_be_none=True),
    _axes=Field("f", "jd", may_be_none=True),
    _networks=Field(Networks, holds=_fits_its_parts),
    **REPORT,
)
@with_parameters
class NonlinearNCA(Learner):
    """NCA, or for a numeric target MLKR, under a small network (after Ye et al., 2024).

    A map is a linear layer plus a hidden layer of ReLUs, behind a gate for each feature. Each of
    several maps holds out another sixth of the rows, and their loss on those ends the training.
    The similarity is minus the squared distance after `transform`.

    Parameters
    ----------
    n_components : int, optional
        The output's dimension. None joins 16 for each map, which is 96 by default. With a number,
        the joined maps are cut to their principal axes.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" takes y as numeric targets if it has fractions. It does so too, with a warning, for
        over 20 whole numbers that do not look like the numbers of classes.
    n_maps : int or "auto", default="auto"
        More are slower and a little more accurate. "auto" is 6, or 1 for under 16 components.
    n_hidden : int, default=128
        The hidden units of a map.
    max_iter : int, default=30
        The most rounds. A round is about two passes over the rows, or over 50,000 of them.
    callback : callable, optional
        Called with a `Progress`, which has no `components`, after each round. If it returns True
        the fit ends, and the best maps so far are kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds the start, the folds, the batches and the dropout. None is a fixed seed.
    n_jobs : int, optional
        Threads, of which training uses at most one a map. None uses every core that it may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    task_ : {"classification", "regression"}
        How y was read.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the rise in the held-out loss when it is shuffled.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The held-out loss per row, from the start on. The maps are those of its lowest point.
    n_iter_ : int
    converged_ : bool
        False if the held-out loss was still falling when the fit ended.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    NCA, MLKR : The linear learners.
    TableClassifier, TableRegressor : Encode a table, fit this learner and predict.

    References
    ----------
    Ye, Yin, Zhan and Chao (2024), for ModernNCA.

    Examples
    --------
    Two features hold concentric rings, and six are noise.

    >>> import numpy as np
    >>> import nearwise as nw
    >>> rings, y = nw.datasets.make_rings(n_classes=2)
    >>> X = np.hstack([rings, np.random.default_rng(1).normal(size=(400, 6))])
    >>> learner = nw.NonlinearNCA(n_maps=2).fit(X[::2], y[::2])
    >>> before = nw.evaluation.neighbor_purity(X[1::2], y[1::2])[-1]
    >>> after = nw.evaluation.neighbor_purity(X[1::2], y[1::2], metric=learner)[-1]
    >>> print(before < 0.7, after > 0.85)
    True True
    """

    n_components: int | None = None
    _: KW_ONLY
    task: str = "auto"
    n_maps: int | str = "auto"
    n_hidden: int = 128
    max_iter: int = 30
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

    def fit(
        self, X: Table, y: Table, sample_weight: Table = None, groups: Table = None
    ) -> "NonlinearNCA":
        """Learn the maps.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Sparse rows are made dense.
        y : array-like of shape (n_samples,)
            Class labels, or numeric targets.
        sample_weight : array-like of shape (n_samples,), optional
            Rows are drawn into batches in proportion to these.
        groups : array-like of shape (n_samples,), optional
            Rows with one label, such as a customer's, are held out together, and do not learn from
            each other.
        """
        X = self._check_features(X, reset=True, min_rows=2)
        check_span(min(X.shape))
        check_networks_size(X.shape[0], X.shape[1], self._check_shape()[1])
        n_rows, task = X.shape[0], check_choice("task", self.task, ("auto", *_TASKS))
        is_regression = (guess_task(y, n_rows) if task == "auto" else task) == "regression"
        targets = (
            check_numeric_targets(y, n_rows) if is_regression else Labels.check(y, n_rows).codes
        )
        weights = check_row_weights(sample_weight, n_rows)
        kept = slice(None) if weights.all() else np.flatnonzero(weights)
        X, targets, weights = X[kept], targets[kept], weights[kept]
        ids = check_groups(groups, n_rows, kept)
        if np.ptp(targets) == 0:
            raise ValueError(
                "y is the same in every row that counts, so there is nothing to learn."
            )

        rows, far_rows, self._placeholders = screen(LocalRows(X, NUMPY), strata(targets), False)
        kept = usual_rows(len(targets), far_rows)
        X, targets, weights = rows.take(kept), targets[kept], weights[kept]
        standardiser = Standardiser.fit(X, strata(targets))
        if not standardiser.scale.any():
            raise ValueError("Every row of X is the same point, so there is nothing to learn.")
        features = standardiser(X, np.float32)
        ids = None if ids is None else ids[kept]
        examples = Examples(targets, weights / weights.max(), row_groups(features), ids)
        if not fit_prescaled(self, features, np.arange(X.shape[1]), examples):
            warn(
                f"X has under {MIN_ROWS} distinct rows that are not alone in their class, too few "
                "to train a network, so the maps stay at their random start. Use NCA or MLKR."
            )
        self._standardiser: Standardiser | None = standardiser
        return self

    def _check_shape(self) -> tuple[int | None, Shape]:
        """`n_components`, and the shape of the networks."""
        d = self.n_components
        d = None if d is None else check_integer("n_components", d, 1, 4096)
        if isinstance(self.n_maps, str):
            check_choice("n_maps", self.n_maps, ("auto",), ", or an integer")
            n_maps = 1 if d is not None and d < OUTPUTS else _MAPS
        else:
            n_maps = check_integer("n_maps", self.n_maps, 1, 256)
        n_outputs = d if d and n_maps == 1 else max(OUTPUTS, math.ceil((d or 0) / n_maps))
        return d, Shape(n_maps, check_integer("n_hidden", self.n_hidden, 1, 4096), n_outputs)

    def __nearwise_similarity__(self) -> Similarity:
        self._require_fitted()
        map_ = self._mapped
        return Similarity(map_, map_, check=self._check_input, n_components=self._n_features_out)

    @property
    def _n_features_out(self) -> int:
        joined = len(self._networks) * self._networks.n_outputs
        return joined if self._axes is None else int(self._axes.shape[1])

    def transform(self, X: Table) -> Any:
        """Map rows into the learned space.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Float32 if X is, else float64.
        """
        X = self._check_input(X)
        return self._mapped(X, X.dtype)

    def _mapped(self, X: Points, dtype: Any) -> Array:
        precision = np.promote_types(dtype, np.float32).type
        Z = empty_coordinates((X.shape[0], self._n_features_out), dtype)
        with running(self.backend, self.n_jobs) as engine:
            # In blocks, so that sparse rows are never all dense at once.
            for rows in row_blocks(X.shape[0], X.shape[1] // 8 + OUTPUTS * len(self._networks)):
                block = dense(X[rows])
                block = self._standardiser(block, precision) if self._standardiser else block
                joined = self._networks.joined(block.astype(precision, copy=False), engine)
                if self._axes is not None:
                    joined = product(joined, self._axes.astype(precision), engine)
                Z[rows] = joined
        return Z


def fit_prescaled(
    model: NonlinearNCA,
    X: Array,
    columns: Array,
    examples: Examples,
    linear_features: Array | None = None,
) -> list[Array]:
    """Fit the model on float32 features of about unit size, which it then takes as they are.

    Features with the same number in `columns` share a gate. Returns the rows that each map held
    out, or nothing if the rows were too few to train on. `fit_networks` takes `linear_features`.
    """
    (d, shape), random = model._check_shape(), check_seed(model.random_state)
    max_iter, gates = check_integer("max_iter", model.max_iter, 1), columns.astype(np.int32)
    with running(model.backend, model.n_jobs) as engine, progress(model, max_iter) as monitor:
        stopping = Stopping(max_iter, tol=0, on_step=monitor.observer(_no_components))
        fit = fit_networks(X, gates, examples, shape, stopping, random, engine, linear_features)
        model._networks, model._standardiser, model._axes = fit.networks, None, None
        if d is not None:
            sample = X[examples.distinct[sample_rows(len(examples.distinct))]]
            Z = fit.networks.joined(sample, engine)
            Z = Z - Z.mean(axis=0, dtype=np.float64)
            model._axes = np.ascontiguousarray(descending_eigh(Z.T @ Z)[1][:d].T)
    model.n_features_in_, model.task_ = X.shape[1], examples.task
    model.feature_importances_ = fit.importances[columns] / np.bincount(columns)[columns]
    report(model, fit.result)
    return fit.held_out


def embed_prescaled(model: NonlinearNCA, X: Array, engine: Engine) -> Array:
    """`transform` without its checks, for float32 features and a model with all its outputs."""
    networks: Networks = model._networks
    return networks.joined(X, engine)


def _no_components(parameters: Array) -> NoReturn:
    raise AttributeError("NonlinearNCA's map is not linear, so it has no components.")
