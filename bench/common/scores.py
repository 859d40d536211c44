"""The one evaluator of every library's results."""

from typing import Any

import numpy as np

import nearwise as nw
from common.sets import Split


def error_of(classifier: Any, split: Split) -> float:
    """A fitted classifier's test error, in percent."""
    return 100 * (1 - classifier.score(split.X_test, split.y_test))


def knn_error(split: Split, L: np.ndarray | None = None, k: int = 3) -> float:
    """The test error in percent, under a map or else Euclidean distance."""
    X, X_test = (part if L is None else part @ L.T for part in split[::2])
    return error_of(nw.KNNClassifier(n_neighbors=k).fit(X, split.y), split._replace(X_test=X_test))


def nca_score(split: Split, L: np.ndarray) -> float:
    """The paper's objective per point. Higher is better."""
    return nw.kernels.nca_objective(L, split.X, split.y)[0] / len(split.X)


def lmnn_loss(split: Split, L: np.ndarray) -> float:
    """The paper's loss per point, with three targets and equal weights."""
    targets = nw.kernels.target_neighbors(split.X, split.y, 3)
    return nw.kernels.lmnn_objective(L, split.X, split.y, targets)[0] / len(split.X)
