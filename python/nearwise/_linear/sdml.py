"""Sparse high-dimensional metric learning."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np
import scipy.linalg
from sklearn.exceptions import ConvergenceWarning

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_real_or_auto
from nearwise._base.state import NUMBER, saved
from nearwise._base.warnings import warn
from nearwise._data.rows import LocalRows
from nearwise._data.supervision import Similar
from nearwise._engine import Engine
from nearwise._learner import REPORT, LearnedMap, MahalanobisLearner
from nearwise._linalg.algebra import congruent, descending_eigh, matmul
from nearwise._linalg.points import dense
from nearwise._linear.from_pairs import PairLearner
from nearwise._linear.prior_space import PriorSpace, is_auto
from nearwise._linear.tuples import LabelledPairs, TupleFit, tuple_fit
from nearwise._optim.descent import follow
from nearwise._optim.stopping import Callback, Result
from nearwise._typing import Array, Seed

#: By default no more features than this get the lasso, whose passes take cubic time on one thread.
_MAX_SPARSE_FEATURES = 256
#: By default the dissimilar pairs take at most this share of the prior along any direction, and the
#: penalty is this fraction of the largest correlation that chance would give.
_MAX_DISSIMILAR_SHARE, _PENALTY = 0.5, 0.05


@saved("SDML", balance_=NUMBER, sparsity_=NUMBER, **REPORT)
@with_parameters
class SDML(PairLearner, MahalanobisLearner):
    """Sparse metric learning (Qi, Tang, Zha, Chua and Zhang, 2009).

    Stays near a prior, shortens similar pairs and lengthens dissimilar ones, and has an L1 penalty
    that sets entries off the diagonal of the Mahalanobis matrix to 0, to within rounding. Pairs are
    drawn as in `ITML`, with `balance` in gamma's place.

    Parameters
    ----------
    n_components : int, optional
        Keep this many axes: those along which the mapped rows vary most. None is as in `RCA`.
    balance : float or "auto", default="auto"
        The weight of each pair against the prior. Past a limit that the pairs set there is no
        optimum, and the fit warns and takes a lower one. "auto" stays well within that limit, and
        weighs both kinds of pair the same in all.
    sparsity : float or "auto", default="auto"
        The L1 penalty. A number is in the features' own units. "auto" is on standardised features,
        falls as the rows grow, and is 0 for dependent features or more than 256.
    prior : {"auto", "identity", "covariance"} or ndarray, default="auto"
        As in `ITML`.
    max_iter : int, default=1000
        The most passes of the graphical lasso.
    tol : float, default=1e-8
        The fit ends at a pass that lowers the loss by less than this fraction.
    callback : callable, optional
        Called with a `Progress` after each step. If it returns True the fit ends, and is kept.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Seeds the draw of pairs. None is a fixed seed.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    backend : {"native", "numpy"}, default="native"
        "numpy" runs the slow reference.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    balance_, sparsity_ : float
        Those used. Passing them does not repeat an "auto" fit.
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        The divergence from the prior, plus the pairs' signed distances and the penalty.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` or the callback ended the fit.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    ITML : Learns a dense matrix from the same pairs.

    References
    ----------
    Qi, Tang, Zha, Chua and Zhang (2009). An efficient sparse metric learning in high-dimensional
    space via l1-penalized log-determinant regularization. ICML.

    Examples
    --------
    The first two features share an error, so the metric links them and no others.

    >>> import numpy as np
    >>> import nearwise as nw
    >>> random = np.random.default_rng(0)
    >>> errors = 0.3 * random.normal(size=(2, 1000, 4))
    >>> errors[..., :2] += random.normal(size=(2, 1000, 1))
    >>> A, B = random.normal(size=(1000, 4)) + errors
    >>> M = nw.SDML(sparsity=1.0).fit_pairs(A, B).get_mahalanobis_matrix()
    >>> print((abs(M) > 1e-6).astype(int))
    [[1 1 0 0]
     [1 1 0 0]
     [0 0 1 0]
     [0 0 0 1]]
    """

    n_components: int | None = None
    _: KW_ONLY
    balance: float | str = "auto"
    sparsity: float | str = "auto"
    prior: Any = "auto"
    max_iter: int = 1000
    tol: float = 1e-8
    callback: Callback | None = None
    verbose: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    backend: str = "native"

    @property
    def _is_exact(self) -> bool:
        return not is_auto(self.prior)

    def _fit(self, rows: LocalRows, supervision: Similar) -> None:
        settings = [
            check_real_or_auto(name, getattr(self, name)) for name in ("balance", "sparsity")
        ]
        with tuple_fit(self, self.prior) as fit:
            learned, self.balance_, self.sparsity_, result = fit_sdml(
                rows, supervision, fit, *settings
            )
        self._keep(learned, result)


def _safe_balance(balance: float | None, lowest: float, dissimilar: Array) -> float:
    """One under which 1 + balance × the signed scatter's `lowest` eigenvalue is positive."""
    if balance is not None and balance * lowest > 1e-6 - 1:
        return balance
    # The signed scatter's own size would not do, since it may be all noise.
    chosen = float(_MAX_DISSIMILAR_SHARE / (descending_eigh(dissimilar)[0][0] or 1))
    if balance is not None:
        warn(
            f"With a balance of {balance:g} the dissimilar pairs outweigh the prior, and SDML has "
            f"no optimum. It must be under {-1 / lowest:.3g} here, so {chosen:.3g} is used.",
            ConvergenceWarning,
        )
    return chosen


