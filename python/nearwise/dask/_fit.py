"""Hands a learner's own fit the rows of a Dask array, and their supervision."""

from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np

from nearwise._base.arrays import check_values
from nearwise._base.estimator import all_or_nothing
from nearwise._base.parameters import check_n_components
from nearwise._base.values import masked_to_none
from nearwise._data.supervision import Labels
from nearwise._engine import running
from nearwise._learner import Learner
from nearwise._linear.from_pairs import PairLearner
from nearwise._storage.ticks import reader_for_fit
from nearwise.dask._groups import check_groups, check_spanning
from nearwise.dask._rows import check_rows
from nearwise.dask._tasks import task_engine

_Learner = TypeVar("_Learner")


def fit(learner: _Learner, X: Any, y: Any) -> _Learner:
    """Fit a learner on rows that stay on the workers, and return it, fitted like any other.

    Callbacks and progress bars run in this process, as they do on one machine.

    Parameters
    ----------
    learner : RCA, ConstraintFLD, CodingSimilarity, LMNN, or NCA with a full map
    X : Dask array of shape (n_samples, n_features)
        The first three read it once, unless it has copies of rows or needs mending. NCA and LMNN
        read it twice if they keep a sample, and else several times, so then persist it.
    y : Dask array or array-like of shape (n_samples,)
        As in the learner's own `fit`. A group may have rows in several chunks.

    Returns
    -------
    learner

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> rca = nw.dask.fit(nw.RCA(), da.from_array(X, chunks=(50, -1)), y)
    >>> purity = nw.evaluation.neighbor_purity(X, y, metric=rca)[-1]
    >>> print(purity > 0.9)
    True
    """
    if not (isinstance(learner, Learner) and learner._runs_on_dask):
        raise TypeError(
            "learner must be an RCA, ConstraintFLD, CodingSimilarity, LMNN, or an NCA that is not "
            f"diagonal, not {learner!r}. Fit the others on a sample, on one machine."
        )
    _fit_blocks(learner, X, y)
    return learner


@all_or_nothing
def _fit_blocks(learner: Any, X: Any, y: Any) -> Any:
    with running(learner.backend, learner.n_jobs):
        engine = task_engine(learner.backend, learner.n_jobs)
        rows = check_rows(X, engine, min_rows=2, read=reader_for_fit(learner))
        check_n_components(learner.n_components, rows.n_columns)
        for name in "feature_names_in_", "_column_labels":
            vars(learner).pop(name, None)
        learner.n_features_in_ = rows.n_columns
        if isinstance(learner, PairLearner):
            if isinstance(y, da.Array):
                # Cutting and joining blocks would drop their masks.
                y = y.map_blocks(masked_to_none, meta=np.empty((0,) * y.ndim, y.dtype))
            learner._screen_and_fit(rows, check_groups(y, rows))
            return learner
        labels = Labels.check(y.compute() if isinstance(y, da.Array) else y, rows.shape[0])
        check_spanning(np.hstack([np.unique(labels.codes[r]) for r in rows.ranges]), rows.n_columns)
        dask.compute(*rows.each(lambda block: check_values(block.X, "X", block.start)))
        learner._fit(rows, labels)
    return learner
