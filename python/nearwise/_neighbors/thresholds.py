"""The similarity above which a pair is accepted, chosen from scored pairs."""

import math

import numpy as np

from nearwise._base.warnings import warn
from nearwise._linalg.points import reciprocal
from nearwise._typing import Array

_ROUNDING = 1e-12
#: An extrapolation aims at this share of the rate, since its errors raise the mean of the rate.
_CAUTION = 0.5


def best_threshold(
    scores: Array,
    same: Array,
    weights: Array,
    criterion: str,
    rate: float | None,
    precision: float | None,
) -> float:
    """Where the pairs can show what is asked, it lies midway between two scores."""
    if not (weights[same].any() and weights[~same].any()):
        raise ValueError("sample_weight must be above 0 for a similar and for a dissimilar pair.")
    scores, same, weights = (each[weights > 0] for each in (scores, same, weights / weights.max()))
    values, ranks = np.unique(-scores, return_inverse=True)
    edges = np.concatenate([values[:1], values, [values[-1] + max(1, abs(values[-1]))]])
    thresholds = -(edges[:-1] + edges[1:]) / 2
    true, false = (
        np.concatenate([[0], np.cumsum(np.bincount(ranks, weights * kind, len(values)))])
        for kind in (same, ~same)
    )
    if rate is None and precision is None:
        gain = true * reciprocal(true + false + true[-1]) if criterion == "f1" else true - false
        return float(thresholds[gain.argmax()])

    # A new dissimilar pair outscores all of n others once in n + 1 times, so one more is counted.
    one_more = float(weights[~same] @ weights[~same] / false[-1])
    wrong = false + one_more
    is_allowed = wrong <= (1 if rate is None else rate) * wrong[-1] * (1 + _ROUNDING)
    is_allowed &= true / (true + wrong) >= (precision or 0) - _ROUNDING
    if (accepted := int(np.where(is_allowed, true, 0).argmax())) > 0:
        return float(thresholds[accepted])
    if (accepted := int(true[false == 0].argmax())) == 0:
        limits = {"false_accept_rate": rate, "min_precision": precision}
        asked = " and ".join(f"{name}={at}" for name, at in limits.items() if at is not None)
        warn(f"No threshold reaches {asked}, so none of these pairs is accepted.")
        return float(thresholds[0])

    # The limits hold on these pairs, which are too few to tell that they will on others.
    least_rate = one_more / wrong[-1]
    needed = {f"false_accept_rate={rate}": 1 if rate is None else rate}
    if precision:
        needed[f"min_precision={precision}"] = true[accepted] * (1 / precision - 1) / false[-1]
    asked = min(needed, key=needed.__getitem__)
    if rate == 0 or precision == 1:
        warn(f"No number of pairs can show {asked}, so it is met on these pairs alone.")
    else:
        warn(
            f"{np.sum(same):,} similar and {np.sum(~same):,} dissimilar pairs are too few to show "
            f"{asked}, so the threshold is a cautious guess. Give fit or calibrate more pairs."
        )
    beyond = _extrapolated(scores[~same], scores.max(), _CAUTION * needed[asked] / least_rate)
    return max(float(thresholds[accepted]), beyond)


def _extrapolated(dissimilar: Array, best: float, share: float) -> float:
    """A score that is passed only `share` as often as the highest of the dissimilar pairs is.

    The rate is taken as a power of the gap to the best score, with Hill's estimate of the exponent.
    A share of 0 cannot be met but by accepting nothing, so it stands for these pairs alone.
    """
    gaps = np.sort(best - dissimilar)[: 2 * math.isqrt(len(dissimilar))]
    if share == 0 or gaps[0] == 0:
        return float(best - gaps[0])
    logs = np.log(gaps[-1] / gaps)
    return float(best - gaps[0] * min(share, 1) ** (logs.sum() / (len(gaps) - 1 or 1)))
