"""The candidates of each row of one table: its most similar rows of the other."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from nearwise._base.arrays import check_points, is_narrow
from nearwise._base.memory import check_memory
from nearwise._engine import running
from nearwise._index.index import index_of
from nearwise._index.metrics import is_plain
from nearwise._typing import Array, Points, Table


class Candidates(NamedTuple):
    """An entry for each pair. Those of a row of A are together."""

    a: Array
    b: Array
    scores: Array

    @classmethod
    def joined(cls, parts: list["Candidates"]) -> "Candidates":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def subset(self, entries: Array) -> "Candidates":
        return Candidates(*(part[entries] for part in self))


def find_candidates(A: Table, B: Table, metric: Any, k: int, n_jobs: int | None) -> Candidates:
    """Under a metric with a name, the tables have been checked."""
    if is_plain(metric) and metric == "cosine" and (issparse(A) or issparse(B)):
        scores, rows = _by_sparse_cosine(A, B, k, n_jobs)
    else:
        index = index_of(B, metric, name="B", n_jobs=n_jobs, dtype="f4" if is_narrow(B) else None)
        scores, rows = index.search(A, min(k, len(index)))
    return Candidates(np.arange(len(rows)).repeat(rows.shape[1]), rows.ravel(), scores.ravel())


def _unit_rows(X: Points) -> csr_array:
    """In float32. The rows are first scaled by their largest values, whose squares could vanish."""
    rows = check_points(X if issparse(X) else csr_array(np.asarray(X)), sparse=True, scan=False)
    counts, values = np.diff(rows.indptr), rows.data.astype(np.float64)
    starts, counts = rows.indptr[:-1][counts > 0], counts[counts > 0]
    values /= np.maximum.reduceat(abs(values), starts).clip(1e-300).repeat(counts)
    values /= np.sqrt(np.add.reduceat(values**2, starts)).clip(1).repeat(counts)
    return csr_array((values.astype(np.float32), rows.indices, rows.indptr), rows.shape)


def _by_sparse_cosine(A: Points, B: Points, k: int, n_jobs: int | None) -> tuple[Array, Array]:
    k = min(k, n_items := B.shape[0])
    check_memory("The candidates", (A.shape[0], k), 8, "Use fewer n_candidates.")
    queries, postings = (
        (X.indptr.astype(np.int64), X.indices.astype(np.int32, copy=False), X.data)
        for X in (_unit_rows(A), _unit_rows(B).tocsc())
    )
    with running("native", n_jobs) as engine:
        return engine.core.largest_products(*queries, *postings, n_items, k, engine.threads)
