"""What ITML, LSML, SCML and SDML share: a prior, and ways of fitting from comparisons."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import scipy.linalg

from nearwise._engine import running
from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.estimator import all_or_nothing
from nearwise._learners.iterative import monitored
from nearwise._linalg.points import dense
from nearwise._supervision.labels import Labels
from nearwise._training.rows import LocalRows
from nearwise._training.tuples import ComparedPairs, TupleFit
from nearwise._typing import Array, Table
from nearwise._validation.arrays import MAX_SPAN, check_features, check_map, check_same_length
from nearwise._validation.labels import check_weights
from nearwise._validation.parameters import (
    check_choice,
    check_integer,
    check_n_components,
    check_seed,
)

_Self = TypeVar("_Self", bound="ComparisonLearner")


def _check_prior(prior: Any, n_features: int) -> str | Array:
    """Return the name of one that the data decide, or else a root of the matrix."""
    if isinstance(prior, str) or prior is None:
        choices = ("auto", "identity", "covariance")
        if check_choice("prior", prior, choices, ", or an array") != "identity":
            return str(prior)
        if n_features > MAX_SPAN:
            raise ValueError(
                f"X has {n_features:,} features, and only the 'auto' settings take more than "
                f"{MAX_SPAN:,}. Use those, or put PCA or TruncatedSVD before the learner."
            )
        return np.eye(n_features)
    M = check_map(dense(prior), "prior", n_features).astype(np.float64)
    sizes = np.sqrt(abs(np.diag(M)))
    if len(M) != n_features or (abs(M - M.T) > 1e-5 * np.outer(sizes, sizes)).any():
        raise ValueError(f"prior must be a symmetric matrix of shape {(n_features, n_features)}.")
    root, failure = scipy.linalg.lapack.dpotrf((M + M.T) / 2)
    if failure or (np.diag(root) < 1e-7 * sizes).any():
        raise np.linalg.LinAlgError("prior must be positive definite, and this one is not.")
    return np.ascontiguousarray(root)


@contextmanager
def tuple_fit(learner: Any, prior: Any) -> Iterator[TupleFit]:
    """`monitored`, and also check the prior, `n_components` and `random_state`."""
    n_features, random = learner.n_features_in_, check_seed(learner.random_state)
    d, prior = check_n_components(learner.n_components, n_features), _check_prior(prior, n_features)
    with monitored(learner) as (stopping, monitor):
        yield TupleFit(prior, d, random, stopping, monitor)


class ComparisonLearner(MahalanobisLearner):
    """One that learns from which of two pairs is the nearer, in its `_fit(given, fit)`."""

    def _checked_prior(self, has_labels: bool) -> Any:
        """Check the learner's own parameters, before any work, and return the prior to use."""
        raise NotImplementedError

    @all_or_nothing
    def fit(self: _Self, X: Table, y: Table) -> _Self:
        """Learn that each row's nearest classmates are nearer than its nearest of other classes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        """
        X = check_features(self, X, reset=True, min_rows=2)
        labels = Labels.check(y, X.shape[0])
        counts = [check_integer(n, getattr(self, n), 1) for n in ("n_neighbors", "n_impostors")]
        prior = self._checked_prior(has_labels=True)
        with running(self.backend, self.n_jobs) as engine, tuple_fit(self, prior) as fit:
            self._fit(ComparedPairs.of_labels(LocalRows(X, engine), labels, fit, *counts), fit)
        return self

    @all_or_nothing
    def fit_triplets(
        self: _Self,
        anchors: Table,
        positives: Table,
        negatives: Table,
        *,
        sample_weight: Table = None,
    ) -> _Self:
        """Learn that anchors[i] is nearer to positives[i] than to negatives[i].

        Parameters
        ----------
        anchors, positives, negatives : array-like of shape (n_triplets, n_features)
        sample_weight : array-like of shape (n_triplets,), optional
            How much each triplet counts. Only the ratios matter.
        """
        self._fit_tables(sample_weight, anchors=anchors, positives=positives, negatives=negatives)
        return self

    @all_or_nothing
    def fit_quadruplets(
        self: _Self, A: Table, B: Table, C: Table, D: Table, *, sample_weight: Table = None
    ) -> _Self:
        """Learn that A[i] is nearer to B[i] than C[i] is to D[i].

        Parameters
        ----------
        A, B, C, D : array-like of shape (n_quadruplets, n_features)
        sample_weight : array-like of shape (n_quadruplets,), optional
            How much each quadruplet counts. Only the ratios matter.
        """
        self._fit_tables(sample_weight, A=A, B=B, C=C, D=D)
        return self

    def _fit_tables(self, sample_weight: Table, **named: Table) -> None:
        first = next(iter(named))
        tables = [check_features(self, X, name, reset=name == first) for name, X in named.items()]
        for name, X in zip(named, tables, strict=True):
            check_same_length(first, tables[0].shape[0], name, X.shape[0])
        dtype = np.result_type(*(X.dtype for X in tables))
        X, *others = (X.astype(dtype, copy=False) for X in tables)
        weights, prior = check_weights(sample_weight, X.shape[0]), self._checked_prior(False)
        with running(self.backend, self.n_jobs) as engine, tuple_fit(self, prior) as fit:
            self._fit(ComparedPairs.of_tables(LocalRows(X, engine), others, weights, fit), fit)
