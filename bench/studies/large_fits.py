"""LFDA on all of MNIST and ITML on 100,000 pairs: seconds, and a fresh process's peak memory.

The peak includes the interpreter and the input. Then both libraries' LFDA classes are timed on
whole sets, since on the other studies' thousand rows metric-learn's takes no time to speak of.
"""

from common.drop_in import OURS_AND_THEIRS, speed
from common.fits import Library, Outcome, fit_each
from common.report import print_row
from common.scores import knn_error
from common.sets import Split, workload
from nearwise.metric_learn import Constraints
from nearwise.metric_learn.constraints import wrap_pairs


def lfda() -> tuple[str, Split, Outcome]:
    data = workload("mnist", None, 164)
    return "LFDA, MNIST 60,000 × 164", data, *fit_each("nearwise", "LFDA", [data[:2]])


def itml() -> tuple[str, Split, Outcome]:
    data = workload("mnist", None, 164)
    data = data._replace(X=data.X[:, :128], X_test=data.X_test[:, :128])
    drawn = Constraints(data.y).positive_negative_pairs(50_000, random_state=0)
    outcomes = fit_each("nearwise", "ITML", [wrap_pairs(data.X, drawn)])
    return "ITML, 100,000 pairs of MNIST × 128", data, *outcomes


def main() -> None:
    print_row("fit", "seconds", "peak MB", "3-NN error", "Euclidean", is_header=True)
    for title, data, outcome in (case() for case in (lfda, itml)):
        errors = (f"{knn_error(data, L):.2f}" for L in (outcome.L, None))
        print_row(title, f"{outcome.seconds:.1f}", f"{outcome.megabytes:.0f}", *errors)

    print()
    print_row("LFDA", "seconds", "its seconds", "speed", "error", "its error", is_header=True)
    libraries = [Library(library, 120) for library in OURS_AND_THEIRS]
    for name, width in {"letter": None, "usps": None, "isolet": 172, "mnist": 164}.items():
        data = workload(name, None, width)
        fits = [each.fit("LFDA", {}, data.X, data.y) for each in libraries]
        errors = ("–" if fit.failure else f"{knn_error(data, fit.L):.2f}" for fit in fits)
        title = "{} {:,} × {}".format(name, *data.X.shape)
        print_row(title, *(fit.shown_seconds for fit in fits), speed(*fits), *errors)


if __name__ == "__main__":
    main()