def _sparse_steps(
    space: PriorSpace, P: Array, sparsity: float, has_units: bool
) -> Iterator[tuple[Array, float]]:
    """The lasso is on M over the features, but P and the maps are in the prior's coordinates."""
    root = dense(space.root)
    root = root[:, root.any(axis=0)]
    if root.shape[0] < root.shape[1]:
        raise ValueError(
            f"X varies along only {root.shape[0]} directions of its {root.shape[1]} features, "
            "and sparsity needs a prior on them all. Use prior='identity', or sparsity=0."
        )
    # Columns of one size keep the inverse accurate, whatever the features' units.
    sizes = np.linalg.norm(root, axis=0)
    inverse = scipy.linalg.inv(root / sizes)
    std = sizes**-1 * np.linalg.norm(inverse, axis=1) if not has_units else np.ones(len(sizes))
    penalties = sparsity * np.outer(std * sizes, std * sizes)
    offset = 2 * np.linalg.slogdet(root / sizes)[1] - len(P)
    for L, value in lasso_passes(congruent(inverse, P), penalties, space.engine):
        yield matmul(L, inverse), value + offset


def fit_sdml(
    rows: LocalRows,
    supervision: Similar,
    fit: TupleFit,
    balance: float | None,
    sparsity: float | None,
) -> tuple[LearnedMap, float, float, Result]:
    """Also return the balance and the sparsity, each chosen here if None."""
    pairs = LabelledPairs.of(rows, supervision, fit, is_exact=balance is not None)
    space, differences, is_similar, weights, _ = pairs
    weights = pairs.balanced_weights() if balance is None else weights
    dissimilar = differences.scatter(weights * ~is_similar)
    scatter = differences.scatter(weights * is_similar) - dissimilar
    eigenvalues, axes = descending_eigh(scatter)
    balance = _safe_balance(balance, eigenvalues[-1], dissimilar)

    has_units, n_features = sparsity is not None, int(np.count_nonzero(space.basis.std))
    if sparsity is None:
        can_be_sparse = n_features <= min(space.width, _MAX_SPARSE_FEATURES)
        noise = np.sqrt(np.log(n_features) / space.degrees_of_freedom)
        sparsity = float(_PENALTY * noise * can_be_sparse)
    if sparsity > 0:
        steps = _sparse_steps(space, np.eye(len(axes)) + balance * scatter, sparsity, has_units)
    else:
        variances = 1 + balance * eigenvalues
        steps = iter([(axes / np.sqrt(variances)[:, None], float(np.log(variances).sum()))])
    result = follow(steps, replace(fit.stopping_rule(space), patience=1, loss_floor=1))
    return space.learned(space.components(result.x, fit.n_components)), balance, sparsity, result


def _root(M: Array) -> Array | None:
    """The upper Cholesky factor, or None if M is not positive."""
    factor, failure = scipy.linalg.lapack.dpotrf(M)
    return None if failure else np.asarray(factor)


def lasso_passes(P: Array, penalties: Array, engine: Engine) -> Iterator[tuple[Array, float]]:
    """Yield a root of M, and its value, while each is lower than the last. P must be positive."""
    scale = np.diag(P) ** -0.5
    P, penalties = (np.ascontiguousarray(each * np.outer(scale, scale)) for each in (P, penalties))
    np.fill_diagonal(penalties, 0)
    # The start is P with as much taken off all its correlations as the penalties allow.
    correlations = P - np.diag(np.diag(P))
    dual = -correlations * (penalties / abs(correlations).clip(1e-300).clip(penalties)).min(
        initial=1, where=correlations != 0
    )
    M, best = np.ascontiguousarray(scipy.linalg.inv(P + dual)), np.inf
    while (root := _root(M)) is not None:
        log_det = 2 * np.log(np.diag(root) * scale).sum()
        if not (value := np.vdot(P, M) - log_det + np.vdot(penalties, abs(M))) < best:
            return
        yield root * scale, (best := float(value))
        engine.core.graphical_lasso_pass(P, penalties, M, dual)
