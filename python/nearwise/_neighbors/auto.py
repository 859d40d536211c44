"""Choosing a learner by cross-validation."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone

from nearwise._adapter.adapter import EmbeddingAdapter
from nearwise._base.arrays import check_span
from nearwise._base.estimator import with_parameters
from nearwise._base.labels import check_groups
from nearwise._base.parameters import check_integer, check_n_components, check_real, check_seed
from nearwise._base.state import Field, saved
from nearwise._base.warnings import quietly, warn
from nearwise._data.duplicates import find_distinct
from nearwise._data.rows import LocalRows
from nearwise._data.scales import column_std
from nearwise._data.screening import placeholders_as_amounts, screen_labelled
from nearwise._data.supervision import Labels
from nearwise._engine import NUMPY, Engine, running
from nearwise._learner import MahalanobisLearner
from nearwise._linalg.coordinates import diagonal_map
from nearwise._linalg.points import reciprocal, sample_rows, sampled_median, scaled
from nearwise._linear.lmnn.learner import LMNN
from nearwise._linear.nca import NCA
from nearwise._linear.rca import RCA
from nearwise._linear.training_set import class_moments
from nearwise._neighbors.cross_validation import (
    EUCLIDEAN,
    Candidate,
    CrossValidation,
    Deadline,
    affordable_rows,
    useful_folds,
)
from nearwise._typing import Array, Indices, Points, Seed, Table

#: Rows are taken for embeddings if they are so wide, and their lengths vary by less than this.
_WIDTHS, _MAX_VARIATION = range(32, 4097), 0.05


@saved("AutoMetric", best_name_=Field(str), cv_results_=Field(dict), failures_=Field(dict))
@with_parameters
class AutoMetric(MahalanobisLearner):
    """Tries several metrics, scores each by cross-validated kNN error, and refits the best.

    The candidates are NCA with several penalties, Euclidean distance on the raw and standardised
    features, RCA, and LMNN with several settings. NCA's defaults go first. The fewer the rows, the
    more clearly another must beat the leader to replace it, so that chance seldom decides.

    On wide rows of about equal length, `EmbeddingAdapter`'s map is a candidate too. The result is
    always a Mahalanobis distance, so that map's outputs are not scaled to unit length here.

    Parameters
    ----------
    n_components : int, optional
        The output's dimension. The Euclidean candidates then keep principal components.
    n_neighbors : int, default=3
        The neighbours that vote.
    cv : int, default=5
        Folds. Large sets use only as many of them as hold 4,000 rows.
    time_budget : float, optional
        Seconds, the final fit included. To meet it, rows are sampled, candidates skipped and
        descents cut short, so the result then depends on the machine. A step that has begun is
        finished, and Euclidean distance is always scored if another candidate was.
    random_state : int, Generator or RandomState, optional
        Seeds the folds. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray, or sparse array if diagonal, of shape (n_components, n_features)
    best_name_ : str
        The winner.
    cv_results_ : dict of lists
        For each candidate tried: its "name", its "error" over the "n_folds" that it finished
        before falling behind, and the "seconds" spent. `pandas.DataFrame` takes it as it is.
    failures_ : dict
        The message of each candidate that raised an error, by its name. Each also gives a warning.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> auto = nw.AutoMetric(cv=3).fit(X[::2], y[::2])
    >>> errors = dict(zip(auto.cv_results_["name"], auto.cv_results_["error"]))
    >>> print(errors[auto.best_name_] < 0.15, errors["Euclidean"] > 0.2)
    True True
    """

    n_components: int | None = None
    _: KW_ONLY
    n_neighbors: int = 3
    cv: int = 5
    time_budget: float | None = None
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

    def fit(self, X: Table, y: Table, groups: Table = None) -> "AutoMetric":
        """Choose and learn the metric.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Class labels.
        groups : array-like of shape (n_samples,), optional
            Rows with one label, such as a customer's, are held out together, so the winner is the
            metric that does best on new groups.
        """
        budget = self.time_budget
        deadline = Deadline(math.inf if budget is None else check_real("time_budget", budget))
        X = self._check_features(X, reset=True, min_rows=2)
        n_rows = X.shape[0]
        labels, random = Labels.check(y, n_rows), check_seed(self.random_state)
        check_span(min(X.shape))
        check_n_components(self.n_components, X.shape[1])
        k = check_integer("n_neighbors", self.n_neighbors, 1, n_rows, f"n_samples={n_rows}")
        n_folds = check_integer("cv", self.cv, 2)
        ids = check_groups(groups, n_rows)
        usual, labels, self._placeholders, kept = screen_labelled(
            LocalRows(X, NUMPY), labels, False
        )
        X, positions = usual.X, np.arange(n_rows)[kept]
        self._centre = centre = sampled_median(X)
        self._std = std = column_std(X, centre, labels.codes)

        # The rows have been screened, and any warning about them given, above.
        with running(self.backend, self.n_jobs) as engine, quietly(), placeholders_as_amounts():
            # A held-out row would find its own copy, under any metric.
            if distinct := find_distinct(X, labels):
                X, labels = X[distinct.kept], labels.subset(distinct.kept)
                positions = positions[distinct.kept]
            metrics = candidates(self, X, std, labels.n_classes, deadline.has_passed, engine)
            first = next(iter(metrics.values()))
            if (rows := affordable_rows(first, X, labels, deadline, random)) is not None:
                X, labels, positions = X[rows], labels.subset(rows), positions[rows]
            ids = None if ids is None else ids[positions]
            held_out = useful_folds(X, labels, n_folds, random, ids)
            validation = CrossValidation(X, labels, centre, held_out, k, deadline, engine, ids)
            self.best_name_, self.components_ = validation.run(metrics)
        self._report(validation)
        return self

    def _report(self, validation: CrossValidation) -> None:
        self.failures_ = validation.failures
        self.cv_results_ = {
            "name": [trial.name for trial in validation.trials],
            "error": [float(np.concatenate(trial.mistakes).mean()) for trial in validation.trials],
            "n_folds": [len(trial.mistakes) for trial in validation.trials],
            "seconds": [trial.seconds for trial in validation.trials],
        }
        for name, message in validation.failures.items():
            warn(f"The candidate {name!r} failed, and was left out: {message}")
        if self.best_name_ not in [trial.name for trial in validation.trials]:
            warn(
                "No candidate could be scored, for lack of time or rows, "
                f"so {self.best_name_} was used untested."
            )


def are_embeddings(X: Points) -> bool:
    """If so, Euclidean distance ranks about as cosine does, and the adapter's map can serve it."""
    if issparse(X) or X.shape[1] not in _WIDTHS:
        return False
    lengths = np.linalg.norm(X[sample_rows(len(X))].astype(np.float64), axis=1)
    return bool(lengths.std() < _MAX_VARIATION * lengths.mean())


