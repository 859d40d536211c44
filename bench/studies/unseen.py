"""3-NN test error at the defaults, on the tables that played no part in choosing them.

scikit-learn's errors are kept in bench/results/unseen.json and reused.
"""

from functools import partial
from typing import Any

import joblib
import numpy as np
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from common.report import print_table
from common.results import read_results, write_results
from common.scores import knn_error
from common.suite import UNSEEN, split_of

MOST_ROWS, REPEATS = 2000, 3
#: The peer is given the one-hot columns both as they are and standardised like the numbers.
PEERS = {"sklearn NCA": False, "sklearn NCA, all std.": True}
OURS = ("ITML", "LFDA", "LSML", "SCML", "SDML", "LMNN", "NCA", "AutoMetric")


def error(make: Any, name: str, seed: int, standardised: bool) -> float:
    split = split_of(name, seed).subsampled(MOST_ROWS, seed)
    split = split.mapped(StandardScaler()) if standardised else split
    return knn_error(split, make and make().fit(split.X, split.y).components_)


def errors(make: Any, standardised: bool = False) -> list[float]:
    """Each set's mean over the splits."""
    runs = [(make, name, seed, standardised) for name in UNSEEN for seed in range(REPEATS)]
    found = joblib.Parallel(-1)(joblib.delayed(error)(*run) for run in runs)
    return np.reshape(found, (-1, REPEATS)).mean(axis=1).tolist()


def peers() -> dict[str, list[float]]:
    if not (found := read_results("unseen")):
        found = {who: errors(NeighborhoodComponentsAnalysis, std) for who, std in PEERS.items()}
        write_results("unseen", found)
    return found


def main() -> None:
    results = {"Euclidean": errors(None), **peers()}
    results |= {who: errors(partial(getattr(nw, who), n_jobs=1)) for who in OURS}
    table = {
        name: {who: f"{found[at]:.1f}" for who, found in results.items()}
        for at, name in enumerate(UNSEEN)
    }
    for peer in PEERS:
        logs = {who: np.log(np.divide(found, results[peer])) for who, found in results.items()}
        table[f"÷ {peer}, geometric mean"] = {
            who: f"{np.exp(each.mean()):.3f}" for who, each in logs.items()
        }
    print_table("data", table)


if __name__ == "__main__":
    main()
