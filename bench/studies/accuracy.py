"""The accuracy suite: 3-NN test error of every learner at its defaults, on the dense data sets.

Results are kept in bench/results/accuracy.json. The peers' are reused, and ours are always redone.
"""

import subprocess
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from common.arguments import Parser
from common.fits import fit_each
from common.report import print_row
from common.results import read_results, write_results
from common.scores import knn_error
from common.sets import Split, load, official_split, random_split

MOST_ROWS = 2000
#: Images and text are reduced to this many principal components.
REDUCED = dict.fromkeys(["mnist", "usps", "orl", "yaleb", "news20_lsa200"], 50)
SMALL = ["balance", "ionosphere", "iris", "orl", "pima", "soybean_small", "vehicle", "wdbc", "wine"]
LARGE = ["isolet", "letter", "mnist", "news20_lsa200", "segment", "usps", "yaleb"]
REPEATS = 10
#: A peer that needs more CPU seconds than this for a data set has no result on it.
PATIENCE = 120
YARDSTICK = "scikit-learn NCA, standardised"


@cache
def splits(name: str, standardised: bool = False) -> list[Split]:
    if standardised:
        return [split.mapped(StandardScaler()) for split in splits(name)]
    if load(name).is_test is not None:
        parts = [official_split(name)]
    else:
        parts = [random_split(name, seed) for seed in range(REPEATS if name in SMALL else 1)]
    return [part.subsampled(MOST_ROWS).reduced(REDUCED.get(name)) for part in parts]


def euclidean(name: str, standardised: bool = False) -> list[float]:
    return [knn_error(split) for split in splits(name, standardised)]


def peer(
    library: str, method: str, name: str, standardised: bool = False, **options: int
) -> list[float] | None:
    parts = splits(name, standardised)
    try:
        outcomes = fit_each(
            library, method, [part[:2] for part in parts], options, cpu_limit=PATIENCE
        )
    except subprocess.CalledProcessError:
        return None
    if not all(np.isfinite(outcome.L).all() for outcome in outcomes):
        return None
    return [knn_error(part, outcome.L) for part, outcome in zip(parts, outcomes, strict=True)]


def ours(learner: str, name: str) -> list[float]:
    fits = [(part, getattr(nw, learner)().fit(part.X, part.y)) for part in splits(name)]
    return [knn_error(part, model.components_) for part, model in fits]


PEERS: dict[str, Callable[[str], list[float] | None]] = {
    "Euclidean": euclidean,
    "Euclidean, standardised": partial(euclidean, standardised=True),
    YARDSTICK: partial(peer, "scikit-learn", "NCA", standardised=True),
    "scikit-learn NCA": partial(peer, "scikit-learn", "NCA"),
    "pylmnn": partial(peer, "pylmnn", "LMNN"),
    "mlpack LMNN": partial(peer, "mlpack", "LMNN", k=3),
    "metric-learn LMNN": partial(peer, "metric-learn", "LMNN", n_neighbors=3),
}
OURS = {learner: partial(ours, learner) for learner in ("RCA", "LMNN", "NCA", "AutoMetric")}


def standard_error(name: str, errors: list[float]) -> float:
    """Over the splits, or the binomial one where there is a single split."""
    if len(errors) > 1:
        return float(np.std(errors, ddof=1) / np.sqrt(len(errors)))
    return float(np.sqrt(errors[0] * (100 - errors[0]) / len(splits(name)[0].y_test)))


def report(results: dict[str, dict[str, list[float] | None]]) -> None:
    def ratio(who: str, other: str) -> str:
        both = [name for name in results[who] if results[who][name] and results[other].get(name)]
        means = [np.mean([np.mean(results[one][name]) for name in both]) for one in (who, other)]
        return f"{means[0] / means[1]:.2f}"

    print_row("data", *results, "s.e. of NCA", is_header=True)
    for name in sorted(SMALL + LARGE):
        cells = [
            f"{np.mean(e):.1f}" if (e := found.get(name)) else "–" for found in results.values()
        ]
        print_row(name, *cells, f"{standard_error(name, results['NCA'][name]):.1f}")
    means = [[np.mean(errors or np.nan) for errors in found.values()] for found in results.values()]
    print_row("**mean**", *(f"{np.mean(column):.2f}".replace("nan", "–") for column in means), "")
    print_row(f"÷ {YARDSTICK}", *(ratio(who, YARDSTICK) for who in results), "")
    print_row("AutoMetric ÷ this", *(ratio("AutoMetric", who) for who in results), "")


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("--peers-only", action="store_true")
    peers_only = parser.parse_args().peers_only
    results = read_results("accuracy")
    for who, measure in (PEERS if peers_only else PEERS | OURS).items():
        for name in SMALL + LARGE:
            if who in OURS or name not in results.setdefault(who, {}):
                results.setdefault(who, {})[name] = measure(name)
                write_results("accuracy", results)
    if not peers_only:
        report({who: results[who] for who in PEERS | OURS})


if __name__ == "__main__":
    main()