def euclidean(scale: Array, n_components: int | None, engine: Engine) -> Candidate:
    """The features times `scale`, or their leading principal components."""

    def fit(X: Points, y: Indices) -> Any:
        if (d := n_components) is None:
            return diagonal_map(scale)
        basis = class_moments(LocalRows(X, engine), y).whitened_basis()
        return basis.canonical(basis.to_features(basis.principal_map(scale)[:d], scale), d)

    return fit


def candidates(
    auto: Any, X: Points, std: Array, n_classes: int, is_late: Callable[[], bool], engine: Engine
) -> dict[str, Candidate]:
    """Those for the parameters of `auto`, with the one to beat first."""
    common: dict[str, Any] = {"n_jobs": auto.n_jobs, "backend": auto.backend}
    timed = {**common, "callback": lambda _: is_late()}
    d, standardising = auto.n_components, reciprocal(std)
    alpha = 1.0

    def default_nca(X: Points, y: Indices) -> Any:
        nonlocal alpha
        model = NCA(d, **timed).fit(X, y)
        alpha = model.alpha_
        return model.components_

    def plain(model: Any) -> Candidate:
        # A fitted model is not kept, since on wide data each map is large.
        return lambda X, y: clone(model).fit(X, y).components_

    def nca(factor: float, **options: Any) -> Candidate:
        """A given alpha draws the map to 0, which is stronger than the same pull to the prior."""
        return lambda X, y: plain(NCA(d, alpha=factor * alpha, **options, **timed))(X, y)

    def standardised(model: Any) -> Candidate:
        return lambda X, y: plain(model)(scaled(X, standardising), y) * standardising

    def lmnn(**options: Any) -> LMNN:
        return LMNN(d, n_neighbors=auto.n_neighbors, tol=3e-3, **options, **timed)

    has_few_classes = d is None and n_classes <= len(std)
    fisher = {"RCA, Fisher's axes only": plain(RCA(n_classes - 1, **common))}
    adapter = {"EmbeddingAdapter": plain(EmbeddingAdapter(d, **timed))}
    return {
        "NCA": default_nca,
        EUCLIDEAN: euclidean((std > 0) / std.max(), d, engine),
        **(adapter if are_embeddings(X) else {}),
        "Euclidean, standardised": euclidean(standardising, d, engine),
        "RCA": plain(RCA(d, **common)),
        **(fisher if has_few_classes else {}),
        "NCA, stronger penalty": nca(0.7),
        "NCA, weaker penalty": nca(1 / 6),
        "NCA, accuracy loss": nca(1 / 6, loss="accuracy"),
        "NCA, diagonal": plain(NCA(d, diagonal=True, **timed)),
        "LMNN": plain(lmnn()),
        "LMNN, standardised, 3 passes": standardised(lmnn(n_passes=3, n_impostors=10)),
    }
