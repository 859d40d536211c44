"""The time and memory of the table estimators on 20,000 and 200,000 rows, and purity on rings."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error, zero_one_loss

import nearwise as nw
from common.measure import peak_megabytes, timed
from common.processes import in_fresh_process
from common.report import print_table, summary

N_TEST = 10_000


def make_table(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """45 numbers and 5 categories. Eight of them decide the target, much as in Friedman's test."""
    random = np.random.default_rng(0)
    U, codes = random.random((n_rows, 45)), random.integers(12, size=(n_rows, 5))
    y = 10 * np.sin(np.pi * U[:, 0] * U[:, 1]) + 20 * (U[:, 2] - 0.5) ** 2 + 10 * U[:, 3]
    y += 5 * U[:, 4] + np.where(codes[:, 0] < 4, 6 * U[:, 5], codes[:, 1] / 2)
    table = pd.DataFrame(U).add_prefix("x")
    for at, column in enumerate(codes.T):
        table[f"c{at}"] = pd.Categorical.from_codes(column, list("abcdefghijkl"))
    return table, y + random.normal(size=n_rows)


def measure(task: str, n_rows: int) -> dict[str, str]:
    X, y = make_table(N_TEST + n_rows)
    models, error = (nw.TableRegressor(), HistGradientBoostingRegressor()), root_mean_squared_error
    if task == "classification":
        models, error = (nw.TableClassifier(), HistGradientBoostingClassifier()), zero_one_loss
        y = y > np.median(y)
    cells = {}
    for title, model in zip(("nearwise", "boosting"), models, strict=True):
        _, fitting = timed(model.fit, X[N_TEST:], y[N_TEST:])
        found, predicting = timed(model.predict, X[:N_TEST])
        cells[f"{title}'s fit"] = f"{fitting:.1f} s"
        cells[f"{title}'s prediction"] = f"{predicting:.2f} s"
        cells[f"{title}'s error"] = f"{error(y[:N_TEST], found):.4f}"
        if title == "nearwise":
            cells["peak"] = f"{peak_megabytes():.0f} MB"
    return cells


def ring_purity(draw: int) -> float:
    """On new rows, out to the size of a class."""
    learner = nw.NonlinearNCA().fit(*nw.datasets.make_rings(random_state=draw))
    new = nw.datasets.make_rings(random_state=1000 + draw)
    return float(nw.evaluation.neighbor_purity(*new, 99, metric=learner).mean())


if __name__ == "__main__":
    purities = [ring_purity(draw) for draw in range(50)]
    print(f"purity on rings: {summary(purities)}, and at least {min(purities):.3f}")
    table = {}
    for task in ("classification", "regression"):
        for n_rows in (20_000, 200_000):
            table[f"{task}, {n_rows:,}"] = in_fresh_process(measure, task, n_rows)
    print_table("rows of 50 columns", table)
