"""The InfoNCE loss (van den Oord et al., 2018), where an anchor may have many relevant rows."""

import numpy as np

from nearwise._typing import Array


def contrastive_softmax(
    anchors: Array,
    candidates: Array,
    starts: Array,
    relevant: Array,
    weights: Array,
    threads: int = 1,
) -> tuple[float, Array, Array]:
    scores = (anchors @ candidates.T).astype(np.float64)
    loss, slopes = 0.0, np.zeros_like(scores)
    for i, s in enumerate(scores):
        own, w = (values[starts[i] : starts[i + 1]] for values in (relevant, weights))
        negatives = np.delete(np.arange(len(s)), own)
        log_negatives = np.logaddexp.reduce(s[negatives])
        log_p = s[own] - np.logaddexp(s[own], log_negatives)
        loss -= w @ log_p
        slopes[i, own] = w * np.expm1(log_p)
        slopes[i, negatives] = -slopes[i, own].sum() * np.exp(s[negatives] - log_negatives)
    slopes = slopes.astype(anchors.dtype)
    return float(loss), slopes @ candidates, slopes.T @ anchors
