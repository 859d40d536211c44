"""LFDA on all of MNIST and ITML on 100,000 pairs: seconds, and a fresh process's peak memory.

Name LFDA or ITML to run only that. The peak includes the interpreter and the input.
"""

import sys

from contest import Outcome, fit_each, knn_error
from drop_in_contest import print_row
from nearwise.metric_learn import Constraints
from nearwise.metric_learn.constraints import wrap_pairs
from sets import Split, workload


def lfda() -> tuple[str, Split, Outcome]:
    data = workload("mnist", None, 164)
    return "LFDA, MNIST 60,000 × 164", data, *fit_each("nearwise", "LFDA", [data[:2]])


def itml() -> tuple[str, Split, Outcome]:
    data = workload("mnist", None, 164)
    data = data._replace(X=data.X[:, :128], X_test=data.X_test[:, :128])
    drawn = Constraints(data.y).positive_negative_pairs(50_000, random_state=0)
    outcomes = fit_each("nearwise", "ITML", [wrap_pairs(data.X, drawn)])
    return "ITML, 100,000 pairs of MNIST × 128", data, *outcomes


if __name__ == "__main__":
    cases = {"LFDA": lfda, "ITML": itml}
    print_row("fit", "seconds", "peak MB", "3-NN error", "Euclidean", is_header=True)
    for name in sys.argv[1:] or cases:
        title, data, outcome = cases[name]()
        errors = (f"{knn_error(data, L):.2f}" for L in (outcome.L, None))
        print_row(title, f"{outcome.seconds:.1f}", f"{outcome.megabytes:.0f}", *errors)
