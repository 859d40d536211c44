"""The table estimators' intervals, their `novelty`, and the time to predict one row.

The intervals stand beside split-conformal ones around boosting, which keeps a quarter of the
training rows to size them. A set is split at random, or by its groups if it has any.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import nearwise as nw
from common.business import CLEAN, FURTHER, MESSY, UNSEEN, Task, load_task
from common.measure import repeated, timed
from common.report import print_table
from common.table_peers import boosting, with_dates_parsed

COVERAGE, MAX_ROWS = 0.9, 3000


def conformal_width(task: Task, train: np.ndarray) -> float:
    model, X = boosting(with_dates_parsed(task.X), True, None)
    units = train if task.groups is None else task.groups[train]
    chosen = np.random.default_rng(0).permutation(np.unique(units))[::4]
    held, rest = train[np.isin(units, chosen)], train[~np.isin(units, chosen)]
    predicted = model.fit(X.iloc[rest], task.y[rest]).predict(X.iloc[held])
    return 2 * np.sort(abs(predicted - task.y[held]))[math.ceil((len(held) + 1) * COVERAGE) - 1]


def intervals(task: Task) -> dict[str, float]:
    found = []
    for train, test in replace(task, is_test=None).splits(1, MAX_ROWS):
        groups = None if task.groups is None else task.groups[train]
        model = nw.TableRegressor().fit(task.X.iloc[train], task.y[train], groups=groups)
        new, y = task.X.iloc[test], task.y[test]
        low, high = model.predict_interval(new, COVERAGE).T
        found.append(
            {
                "covered, %": 100 * np.mean((low <= y) & (y <= high)),
                "width ratio": np.mean(high - low) / conformal_width(task, train),
                "novelty over 0.99, %": 100 * np.mean(model.novelty(new) > 0.99),
                "predicted / true total": model.predict(new).sum() / y.sum(),
            }
        )
    return pd.DataFrame(found).mean().to_dict()


def without_each_class(task: Task) -> dict[str, float]:
    """The share of rows that `novelty` puts over 0.99: of the known classes, and of the other."""
    (train, test), found = next(task.splits(1, MAX_ROWS)), []
    for left_out in np.unique(task.y)[:10]:
        rows, is_new = train[task.y[train] != left_out], task.y[test] == left_out
        model = nw.TableClassifier().fit(task.X.iloc[rows], task.y[rows])
        is_novel = model.novelty(task.X.iloc[test]) > 0.99
        found.append([100 * is_novel[~is_new].mean(), 100 * is_novel[is_new].mean()])
    usual, new = np.transpose(found)
    return {
        "known classes, %": usual.mean(),
        "the new class, median": np.median(new),
        "least": new.min(),
    }


def milliseconds(task: Task) -> dict[str, float]:
    Model = nw.TableRegressor if task.y.dtype.kind == "f" else nw.TableClassifier
    model, row = Model().fit(task.X[:5000], task.y[:5000]), task.X[:1]
    forms = {"a pandas row, ms": row, "a dict": row.to_dict("records")}
    times = {
        title: 1e3 * repeated(partial(timed, model.predict, X), 1)[1] for title, X in forms.items()
    }
    return {"columns": task.X.shape[1], **times}


def report(title: str, rows: dict[str, dict[str, float]], has_mean: bool = False) -> None:
    table = pd.DataFrame(rows).T
    if has_mean:
        table.loc["mean"] = table.mean()
    print_table(title, table.map("{:.3g}".format).to_dict("index"))


if __name__ == "__main__":
    tasks = {name: load_task(name) for name in UNSEEN + MESSY + CLEAN + FURTHER}
    regressions = [name for name, task in tasks.items() if task.y.dtype.kind == "f"]
    report("intervals", {name: intervals(tasks[name]) for name in regressions}, has_mean=True)
    report(
        "novelty",
        {name: without_each_class(tasks[name]) for name in ("pendigits", "leaf_id_flavia")},
    )
    timed_sets = "churn", "credit_g", "lending_club", "wa_churn", "hotel_rates", "pd_speech"
    report("one row", {name: milliseconds(tasks[name]) for name in timed_sets})
