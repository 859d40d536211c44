"""Hands a learner the rows of a Dask array, in the form that its own fit can use."""

from typing import Any, TypeVar

import dask.array as da

from nearwise._engine import running
from nearwise._learners.base import all_or_nothing
from nearwise._learners.from_pairs import ClosedFormLearner
from nearwise._learners.labelled import LabelledLearner
from nearwise._validation.parameters import check_n_components
from nearwise.dask._evidence import gather_evidence
from nearwise.dask._shards import Kernels, check_shards
from nearwise.dask._training import ShardedTrainingSet

_Learner = TypeVar("_Learner")


def fit(learner: _Learner, X: Any, y: Any) -> _Learner:
    """Fit a learner on rows that stay on the workers, and return it, fitted like any other.

    Callbacks and progress bars run in this process, as they do on one machine.

    Parameters
    ----------
    learner : RCA, ConstraintFLD, CodingSimilarity, LMNN, or NCA with a full map
    X : Dask array of shape (n_samples, n_features)
        The first three read it once. NCA and LMNN read it several times, and once more for each
        round of a sampled fit, so persist it if it fits in the cluster's memory.
    y : Dask array or array-like of shape (n_samples,)
        As in the learner's own `fit`. A group may have rows in several chunks.
    """
    is_supported = isinstance(learner, ClosedFormLearner | LabelledLearner)
    if not is_supported or getattr(learner, "diagonal", False):
        raise TypeError(
            "learner must be an RCA, ConstraintFLD, CodingSimilarity, LMNN, or an NCA that is not "
            f"diagonal, not {learner!r}. Fit the others on a sample, on one machine."
        )
    _fit(learner, X, y)
    return learner


@all_or_nothing
def _fit(learner: Any, X: Any, y: Any) -> Any:
    kernels = Kernels.choose(learner.backend, learner.n_jobs)
    with running(learner.backend, learner.n_jobs):
        rows = check_shards(X, kernels, min_rows=2)
        check_n_components(learner.n_components, rows.n_columns)
        vars(learner).pop("feature_names_in_", None)
        learner.n_features_in_ = rows.n_columns
        if isinstance(learner, ClosedFormLearner):
            learner._learn(gather_evidence(rows, y))
        else:
            learner._learn(rows, y.compute() if isinstance(y, da.Array) else y, ShardedTrainingSet)
    return learner
