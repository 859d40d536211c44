"""The training set of NCA and LMNN, with X left on the workers."""

from typing import Any

import dask
import numpy as np
from dask.base import get_scheduler

from nearwise._engine import Engine
from nearwise._fitting.accumulate import piece_moments
from nearwise._fitting.moments import Moments, Pieces
from nearwise._fitting.neighborhoods import Neighborhoods, choose_probes, find_targets
from nearwise._fitting.outliers import Yardstick, report_far_rows
from nearwise._fitting.points import apply_map, sample_step, sampled_median
from nearwise._fitting.sampling import labels_of
from nearwise._fitting.training_set import EMBEDDING_COPIES, TrainingSet, difference_scatter
from nearwise._typing import Array, Rows
from nearwise._validation.arrays import check_values
from nearwise.dask._evidence import check_carried
from nearwise.dask._losses import ShardedData, ShardedMarginLoss, ShardedSoftmaxLoss
from nearwise.dask._search import nearest
from nearwise.dask._shards import Kernels, Shards, merged_in_tree, task


@np.errstate(invalid="ignore", over="ignore")
def _survey(X: Array) -> tuple[Array, Yardstick]:
    centre = sampled_median(X)
    return centre, Yardstick(X, centre)


def _class_pieces(
    X: Array, labels: Array, sizes: Array, first_row: int, kernels: Kernels
) -> Pieces:
    check_values(X, "X", first_row)
    with kernels.running() as engine:
        return piece_moments(X, labels.astype(np.int64), sizes[labels], engine)


def _map_block(X: Array, centre: Array, L: Array, dtype: Any, kernels: Kernels) -> Array:
    with kernels.running():
        return apply_map(X, centre, L, dtype)


def _scatter(whitened: Array, first: Array, second: Array, kernels: Kernels) -> Array:
    with kernels.running() as engine:
        return difference_scatter(whitened, first, second, engine)


def _targets(X: Array, labels: Rows, anchors: Rows | None, k: int, kernels: Kernels) -> Array:
    with kernels.running() as engine:
        return find_targets(X, labels, anchors, k, engine)


class ShardedTrainingSet(TrainingSet):
    softmax_loss = ShardedSoftmaxLoss
    margin_loss = ShardedMarginLoss
    X: Shards

    def __init__(
        self, X: Shards, labels: Rows, dtype: np.dtype[np.floating], engine: Engine, probed: Any
    ) -> None:
        # Fixed for the fit, so that a lost worker changes no sum's order.
        self._seats, self._kernels = X.kernels.seats(), X.kernels
        super().__init__(X, labels, dtype, engine, probed)

    @classmethod
    def check_room(cls, n_rows: int, n_components: int, dtype: np.dtype[Any]) -> None:
        client: Any = getattr(get_scheduler(), "__self__", None)
        workers = client.scheduler_info()["workers"] if hasattr(client, "scheduler_info") else {}
        needed = EMBEDDING_COPIES * n_rows * n_components * dtype.itemsize
        for limit in (worker["memory_limit"] for worker in workers.values()):
            if limit and needed > limit:
                raise ValueError(
                    f"An exact fit needs the {n_rows:,} × {n_components:,} embedding to fit on "
                    f"each worker. Sweeping it takes {needed / 1e9:.2g} GB, and a worker has "
                    f"{limit / 1e9:.2g} GB. Set batch_size, or fewer n_components."
                )

    def neighborhoods(self, A: Array) -> Neighborhoods:
        Z = self._embed(A)
        rows, k = choose_probes(Z.shape[0])
        found = nearest(Z, Z[rows].stacked(), k).compute()
        return Neighborhoods(rows, found, self.labels[self.probed])

    def find_targets(self, points: Shards, labels: Rows, anchors: Rows | None, k: int) -> Array:
        """Whole classes go to each task, about equally many rows' worth."""
        sizes = np.bincount(labels)
        teams = ((np.cumsum(sizes) - sizes) * len(self._seats) // len(labels))[labels]
        is_anchor = np.full(len(labels), anchors is None)
        if anchors is not None:
            is_anchor[anchors] = True
        members, found = [np.flatnonzero(teams == team) for team in np.unique(teams)], []
        for rows, seat in zip(members, self._seats, strict=False):
            codes = labels_of(labels, rows)
            asking = np.flatnonzero(is_anchor[rows]).astype(np.int32)
            block = points[rows].stacked()
            found.append(
                task(
                    _targets,
                    block,
                    labels=codes,
                    anchors=asking,
                    k=k,
                    kernels=self._kernels,
                    on=seat,
                )
            )
        targets = np.empty((len(labels), k), np.int64)
        for rows, local in zip(members, dask.compute(*found), strict=True):
            targets[rows] = np.where(local >= 0, rows[local], -1)
        return targets

    def _find_centre(self) -> Array:
        n_rows = len(self.labels)
        sample = self.X[np.arange(0, n_rows, sample_step(n_rows))].stacked()
        centre, self._yardstick = task(_survey, sample).compute()
        return np.asarray(centre)

    def _class_moments(self, labels: Rows) -> Moments:
        sizes = np.bincount(labels + 1)[1:]
        chunks = np.bincount(np.concatenate([np.unique(labels[r]) + 1 for r in self.X.ranges]))
        check_carried(int((chunks[1:] > 1).sum()), self.X.n_columns)
        small = labels.astype(np.min_scalar_type(-len(sizes)))
        pieces = [
            task(
                _class_pieces,
                block,
                labels=small[rows],
                sizes=sizes,
                first_row=rows.start,
                kernels=self._kernels,
            )
            for block, rows in zip(self.X.blocks, self.X.ranges, strict=True)
        ]
        found: Pieces = merged_in_tree(Pieces.merged, pieces).compute()
        return found.moments

    def _dominating_rows(self, variances: Array) -> Array:
        if not self._yardstick.is_suspect(variances):
            return np.empty(0, np.intp)
        found = (task(self._yardstick.far_rows, b, n_rows=len(self.labels)) for b in self.X.blocks)
        rows, ratios = zip(*dask.compute(*found), strict=True)
        numbers = [each + start for each, start in zip(rows, self.X.bounds, strict=False)]
        return report_far_rows(np.concatenate(numbers), np.concatenate(ratios))

    def _mapped(self, rows: Any, L: Any) -> Shards:
        given = {"centre": self.centre, "L": L, "dtype": self.dtype, "kernels": self._kernels}
        return self.X[rows].map(_map_block, len(L), **given).seated(self._seats).persisted()

    def _embed(self, A: Array) -> Shards:
        return ShardedData(self._whitened).project(A)

    def _as_data(self, points: Shards) -> ShardedData:
        return ShardedData(points.persisted())

    def _scatter(self, first: Array, second: Array) -> Array:
        rows, places = np.unique([first, second], return_inverse=True)
        first, second = places.reshape(2, -1)
        block = self._whitened[rows].stacked()
        found = task(_scatter, block, first=first, second=second, kernels=self._kernels)
        return np.asarray(found.compute())
