"""The metrics that `AutoMetric` tries."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone

from nearwise._engine import Engine
from nearwise._learners.adapter import EmbeddingAdapter
from nearwise._learners.lmnn import LMNN
from nearwise._learners.nca import NCA
from nearwise._learners.rca import RCA
from nearwise._linalg.coordinates import diagonal_map
from nearwise._linalg.points import evenly_spaced, reciprocal, scaled
from nearwise._supervision.labels import Labels
from nearwise._training.rows import LocalRows
from nearwise._training.training_set import class_moments
from nearwise._typing import Array, Indices, Points

#: Takes training rows and labels, and returns components.
Candidate = Callable[[Points, Indices], Any]
PLAIN = "Euclidean"
#: Rows are taken for embeddings if they are so wide, and their lengths vary by less than this.
_WIDTHS, _MAX_VARIATION = range(32, 4097), 0.05


def are_embeddings(X: Points) -> bool:
    """If so, Euclidean distance ranks about as cosine does, and the adapter's map can serve it."""
    if issparse(X) or X.shape[1] not in _WIDTHS:
        return False
    lengths = np.linalg.norm(X[evenly_spaced(len(X))].astype(np.float64), axis=1)
    return bool(lengths.std() < _MAX_VARIATION * lengths.mean())


def euclidean(scale: Array, n_components: int | None, engine: Engine) -> Candidate:
    """The features times `scale`, or their leading principal components."""

    def fit(X: Points, y: Indices) -> Any:
        if (d := n_components) is None:
            return diagonal_map(scale)
        basis = class_moments(LocalRows(X, engine), Labels(y).subset(y >= 0))[1].whitened_basis()
        return basis.canonical(basis.to_features(basis.principal_map(scale)[:d], scale), d)

    return fit


def candidates(
    auto: Any, X: Points, std: Array, n_classes: int, is_late: Callable[[], bool], engine: Engine
) -> dict[str, Candidate]:
    """Those for the parameters of `auto`, with the one to beat first."""
    common: dict[str, Any] = {"n_jobs": auto.n_jobs, "backend": auto.backend}
    timed = {**common, "callback": lambda _: is_late()}
    d, standardising = auto.n_components, reciprocal(std)
    alpha = 1.0

    def default_nca(X: Points, y: Indices) -> Any:
        nonlocal alpha
        model = NCA(d, **timed).fit(X, y)
        alpha = model.alpha_
        return model.components_

    def plain(model: Any) -> Candidate:
        # A fitted model is not kept, since on wide data each map is large.
        return lambda X, y: clone(model).fit(X, y).components_

    def nca(factor: float, **options: Any) -> Candidate:
        """A given alpha draws the map to 0, which is stronger than the same pull to the prior."""
        return lambda X, y: plain(NCA(d, alpha=factor * alpha, **options, **timed))(X, y)

    def standardised(model: Any) -> Candidate:
        return lambda X, y: plain(model)(scaled(X, standardising), y) * standardising

    def lmnn(**options: Any) -> LMNN:
        return LMNN(d, n_neighbors=auto.n_neighbors, tol=3e-3, **options, **timed)

    has_few_classes = d is None and n_classes <= len(std)
    fisher = {"RCA, Fisher's axes only": plain(RCA(n_classes - 1, **common))}
    adapter = {"EmbeddingAdapter": plain(EmbeddingAdapter(d, **timed))}
    return {
        "NCA": default_nca,
        PLAIN: euclidean((std > 0) / std.max(), d, engine),
        **(adapter if are_embeddings(X) else {}),
        "Euclidean, standardised": euclidean(standardising, d, engine),
        "RCA": plain(RCA(d, **common)),
        **(fisher if has_few_classes else {}),
        "NCA, stronger penalty": nca(0.7),
        "NCA, weaker penalty": nca(1 / 6),
        "NCA, accuracy loss": nca(1 / 6, loss="accuracy"),
        "NCA, diagonal": plain(NCA(d, diagonal=True, **timed)),
        "LMNN": plain(lmnn()),
        "LMNN, standardised, 3 passes": standardised(lmnn(n_passes=3, n_impostors=10)),
    }
