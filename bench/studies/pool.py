"""The core's own thread pool beside OpenMP: two builds, taking turns on the same cores."""

import hashlib
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

import nearwise as nw
from common.measure import repeated, timed
from common.processes import BENCH, Process
from common.report import print_row
from common.sets import embeddings, workload
from nearwise import _core

ROUNDS = 11
Work = Callable[[], Any]
_prepared: list[Work] = []


def fit(method: str, n_components: int | None, X: np.ndarray, y: np.ndarray) -> Work:
    return lambda: getattr(nw, method)(n_components).fit(X, y).components_


def search(X: np.ndarray, Q: np.ndarray) -> Work:
    return lambda: nw.Index(X).search(Q)


def one_query(X: np.ndarray, Q: np.ndarray, pause: float) -> Work:
    """With a pause, the threads have gone to sleep before each query."""
    index = nw.Index(X)

    def ask() -> tuple[Any, float]:
        found, seconds = [], []
        for query in Q:
            if pause:
                time.sleep(pause)
            rows, spent = timed(index.search, query)
            found.append(rows)
            seconds.append(spent)
        return found, median(seconds)

    index.search(Q)  # builds the int8 codes
    return ask


def linkage(X: np.ndarray) -> Work:
    return lambda: nw.linkage(X, metric="cosine")


def prepare(name: str, *arguments: Any) -> bool:
    _prepared[:] = [globals()[name](*arguments)]
    return _core.has_openmp()


def measure(times_itself: bool) -> tuple[str, float]:
    """A digest of the result, and the seconds."""
    (work,) = _prepared
    result, seconds = work() if times_itself else repeated(lambda: timed(work), 0.5)
    return hashlib.sha256(np.array(result).tobytes()).hexdigest(), seconds


def main() -> None:
    mnist, banking = workload("mnist", None, 164), workload("embeddings/banking77")
    wide = embeddings(102_000, 384)
    items, queries = wide[:100_000], wide[100_000:]
    cases = {
        "NCA, letter 10,000×16": ("fit", "NCA", None, *workload("letter", 10_000)[:2]),
        "NCA, Banking77 10,003×384": ("fit", "NCA", None, *banking[:2]),
        "LMNN, MNIST 60,000×164": ("fit", "LMNN", None, *mnist[:2]),
        "NCA, MNIST 60,000×164 → 32": ("fit", "NCA", 32, *mnist[:2]),
        "average linkage, Banking77": ("linkage", banking.X.astype(np.float32)),
        "2,000 queries in 100,000×384": ("search", items, queries),
        "one query there": ("one_query", items, queries[:300], 0),
        "one query there, after 2 ms idle": ("one_query", items, queries[:150], 0.002),
    }
    print_row("work", "OpenMP, ms", "pool ÷ OpenMP", "range", "same bits", is_header=True)
    with Process() as openmp, Process(python=BENCH.parent / ".venv-pool/bin/python") as pool:
        for title, case in cases.items():
            assert [build.call(prepare, *case) for build in (openmp, pool)] == [True, False]
            digests, times = set(), {openmp: [], pool: []}
            for turn in range(ROUNDS):
                for build in (openmp, pool)[:: -1 if turn % 2 else 1]:
                    digest, seconds = build.call(measure, case[0] == "one_query")
                    digests.add(digest)
                    times[build].append(seconds)
            ratios = np.divide(times[pool], times[openmp])
            print_row(
                title,
                f"{1000 * median(times[openmp]):.4g}",
                f"{median(ratios):.2f}",
                f"{ratios.min():.2f} to {ratios.max():.2f}",
                "yes" if len(digests) == 1 else "NO",
            )


if __name__ == "__main__":
    main()
