"""The graphical lasso: minimise tr(PM) − log det M + Σ penalties |M| over positive M."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from nearwise._engine import Engine
from nearwise._typing import Array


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
