"""The real data sets, from the folder that NEARWISE_DATA names, or else from OpenML."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import fetch_openml
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

#: Each set's OpenML id, and how many of its first rows are the official training part.
_OPENML = {
    "balance": (11, None),
    "ionosphere": (59, None),
    "iris": (61, None),
    "isolet": (300, 6238),
    "letter": (6, 16000),
    "mnist": (554, 60000),
    "pima": (37, None),
    "segment": (36, None),
    "usps": (41082, 7291),
    "vehicle": (54, None),
    "wdbc": (1510, None),
    "wine": (187, None),
}


class Dataset(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    is_test: np.ndarray | None


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def subsampled(self, n_rows: int | None, seed: int = 0) -> "Split":
        if n_rows is None or n_rows >= len(self.X):
            return self
        rows = np.random.default_rng(seed).permutation(len(self.X))[:n_rows]
        return self._replace(X=self.X[rows], y=self.y[rows])

    def mapped(self, transformer: object) -> "Split":
        """Both parts through a transformer that is fitted on the training part."""
        transformer.fit(self.X, self.y)
        X, X_test = (np.ascontiguousarray(transformer.transform(part)) for part in self[::2])
        return self._replace(X=X, X_test=X_test)

    def reduced(self, n_components: int | None) -> "Split":
        if n_components is None:
            return self
        solver = "covariance_eigh" if len(self.X) > self.X.shape[1] else "full"
        return self.mapped(PCA(n_components, svd_solver=solver))


class Retrieval(NamedTuple):
    queries: np.ndarray
    items: np.ndarray
    #: Each row of these is a query's row number and a relevant item's.
    train: np.ndarray
    test: np.ndarray


def data_file(name: str) -> Path:
    if folder := os.environ.get("NEARWISE_DATA"):
        return Path(folder) / name
    raise FileNotFoundError(f"Set NEARWISE_DATA to a folder that holds {name}.")


@cache
def load(name: str) -> Dataset:
    """A file NAME.npz holds X, y and, if the set has an official split, is_test."""
    if name in _OPENML and not os.environ.get("NEARWISE_DATA"):
        data_id, n_train = _OPENML[name]
        X, y = fetch_openml(data_id=data_id, return_X_y=True, as_frame=False)
        is_test = None if n_train is None else np.arange(len(X)) >= n_train
    else:
        with np.load(data_file(f"{name}.npz")) as arrays:
            X, y = arrays["X"], arrays["y"]
            is_test = arrays["is_test"].astype(bool) if "is_test" in arrays else None
    scale = 255 if name in ("mnist", "orl", "yaleb") else 1
    return Dataset(X.astype(float) / scale, np.unique(y, return_inverse=True)[1], is_test)


def load_retrieval(name: str) -> Retrieval:
    with np.load(data_file(f"{name}.npz")) as arrays:
        sides = (arrays[side].astype(np.float32) for side in ("queries", "items"))
        pairs = arrays["pairs"]
        is_test = arrays["is_test"][pairs[:, 0]].astype(bool)
        return Retrieval(*sides, pairs[~is_test], pairs[is_test])


def official_split(name: str) -> Split:
    X, y, is_test = load(name)
    return Split(X[~is_test], y[~is_test], X[is_test], y[is_test])


def random_split(name: str, seed: int = 0) -> Split:
    """70% for training and 30% for testing, with the classes in proportion."""
    X, y, _ = load(name)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=seed, stratify=y)
    return Split(X, y, X_test, y_test)


@cache
def workload(name: str, n_rows: int | None = None, n_components: int | None = None) -> Split:
    """What the speed benchmarks fit: random training rows, then PCA on those."""
    is_official = name != "letter" and load(name).is_test is not None
    split = official_split(name) if is_official else random_split(name)
    return split.subsampled(n_rows).reduced(n_components)


def synthetic(n_rows: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten classes of eight overlapping modes each, with a spectrum that falls as images' does."""
    random = np.random.default_rng(0)
    modes = random.integers(80, size=n_rows)
    X = 0.8 * random.normal(size=(80, n_features))[modes] + random.normal(size=(n_rows, n_features))
    return X / np.arange(3, 3 + n_features) ** 0.5, modes % 10


def embeddings(n_rows: int, n_features: int) -> np.ndarray:
    """Unit rows whose k-th principal axis has a variance of about 1 / k, in a random basis."""
    random = np.random.default_rng(0)
    basis = np.linalg.qr(random.normal(size=(n_features, n_features)))[0]
    axes = (basis / np.arange(1, n_features + 1)[:, None] ** 0.5).astype(np.float32)
    X = random.standard_normal((n_rows, n_features), np.float32) @ axes
    return X / np.linalg.norm(X, axis=1, keepdims=True)
