"""Every learner at its defaults on few rows, on pairs, on triplets and on spoiled tables.

A fit has collapsed if its error on new rows is over 1.5 times Euclidean distance's, plus 3 points.
For a spoiled table, Euclidean distance gets the clean one, with medians in place of placeholders.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import NearestNeighbors

import nearwise as nw
from common.arguments import Parser
from common.report import print_table
from common.sets import Split, load_retrieval
from common.suite import LABELLED, RETRIEVAL, split_of

ROWS_A_CLASS, PAIRS, TRIPLETS = (2, 3, 5, 10, 30), (20, 50, 200, 1000, 5000), (12, 50, 200, 2000)
TEST_ROWS, VOTERS, SPOILED_ROWS = 1000, 4000, 500
#: Sets with more features than this get only one draw of each case.
NARROW = 150
#: A fit is left out if its rows and its features are both more than this, since it takes minutes.
MAX_SPAN = 2000
FROM_PAIRS = {
    name: getattr(nw, name)
    for name in ("RCA", "ConstraintFLD", "CodingSimilarity", "MMC", "ITML", "SDML")
} | {"MMC, diagonal": partial(nw.MMC, diagonal=True)}
FROM_LABELS = {
    "NCA": nw.NCA,
    "NCA, diagonal": partial(nw.NCA, diagonal=True),
    "LMNN": nw.LMNN,
    "LFDA": nw.LFDA,
    "LSML": nw.LSML,
    "SCML": nw.SCML,
    "AutoMetric": nw.AutoMetric,
}
FROM_TRIPLETS = {"LSML": nw.LSML, "SCML": nw.SCML}


class Case(NamedTuple):
    size: str
    learners: dict[str, Any]
    fit: Callable[[Any], Any]
    #: Takes a fitted learner, or None for Euclidean distance.
    error: Callable[[Any], float]
    n_tested: int
    span: int = 0


def embedded(learner: Any, rows: Any, side: str) -> Any:
    return rows if learner is None else learner.embed(rows, side)


def vote_error(split: Split, learner: Any) -> float:
    """Of three neighbours. Where all three differ, the nearest decides.

    `knn_error` takes no sparse rows, and picks others among equally distant ones.
    """
    search = NearestNeighbors(n_neighbors=3).fit(embedded(learner, split.X, "item"))
    first, second, third = split.y[search.kneighbors(embedded(learner, split.X_test, "query"))[1].T]
    return 100 * float(np.mean(np.where(second == third, second, first) != split.y_test))


def sampled(split: Split, rows: np.ndarray) -> Split:
    tested = np.random.default_rng(0).permutation(len(split.y_test))[:TEST_ROWS]
    return Split(split.X[rows], split.y[rows], split.X_test[tested], split.y_test[tested])


def fitted(method: str, tables: tuple[Any, ...], learner: Any) -> Any:
    return getattr(learner, method)(*tables)


def voted(size: str, learners: dict[str, Any], voters: Split, method: str, *tables: Any) -> Case:
    fit = partial(fitted, method, tables)
    span = min(sum(X.shape[0] for X in tables if X.ndim == 2), voters.X.shape[1])
    return Case(size, learners, fit, partial(vote_error, voters), len(voters.y_test), span)


def few_rows(split: Split, random: np.random.Generator) -> Iterator[Case]:
    members = [random.permutation(np.flatnonzero(split.y == code)) for code in np.unique(split.y)]
    for count in ROWS_A_CLASS:
        few = sampled(split, random.permutation(np.concatenate([some[:count] for some in members])))
        yield voted(f"{count} a class", FROM_LABELS | FROM_PAIRS, few, "fit", few.X, few.y)


def random_triplets(y: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """A row, a classmate and a row of another class, as three rows of row numbers."""
    anchors = random.choice(np.flatnonzero(np.bincount(y)[y] > 1), count)
    alike, unlike = (
        [np.flatnonzero((y == code) == is_alike) for code in range(y.max() + 1)]
        for is_alike in (True, False)
    )
    positives = [random.choice(alike[y[row]][alike[y[row]] != row]) for row in anchors]
    return np.array([anchors, positives, [random.choice(unlike[y[row]]) for row in anchors]])


def pairs(split: Split, random: np.random.Generator) -> Iterator[Case]:
    """The pairs teach the metric, and other labelled rows vote under it."""
    X, y = split.X, np.unique(split.y, return_inverse=True)[1]
    voters = sampled(split, random.permutation(len(y))[:VOTERS])
    for count in PAIRS:
        first, second, third = random_triplets(y, count, random)
        yield voted(f"{count} pairs", FROM_PAIRS, voters, "fit_pairs", X[first], X[second])
        if count in PAIRS[1::3]:
            both = X[np.r_[first, first]], X[np.r_[second, third]], np.arange(2 * count) < count
            yield voted(f"{count} of each kind", FROM_PAIRS, voters, "fit_pairs", *both)


def triplets(split: Split, random: np.random.Generator) -> Iterator[Case]:
    y = np.unique(split.y, return_inverse=True)[1]
    voters = sampled(split, random.permutation(len(y))[:VOTERS])
    for count in TRIPLETS:
        tables = (split.X[rows] for rows in random_triplets(y, count, random))
        yield voted(f"{count} triplets", FROM_TRIPLETS, voters, "fit_triplets", *tables)


def with_residue(clean: Split, random: np.random.Generator) -> tuple[Split, Split]:
    """A total less its parts, which new rows have worked out in single precision."""
    columns = random.choice(np.flatnonzero(clean.X.std(axis=0)), 2, replace=False)

    def widened(X: np.ndarray, dtype: type) -> np.ndarray:
        a, b = X[:, columns].T.astype(np.float64) / 7
        return np.c_[X, (a.astype(dtype) + b.astype(dtype)) - a - b]

    X, X_test = widened(clean.X, np.float64), widened(clean.X_test, np.float32)
    return clean._replace(X=X, X_test=X_test), clean


def with_placeholders(clean: Split, random: np.random.Generator) -> tuple[Split, Split]:
    """In a fiftieth of the cells of up to twenty columns."""
    tables, is_spoiled = (clean.X, clean.X_test), random.permutation(clean.X.shape[1]) < 20
    gaps = [is_spoiled & (random.random(X.shape) < 0.02) for X in tables]

    def filled(value: Any) -> Split:
        X, X_test = (np.where(gap, value, X) for gap, X in zip(gaps, tables, strict=True))
        return clean._replace(X=X, X_test=X_test)

    return filled(random.choice([-999, 9999])), filled(np.median(clean.X, axis=0))


def with_far_rows(clean: Split, random: np.random.Generator) -> tuple[Split, Split]:
    """Two rows in other units."""
    factors = np.ones((len(clean.y), 1))
    factors[random.choice(len(factors), 2, replace=False), 0] = 1e3, 10.0 ** random.integers(2, 7)
    return clean._replace(X=clean.X * factors), clean


def spoiled(split: Split, random: np.random.Generator) -> Iterator[Case]:
    clean = sampled(split, random.permutation(len(split.y))[:SPOILED_ROWS])
    for spoil in () if issparse(clean.X) else (with_residue, with_placeholders, with_far_rows):
        bad, mended = spoil(clean, random)
        case = voted(spoil.__name__[5:], FROM_LABELS | FROM_PAIRS, bad, "fit", bad.X, bad.y)
        yield case._replace(error=partial(error_beside_mended, mended, bad))


def error_beside_mended(mended: Split, bad: Split, learner: Any) -> float:
    return vote_error(mended if learner is None else bad, learner)


KINDS = {"rows": few_rows, "pairs": pairs, "triplets": triplets, "spoiled": spoiled}


def retrieval_cases(name: str, random: np.random.Generator) -> Iterator[Case]:
    queries, items, known, test = load_retrieval(name)
    relevant, tested = set(map(tuple, test.tolist())), np.unique(test[:, 0])[:TEST_ROWS]

    def top_error(learner: Any) -> float:
        sides = embedded(learner, queries[tested], "query"), embedded(learner, items, "item")
        hits = zip(tested, pairwise_distances_argmin(*sides), strict=True)
        return 100 * float(np.mean([hit not in relevant for hit in hits]))

    for count in sorted({min(count, len(known)) for count in PAIRS}):
        first, second = random.permutation(known)[:count].T
        fit = partial(fitted, "fit_pairs", (queries[first], items[second]))
        yield Case(f"{count} pairs", FROM_PAIRS, fit, top_error, len(tested))


def cases_of(name: str, kind: str, seed: int) -> Iterator[Case]:
    random = np.random.default_rng(seed)
    if name not in RETRIEVAL:
        cases = KINDS[kind](split_of(name, seed), random)
        yield from (case for case in cases if case.span <= MAX_SPAN)
    elif kind == "pairs":
        yield from retrieval_cases(name, random)


def sweep(name: str, kind: str, wanted: list[str], n_draws: int) -> list[dict[str, Any]]:
    is_narrow = name not in RETRIEVAL and split_of(name).X.shape[1] <= NARROW
    found = []
    for seed in range(n_draws if is_narrow else 1):
        for case in cases_of(name, kind, seed):
            known = {"data": name, "kind": kind, "size": case.size, "plain": case.error(None)}
            for title in filter(case.learners.__contains__, wanted):
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # a warning excuses nothing
                    error = case.error(case.fit(case.learners[title](n_jobs=1)))
                found.append({"learner": title, **known, "error": error, "rows": case.n_tested})
    return found


def report(fits: pd.DataFrame) -> None:
    fits["rows over"] = (fits.error - 1.5 * fits.plain - 3) * fits.rows / 100

    table = {}
    for title, own in fits.groupby("learner", sort=False):
        means = own.groupby("kind", sort=False)[["plain", "error"]].mean()
        table[title] = {
            "fits": len(own),
            "collapsed": (own["rows over"] > 0).sum(),
            "by over one row": (own["rows over"] > 1).sum(),
            **dict.fromkeys(fits.kind, ""),
            **(means.error / means.plain).map("{:.2f}".format),
        }
    print_table("learner", table)
    print("The last columns are the mean error ÷ Euclidean distance's.")
    print(fits[fits["rows over"] > 0].round(1).to_string(index=False))


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--sets", LABELLED + RETRIEVAL)
    parser.add_names("--kinds", KINDS)
    parser.add_names("--learners", FROM_LABELS | FROM_PAIRS)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=-1)
    asked = parser.parse_args()
    sweeps = (
        joblib.delayed(sweep)(name, kind, asked.learners, asked.draws)
        for name in asked.sets
        for kind in asked.kinds
    )
    fits = pd.DataFrame([fit for some in joblib.Parallel(asked.jobs)(sweeps) for fit in some])
    report(fits)


if __name__ == "__main__":
    main()
