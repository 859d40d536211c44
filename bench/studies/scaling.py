"""Time and memory from a thousand rows to a million, which are MNIST and shifted copies of it."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from sklearn.decomposition import PCA

import nearwise as nw
from common.fits import Outcome, fit_each
from common.report import FIGURES, print_table
from common.scores import knn_error
from common.sets import Split, official_split

ORIGINALS, MILLION, BATCH = 60_000, 1_000_000, 16_384
SAMPLED = [100_000, 300_000, MILLION]
#: Who fits, with what options, and on how many rows.
SERIES = {
    "NCA, exact": ("nearwise", "NCA", {}, [1000, 4000, 16_000, ORIGINALS]),
    "NCA, sampled": ("nearwise", "NCA", {"batch_size": BATCH}, SAMPLED),
    "scikit-learn NCA": ("scikit-learn", "NCA", {}, [1000, 2000, 4000, 8000]),
    "LMNN, exact": ("nearwise", "LMNN", {}, [1000, 4000, 16_000, ORIGINALS]),
    "LMNN, sampled": ("nearwise", "LMNN", {"batch_size": BATCH}, SAMPLED),
    "pylmnn": ("pylmnn", "LMNN", {}, [1000, 4000, 16_000]),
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
    for n in (MILLION, 65_536):
        share = share_nearest_to_a_copy(X, sources, n)
        print(f"Among {n:,} rows, {share:.1%} are nearest to a copy of their own image")


if __name__ == "__main__":
    main()
