"""The parameters and the report that the learners which descend step by step have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import ConvergenceWarning

from nearwise._linalg.points import dense
from nearwise._optim.monitor import Monitor
from nearwise._optim.stopping import Result, Stop, Stopping
from nearwise._supervision.labels import Labels
from nearwise._supervision.sampling import Sampler
from nearwise._training.context import FitContext
from nearwise._training.rows import Rows
from nearwise._typing import Array
from nearwise._validation.arrays import check_map, warn
from nearwise._validation.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_n_components,
    check_precision,
    check_real,
    check_seed,
)
from nearwise._validation.state import Field

#: The state that `report` sets.
REPORT = {"n_iter_": Field(int), "converged_": Field(bool), "loss_curve_": Field("f", "t")}
_STARTS = ("auto", "identity", "pca", "lda", "rca", "random")
_WARNINGS = {
    Stop.MAX_ITER: "had not converged after max_iter={0.max_iter}. Raise max_iter or tol.",
    Stop.LINE_SEARCH: "stalled where its loss is too flat to descend. Try another init.",
}


def previous_components(learner: Any) -> Any:
    """The last fit's components if this fit is to start from them, else None."""
    is_warm = check_flag("warm_start", learner.warm_start) and learner.__sklearn_is_fitted__()
    return learner.components_ if is_warm else None


def progress(learner: Any, max_iter: int) -> Monitor:
    """Check `callback`, and start a progress bar if `verbose`."""
    if learner.callback is not None and not callable(learner.callback):
        raise TypeError(f"callback must be a function or None, not {learner.callback!r}.")
    bar = {"desc": type(learner).__name__, "total": max_iter} if learner.verbose else {}
    return Monitor(learner.callback, **bar)


@contextmanager
def monitored(learner: Any) -> Iterator[tuple[Stopping, Monitor]]:
    """Check `max_iter` and `tol`, and show the `progress` meanwhile."""
    max_iter, tol = check_integer("max_iter", learner.max_iter, 1), check_real("tol", learner.tol)
    with progress(learner, max_iter) as monitor:
        yield Stopping(max_iter, tol), monitor


def check_start(learner: Any, n_features: int, diagonal: bool = False) -> tuple[str | Array, str]:
    """Return the start that `init` and `warm_start` ask for, and what errors should call it."""
    init, name = learner.init, "init"
    if (previous := previous_components(learner)) is not None:
        init, name = previous, "The map kept by warm_start"
    if isinstance(init, str) or init is None:
        choices, also = (_STARTS[:2], ", if diagonal") if diagonal else (_STARTS, "")
        return check_choice("init", init, choices, f", or an array{also}"), name
    if diagonal:
        # A vector of weights, or a map whose columns' norms are the weights.
        if issparse(init):
            init = np.sqrt(np.asarray(init.multiply(init).sum(axis=0)).ravel())
        return np.linalg.norm(check_map(np.atleast_2d(init), name, n_features), axis=0), name
    start = check_map(dense(init), name, n_features)
    n_components = check_n_components(learner.n_components, n_features)
    if n_components not in (None, len(start)):
        raise ValueError(f"{name} has {len(start)} rows, but needs n_components={n_components}.")
    if len(start) > n_features:
        raise ValueError(
            f"{name} has {len(start)} rows, but can have at most n_features={n_features}."
        )
    return start.astype(np.float64), name


@contextmanager
def fit_context(
    learner: Any, rows: Rows, labels: Labels, start: tuple[str | Array, str] = ("auto", "init")
) -> Iterator[FitContext]:
    """`monitored`, and also check `n_components`, `dtype`, `random_state` and any `batch_size`."""
    d = check_n_components(learner.n_components, rows.shape[1])
    dtype, random = check_precision(learner.dtype), check_seed(learner.random_state)
    sampler = Sampler(labels, getattr(learner, "batch_size", None), random)
    with monitored(learner) as (stopping, monitor):
        yield FitContext(rows, labels, d, *start, dtype, random, sampler, stopping, monitor)


def report(learner: Any, result: Result) -> None:
    """Record how the descent went, and warn if it was cut short unasked."""
    learner.n_iter_, learner.loss_curve_ = result.n_iter, np.array(result.curve)
    learner.converged_ = Stop.CONVERGED in result.stop
    if result.stop in _WARNINGS:
        reason = _WARNINGS[result.stop].format(learner)
        warn(f"{type(learner).__name__} {reason}", ConvergenceWarning)
