"""The adapter's start: a weight for each principal axis, from a curve with a few parameters.

It can whiten the rows in part, or take out their common direction. Some dozens of pairs are enough
to fit it, where a full map would learn them by heart.
"""

import numpy as np
from scipy.optimize import minimize

from nearwise._adapter.corpus import Corpus
from nearwise._adapter.descent import Batches, info_nce
from nearwise._engine import Engine
from nearwise._typing import Array

_KNOTS = 6
#: An axis is told from the later ones only if there are so many rows for each up to it. Beyond
#: that, their order holds for the sample alone.
_MIN_ROWS_PER_AXIS = 8
#: The penalty on the log weights' squares, beside the loss summed over the anchors.
_PENALTY = 4.0
_MAX_ANCHORS, _HARD_NEGATIVES_PER_BATCH, _MAX_EVALUATIONS = 512, 1024, 12
#: Bounds on the logarithms of the weights, and of the factor on the temperature.
_MAX_ABS_LOG = 4.0


def _curve_basis(width: int, n_ranked: int) -> Array:
    """Hat functions of an axis's log rank, as columns. The first axis has one to itself."""
    knots = np.r_[0, np.linspace(np.log(2), np.log(max(n_ranked, 3)), _KNOTS - 1)]
    ranks = np.log(np.arange(1, width + 1))
    return np.column_stack([np.interp(ranks, knots, hat) for hat in np.eye(_KNOTS)])


def axis_weights(
    corpus: Corpus,
    batches: Batches,
    n_components: int | None,
    maps_items: bool,
    temperature: float,
    engine: Engine,
) -> Array:
    """One for each of the corpus's coordinates. All beyond the basis's axes are equal."""
    n_ranked = min(n_components or len(corpus.basis.axes), corpus.n_sampled // _MIN_ROWS_PER_AXIS)
    basis = _curve_basis(corpus.items.shape[1], n_ranked)
    n_anchors = min(_MAX_ANCHORS, len(batches))
    batch = batches.draw(n_anchors, -(-_HARD_NEGATIVES_PER_BATCH // n_anchors))
    Q = corpus.queries[batch.anchors, :n_components]
    X = corpus.items[batch.candidates, :n_components]
    used, penalty = basis[:n_components], _PENALTY / n_anchors

    # A temperature is fitted too, and then dropped, or the weights would only sharpen the softmax.
    def objective(x: Array) -> tuple[float, Array]:
        weights = np.exp(used @ x[1:]).astype(np.float32)
        A, C = Q * weights, X * weights if maps_items else X
        found = info_nce(A, C, batch.relevant, temperature * float(np.exp(x[0])), engine)
        slopes = np.einsum("ij,ij->j", found.anchors_gradient, A)
        if maps_items:
            slopes += np.einsum("ij,ij->j", found.candidates_gradient, C)
        gradient = np.r_[found.log_temperature_gradient, slopes @ used + 2 * penalty * x[1:]]
        return found.loss + penalty * float(x[1:] @ x[1:]), gradient

    options = {"maxfun": _MAX_EVALUATIONS, "ftol": 1e-4}
    start, bounds = np.zeros(1 + _KNOTS), [(-_MAX_ABS_LOG, _MAX_ABS_LOG)] * (1 + _KNOTS)
    best = minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    return np.asarray(np.exp(basis @ best.x[1:]), np.float32)
