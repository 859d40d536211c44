"""Searches and clusterings of all pairs, on the pooled MiniLM sets and on a million made-up rows.

A product is the time of X @ X.T at sgemm's best rate in the same run. Each time is the least of a
few, and includes building the index unless its row says otherwise.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import faiss
import fastcluster
import numpy as np
from scipy.cluster.hierarchy import cophenet
from scipy.spatial.distance import squareform

import nearwise as nw
from common.arguments import Parser
from common.measure import peak_bytes, reset_peak, resident_bytes, timed
from common.processes import Process, in_fresh_process
from common.report import print_row

SETS, K, RECALL = ("banking77", "squad", "medquad", "abt_buy"), 15, 0.95
_held: list[nw.Index] = []


@cache
def pooled() -> np.ndarray:
    files = [np.load(Path(os.environ["NEARWISE_DATA"], f"embeddings/{name}.npz")) for name in SETS]
    X = np.vstack([file[key] for file in files for key in ("X", "queries", "items") if key in file])
    X = np.random.default_rng(0).permutation(X).astype(np.float32)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def best(call: Callable[[], Any], repeats: int = 5) -> tuple[Any, float]:
    time.sleep(0.3)  # another library's threads may still be spinning
    return min((timed(call) for _ in range(repeats)), key=lambda run: run[1])


def seconds_per_pair() -> float:
    X, out = pooled(), np.empty((4000, 8000), np.float32)
    return best(lambda: np.matmul(X[:4000], X[4000:12000].T, out=out), 10)[1] / out.size


def joins() -> None:
    X, some = pooled(), pooled()[:20_000]
    jobs = {
        f"every row's {K} nearest": (X, lambda: nw.Index(X, "cosine").search(None, K)),
        "every pair above 0.9": (X, lambda: nw.Index(X, "cosine").search_above(None, 0.9)),
        "`cluster` at 0.7": (some, lambda: nw.cluster(some, metric="cosine", threshold=0.7)),
        "`linkage`": (some, lambda: nw.linkage(some, metric="cosine")),
    }
    print_row("work", "rows", "seconds", "products", "sgemm's GFLOP/s", is_header=True)
    for title, (rows, job) in jobs.items():
        before, seconds, after = seconds_per_pair(), best(job)[1], seconds_per_pair()
        rate = min(before, after)
        products, speed = seconds / rate / len(rows) ** 2, 2 * X.shape[1] / rate / 1e9
        print_row(title, f"{len(rows):,}", f"{seconds:.2f}", f"{products:.3f}", f"{speed:.0f}")


def tree() -> None:
    X = pooled()[:20_000].astype(np.float64)
    X /= np.linalg.norm(X, axis=1, keepdims=True)

    def peer() -> np.ndarray:
        distances = squareform(X @ -X.T, checks=False)
        distances += 1
        return fastcluster.linkage(
            distances.clip(0, out=distances), "average", preserve_input=False
        )

    ours, seconds = best(lambda: nw.linkage(X, metric="cosine"), 2)
    theirs, their_seconds = best(peer, 2)
    gap = abs(cophenet(ours) - cophenet(theirs)).max()
    print(f"linkage {seconds:.2f} s; fastcluster on BLAS's distances {their_seconds:.2f} s")
    print(f"The largest difference in the height at which two rows join: {gap:.1e}")


def _hnsw_runs(X: np.ndarray) -> Iterator[tuple[str, np.ndarray, float]]:
    for links, effort in product((8, 16, 32), (16, 24, 40, 64)):
        index = faiss.IndexHNSWFlat(X.shape[1], links, faiss.METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction = effort
        built = timed(index.add, X)[1]
        for index.hnsw.efSearch in (16, 20, 24, 32, 48):
            (_, rows), seconds = timed(index.search, X, K + 1)
            yield f"M {links}, ef {effort} and {index.hnsw.efSearch}", rows, built + seconds


def _descent_runs(X: np.ndarray) -> Iterator[tuple[str, np.ndarray, float]]:
    from pynndescent import NNDescent  # It takes a long time to compile.

    NNDescent(X[:5000], "dot", n_neighbors=K + 1)
    for size, trees, rounds in product((16, 20, 24, 30), (4, 8, 16), (2, 4, None)):
        options = {"n_neighbors": size, "n_trees": trees, "n_iters": rounds, "random_state": 0}
        index, seconds = timed(lambda options=options: NNDescent(X, "dot", **options))
        title = f"{size} neighbours, {trees} trees, {rounds} rounds"
        yield title, index.neighbor_graph[0][:, : K + 1], seconds


def approximate() -> None:
    X = pooled()
    (_, exact), seconds = best(lambda: nw.Index(X, "cosine").search(None, K))
    print_row("library", "fastest settings that reach 95%", "recall", "seconds", is_header=True)
    print_row("nearwise", "", 1, f"{seconds:.2f}")
    for name, runs in {"FAISS's HNSW": _hnsw_runs, "pynndescent": _descent_runs}.items():
        scored = [
            (seconds, (rows[:, None] == exact[:, :, None]).any(axis=2).mean(), settings)
            for settings, rows, seconds in runs(X)
        ]
        seconds, recall, settings = min(run for run in scored if run[1] >= RECALL)
        print_row(name, settings, f"{recall:.3f}", f"{seconds:.2f}")


def _panoramas(X: np.ndarray, Q: np.ndarray) -> Iterator[tuple[str, Any, np.ndarray]]:
    """On principal axes, with the queries rotated beforehand, which is not timed."""
    centre = X.mean(axis=0)
    axes = np.linalg.eigh(np.cov(X.T))[1][:, ::-1].astype(np.float32)
    for levels, batch in product((4, 6, 8, 12, 16), (128, 512, 2048)):
        index = faiss.IndexFlatL2Panorama(X.shape[1], levels, batch)
        index.add((X - centre) @ axes)
        yield f"Panorama, {levels} levels of {batch}", index, (Q - centre) @ axes


def _one_by_one(search: Callable[[np.ndarray], Any], Q: np.ndarray, repeats: int = 5) -> Any:
    found, seconds = best(lambda: [search(query) for query in Q[:, None]], repeats)
    return np.vstack(found), seconds / len(Q)


def queries() -> None:
    Q, X = np.split(pooled(), [2000])
    print_row("work", "peer", "ms", "its ms", "times faster", "same rows", is_header=True)

    def report(work: str, peer: str, ours: Any, theirs: Any) -> None:
        same = (np.sort(ours[0]) == np.sort(theirs[0])).mean()
        times = (f"{1e3 * run[1]:.3g}" for run in (ours, theirs))
        print_row(work, peer, *times, f"{theirs[1] / ours[1]:.2f}", f"{same:.4f}")

    def flat_index() -> Any:
        flat = faiss.IndexFlatIP(X.shape[1])
        flat.add(X)
        return flat

    index, flat = nw.Index(X, "cosine"), flat_index()
    runs = (best(lambda each=each: each.search(Q, 10)[1]) for each in (index, flat))
    report("2,000 queries, built before", "FAISS's flat index", *runs)
    makers = (lambda: nw.Index(X, "cosine"), flat_index)
    runs = (best(lambda make=make: make().search(Q, 10)[1]) for make in makers)
    report("2,000 queries, with the build", "FAISS's flat index", *runs)

    tried = [
        (_one_by_one(lambda q, peer=peer: peer.search(q, 10)[1], asked, 3), title)
        for title, peer, asked in _panoramas(X, Q[:300])
    ]
    theirs, title = min(tried, key=lambda run: run[0][1])
    report("one query", title, _one_by_one(lambda q: index.search(q, 10)[1], Q[:300]), theirs)

    few = X[:2000]
    small = nw.Index(few, "cosine")
    ours = _one_by_one(lambda q: small.search(q, 10)[1], Q, 9)
    theirs = _one_by_one(lambda q: (few @ q[0]).argpartition(-10)[-10:], Q, 9)
    report("one query among 2,000", "numpy, unsorted", ours, theirs)


def _million(n_rows: int) -> np.ndarray:
    """Gaussian rows with the pooled rows' covariance. A tenth are others' near copies."""
    real, random = pooled(), np.random.default_rng(0)
    variances, axes = np.linalg.eigh(np.cov(real.T))
    shape = (axes * np.sqrt(variances.clip(0))).T.astype(np.float32)
    X = np.empty((n_rows, len(shape)), np.float32)
    for block in np.array_split(X, 100):
        block[:] = random.standard_normal(block.shape, np.float32) @ shape + real.mean(axis=0)
    copies, others = np.split(random.permutation(n_rows), [n_rows // 10])
    for some in np.array_split(copies, 10):
        X[some] = X[random.choice(others, len(some))] + 0.25 * X[some]
    return X


def _cluster_million(n_rows: int) -> str:
    X, rate = _million(n_rows), seconds_per_pair()
    reset_peak()
    before = resident_bytes()
    labels, seconds = timed(lambda: nw.cluster(X, metric="cosine", threshold=0.9))
    return (
        f"cluster of {n_rows:,} rows at 0.9: {seconds:.0f} s, {seconds / rate / n_rows**2:.3f} "
        f"products, {(peak_bytes() - before) / 1e9:.2f} GB more, {labels.max() + 1:,} clusters"
    )


def _save_million(n_rows: int, file: Path) -> None:
    nw.save(nw.Index(_million(n_rows), "cosine"), file)


def _open(file: Path) -> tuple[float, float]:
    index, seconds = timed(lambda: nw.load(file, mmap=True))
    _held.append(index)
    Q = np.random.default_rng(0).standard_normal((200, 384), np.float32)
    first = timed(index.search, Q[0])[1]
    index.search(Q)
    return seconds, first


def _share_of_file(file: Path) -> float:
    """This process's proportional share of the file's resident pages, in bytes."""
    maps = Path("/proc/self/smaps").read_text().split(str(file))[1:]
    return 1024 * sum(int(part.split("Pss:")[1].split()[0]) for part in maps)


def _private_bytes() -> float:
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


def serving(n_rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        in_fresh_process(_save_million, n_rows, file := Path(folder, "index.npz"))
        processes = [stack.enter_context(Process()) for _ in range(4)]
        before = [process.call(_private_bytes) for process in processes]
        times = [process.call(_open, file) for process in processes]
        print(f"a file of {file.stat().st_size / 1e9:.2f} GB")
        print_row("open, s", "first query, s", "own MB", "share of the file, MB", is_header=True)
        for process, start, seconds in zip(processes, before, times, strict=True):
            sizes = process.call(_private_bytes) - start, process.call(_share_of_file, file)
            print_row(*(f"{each:.3f}" for each in seconds), *(f"{n / 1e6:.0f}" for n in sizes))


def main() -> None:
    parts = {part.__name__: part for part in (joins, tree, approximate, queries)}
    parser = Parser(__doc__)
    parser.add_names("--parts", [*parts, "million", "serving"])
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the last two parts")
    options = parser.parse_args()
    parts["million"] = lambda: print(in_fresh_process(_cluster_million, options.rows))
    parts["serving"] = lambda: serving(options.rows)
    for name in options.parts:
        print()
        parts[name]()


if __name__ == "__main__":
    main()
