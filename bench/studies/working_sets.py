"""The default fits of NCA, LMNN and MLKR beside the exact ones: seconds, test error and loss.

A default's time is the median over three seeds, and its error the mean. The excess is how far the
exact loss at the first seed's map lies above that at which an exact fit from there ends.
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

import nearwise as nw
from common.arguments import Parser
from common.measure import timed
from common.report import print_row
from common.scores import knn_error
from common.sets import Split, workload
from common.tables import read_table

SEEDS = 3


def shuffled(X: np.ndarray, y: np.ndarray, n_rows: float) -> Split:
    X, X_test, y, y_test = train_test_split(X, y, train_size=n_rows, random_state=0)
    return Split(X, y, X_test, y_test)


def friedman(n_features: int) -> Split:
    return shuffled(*make_friedman1(30_000, n_features, noise=1, random_state=0), 20_000)


def table(name: str) -> Split:
    X, y = read_table(name)
    return shuffled(pd.get_dummies(X).to_numpy(float), y.to_numpy(float), 0.8)


SETS = {
    "mnist": partial(workload, "mnist", None, 164),
    "banking77": partial(workload, "embeddings/banking77"),
    "news20": partial(workload, "news20_lsa200"),
    "isolet": partial(workload, "isolet", None, 172),
    "letter": partial(workload, "letter"),
    "friedman10": partial(friedman, 10),
    "friedman25": partial(friedman, 25),
    "california": partial(table, "california"),
    "bike": partial(table, "bike"),
}


def error(split: Split, model: Any) -> float:
    """3-NN error in percent, or `KNNRegressor`'s RMSE as a percentage of the target's spread."""
    if not isinstance(model, nw.MLKR):
        return knn_error(split, model.components_)
    voter = nw.KNNRegressor().fit(model.transform(split.X), split.y)
    errors = voter.predict(model.transform(split.X_test)) - split.y_test
    return float(100 * np.mean(errors**2) ** 0.5 / split.y_test.std())


def compare(make: Any, split: Split) -> list[str]:
    fits = [timed(make(random_state=seed).fit, split.X, split.y) for seed in range(SEEDS)]
    seconds = np.median([spent for _, spent in fits])
    mean_error = np.mean([error(split, model) for model, _ in fits])
    exact, exact_seconds = timed(make(batch_size=None).fit, split.X, split.y)
    curve = fits[0][0].set_params(batch_size=None, warm_start=True).fit(*split[:2]).loss_curve_
    return [
        f"{seconds:.2g} / {exact_seconds:.2g}",
        f"{exact_seconds / seconds:.1f}",
        f"{mean_error:.2f} / {error(split, exact):.2f}",
        f"{curve[0] / curve[-1] - 1:.1%}",
    ]


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--sets", SETS)
    print_row("fit", "data", "seconds", "times faster", "error", "excess loss", is_header=True)
    for name in parser.parse_args().sets:
        split, n_components = SETS[name](), 32 if name == "mnist" else None
        makers = {"NCA": partial(nw.NCA, n_components), "LMNN": nw.LMNN}
        for title, make in ({"MLKR": nw.MLKR} if split.y.dtype.kind == "f" else makers).items():
            print_row(title, "{} {:,}×{}".format(name, *split.X.shape), *compare(make, split))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
