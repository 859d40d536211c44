"""`TableClassifier` and `TableRegressor` beside boosting, CatBoost and a tuned linear model.

A loss is the log loss or the RMSE. The table estimators are not told a set's groups.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error

import nearwise as nw
from common.arguments import Parser
from common.business import CLEAN, FURTHER, MESSY, SCREENING, UNSEEN, Task, load_task
from common.measure import timed
from common.report import print_table
from common.table_peers import PEERS, with_dates_parsed

FAMILIES = {
    "unseen": UNSEEN,
    "messy": MESSY,
    "clean": CLEAN,
    "further": FURTHER,
    "screening": SCREENING,
}
#: nearwise and boosting get nearly all of car right, so its ratios would swamp a mean.
LEFT_OUT_OF_MEANS = ["car"]


def measure(model: Any, X: pd.DataFrame, y: np.ndarray, train: Any, test: Any) -> list[float]:
    """The loss, the error rate or NaN, and the seconds to fit and predict."""
    is_regression = y.dtype.kind == "f"
    _, fitting = timed(model.fit, X.iloc[train], y[train])
    found, predicting = timed(model.predict if is_regression else model.predict_proba, X.iloc[test])
    if is_regression:
        return [root_mean_squared_error(y[test], found), np.nan, fitting + predicting]
    shares = np.zeros((len(test), y.max() + 1))
    shares[:, model.classes_] = found
    loss = log_loss(y[test], shares, labels=np.arange(shares.shape[1]))
    return [loss, np.mean(shares.argmax(axis=1) != y[test]), fitting + predicting]


def compare(task: Task, n_splits: int, max_rows: int) -> pd.DataFrame:
    """Each model's mean measures. Only nearwise's time includes reading dates."""
    is_regression, parsed = task.y.dtype.kind == "f", with_dates_parsed(task.X)
    found: dict[str, list[list[float]]] = {}
    for train, test in task.splits(n_splits, max_rows):
        groups = None if task.groups is None else task.groups[train]
        models = {
            "nearwise": ((nw.TableRegressor if is_regression else nw.TableClassifier)(), task.X)
        }
        models |= {title: make(parsed, is_regression, groups) for title, make in PEERS.items()}
        for title, (model, table) in models.items():
            found.setdefault(title, []).append(measure(model, table, task.y, train, test))
    means = {title: np.mean(each, axis=0) for title, each in found.items()}
    return pd.DataFrame(means, index=["loss", "error", "seconds"]).T


def ratios(found: pd.DataFrame) -> dict[str, float]:
    """nearwise's figures over the peers'."""
    ours, peers = found.loc["nearwise"], found.drop("nearwise")
    return {
        **{f"loss / {title}": ours.loss / peers.loss[title] for title in PEERS},
        "loss / best": ours.loss / peers.loss.min(),
        **{
            f"time / {title}": ours.seconds / peers.seconds[title]
            for title in ("boosting", "CatBoost")
        },
    }


def report(family: str, results: dict[str, pd.DataFrame]) -> None:
    table = pd.DataFrame({name: ratios(found) for name, found in results.items()}).T
    table.loc["geometric mean"] = table.drop(LEFT_OUT_OF_MEANS, errors="ignore").apply(gmean)
    rows = table.map("{:.3f}".format)
    for name, found in results.items():
        rows.loc[name, "loss"] = f"{found.loss.nearwise:.4g}"
        errors = (f"{100 * found.error[title]:.2f}" for title in ("nearwise", "boosting"))
        rows.loc[name, "error in %, and boosting's"] = (
            "" if found.error.isna().all() else ", ".join(errors)
        )
    print_table(family, rows.fillna("").to_dict("index"))


if __name__ == "__main__":
    parser = Parser(__doc__)
    parser.add_names("--families", FAMILIES)
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--max-rows", type=int, default=5000)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    for family in options.families:
        tasks = {name: load_task(name) for name in FAMILIES[family]}
        report(
            family,
            {name: compare(task, options.splits, options.max_rows) for name, task in tasks.items()},
        )
