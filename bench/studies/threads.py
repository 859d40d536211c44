"""Time and memory against the number of threads, on synthetic rows."""

import os

import nearwise as nw
from common.fits import fit_each
from common.report import print_table
from common.sets import synthetic

#: The method, its options, and the rows.
WORK = {
    "NCA, 30,000×64 → 32": ("NCA", {"n_components": 32, "batch_size": None}, 30_000),
    "LMNN, 60,000×64": ("LMNN", {"batch_size": None}, 60_000),
    "RCA, 2,000,000×64": ("RCA", {}, 2_000_000),
    "Index.search, 100,000×64 among themselves": ("search", {}, 100_000),
}


def main() -> None:
    nw.show_config()
    cores = len(os.sched_getaffinity(0))
    # 64 threads on fewer cores take no less time, but show what their scratch memory comes to.
    counts = sorted({n for n in (1, 2, 4, 8, 16, 32) if n <= cores} | {64})
    table = {}
    for title, (method, options, n_rows) in WORK.items():
        data, table[title] = synthetic(n_rows, 64), {}
        for n in counts:
            (found,) = fit_each("nearwise", method, [data], {**options, "n_jobs": n}, seconds=2)
            table[title][str(n)] = f"{found.seconds:.3g} s, {found.megabytes:.0f} MB"
    print_table("threads", table)


if __name__ == "__main__":
    main()
