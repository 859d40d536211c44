"""Reruns the three experiments of the coding-similarity paper, and RCA's damping of lighting.

It prints Markdown tables and writes the curves to docs/figures. Pictures of faces go to
bench/results, which is not committed. Every learner has its default shrinkage.
"""

import warnings
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import auc

import nearwise as nw
from common.report import FIGURES, print_table, summary
from common.results import results_file
from common.sets import load
from nearwise.evaluation import neighbor_purity, pairwise_f_score, retrieval_roc

UCI = "balance ionosphere iris pima segment soybean_small vehicle wdbc wine".split()  # noqa: SIM905
LEARNERS = {"Euclidean": None, "MMC": nw.MMC, "RCA": nw.RCA, "coding": nw.CodingSimilarity}


def learn(name: str, X: np.ndarray, known: nw.Constraints) -> Any:
    return LEARNERS[name] and LEARNERS[name]().fit(X, constraints=known)


def fisher(X: np.ndarray, known: nw.Constraints, n_components: int) -> nw.ConstraintFLD:
    """The paper's first step, which is unweighted."""
    n_components = min(n_components, X.shape[1])
    return nw.ConstraintFLD(n_components, weighted=False).fit(X, constraints=known)


def synthetic() -> None:
    figure, axes = plt.subplots(1, 4, figsize=(13, 3.2), layout="constrained")
    table = {}
    for ax, (title, make) in zip(axes, nw.datasets.SYNTHETIC.items(), strict=True):
        curves = {name: [] for name in LEARNERS if name != "MMC"}
        for draw in range(50):
            X, y = make(random_state=draw)
            known = nw.Constraints.from_teachers(y, random_state=draw)
            classmates = np.bincount(y)[0] - 1
            for name, found in curves.items():
                found.append(neighbor_purity(X, y, classmates, metric=learn(name, X, known)))
        nw.plot.purity({name: np.mean(found, 0) for name, found in curves.items()}, ax=ax)
        ax.set_title(title)
        table[title] = {name: summary(np.mean(found, 1)) for name, found in curves.items()}
    figure.savefig(FIGURES / "synthetic_purity.png", dpi=90)
    print_table("mean purity", table)


def clustering_set(name: str) -> tuple[np.ndarray, np.ndarray]:
    X, y, _ = load(name)
    if name != "mnist":
        return X, y
    rows = np.concatenate([np.flatnonzero(y == digit)[:50] for digit in range(10)])
    return PCA(50, svd_solver="full").fit_transform(X[rows]), y[rows]


def clustering() -> None:
    tables = {"input space": {}, "after FLD": {}}
    for title in [*UCI, "mnist"]:
        X, y = clustering_set(title)
        n_classes = y.max() + 1
        for draw in range(50):
            known = nw.Constraints.from_teachers(y, random_state=draw)
            spaces = (X, fisher(X, known, n_classes).transform(X))
            for table, Z in zip(tables.values(), spaces, strict=True):
                for name in LEARNERS:
                    score = pairwise_f_score(
                        y, nw.cluster(Z, n_classes, metric=learn(name, Z, known))
                    )
                    table.setdefault(title, {}).setdefault(name, []).append(score)
    for space, table in tables.items():
        rows = {title: {k: summary(v) for k, v in cells.items()} for title, cells in table.items()}
        means = np.array([[np.mean(v) for v in cells.values()] for cells in table.values()])
        rows["**mean**"] = {k: f"{v:.3f}" for k, v in zip(LEARNERS, means.mean(0), strict=True)}
        print_table(f"pairwise F, {space}", rows)


def face_retrieval() -> None:
    X, y, _ = load("yaleb")
    X, y = X[y < 30], y[y < 30]
    is_query = np.zeros(len(y), bool)
    for person in range(30):
        is_query[np.random.default_rng(person).permutation(np.flatnonzero(y == person))[::4]] = True
    Z = PCA(60, svd_solver="full").fit(X[~is_query]).transform(X)
    taught = np.where(y < 25, y, -1)[~is_query]

    curves = {}
    for draw in range(20):
        known = nw.Constraints.from_teachers(taught, random_state=draw)
        spaces = {"60 components": Z, "FLD to 18": fisher(Z[~is_query], known, 18).transform(Z)}
        for space, points in spaces.items():
            for name in LEARNERS:
                metric = learn(name, points[~is_query], known)
                for people, asked in {"seen": y < 25, "unseen": y >= 25}.items():
                    queries = points[is_query & asked], y[is_query & asked]
                    curve = retrieval_roc(points[~is_query], y[~is_query], *queries, metric=metric)
                    curves.setdefault(f"{people}, {space}", {}).setdefault(name, []).append(curve)

    figure, axes = plt.subplots(1, 4, figsize=(13, 3.4), layout="constrained")
    for ax, (title, found) in zip(axes, curves.items(), strict=True):
        nw.plot.roc({name: np.mean(draws, 0) for name, draws in found.items()}, ax=ax).set_title(
            title
        )
    figure.savefig(FIGURES / "face_retrieval.png", dpi=90)
    areas = {
        title: {name: summary([auc(*curve) for curve in draws]) for name, draws in found.items()}
        for title, found in curves.items()
    }
    print_table("area under the ROC", areas)


def lighting() -> None:
    """RCA learns from 25 people's chunklets, and is scored on the others."""
    X, y, _ = load("yaleb")
    pca = PCA(60, svd_solver="full").fit(X[y < 25])
    known = nw.Constraints.from_teachers(y[y < 25])
    rca = nw.RCA().fit(pca.transform(X[y < 25]), constraints=known)
    before, people = pca.transform(X[y >= 25]), y[y >= 25]
    after = rca.transform(before)
    after *= before.std() / after.std()

    table = {}
    figure, axes = plt.subplots(2, figsize=(12, 3), layout="constrained")
    for ax, (title, Z) in zip(axes, {"PCA": before, "PCA and RCA": after}.items(), strict=True):
        within = np.trace(nw.kernels.chunklet_covariance(Z, people)) / Z.var(axis=0).sum()
        table[title] = {
            "share of variance within a person": f"{within:.3f}",
            "nearest image is the same person": f"{neighbor_purity(Z, people, 1)[0]:.3f}",
        }
        faces = pca.inverse_transform(Z[people == 25][::6]).reshape(-1, 32, 32)
        ax.imshow(np.hstack(faces), "gray", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[], ylabel=title)
    figure.savefig(results_file("lighting.png"), dpi=90)
    print_table("13 unseen people", table)


if __name__ == "__main__":
    # It is about neighbours, and would be repeated for draw after draw of the clustering.
    warnings.filterwarnings("ignore", "MMC's map has collapsed")
    FIGURES.mkdir(exist_ok=True)
    for experiment in (synthetic, clustering, face_retrieval, lighting):
        experiment()
