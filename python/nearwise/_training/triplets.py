"""Triplets from labels: a row, one of its nearest classmates, and one of its nearest impostors."""

import numpy as np

from nearwise._engine import Engine
from nearwise._supervision.comparisons import Comparisons
from nearwise._typing import Array, Indices
from nearwise._validation.arrays import MAX_ROWS, check_memory


def neighbor_comparisons(
    X: Array,
    codes: Indices,
    n_neighbors: int,
    n_impostors: int,
    engine: Engine,
    anchors: Indices | None = None,
) -> Comparisons:
    """A row takes fewer of either kind where there are not so many. None is every anchor."""
    core, threads, sizes = engine.core, engine.threads, np.bincount(codes)
    n_neighbors = max(1, min(n_neighbors, sizes.max() - 1))
    n_impostors = max(1, min(n_impostors, len(X) - sizes.min()))
    shape = len(X if anchors is None else anchors), n_neighbors * n_impostors
    check_memory("The triplets", shape, 64, "Use fewer neighbours or impostors.")
    targets = core.find_targets(X, codes, anchors, n_neighbors, threads)
    anywhere = np.full(len(X), np.inf, X.dtype)
    found = core.find_impostors(X, codes, anchors, None, anywhere, n_impostors, MAX_ROWS, threads)
    if found is None:
        raise ValueError(f"There would be over {MAX_ROWS:,} impostors. Use fewer for each row.")
    return Comparisons.of_neighbors(targets, found.pairs())


def neighbor_triplets(
    X: Array, codes: Indices, n_neighbors: int, n_impostors: int, engine: Engine
) -> Array:
    """The same as row numbers, of shape (n_triplets, 3)."""
    pairs, near, far, _ = neighbor_comparisons(X, codes, n_neighbors, n_impostors, engine)
    return np.column_stack([pairs[near], pairs[far, 1]])
