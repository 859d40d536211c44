"""Measures of a ranking against binary relevance."""

import numpy as np

from nearwise._typing import Array


def ranking_scores(is_hit: Array, n_relevant: Array) -> dict[str, Array]:
    """Each query's nDCG, recall and reciprocal rank, given whether each result is relevant."""
    ranks = np.arange(1, is_hit.shape[1] + 1)
    discounts = 1 / np.log2(ranks + 1)
    ideal = discounts.cumsum()[np.minimum(n_relevant, len(ranks)) - 1]
    return {
        "ndcg": (is_hit * discounts).sum(axis=1) / ideal,
        "recall": is_hit.sum(axis=1) / n_relevant,
        "mrr": (is_hit / ranks).max(axis=1),
    }
