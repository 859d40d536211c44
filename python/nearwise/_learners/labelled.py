"""What NCA and LMNN share: their input, their starts, and the way back to the features."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nearwise._engine import Engine
from nearwise._fitting.points import dense
from nearwise._fitting.sampling import EVERYTHING, Sampler, check_batch_size
from nearwise._fitting.training_set import TrainingSet, whiten
from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.iterative import Iterative
from nearwise._typing import Array, Points, Rows, Seed, Table
from nearwise._validation.arrays import check_map
from nearwise._validation.labels import check_classes
from nearwise._validation.parameters import (
    check_choice,
    check_n_components,
    check_precision,
    check_seed,
)

_STARTS = ("auto", "identity", "pca", "lda", "rca", "random")


@dataclass(frozen=True)
class Request:
    """A checked call of `fit`."""

    training: TrainingSet
    n_components: int
    #: The name of a start, or components to be used as they are.
    init: str | Array
    random: np.random.Generator
    #: None for the exact fit.
    sampler: Sampler | None

    @property
    def rank(self) -> int:
        """The axes to learn. Any further components stay zero."""
        return min(self.n_components, self.training.span.rank)

    def named_start(self, name: str) -> Array:
        """A start other than "auto", as a map of the whitened coordinates, of any size."""
        span, raw = self.training.span, self.training.raw_scale
        if name == "identity" and self.n_components < span.rank:
            first = np.zeros((self.rank, len(raw)))
            first[np.arange(self.rank), np.flatnonzero(raw)[: self.rank]] = raw.max()
            return span.from_features(first)
        if name in ("identity", "pca"):
            return span.principal_map(raw)[: self.rank]
        if name == "random":
            return np.asarray(self.random.standard_normal((self.rank, span.rank)))
        # Fisher's axes are the first of RCA's.
        n_classes = int(self.training.given_labels.max()) + 1
        if name == "lda" and self.n_components >= n_classes:
            raise ValueError(
                f"init='lda' gives at most {n_classes - 1} components for {n_classes} classes, "
                f"not n_components={self.n_components}. Use init='rca', which extends it."
            )
        return whiten(self.training.within_classes, 1e-3)[: self.rank]

    def to_components(self, A: Array, scale: Array | None) -> Array:
        """Turn a map of the whitened coordinates into finished components."""
        span = self.training.span
        L = span.to_features(A, scale)
        if not isinstance(self.init, str) and span.rank < len(span.mean):
            # The data say nothing of directions off their span, so a given start's part stays.
            L = L + self.init - span.to_features(span.from_features(self.init), scale)
        return span.finish(span.strongest_first(L), self.n_components)


def check_start(init: Any, name: str, n_components: int | None, n_features: int) -> str | Array:
    if isinstance(init, str) or init is None:
        return check_choice("init", init, _STARTS, also=", or an array")
    start = check_map(dense(init), name, n_features)
    if len(start) != (n_components or min(len(start), n_features)):
        raise ValueError(
            f"{name} has {len(start)} rows, but needs n_components={n_components} of them, and at "
            f"most n_features={n_features}."
        )
    return start.astype(np.float64)


def make_sampler(batch_size: Any, labels: Rows, random: np.random.Generator) -> Sampler | None:
    size = check_batch_size(batch_size, len(labels))
    return None if size is None else Sampler(labels, size, random)


def make_request(
    X: Points,
    y: Table,
    n_components: int | None,
    dtype: Any,
    random_state: Seed,
    engine: Engine,
    start: tuple[Any, str] = ("auto", "init"),
    batch_size: Any = None,
    kind: type[TrainingSet] = TrainingSet,
) -> Request:
    """`start` is the value given, and what to call it in an error."""
    precision, random = check_precision(dtype), check_seed(random_state)
    labels = check_classes(y, X.shape[0])
    n_components = check_n_components(n_components, X.shape[1])
    init = check_start(*start, n_components, X.shape[1])
    sampler = make_sampler(batch_size, labels, random)
    if sampler is None:
        kind.check_room(len(labels), min(n_components or X.shape[1], len(labels)), precision)

    probed = (EVERYTHING if sampler is None else sampler.draw()).rows
    training = kind(X, labels, precision, engine, probed)
    if not isinstance(init, str):
        n_components = len(init)
        if not training.span.from_features(init).any():
            raise ValueError(
                f"{start[1]} maps every row of X to one point, where no fit can start."
            )
    n_components = n_components or training.span.default_components(len(labels))
    return Request(training, n_components, init, random, sampler)


class LabelledLearner(Iterative, MahalanobisLearner):
    _fitted: ClassVar[tuple[str, ...]] = (
        *MahalanobisLearner._fitted,
        *Iterative._report,
        "batch_size_",
    )
    n_components: int | None
    init: Any
    batch_size: int | str | None
    dtype: Any
    random_state: Seed

    def _start(self) -> tuple[Any, str]:
        previous = self._previous_components()
        return (self.init, "init") if previous is None else (previous, "The map kept by warm_start")

    def _learn(self, X: Points, y: Table, kind: type[TrainingSet]) -> None:
        """Fit checked rows, reached through a training set of that kind."""
        raise NotImplementedError

    def _request(self, X: Points, y: Table, engine: Engine, kind: type[TrainingSet]) -> Request:
        request = make_request(
            X,
            y,
            self.n_components,
            self.dtype,
            self.random_state,
            engine,
            self._start(),
            self.batch_size,
            kind,
        )
        self._centre, self._spread = request.training.centre, request.training.span.spread
        self.batch_size_ = request.sampler and request.sampler.batch_size
        return request
