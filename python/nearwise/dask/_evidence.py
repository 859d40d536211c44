"""The moments of groups in one pass over the chunks, where a group may span several."""

from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from nearwise._fitting.accumulate import piece_moments, row_moments
from nearwise._fitting.evidence import Evidence
from nearwise._fitting.moments import Moments, Pieces
from nearwise._fitting.outliers import Yardstick, report_far_rows
from nearwise._fitting.points import sampled_median
from nearwise._typing import Array
from nearwise._validation.arrays import check_same_length, check_values
from nearwise._validation.labels import (
    as_column,
    count_missing,
    encode_labels,
    name_groups,
    warn_of_signs,
)
from nearwise.dask._shards import Kernels, Shards, merged_in_tree, task

#: A task carries a mean for each group that spans chunks, and those may take this many bytes.
MOST_CARRIED_BYTES = 2**28
#: A chunk judges its own outliers, and needs this many rows to know what is usual.
_FEWEST_ROWS = 32


def check_carried(n_groups: int, n_features: int) -> None:
    if 8 * n_groups * n_features > MOST_CARRIED_BYTES:
        raise ValueError(
            f"{n_groups:,} values of y have rows in more than one chunk, and the limit for "
            f"{n_features} features is {MOST_CARRIED_BYTES // (8 * n_features):,}. Sort the rows "
            "by y, so that few span chunks."
        )


class _Spanning(NamedTuple):
    """A chunk's groups that span chunks: their codes there, their numbers in all, their sizes."""

    codes: Array
    numbers: Array
    sizes: Array
    #: How many groups span chunks, in all of X.
    total: int


class _Findings(NamedTuple):
    grouped: Pieces
    loose: Moments
    centre: Array
    far_rows: Array
    far_ratios: Array

    def merged(self, other: "_Findings") -> "_Findings":
        return _Findings(
            self.grouped.merged(other.grouped),
            self.loose.merged(other.loose),
            self.centre,
            np.append(self.far_rows, other.far_rows),
            np.append(self.far_ratios, other.far_ratios),
        )


def _count_groups(y: Array) -> tuple[Array, Array, int]:
    """A chunk's ids, how many rows each has, and how many rows have None or NaN."""
    ids, groups = name_groups(y, "y")
    return ids, np.bincount(groups + 1)[1:].astype(np.int32), count_missing(y)


def _take_census(y: Shards, n_features: int) -> tuple[list[_Spanning], int]:
    """Return what spans each chunk, and the number of independent differences in all groups."""
    ids, counts, missing = zip(
        *dask.compute(*(task(_count_groups, block) for block in y.blocks)), strict=True
    )
    names, groups = encode_labels(np.concatenate(ids), None)
    sizes = np.bincount(groups, np.concatenate(counts)).astype(np.int64)
    if sizes.sum() < y.shape[0] and not any(missing):
        warn_of_signs(names, "y")
    spans = np.bincount(groups) > 1
    total, numbers = int(spans.sum()), np.cumsum(spans) - 1
    check_carried(total, n_features)

    plans = []
    for local in np.split(groups, np.cumsum([len(each) for each in ids])[:-1]):
        codes = np.flatnonzero(spans[local])
        plans.append(_Spanning(codes, numbers[local[codes]], sizes[local[codes]], total))
    return plans, int(sizes.sum()) - len(sizes)


@np.errstate(invalid="ignore", over="ignore")
def _read_chunk(
    X: Array, y: Array, spanning: _Spanning, first_row: int, n_rows: int, kernels: Kernels
) -> _Findings:
    ids, codes = name_groups(y, "y")
    # The last entry of each table serves the code −1.
    numbers = np.append(spanning.total + np.arange(len(ids)), -1)
    sizes = np.append(np.bincount(codes + 1)[1:], 1)
    numbers[spanning.codes], sizes[spanning.codes] = spanning.numbers, spanning.sizes
    numbers[sizes < 2] = -1
    with kernels.running() as engine:
        grouped = piece_moments(X, numbers[codes], sizes[codes], engine)
        loose = row_moments(X, np.flatnonzero(numbers[codes] < 0), engine)

    variances, centre = grouped.moments.merged(loose).variances, sampled_median(X)
    if not variances.sum() < 1e250:
        check_values(X, "X", first_row)
    yardstick, rows, ratios = Yardstick(X, centre), np.empty(0, np.intp), np.empty(0)
    if yardstick.is_suspect(variances):
        rows, ratios = yardstick.far_rows(X, n_rows)
    return _Findings(grouped, loose, centre, rows + first_row, ratios)


def gather_evidence(X: Shards, y: Any) -> Evidence:
    n_rows, X = X.shape[0], X.coarsened(_FEWEST_ROWS)
    if not isinstance(y, da.Array):
        y = da.from_array(as_column(y, n_rows), (tuple(np.diff(X.bounds).tolist()),), name=False)
    if y.ndim != 1:
        raise ValueError(f"y should be a 1d array, one value a row, not shape {y.shape}.")
    ids = Shards.of(y, X.kernels)
    check_same_length("X", n_rows, "y", ids.shape[0])
    ids = ids.recut(X.bounds)

    plans, freedom = _take_census(ids, X.n_columns)
    chunks = [
        task(_read_chunk, x, y, spanning=plan, first_row=r.start, n_rows=n_rows, kernels=X.kernels)
        for x, y, plan, r in zip(X.blocks, ids.blocks, plans, X.ranges, strict=True)
    ]
    found = merged_in_tree(_Findings.merged, chunks).compute()
    report_far_rows(found.far_rows, found.far_ratios)
    return Evidence(found.grouped.moments, found.loose, n_rows, freedom, found.centre)
