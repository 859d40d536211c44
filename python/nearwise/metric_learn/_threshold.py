"""The distance up to which a pair is called similar."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearwise._linalg.points import reciprocal
from nearwise._typing import Array
from nearwise._validation.parameters import check_choice


class Goal(NamedTuple):
    """The arguments of `calibrate_threshold`."""

    strategy: str = "accuracy"
    min_rate: Any = None
    beta: Any = 1.0

    def checked(self) -> "Goal":
        strategy, rate, beta = self
        check_choice("strategy", strategy, ("accuracy", "f_beta", "max_tpr", "max_tnr"))
        if strategy.startswith("max") and not (isinstance(rate, Real) and 0 <= float(rate) <= 1):
            raise ValueError(f"{strategy} needs a min_rate from 0 to 1, not {rate!r}.")
        if strategy == "f_beta" and not (isinstance(beta, Real) and np.isfinite(float(beta))):
            raise ValueError(f"f_beta needs a number as beta, not {beta!r}.")
        return self


def best_threshold(distances: Array, is_similar: Array, goal: Goal) -> float:
    """One of the distances, or −inf to accept no pair. Equal distances share their fate."""
    values, ranks = np.unique(distances, return_inverse=True)
    true, false = (
        np.append(0, np.bincount(ranks[kind], minlength=len(values)).cumsum())
        for kind in (is_similar, ~is_similar)
    )
    n_similar, n_dissimilar = true[-1], false[-1]
    # A rate that is met exactly must not fail by rounding.
    rate = goal.min_rate - 1e-12 if goal.strategy.startswith("max") else 0
    if goal.strategy == "accuracy":
        gain = true - false
    elif goal.strategy == "f_beta":
        gain = true * reciprocal(true + false + float(goal.beta) ** 2 * n_similar)
    elif goal.strategy == "max_tpr":
        gain = np.where(n_dissimilar - false >= rate * n_dissimilar, true, -1)
    else:
        # Of the thresholds with the fewest false accepts, the one with the most true ones.
        gain = np.where(true >= rate * n_similar, true - false * (n_similar + 1), -np.inf)
    return float(np.append(-np.inf, values)[gain.argmax()])
