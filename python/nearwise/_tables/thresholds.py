"""Sharp thresholds in the target, which bins at quantiles would blur. A small tree finds them."""

from collections import defaultdict

import numpy as np
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeRegressor

from nearwise._linalg.points import sample_rows
from nearwise._tables.target import Target
from nearwise._typing import Array

_MAX_ROWS, _MAX_LEAVES, _MIN_LEAF = 20_000, 16, 5
#: A split must explain the variance of so many rows.
_MIN_GAIN = 20
#: The tree must explain this share of the variance. Where it does less, its steps did more harm.
_MIN_EXPLAINED = 0.8
#: The jump at a threshold is that between the nearest quarters of its two sides. It is sharp if it
#: is this share of the whole sides' difference, and so many standard errors. A line's is a quarter.
_NEAR_SHARE, _MIN_SHARPNESS, _MIN_Z = 0.25, 0.75, 4


def sharp_thresholds(columns: list[Array], target: Target) -> dict[int, Array]:
    """Those of each column that has any. No cell is missing or infinite."""
    rows = target.examples.distinct
    rows = rows[sample_rows(len(rows), _MAX_ROWS)]
    amounts, vectors = np.column_stack([each[rows] for each in columns]), target.vectors[rows]
    if len(rows) < 2 * _MIN_GAIN:
        return {}
    # The tree works in float32, which holds any ranks.
    ordered = np.sort(amounts, axis=0)
    ranks = np.column_stack(list(map(np.searchsorted, ordered.T, amounts.T)))
    model = DecisionTreeRegressor(
        max_leaf_nodes=_MAX_LEAVES,
        min_samples_leaf=_MIN_LEAF,
        min_impurity_decrease=_MIN_GAIN * vectors.var() / len(rows),
        random_state=0,
    ).fit(ranks, vectors)
    if r2_score(vectors, model.predict(ranks), multioutput="variance_weighted") < _MIN_EXPLAINED:
        return {}
    tree, paths, found = model.tree_, model.decision_path(ranks).tocsc(), defaultdict(list)
    for node in np.flatnonzero(tree.children_left >= 0):
        inside, column = paths.indices[slice(*paths.indptr[node : node + 2])], tree.feature[node]
        inside = inside[np.argsort(ranks[inside, column], kind="stable")]
        cut = tree.n_node_samples[tree.children_left[node]]
        if _is_sharp(vectors[inside], cut):
            found[int(column)].append(amounts[inside[cut - 1 : cut + 1], column].mean())
    return {column: np.unique(thresholds) for column, thresholds in found.items()}


def _is_sharp(vectors: Array, cut: int) -> bool:
    """Given the rows' targets in the order of the column, and how many are below the threshold."""
    size = max(int(_NEAR_SHARE * min(cut, len(vectors) - cut)), _MIN_LEAF)
    whole = vectors[cut:].mean(axis=0) - vectors[:cut].mean(axis=0)
    below, above = np.split(vectors[cut - size : cut + size] @ whole / (whole @ whole), 2)
    jump, error = above.mean() - below.mean(), np.sqrt((above.var() + below.var()) / size)
    return bool(jump >= max(_MIN_SHARPNESS, _MIN_Z * error))
