"""The convex problems, posed alike to metric-learn and to nearwise: the loss of each answer.

Both get the same tuples, bounds and bases, on standardised features. Each loss is computed here,
from the Mahalanobis matrix alone, with the identity as the prior.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.preprocessing import scale

from common.drop_in import OURS_AND_THEIRS, parser, print_slow, speed, split
from common.fits import Library
from common.report import print_row
from nearwise.metric_learn import Constraints
from nearwise.metric_learn.constraints import wrap_pairs

SETS = ["iris", "wine", "ionosphere", "wdbc", "vehicle", "segment", "usps"]
N_CONSTRAINTS, SPARSITY, BETA = 200, 0.01, 1e-5
#: A loss that is higher by less than this fraction is level.
LEVEL = 1e-4


class Problem(NamedTuple):
    options: dict[str, Any]
    #: The arguments of `fit`.
    arrays: tuple[np.ndarray, ...]
    loss: Callable[[np.ndarray], float]


def squares(M: np.ndarray, tuples: np.ndarray, first: int, second: int) -> np.ndarray:
    differences = tuples[:, first] - tuples[:, second]
    return np.sum(differences @ M * differences, axis=1)


def log_det(M: np.ndarray) -> float:
    sign, value = np.linalg.slogdet(M)
    return value if sign > 0 else -np.inf


def divergence(M: np.ndarray) -> float:
    return np.trace(M) - log_det(M) - len(M)


def drawn(y: np.ndarray) -> tuple[np.ndarray, ...]:
    return Constraints(y).positive_negative_pairs(N_CONSTRAINTS, True, random_state=0)


def itml(X: np.ndarray, y: np.ndarray) -> Problem:
    pairs, signs = wrap_pairs(X, drawn(y))
    # metric-learn fails on a pair of equal points.
    differ = (pairs[:, 0] != pairs[:, 1]).any(axis=1)
    pairs, signs, bounds = pairs[differ], signs[differ], np.percentile(pdist(X), (5, 95))

    def loss(M: np.ndarray) -> float:
        """The best slack is a pair's own squared distance where it breaks its bound."""
        ratios = squares(M, pairs, 0, 1) / np.where(signs > 0, *bounds)
        broken = ratios[signs * (ratios - 1) > 0]
        return divergence(M) + np.sum(broken - np.log(broken) - 1)

    return Problem({"gamma": 1.0}, (pairs, signs, bounds), loss)


def lsml(X: np.ndarray, y: np.ndarray) -> Problem:
    quadruplets = X[np.column_stack(drawn(y))]

    def loss(M: np.ndarray) -> float:
        near, far = (np.sqrt(squares(M, quadruplets, at, at + 1)) for at in (0, 2))
        return divergence(M) + np.mean((near - far).clip(0) ** 2)

    return Problem({}, (quadruplets,), loss)


def sdml(X: np.ndarray, y: np.ndarray) -> Problem:
    pairs, signs = wrap_pairs(X, drawn(y))
    differences = pairs[:, 0] - pairs[:, 1]
    scatter = differences.T * signs @ differences
    # Half of the largest balance at which there is an optimum.
    balance = -0.5 / np.linalg.eigvalsh(scatter)[0]

    def loss(M: np.ndarray) -> float:
        off_diagonal = abs(M).sum() - np.trace(M)
        return np.trace(M) + balance * np.vdot(scatter, M) - log_det(M) + SPARSITY * off_diagonal

    options = {"balance_param": balance, "sparsity_param": SPARSITY}
    return Problem(options, (pairs, signs), loss)


def scml(X: np.ndarray, y: np.ndarray) -> Problem:
    triplets = X[Constraints(y).generate_knntriplets(X, 3, 10)]
    some = np.random.default_rng(0).permutation(triplets)
    basis = np.unique(some[: 10 * X.shape[1], 0] - some[: 10 * X.shape[1], 2], axis=0)
    basis = basis[basis.any(axis=1)]
    # At unit length, the sum of the weights is the trace of M.
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)

    def loss(M: np.ndarray) -> float:
        margins = squares(M, triplets, 0, 2) - squares(M, triplets, 0, 1)
        return np.mean((1 - margins).clip(0)) + BETA * np.trace(M)

    return Problem({"beta": BETA, "basis": basis, "random_state": 0}, (triplets,), loss)


PROBLEMS = {"ITML": itml, "LSML": lsml, "SDML": sdml, "SCML": scml}


def main() -> None:
    options = parser(__doc__, SETS, list(PROBLEMS), cap=20).parse_args()
    libraries, races, higher = [Library(name, options.cap) for name in OURS_AND_THEIRS], {}, []
    columns = "loss", "metric-learn's", "seconds", "its seconds", "speed"
    print_row("data", "class", *columns, is_header=True)
    for data in options.sets:
        for name in options.classes:
            problem = PROBLEMS[name](scale(split(data).X), split(data).y)
            fits = [each.fit(name, problem.options, *problem.arrays) for each in libraries]
            ours, theirs = (
                np.nan if fit.failure else problem.loss(fit.L.T @ fit.L) for fit in fits
            )
            races[f"{name} on {data}"] = fits
            if fits[0].failure or ours > theirs + LEVEL * abs(theirs):
                higher.append(f"{name} on {data}")
            losses = (f"{loss:.6g}".replace("nan", "–") for loss in (ours, theirs))
            print_row(data, name, *losses, *(fit.shown_seconds for fit in fits), speed(*fits))
    print(f"\nLosses over metric-learn's by more than {LEVEL:.2%}: {'; '.join(higher) or 'none'}.")
    print_slow(races)


if __name__ == "__main__":
    main()
