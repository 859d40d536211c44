"""Xing's metric for clustering, from pairs or from labels."""

from typing import Any, ClassVar

import numpy as np

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_real
from nearwise._data.screening import placeholders_as_amounts
from nearwise._linalg.algebra import descending_eigh
from nearwise._linalg.points import dense, reciprocal
from nearwise._linear import mmc as learner
from nearwise._typing import Array, Seed, Table
from nearwise.metric_learn._arguments import DEPRECATED, check_metric, distinct_points, whitening_of
from nearwise.metric_learn._base import Metric
from nearwise.metric_learn._classifiers import OnPairs
from nearwise.metric_learn._supervised import OnDrawnPairs

#: The share of their squared distances under `init` that metric-learn leaves the similar pairs.
_SHARE = 0.01
#: So much shrinkage leaves the paper's problem almost as it is, but with a finite optimum.
_SHRINKAGE = 0.1
#: The optimum is up to this share of the metric, and half of that at so many points a feature.
_MAX_OPTIMUM, _POINTS_PER_FEATURE = 0.5, 2
#: A metric's size is its similar pairs' mean square, which can be 0, plus this much of the others'.
_DISSIMILAR_WEIGHT = 0.2
#: A pair fades out if it is over so many times as long as the median of its kind.
_MAX_LENGTH = 5


def _weights(differences: Array, is_similar: Array) -> Array:
    """1 for all but the longest pairs, so that a far row does not decide the metric."""
    lengths, ratios = np.linalg.norm(differences, axis=1), np.ones(len(differences))
    for kind in is_similar & (lengths > 0), ~is_similar & (lengths > 0):
        if kind.any():
            ratios[kind] = _MAX_LENGTH * np.median(lengths[kind]) / lengths[kind]
    # The second power would only stop a pair's squared distance from counting more.
    return np.asarray(ratios.clip(max=1) ** 4)


def _total(root: Array, scatter: Array) -> float:
    """The sum of the squared distances under a map, of the differences that have this scatter."""
    return float(np.vdot(root @ scatter, root))


def _with_plain_metrics(optimum: Array, start: Array, kinds: list[Array], n_points: int) -> Array:
    """Mix the optimum with the start and the standardised features, for these two kinds of pair.

    The optimum has only a few axes, and neighbours need the others too. metric-learn keeps them
    only as far as its solver stops short.
    """
    similar, dissimilar = (some.T @ some / max(len(some), 1) for some in kinds)

    def sized(root: Array, size: float) -> Array:
        near, far = _total(root, similar), _total(root, dissimilar)
        # A metric that puts the similar pairs the further apart gives up that much of its share.
        size *= far / near if 0 < far < near else 1
        return np.asarray(root * np.sqrt(size / (near + _DISSIMILAR_WEIGHT * far or np.inf)))

    share = _MAX_OPTIMUM * n_points / (n_points + _POINTS_PER_FEATURE * len(start))
    squares = np.diag(similar) + _DISSIMILAR_WEIGHT * np.diag(dissimilar)
    plain = [sized(root, (1 - share) / 2) for root in (start, np.diag(reciprocal(squares**0.5)))]
    return np.asarray(np.linalg.qr(np.vstack([sized(optimum, share), *plain]), mode="r"))


class _MMC(Metric):
    _renamed: ClassVar[dict[str, str]] = {"convergence_threshold": "tol"}
    _map_copies = 16

    def _start(self, points: Array) -> Array:
        """A root of `init`."""
        start = check_metric("init", self.init, points.shape[1], self.random_state, definite=False)
        if isinstance(start, str):
            return np.eye(points.shape[1]) if start == "identity" else whitening_of(points)
        squares, axes = descending_eigh(start)
        return np.asarray(axes * np.sqrt(squares.clip(0))[:, None])

    def _optimum(self, A: Array, B: Array, is_similar: Array, weights: Array | None) -> Array:
        """Its similar pairs' squared distances sum to 1."""
        fitted = learner.MMC(
            diagonal=bool(self.diagonal), shrinkage=_SHRINKAGE, verbose=bool(self.verbose)
        )
        with placeholders_as_amounts():
            fitted.fit_pairs(A, B, is_similar, sample_weight=weights)
        self.n_iter_, self.converged_ = fitted.n_iter_, fitted.converged_
        return dense(fitted.components_)

    def _learn(self, A: Array, B: Array, is_similar: Array) -> None:
        start = self._start(points := distinct_points([A, B]))
        if self.diagonal:
            # Where the paper's Σ d² − c log Σ d is least along any ray.
            total = check_real("diagonal_c", self.diagonal_c) / 2
            L = self._optimum(A, B, is_similar, None)
        else:
            weights = _weights(differences := A - B, is_similar)
            scatter = differences[is_similar].T @ differences[is_similar]
            optimum = self._optimum(A, B, is_similar, weights)
            differences *= np.sqrt(weights)[:, None]
            kinds = [differences[is_similar], differences[~is_similar]]
            L = _with_plain_metrics(optimum, start, kinds, len(points))
            total = _SHARE * _total(start, scatter) / (_total(L, scatter) or np.inf)
        self.components_ = L * np.sqrt(total or 1)
        self.A_ = self.get_mahalanobis_matrix()


