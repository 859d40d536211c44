"""Every learner at its defaults on very little data, beside Euclidean distance.

A fit has collapsed if its error on new rows is over 1.5 times Euclidean distance's, plus 3 points.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import NearestNeighbors

import nearwise as nw
from common.arguments import Parser
from common.report import print_table
from common.sets import Split, load_retrieval
from common.suite import LABELLED, RETRIEVAL, split_of

ROWS_A_CLASS, PAIRS = (2, 3, 5, 10, 30), (20, 50, 200)
TEST_ROWS = 1000
#: Sets with more features than this get one draw of each size, and the others three.
NARROW = 150
FROM_PAIRS = {
    name: getattr(nw, name)
    for name in ("RCA", "ConstraintFLD", "CodingSimilarity", "MMC", "ITML", "SDML")
}
FROM_LABELS = {
    "NCA": nw.NCA,
    "NCA, diagonal": partial(nw.NCA, diagonal=True),
    "LMNN": nw.LMNN,
    "LFDA": nw.LFDA,
    "LSML": nw.LSML,
    "SCML": nw.SCML,
    "AutoMetric": nw.AutoMetric,
}


class Case(NamedTuple):
    size: str
    learners: dict[str, Any]
    fit: Callable[[Any], Any]
    #: Takes a fitted learner, or None for Euclidean distance.
    error: Callable[[Any], float]


def embedded(learner: Any, rows: Any, side: str) -> Any:
    return rows if learner is None else learner.embed(rows, side)


def vote_error(split: Split, learner: Any) -> float:
    """Of three neighbours. Where all three differ, the nearest decides.

    `knn_error` takes no sparse rows, and picks others among equally distant ones.
    """
    search = NearestNeighbors(n_neighbors=3).fit(embedded(learner, split.X, "item"))
    first, second, third = split.y[search.kneighbors(embedded(learner, split.X_test, "query"))[1].T]
    return 100 * float(np.mean(np.where(second == third, second, first) != split.y_test))


def labelled_cases(name: str, seed: int) -> Iterator[Case]:
    X, y, X_test, y_test = split_of(name, seed)
    random = np.random.default_rng(seed)
    tested = random.permutation(len(y_test))[:TEST_ROWS]
    members = [random.permutation(np.flatnonzero(y == code)) for code in np.unique(y)]

    def with_rows(rows: np.ndarray) -> Split:
        return Split(X[rows], y[rows], X_test[tested], y_test[tested])

    for count in ROWS_A_CLASS:
        split = with_rows(random.permutation(np.concatenate([some[:count] for some in members])))
        fit = partial(lambda split, learner: learner.fit(split.X, split.y), split)
        yield Case(f"{count} a class", FROM_LABELS | FROM_PAIRS, fit, partial(vote_error, split))

    # The pairs teach the metric, and other labelled rows vote under it.
    voters = with_rows(random.permutation(len(y))[:1000])
    pairs = np.vstack([some[: len(some) // 2 * 2].reshape(-1, 2) for some in members])
    for count in PAIRS:
        fit = partial(fit_pairs, X, X, random.permutation(pairs)[:count])
        yield Case(f"{count} pairs", FROM_PAIRS, fit, partial(vote_error, voters))


def retrieval_cases(name: str, seed: int) -> Iterator[Case]:
    queries, items, known, test = load_retrieval(name)
    relevant, tested = set(map(tuple, test.tolist())), np.unique(test[:, 0])[:TEST_ROWS]

    def top_error(learner: Any) -> float:
        sides = embedded(learner, queries[tested], "query"), embedded(learner, items, "item")
        hits = zip(tested, pairwise_distances_argmin(*sides), strict=True)
        return 100 * float(np.mean([hit not in relevant for hit in hits]))

    for count in PAIRS:
        fit = partial(
            fit_pairs, queries, items, np.random.default_rng(seed).permutation(known)[:count]
        )
        yield Case(f"{count} pairs", FROM_PAIRS, fit, top_error)


def fit_pairs(A: Any, B: Any, pairs: np.ndarray, learner: Any) -> Any:
    return learner.fit_pairs(A[pairs[:, 0]], B[pairs[:, 1]])


def sweep(name: str, wanted: list[str]) -> list[dict[str, Any]]:
    cases = retrieval_cases if name in RETRIEVAL else labelled_cases
    is_narrow = name not in RETRIEVAL and split_of(name).X.shape[1] <= NARROW
    found = []
    for seed in range(3 if is_narrow else 1):
        for case in cases(name, seed):
            plain = case.error(None)
            for title in filter(case.learners.__contains__, wanted):
                with warnings.catch_warnings(record=True) as said:
                    warnings.simplefilter("always")
                    learner = case.fit(case.learners[title](n_jobs=1))
                # A warning about the data, such as one of outliers, excuses nothing.
                has_warned = any(title in str(warning.message) for warning in said)
                result = {"plain": plain, "error": case.error(learner), "warned": has_warned}
                found.append({"learner": title, "data": name, "size": case.size, **result})
    return found


def collapsed(fits: pd.DataFrame) -> pd.Series:
    return fits.error > 1.5 * fits.plain + 3


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--sets", LABELLED + RETRIEVAL)
    parser.add_names("--learners", FROM_LABELS | FROM_PAIRS)
    parser.add_argument("--jobs", type=int, default=-1)
    asked = parser.parse_args()
    sweeps = (joblib.delayed(sweep)(name, asked.learners) for name in asked.sets)
    fits = pd.DataFrame([fit for some in joblib.Parallel(asked.jobs)(sweeps) for fit in some])

    table = {}
    for title, own in fits.groupby("learner", sort=False):
        means = own.groupby(["data", "size"])[["plain", "error"]].mean()
        table[title] = {
            "fits": len(own),
            "collapsed": collapsed(own).sum(),
            "of those, unwarned": (collapsed(own) & ~own.warned).sum(),
            "collapsed in the mean of the draws": collapsed(means).sum(),
            "error ÷ Euclidean": f"{means.error.mean() / means.plain.mean():.2f}",
        }
    print_table("learner", table)
    print(fits[collapsed(fits) & ~fits.warned].round(1).to_string(index=False))


if __name__ == "__main__":
    main()
