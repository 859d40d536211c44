"""MLKR beside metric-learn's from the same start, and its default's error on new rows.

metric-learn takes about three minutes on each of the last two sets.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

import nearwise as nw
from common.arguments import Parser
from common.fits import fit_each
from common.report import print_table
from common.tables import read_table

SETS = ["friedman", "abalone", "california", "cpu_act"]
N_ROWS = 2000


def load(name: str) -> tuple[np.ndarray, np.ndarray]:
    """All the rows, shuffled, with the categories one-hot."""
    if name == "friedman":
        X, y = make_friedman1(N_ROWS, noise=1, random_state=0)
    else:
        table, target = read_table(name)
        X, y = pd.get_dummies(table).to_numpy(float), target.to_numpy(float)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order]


def loss(L: np.ndarray, X: np.ndarray, y: np.ndarray) -> float:
    """The paper's loss per row, in float64 and over every pair."""
    distances = cdist(X @ L.T, X @ L.T, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    return float(np.mean((softmax(-distances, axis=1) @ y - y) ** 2))


def race(name: str) -> dict[str, str]:
    """Each library stops by its own default rule."""
    X, y = (scale(part[:N_ROWS]) for part in load(name))
    start = {"init": np.eye(X.shape[1])}
    (ours,) = fit_each("nearwise", "MLKR", [(X, y)], {"alpha": 0, **start}, seconds=2)
    (theirs,) = fit_each("metric-learn", "MLKR", [(X, y)], start)
    return {
        "loss": f"{loss(ours.L, X, y):.6f}",
        "metric-learn's": f"{loss(theirs.L, X, y):.6f}",
        "steps": str(ours.n_iter),
        "its evaluations": str(theirs.n_iter),
        "seconds": f"{ours.seconds:.2f}",
        "its seconds": f"{theirs.seconds:.1f}",
        "speed": f"{theirs.seconds / ours.seconds:.0f}×",
    }


def held_out(name: str) -> dict[str, str]:
    """A soft vote's RMSE on 500 new rows, as a ratio to that on the standardised features.

    Every metric gets its best temperature on those rows.
    """
    X, y = load(name)

    def error(L: np.ndarray, n_rows: int) -> float:
        distances = cdist(X[-500:] @ L.T, X[:n_rows] @ L.T, "sqeuclidean")
        temperatures = np.median(distances) * np.geomspace(1e-5, 1, 21)
        votes = (softmax(-distances / T, axis=1) @ y[:n_rows] for T in temperatures)
        return float(min(np.mean((vote - y[-500:]) ** 2) for vote in votes) ** 0.5)

    cells = {}
    for n_rows in 50, 300, 1500:
        plain = error(np.diag(1 / X[:n_rows].std(axis=0)), n_rows)
        for alpha in "auto", 0:
            L = nw.MLKR(alpha=alpha).fit(X[:n_rows], y[:n_rows]).components_
            cells[f"{n_rows} rows, alpha={alpha}"] = f"{error(L, n_rows) / plain:.2f}"
    return cells


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    parser = Parser(__doc__)
    parser.add_names("--sets", SETS)
    names = parser.parse_args().sets
    print_table("RMSE on new rows", {name: held_out(name) for name in names})
    print_table(f"{N_ROWS:,} rows, from the identity", {name: race(name) for name in names})
