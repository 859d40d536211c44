"""The probability that each candidate is a match, from its score and those of its rivals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.special import expit

from nearwise._base.state import Field, saved
from nearwise._matching.candidates import Candidates
from nearwise._typing import Array

_PROPAGATION_ROUNDS, _MAX_EVALUATIONS = 8, 30
#: Penalties on the squares of the log odds' slope and offset, and of the coefficients' change from
#: their start, beside the loss summed over the pairs. They keep separable pairs from being certain.
_LINE_PENALTY, _PENALTY = 0.05, 2.0
#: The start gives the propagated log odds as they are.
_START = np.array([1.0, 1, 0, 0, 0, 0, 0])
#: The least first coefficient, so that a pair unlike any in training has no chance.
_MIN_SLOPE = 0.2


def _of_rivals(logits: Array, rows: Array) -> Array:
    """For each entry, the log of 1 plus the summed odds of its row's other entries."""
    tops = np.zeros(rows.max() + 1)
    np.maximum.at(tops, rows, logits)
    odds = np.exp(logits - tops[rows])
    others = (np.bincount(rows, odds) + np.exp(-tops))[rows] - odds
    return np.asarray(np.maximum(tops[rows] + np.log(others.clip(1e-15)), 0))


def _behind_best(values: Array, rows: Array) -> Array:
    tops = np.full(rows.max() + 1, -np.inf)
    np.maximum.at(tops, rows, values)
    return np.asarray(values - tops[rows])


def _of_propagated_rivals(logits: Array, pairs: Candidates) -> Array:
    """What rivals take from each pair's log odds if a row has at most one match.

    Belief propagation gives a soft assignment, in which a rival counts for less if it has a better
    partner elsewhere (Williams and Lau, 2014).
    """
    from_b = np.zeros(len(logits))
    for _ in range(_PROPAGATION_ROUNDS):
        from_a = _of_rivals(logits - from_b, pairs.a)
        from_b = _of_rivals(logits - from_a, pairs.b)
    return np.asarray(from_a + from_b)


def _features(logits: Array, pairs: Candidates, is_one_to_one: bool) -> list[Array]:
    return [
        logits,
        -_of_propagated_rivals(logits, pairs) if is_one_to_one else np.zeros(len(logits)),
        *(-_of_rivals(logits, side) for side in (pairs.a, pairs.b)),
        *(_behind_best(logits, side) for side in (pairs.a, pairs.b)),
        np.ones(len(logits)),
    ]


def _log_loss(logits: Array, is_match: Array) -> float:
    return float(np.logaddexp(0, np.where(is_match, -logits, logits)).sum())


def _logistic(X: Array, is_match: Array, start: Array, penalty: float) -> Array:
    def objective(w: Array) -> tuple[float, Array]:
        logits, change = X @ w, w - start
        loss = _log_loss(logits, is_match) + penalty * change @ change
        return loss, (expit(logits) - is_match) @ X + 2 * penalty * change

    bounds = [(_MIN_SLOPE, None)] + [(None, None)] * (len(start) - 1)
    return np.asarray(minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds).x)


@saved(
    "LinkModel",
    slope=Field(float),
    centre=Field(float),
    coefficients=Field("f", str(len(_START))),
    is_one_to_one=Field(bool),
)
@dataclass(frozen=True, eq=False)
class LinkModel:
    """A logistic regression on a pair's own log odds, slope × (score − centre), and its leads."""

    slope: float
    centre: float
    coefficients: Array
    is_one_to_one: bool

    @classmethod
    def fit(
        cls, pairs: Candidates, is_match: Array, is_scored: Array, is_one_to_one: bool
    ) -> "LinkModel":
        """Pairs that are not `is_scored` serve only as rivals."""
        scores, truth = pairs.scores.astype(float), is_match[is_scored]
        centre, unit = float(np.median(scores[is_match])), float(scores.std()) or 1.0
        z = (scores - centre) / unit
        line = np.column_stack([z, np.ones(len(z))])
        slope, offset = _logistic(line[is_scored], truth, np.zeros(2), _LINE_PENALTY)
        if is_one_to_one:

            def loss(x: Array) -> float:
                logits = line @ (w := np.r_[np.exp(x[0]), x[1]])
                logits -= _of_propagated_rivals(logits, pairs)
                return _log_loss(logits[is_scored], truth) + _LINE_PENALTY * float(w @ w)

            simplex = np.r_[np.log(slope), offset] + np.array([[0, 0], [0.7, 0], [0.5, 4]])
            options = {"maxfev": _MAX_EVALUATIONS, "initial_simplex": simplex}
            best = minimize(loss, simplex[0], method="Nelder-Mead", options=options).x
            slope, offset = np.exp(best[0]), best[1]
        X = np.column_stack(_features(slope * z + offset, pairs, is_one_to_one))
        coefficients = _logistic(X[is_scored], truth, _START, _PENALTY)
        slope, centre = float(slope / unit), float(centre - offset * unit / slope)
        return cls(slope, centre, coefficients, is_one_to_one)

    def probabilities(self, pairs: Candidates) -> Array:
        logits = self.slope * (pairs.scores.astype(float) - self.centre)
        features = _features(logits, pairs, self.is_one_to_one)
        return np.asarray(expit(sum(map(np.multiply, self.coefficients, features))))


def best_threshold(probabilities: Array, n_matches: int) -> float:
    """Half of the best F1 that calibrated probabilities give (Lipton et al., 2014)."""
    ordered = -np.sort(-probabilities)
    scores = 2 * ordered.cumsum() / (np.arange(1, len(ordered) + 1) + max(n_matches, ordered.sum()))
    return float(scores.max() / 2)


def choose_links(pairs: Candidates, gains: Array, is_one_to_one: bool) -> Array:
    """Which pairs have a positive gain and, if need be, the most in all without sharing a row."""
    is_link: Any = gains > 0
    if not is_one_to_one:
        return np.asarray(is_link)
    is_shared = (np.bincount(pairs.a, is_link)[pairs.a] > 1) | (
        np.bincount(pairs.b, is_link)[pairs.b] > 1
    )
    if len(contested := np.flatnonzero(is_link & is_shared)) > 0:
        a, b = (np.unique(side[contested], return_inverse=True)[1] for side in (pairs.a, pairs.b))
        # Each row of A has a column of its own, for no link. No weight may be 0.
        own, n_b = np.arange(a.max() + 1), b.max() + 1
        entries = np.r_[a, own].astype(np.int32), np.r_[b, n_b + own].astype(np.int32)
        costs = csr_array((np.r_[2 - gains[contested], np.full(len(own), 2.0)], entries))
        is_link[contested] = min_weight_full_bipartite_matching(costs)[1][a] == b
    return np.asarray(is_link)
