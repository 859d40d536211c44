"""Whole fits against other libraries, each at its own defaults unless the case says otherwise."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import scale

import nearwise as nw
from common.scores import knn_error, lmnn_loss, nca_score
from common.sets import load, workload
from timing.conftest import STOPWATCH

pytestmark = pytest.mark.benchmark(timer=STOPWATCH)

QUICK_ROWS = 1000


def describe(name, split, n_components=None):
    n_rows, n_features = split.X.shape
    reduced = f" → {n_components}" if n_components not in (None, n_features) else ""
    return f"{name} {n_rows:,}×{n_features}{reduced}"


def scorer(split, **measures):
    def score(L):
        scores = {name: measure(split, L) for name, measure in measures.items()}
        return {**scores, "error %": knn_error(split, L), "Euclidean %": knn_error(split)}

    return score


def scikit_learns_start(split, d):
    """Where its defaults begin, so that one of its slow fits serves both comparisons."""
    if d < len(np.unique(split.y)):
        return LinearDiscriminantAnalysis().fit(split.X, split.y).scalings_.T[:d]
    return PCA(d).fit(split.X).components_


@pytest.mark.parametrize("who", ["nearwise", "nearwise, defaults", "scikit-learn"])
@pytest.mark.parametrize(
    ("name", "pca", "d"), [("letter", None, 16), ("mnist", 50, 32), ("mnist", 50, 2)]
)
def test_nca(race, full, who, name, pca, d):
    split = workload(name, 10_000 if full else QUICK_ROWS, pca)
    start = scikit_learns_start(split, d)
    options = {
        "nearwise": {"init": start, "loss": "accuracy", "alpha": 0},
        "nearwise, defaults": {"n_components": d},
        "scikit-learn": {"n_components": d, "init": start},
    }[who]
    work, score = f"NCA, {describe(name, split, d)}", scorer(split, objective=nca_score)
    outcome = race(work, who.split(",")[0], score, "NCA", split.X, split.y, options, who)
    assert outcome.L.shape == start.shape


def test_auto_metric(race, full):
    split = workload("letter", 10_000 if full else QUICK_ROWS)
    work = f"NCA, {describe('letter', split)}"
    outcome = race(
        work, "nearwise", scorer(split), "AutoMetric", split.X, split.y, {}, "AutoMetric"
    )
    assert knn_error(split, outcome.L) < knn_error(split)


def test_nca_on_all_of_mnist(race, full):
    split = workload("mnist", None if full else 5 * QUICK_ROWS, 164)
    work = f"NCA, defaults, {describe('mnist', split, 32)}"
    outcome = race(work, "nearwise", scorer(split), "NCA", split.X, split.y, {"n_components": 32})
    assert knn_error(split, outcome.L) < knn_error(split)


@pytest.mark.parametrize(
    ("name", "n_rows", "pca", "library"),
    [
        (name, n_rows, pca, library)
        for name, n_rows, pca, peers in [
            ("letter", 4_000, None, ["metric-learn", "pylmnn"]),
            ("letter", 14_000, None, ["pylmnn"]),
            ("isolet", 6_238, 172, ["pylmnn"]),
            ("mnist", 60_000, 164, ["pylmnn"]),
        ]
        for library in ["nearwise", *peers]
    ],
)
def test_lmnn(race, full, library, name, n_rows, pca):
    split = workload(name, n_rows if full else min(n_rows // 8, 2 * QUICK_ROWS), pca)
    options = {"n_neighbors": 3}
    work = f"LMNN, {describe(name, split)}"
    outcome = race(work, library, scorer(split, loss=lmnn_loss), "LMNN", split.X, split.y, options)
    assert np.isfinite(outcome.L).all()


@pytest.mark.parametrize(
    ("method", "library"),
    [("NCA", library) for library in ("nearwise", "scikit-learn", "metric-learn")]
    + [("LMNN", library) for library in ("nearwise", "pylmnn", "metric-learn")],
)
@pytest.mark.parametrize("name", ["iris", "wine"])
def test_small_fits(race, name, method, library):
    split = workload(name)
    work = f"{method}, defaults, {describe(name, split)}"
    outcome = race(work, library, scorer(split), method, split.X, split.y)
    assert np.isfinite(outcome.L).all()


@pytest.mark.parametrize("library", ["nearwise", "scikit-learn"])
@pytest.mark.parametrize("name", ["iris", "wine"])
def test_small_fits_with_alpha_given(race, name, library):
    split, options = workload(name), {"alpha": 1.0} if library == "nearwise" else {}
    work = f"NCA, alpha=1, {describe(name, split)}"
    assert np.isfinite(race(work, library, scorer(split), "NCA", split.X, split.y, options).L).all()


@pytest.mark.parametrize("library", ["nearwise", "metric-learn"])
def test_rca(race, full, library):
    n_chunklets = 20_000 if full else 2_000
    random = np.random.default_rng(0)
    chunklets = random.permutation(np.arange(n_chunklets).repeat(10))
    noise = random.normal(size=(len(chunklets), 128)) @ random.normal(size=(128, 128))
    X = 10 * random.normal(size=(n_chunklets, 128))[chunklets] + noise

    def distance_from_white(L):
        return abs(nw.kernels.chunklet_covariance(X @ L.T, chunklets) - np.eye(128)).max()

    options = {"shrinkage": 0} if library == "nearwise" else {}
    work = f"RCA, {len(X):,}×128 in {n_chunklets:,} chunklets"
    outcome = race(
        work, library, lambda L: {"off white": distance_from_white(L)}, "RCA", X, chunklets, options
    )
    assert distance_from_white(outcome.L) < 1e-4


@pytest.mark.parametrize("library", ["nearwise", "metric-learn"])
def test_mmc(race, full, library):
    n_pairs = 2_000 if full else 200
    X, y, _ = load("wdbc")
    known = nw.Constraints.from_labels(y, n_pairs)
    pairs = scale(X)[np.vstack([known.similar, known.dissimilar])]

    def score(L):
        similar, dissimilar = np.linalg.norm((pairs[:, 0] - pairs[:, 1]) @ L.T, axis=1).reshape(
            2, -1
        )
        return {"score": dissimilar.sum() / np.linalg.norm(similar)}

    work = f"MMC, wdbc, {n_pairs:,} pairs of each kind"
    outcome = race(work, library, score, "MMC", pairs, np.repeat([1, -1], n_pairs))
    # metric-learn can return its start.
    least = score(np.eye(30))["score"] if library == "nearwise" else 0
    assert score(outcome.L)["score"] > least
