"""`TableClassifier` and `TableRegressor` beside gradient boosting, each at its defaults.

`--all-rows` lifts the cap on the training rows, and adds CatBoost.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import nearwise as nw
from common.arguments import Parser
from common.measure import timed
from common.report import print_table
from common.tables import CLASSIFICATION, REGRESSION, read_table

#: No default of the table estimators may be chosen by these.
UNSEEN = {"bike", "car", "churn", "communities", "eucalyptus", "pendigits"}
MAX_ROWS = 3000


def contestants(X: pd.DataFrame, is_regression: bool, all_rows: bool) -> dict[str, Any]:
    """Each model, and the table as it takes it. Only nearwise's time includes reading text."""
    text = [name for name in X if X[name].dtype.kind not in "biuf"]
    Boosting = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    found = {
        "boosting": (Boosting(random_state=0), X.astype(dict.fromkeys(text, "category"))),
        "nearwise": ((nw.TableRegressor if is_regression else nw.TableClassifier)(), X),
    }
    if all_rows:
        import catboost

        Cat = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
        model = Cat(cat_features=text, verbose=False, allow_writing_files=False)
        found["CatBoost"] = model, X.fillna(dict.fromkeys(text, "missing"))
    return found


def measure(model: Any, X: pd.DataFrame, y: np.ndarray, train: Any, test: Any) -> list[float]:
    """The error or RMSE, the log loss or NaN, and the seconds to fit and predict."""
    rows, new, is_regression = X.iloc[train], X.iloc[test], y.dtype.kind == "f"
    predict = model.predict if is_regression else model.predict_proba
    _, fitting = timed(model.fit, rows, y[train])
    found, predicting = timed(predict, new)
    seconds = fitting + predicting
    if is_regression:
        return [root_mean_squared_error(y[test], found), np.nan, seconds]
    shares = np.zeros((len(test), y.max() + 1))
    shares[:, model.classes_] = found
    loss = log_loss(y[test], shares, labels=np.arange(shares.shape[1]))
    return [np.mean(shares.argmax(axis=1) != y[test]), loss, seconds]


def compare(name: str, all_rows: bool, n_splits: int) -> dict[str, np.ndarray]:
    """Each model's mean measures over 70/30 splits."""
    (X, target), is_regression = read_table(name), name in REGRESSION
    y = target.to_numpy(float) if is_regression else pd.factorize(target, sort=True)[0]
    found: dict[str, list[list[float]]] = {}
    for seed in range(n_splits):
        train, test = train_test_split(
            np.arange(len(y)),
            test_size=0.3,
            random_state=seed,
            stratify=None if is_regression else y,
        )
        train = train if all_rows else train[:MAX_ROWS]
        for title, (model, table) in contestants(X, is_regression, all_rows).items():
            found.setdefault(title, []).append(measure(model, table, y, train, test))
    return {title: np.mean(each, axis=0) for title, each in found.items()}


def report(task: str, names: list[str], all_rows: bool, n_splits: int) -> None:
    results = {name: compare(name, all_rows, n_splits) for name in names}
    measures = ["RMSE", "", "time"] if task == "regression" else ["error", "log loss", "time"]
    ratios = pd.DataFrame.from_dict(
        {
            name: {
                f"{title}'s {measure}": values[at] / found["boosting"][at]
                for title, values in found.items()
                for at, measure in enumerate(measures)
                if measure and title != "boosting"
            }
            for name, found in results.items()
        },
        orient="index",
    )
    table = {}
    for name, found in results.items():
        error, _, seconds = found["boosting"]
        own = {f"boosting's {measures[0]}": f"{error:.4g}", "its seconds": f"{seconds:.2f}"}
        table[name + "*" * (name in UNSEEN)] = own | ratios.loc[name].map("{:.2f}".format).to_dict()
    for title, some in {"geometric mean": names, "of the unseen*": UNSEEN & set(names)}.items():
        if some:
            means = ratios.loc[list(some)].apply(gmean).map("{:.3f}".format)
            table[title] = dict.fromkeys(own, "") | means.to_dict()
    print_table(task, table)


if __name__ == "__main__":
    parser = Parser(__doc__)
    # Nearly every model gets penguins right, so its ratios would be noise.
    usual = [name for name in CLASSIFICATION + REGRESSION if name != "penguins"]
    parser.add_names("--sets", usual, ["penguins"])
    parser.add_argument("--all-rows", action="store_true")
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    # car has "5more" among its numbers of doors.
    warnings.filterwarnings("ignore", ".*'(doors|persons)'")
    for task, names in {"classification": CLASSIFICATION, "regression": REGRESSION}.items():
        if chosen := [name for name in names if name in options.sets]:
            report(task, chosen, options.all_rows, options.splits)
