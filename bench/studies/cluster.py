"""Fits on two one-thread Dask workers of 2 GB each, beside two threads in one process."""

from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import nearwise as nw
from common.measure import peak_megabytes, timed
from common.report import print_table
from common.scores import knn_error
from common.sets import workload

ROWS, CHUNK, GROUP = 50_000_000, 249_999, 10


def bytes_sent(dask_worker: Any) -> int:
    return dask_worker.transfer_outgoing_bytes_total


def make_chunk(groups: np.ndarray) -> np.ndarray:
    """A group's centre depends on its id alone, since some groups are cut by a chunk's end."""
    frequencies = np.random.default_rng(0).uniform(0.5, 3, 64)
    centres = np.sqrt(2) * np.sin(np.arange(groups[0], groups[-1] + 1)[:, None] * frequencies)
    noise = np.random.default_rng(groups[0] + 1).standard_normal((len(groups), 64))
    return np.add(noise, centres[groups - groups[0]], out=noise)


def fifty_million(client: Client) -> None:
    groups = da.arange(ROWS, chunks=CHUNK) // GROUP
    X = groups.map_blocks(
        make_chunk, new_axis=1, chunks=(groups.chunks[0], (64,)), meta=np.empty((0, 0))
    )
    before = client.run(peak_megabytes).keys()
    model, seconds = timed(nw.dask.fit, nw.CodingSimilarity(), X, groups)
    peaks = client.run(peak_megabytes)
    print(
        f"CodingSimilarity on {ROWS:,}×64 ({X.nbytes / 1e9:.1f} GB): {seconds:.0f} s, workers' "
        f"peak "
        f"{max(peaks.values()):.0f} MB, {len(before - peaks.keys())} lost, driver's peak "
        f"{peak_megabytes():.0f} MB. The true correlation is 0.5, and those found run from "
        f"{model.correlations_[-1]:.4f} to {model.correlations_[0]:.4f}."
    )


def against_one_process(client: Client) -> None:
    table = {}
    for name, n_rows in [("NCA", 5000), ("NCA", 20_000), ("NCA", None), ("LMNN", None)]:
        split = workload("mnist", n_rows, 164)
        X = da.from_array(split.X, (len(split.X) // 12, -1)).persist()
        wait(X)
        before = sum(client.run(bytes_sent).values())
        shared, shared_seconds = timed(nw.dask.fit, getattr(nw, name)(32), X, split.y)
        moved = sum(client.run(bytes_sent).values()) - before
        local, seconds = timed(getattr(nw, name)(32, n_jobs=2).fit, *split[:2])
        both = (shared, local)
        table[f"{name}, {len(split.X):,}×164 → 32"] = {
            "seconds, workers / threads": f"{shared_seconds:.1f} / {seconds:.1f}",
            "ratio": f"{shared_seconds / seconds:.2f}",
            "iterations": " / ".join(str(model.n_iter_) for model in both),
            "loss": " / ".join(f"{model.loss_curve_[-1]:.5g}" for model in both),
            "error %": " / ".join(f"{knn_error(split, model.components_):.2f}" for model in both),
            "MB moved an iteration": f"{moved / shared.n_iter_ / 1e6:.1f}",
        }
    print_table("MNIST", table)


if __name__ == "__main__":
    options = {"threads_per_worker": 1, "memory_limit": "2GB", "host": "127.0.0.1"}
    with (
        LocalCluster(n_workers=2, dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster) as client,
    ):
        fifty_million(client)
        against_one_process(client)
