"""Checks of what the learners from pairs and groups are told."""

import numpy as np

from nearwise._constraints import Constraints
from nearwise._typing import Array, Rows, Table
from nearwise._validation.labels import as_column, encode_groups, encode_labels

NO_SIMILAR_PAIRS = (
    "There are no similar pairs to learn from: no two rows share a group id in y, or are paired "
    "as similar."
)


def check_supervision(y: Table, constraints: object, n_rows: int) -> Rows | Constraints:
    """Return the constraints, or else each row's group with −1 for none."""
    if isinstance(y, Constraints):
        raise TypeError("Constraints must be passed by name, as fit(X, constraints=...).")
    if constraints is None:
        if y is None:
            raise ValueError(
                "This learner requires y to be passed, but the target y is None. Give group ids "
                "as y, or pairs as constraints."
            )
        return encode_groups(y, n_rows)
    if y is not None:
        raise ValueError("Pass y or constraints, not both.")
    if not isinstance(constraints, Constraints):
        raise TypeError("constraints must be a nearwise.Constraints(len(X), similar_pairs).")
    if constraints.n_samples != n_rows:
        raise ValueError(
            f"constraints are for {constraints.n_samples} rows, but X has {n_rows}. "
            "Cross-validation slices X and y but not constraints: there, pass "
            "y=constraints.chunklets(), or use PairClassifier."
        )
    return constraints


def check_pair_labels(y: Table, n_pairs: int) -> Array:
    """Return whether each pair is similar."""
    if y is None:
        return np.ones(n_pairs, bool)
    values, codes = encode_labels(y, n_pairs)
    if not set(values.tolist()) <= {-1, 0, 1}:
        raise ValueError(
            "y must be 1 or True for a similar pair, and -1, 0 or False for a dissimilar one, "
            f"but it holds {values.tolist()[:5]}."
        )
    return np.asarray((values == 1)[codes], bool)


def check_weights(sample_weight: Table, n_pairs: int) -> Array:
    """Return each pair's weight."""
    if sample_weight is None:
        return np.ones(n_pairs)
    column = as_column(sample_weight, n_pairs, "sample_weight")
    if column.dtype.kind not in "biuf":
        raise TypeError(f"sample_weight must hold numbers, not values of type {column.dtype}.")
    weights = column.astype(np.float64)
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        raise ValueError(
            f"sample_weight is {weights[wrong.argmax()]} at row {wrong.argmax()}, but must be "
            "finite and not negative."
        )
    return weights
