"""metric-learn's classes that take labels, on both libraries: 3-NN test error and fit time.

Both get the same arguments, and draw their own constraints, so errors are means over the splits
that metric-learn has done. Its errors are kept in bench/results/drop_in.json, and each run adds to
them. Times are those of the first split, taken anew. The default sets are those that the adapters
were designed on, and `--unseen` takes tables that played no part in that.
"""

from typing import Any

import numpy as np

from common.drop_in import OURS_AND_THEIRS, parser, print_slow, speed, split
from common.fits import Library, Outcome
from common.report import print_row, summary
from common.results import read_results, write_results
from common.scores import knn_error
from common.sets import Split
from common.suite import UNSEEN

SETS = ["iris", "wine", "soybean_small", "balance", "ionosphere", "pima", "wdbc", "vehicle"]
SETS += ["segment", "letter", "usps"]
CLASSES = ["Covariance", "LFDA", "LMNN", "MLKR", "NCA", "RCA"]
CLASSES += [f"{name}_Supervised" for name in ("ITML", "LSML", "MMC", "RCA", "SCML", "SDML")]


def arguments(name: str, part: Split, seed: int) -> dict[str, Any]:
    """The defaults, but where metric-learn refuses its own."""
    # SDML's problem has an optimum only while the dissimilar pairs' scatter weighs under 1.
    scatter = 2 * part.X.var(axis=0).sum() * 20 * len(set(part.y)) ** 2
    options = {
        "RCA_Supervised": {"n_chunks": min(100, len(part.X) // 3)},
        "SDML_Supervised": {"balance_param": 0.5 / scatter},
    }.get(name, {})
    return options if name in ("Covariance", "LFDA", "RCA") else options | {"random_state": seed}


def attempt(library: Library, name: str, data: str, seed: int) -> tuple[Outcome, float | None]:
    """A fit, and its error if it did not fail."""
    part = split(data, seed)
    fit = library.fit(name, arguments(name, part, seed), part.X, part.y, is_timed=seed == 0)
    error = None if fit.failure else knn_error(part, fit.L)
    return Outcome(fit.seconds, failure=fit.failure), error


def run_peer(peer: Library, name: str, data: str, kept: dict[str, Any], options: Any) -> None:
    """Time the first split, and do further ones while the patience lasts."""
    errors, spent = kept.setdefault("errors", []), 0.0
    if "first" not in kept or not options.keep_times:
        kept["first"], error = attempt(peer, name, data, 0)
        errors[:1] = [error] if error is not None or not errors else errors[:1]
        spent = kept["first"].seconds
    first = Outcome(*kept["first"])
    while len(errors) < options.splits and spent + first.seconds < options.patience:
        fit, error = attempt(peer, name, data, len(errors))
        errors.append(error)
        spent += fit.seconds


def print_errors(errors: dict[tuple[str, str], tuple[float, float]]) -> None:
    """Where either error is 0 there is no ratio, so both get half a test row more."""
    print()
    print_row("class", "sets", "error ÷ metric-learn's", "worst excess, points", is_header=True)
    for group in [*dict.fromkeys(name for name, _ in errors), "all"]:
        some = {key: pair for key, pair in errors.items() if group in (key[0], "all")}
        ratios = []
        for (_, data), (ours, theirs) in some.items():
            floor = 0 if ours and theirs else 50 / len(split(data).y_test)
            ratios.append((ours + floor) / (theirs + floor))
        worst = max(some, key=lambda key: some[key][0] - some[key][1])
        excess = f"{some[worst][0] - some[worst][1]:+.1f} ({' on '.join(worst)})"
        print_row(group, len(some), f"{np.exp(np.mean(np.log(ratios))):.3f}", excess)


def main() -> None:
    made = parser(__doc__, SETS, CLASSES, cap=10)
    made.add_argument("--splits", type=int, default=10)
    made.add_argument("--patience", type=float, default=2, help="seconds for further splits")
    made.add_argument("--keep-times", action="store_true", help="reuse metric-learn's times too")
    made.add_argument("--unseen", action="store_const", const=UNSEEN, dest="sets")
    options = made.parse_args()
    results = read_results("drop_in")
    own, peer = (Library(library, options.cap) for library in OURS_AND_THEIRS)
    errors, races = {}, {}
    columns = ["splits", "error", "metric-learn's", "excess", "seconds", "its seconds", "speed"]
    print_row("data", "class", *columns, is_header=True)
    for data in options.sets:
        for name in options.classes:
            kept = results.setdefault(f"{name} on {data}", {})
            run_peer(peer, name, data, kept, options)
            write_results("drop_in", results)
            known = {s: e for s, e in enumerate(kept["errors"][: options.splits]) if e is not None}
            tried = {seed: attempt(own, name, data, seed) for seed in {0, *known}}
            first, its_first = races[f"{name} on {data}"] = tried[0][0], Outcome(*kept["first"])
            # A failure of ours counts as every test row wrong.
            ours = [100 if (error := tried[seed][1]) is None else error for seed in known or [0]]
            cells = [len(ours), f"{np.mean(ours):.1f}", "–", "–"]
            if theirs := list(known.values()):
                errors[name, data] = np.mean(ours), np.mean(theirs)
                cells[2:] = f"{np.mean(theirs):.1f}", summary(np.subtract(ours, theirs), 1)
            times = first.shown_seconds, its_first.shown_seconds, speed(first, its_first)
            print_row(data, name, *cells, *times)
    if errors:
        print_errors(errors)
    print_slow(races)


if __name__ == "__main__":
    main()