@with_parameters
class MMC(_MMC, OnPairs):
    """Spreads the dissimilar pairs, while the similar pairs' squared distances have a fixed sum.

    That optimum has too few axes to find neighbours by. So it is at most half of the metric, and
    less if the points are few. The rest is `init` and the standardised features, in equal parts.

    Parameters
    ----------
    max_iter, max_proj, tol, convergence_threshold
        No effect: the problem is convex, and is solved to its optimum with no projections.
    init : {"identity", "covariance", "random"} or ndarray, default="identity"
        It also sets the scale: that sum is a hundredth of what it is under this metric.
    diagonal : bool, default=False
        Only weigh the features. The metric is then the optimum alone.
    diagonal_c : float, default=1.0
        If diagonal, that sum is half of this.
    verbose : bool, default=False
        Show a progress bar.
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.
    random_state : int or RandomState, optional
        Seeds a random `init`.

    Attributes
    ----------
    components_ : ndarray of shape (n_features, n_features)
    A_ : ndarray of shape (n_features, n_features)
        The Mahalanobis matrix.
    threshold_ : float
    n_iter_ : int
    converged_ : bool
    classes_ : ndarray of shape (2,)
        −1 and 1.
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nearwise import metric_learn
    >>> X, y = load_iris(return_X_y=True)
    >>> drawn = metric_learn.Constraints(y).positive_negative_pairs(100, random_state=0)
    >>> pairs, signs = metric_learn.constraints.wrap_pairs(X, drawn)
    >>> model = metric_learn.MMC().fit(pairs, signs)
    >>> model.predict(X[[[0, 7], [0, 100]]]).tolist()  # of one class, and of two
    [1, -1]
    """

    max_iter: int = 100
    max_proj: int = 10000
    tol: float = 0.001
    init: Any = "identity"
    diagonal: bool = False
    diagonal_c: float = 1.0
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None
    convergence_threshold: Any = DEPRECATED

    def fit(self, pairs: Table, y: Table, calibration_params: Any = None) -> "MMC":
        """Learn from labelled pairs, and calibrate the threshold on them.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) ids
        y : array-like of shape (n_pairs,)
            +1 for a similar pair, and −1 for a dissimilar one.
        calibration_params : dict, optional
            Arguments for `calibrate_threshold`.
        """
        self._fit_and_calibrate(pairs, y, calibration_params)
        return self


@with_parameters
class MMC_Supervised(_MMC, OnDrawnPairs):
    """`MMC` on pairs that are drawn from the classes. It has no threshold.

    Parameters
    ----------
    max_iter, max_proj, tol, init, diagonal, diagonal_c, verbose, convergence_threshold
        As in `MMC`.
    n_constraints : int, optional
        The pairs of each kind. None is 20 × n_classes².
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.
    random_state : int or RandomState, optional
        Also seeds the draw.
    num_constraints : int, optional
        The old name of `n_constraints`.

    Attributes
    ----------
    components_, A_, n_iter_, converged_
        As in `MMC`.
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearwise import evaluation, metric_learn
    >>> X, y = load_wine(return_X_y=True)
    >>> Z = metric_learn.MMC_Supervised(random_state=0).fit_transform(X, y)
    >>> before, after = (evaluation.neighbor_purity(rows, y)[-1] for rows in (X, Z))
    >>> print(before < 0.7, after > 0.8)
    True True
    """

    _renamed: ClassVar[dict[str, str]] = _MMC._renamed | OnDrawnPairs._renamed

    max_iter: int = 100
    max_proj: int = 10000
    tol: float = 1e-6
    n_constraints: int | None = None
    init: Any = "identity"
    diagonal: bool = False
    diagonal_c: float = 1.0
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None
    num_constraints: Any = DEPRECATED
    convergence_threshold: Any = DEPRECATED

    def fit(self, X: Table, y: Table) -> "MMC_Supervised":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : array-like of shape (n_samples,)
            Class labels, with −1 for unknown.
        """
        self._learn(*self._drawn_pairs(X, y))
        return self
