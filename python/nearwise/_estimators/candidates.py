"""The metrics that `AutoMetric` tries."""

from collections.abc import Callable, Iterator
from typing import Any

from nearwise._engine import Engine
from nearwise._learners.lmnn import LMNN
from nearwise._learners.nca import NCA
from nearwise._learners.rca import RCA
from nearwise._linalg.coordinates import diagonal_map
from nearwise._linalg.points import reciprocal, scaled
from nearwise._supervision.labels import Labels
from nearwise._training.rows import LocalRows
from nearwise._training.training_set import class_moments
from nearwise._typing import Array, Indices, Points

#: Takes training rows and labels, and returns components.
Candidate = Callable[[Points, Indices], Any]
PLAIN = "Euclidean"


def euclidean(scale: Array, n_components: int | None, engine: Engine) -> Candidate:
    """The features times `scale`, or their leading principal components."""

    def fit(X: Points, y: Indices) -> Any:
        if (d := n_components) is None:
            return diagonal_map(scale)
        basis = class_moments(LocalRows(X, engine), Labels(y).subset(y >= 0))[1].whitened_basis()
        return basis.canonical(basis.to_features(basis.principal_map(scale)[:d], scale), d)

    return fit


def candidates(
    auto: Any, std: Array, n_classes: int, is_late: Callable[[], bool], engine: Engine
) -> Iterator[tuple[str, Candidate]]:
    """Those for the parameters of `auto`, with the one to beat first."""
    common: dict[str, Any] = {"n_jobs": auto.n_jobs, "backend": auto.backend}
    timed = {**common, "callback": lambda _: is_late()}
    d, standardising = auto.n_components, reciprocal(std)
    alphas: list[float] = []

    def default_nca(X: Points, y: Indices) -> Any:
        model = NCA(d, **timed).fit(X, y)
        alphas.append(model.alpha_)
        return model.components_

    def nca(factor: float) -> Candidate:
        return lambda X, y: NCA(d, alpha=factor * (alphas or [1])[0], **timed).fit(X, y).components_

    def plain(model: Any) -> Candidate:
        return lambda X, y: model.fit(X, y).components_

    def standardised(model: Any) -> Candidate:
        return lambda X, y: model.fit(scaled(X, standardising), y).components_ * standardising

    def lmnn(**options: Any) -> LMNN:
        return LMNN(d, n_neighbors=auto.n_neighbors, tol=3e-3, **options, **timed)

    yield "NCA", default_nca
    yield PLAIN, euclidean((std > 0) / std.max(), d, engine)
    yield "Euclidean, standardised", euclidean(standardising, d, engine)
    yield "RCA", plain(RCA(d, **common))
    if d is None and n_classes <= len(std):
        yield "RCA, Fisher's axes only", plain(RCA(n_classes - 1, **common))
    yield "NCA, weaker penalty", nca(1 / 6)
    yield "NCA, stronger penalty", nca(0.7)
    yield "NCA, diagonal", plain(NCA(d, diagonal=True, **timed))
    yield "LMNN", plain(lmnn())
    yield "LMNN, standardised, 3 passes", standardised(lmnn(n_passes=3, n_impostors=10))
