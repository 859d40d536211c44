"""Time and memory from a thousand rows to a million, which are MNIST and shifted copies of it.

Then a fit from a memory map, which needs 4 GB in the temporary folder.
"""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from sklearn.decomposition import PCA

import nearwise as nw
from common.fits import Outcome, fit_each
from common.measure import own_bytes, timed
from common.report import FIGURES, print_table
from common.scores import knn_error
from common.sets import Split, official_split

ORIGINALS, MILLION = 60_000, 1_000_000
SIZES = [1000, 4000, 10_000, 30_000, 100_000, 300_000, MILLION]
#: Who fits, with what options, and on how many rows.
SERIES = {
    "NCA": ("nearwise", "NCA", {}, SIZES),
    "NCA, exact": ("nearwise", "NCA", {"batch_size": None}, [10_000, 30_000, ORIGINALS]),
    "scikit-learn NCA": ("scikit-learn", "NCA", {}, [1000, 2000, 4000]),
    "LMNN": ("nearwise", "LMNN", {}, SIZES),
    "LMNN, exact": ("nearwise", "LMNN", {"batch_size": None}, [10_000, 30_000, ORIGINALS]),
    "pylmnn": ("pylmnn", "LMNN", {}, [1000, 4000, 10_000]),
}


def with_shifted_copies() -> tuple[Split, np.ndarray, np.ndarray]:
    """The originals, a million rows that begin with them, and which original each row shows."""
    images = official_split("mnist")
    pca = PCA(64, svd_solver="covariance_eigh")
    originals = images.mapped(pca)
    shifts = sorted(np.ndindex(5, 5), key=lambda at: np.hypot(at[0] - 2, at[1] - 2))[:17]
    # Shifting the principal axes one way is shifting every image the other.
    axes = pca.components_.reshape(-1, 28, 28)
    moved = (ndimage.shift(axes, (0, 2 - a, 2 - b), order=0).reshape(64, -1) for a, b in shifts)
    X = np.vstack([images.X @ each.T - pca.components_ @ pca.mean_ for each in moved])
    copies = ORIGINALS + np.random.default_rng(0).permutation(len(X) - ORIGINALS)
    rows = np.concatenate([np.arange(ORIGINALS), copies])[:MILLION]
    return originals, X[rows], rows % ORIGINALS


def share_nearest_to_a_copy(X: np.ndarray, sources: np.ndarray, n_rows: int) -> float:
    rows = np.random.default_rng(0).permutation(len(X))[:n_rows]
    nearest = nw.Index(X[rows]).search(X[rows[:2000]], 2)[1][:, 1]
    return float(np.mean(sources[rows[nearest]] == sources[rows[:2000]]))


def draw(results: dict[str, dict[int, Outcome]]) -> None:
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    for name, found in results.items():
        library, method, options, _ = SERIES[name]
        style = "x:" if library != "nearwise" else "s--" if options else "o-"
        for ax, field in zip(axes, ("seconds", "megabytes"), strict=True):
            values = [getattr(outcome, field) for outcome in found.values()]
            ax.loglog(list(found), values, style, color=f"C{int(method == 'LMNN')}", label=name)
    axes[0].set(xlabel="rows", ylabel="seconds to fit")
    axes[1].set(xlabel="rows", ylabel="peak MB of the process, input included")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(FIGURES / "scaling.png", dpi=90)


def fit_mapped(file: Path) -> tuple[float, float, float]:
    """Seconds, the peak MB outside the file's pages, and the error on 5,000 rows of 55,000."""
    X = np.load(file, mmap_mode="r")
    y = np.load(file.with_suffix(".y.npy"))
    with ThreadPoolExecutor(1) as pool:
        fit, peak = pool.submit(timed, nw.NCA(64).fit, X, y), 0.0
        while not wait([fit], 0.02).done:
            peak = max(peak, own_bytes())
    model, seconds = fit.result()
    split = Split(X[:50_000], y[:50_000], X[50_000:55_000], y[50_000:55_000])
    return seconds, peak / 2**20, knn_error(split, model.components_)


def memory_map() -> None:
    """The rows are Banking77's embeddings, each many times, with noise as large as their spread."""
    real, random = official_split("embeddings/banking77"), np.random.default_rng(0)
    sources, noise = random.integers(len(real.y), size=5 * MILLION), real.X.std(axis=0).mean()
    with TemporaryDirectory() as folder:
        file = Path(folder) / "X.npy"
        X = np.lib.format.open_memmap(file, "w+", np.float16, (len(sources), real.X.shape[1]))
        for start in range(0, len(X), 50_000):
            rows = real.X[sources[start : start + 50_000]]
            X[start : start + 50_000] = rows + noise * random.standard_normal(rows.shape, "f")
        X.flush()
        np.save(file.with_suffix(".y.npy"), real.y[sources])
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            found = pool.submit(fit_mapped, file).result()
    print("NCA(64), 5,000,000 × 384 in float16: {:.0f} s, {:.0f} MB, {:.2f}%".format(*found))


def main() -> None:
    originals, X, sources = with_shifted_copies()
    y = originals.y[sources]
    results: dict[str, dict[int, Outcome]] = {}
    table = {}
    for name, (library, method, options, sizes) in SERIES.items():
        for n in sizes:
            (outcome,) = fit_each(
                library, method, [(X[:n], y[:n])], {"n_components": 32, **options}
            )
            results.setdefault(name, {})[n] = outcome
            table[f"{name}, {n:,}"] = {
                "seconds": f"{outcome.seconds:.3g}",
                "peak MB less the input": f"{outcome.megabytes - X[:n].nbytes / 2**20:.0f}",
                "error %": f"{knn_error(originals, outcome.L):.2f}",
            }
    print_table("64 → 32", table)
    draw(results)
    print(f"\nEuclidean error: {knn_error(originals):.2f}%")
    for n in (MILLION, 131_072):
        share = share_nearest_to_a_copy(X, sources, n)
        print(f"Among {n:,} rows, {share:.1%} are nearest to a copy of their own image")
    memory_map()


if __name__ == "__main__":
    main()
