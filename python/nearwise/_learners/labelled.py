"""What NCA and LMNN share: their input, their starts, and the way back to the features."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nearwise._engine import Engine
from nearwise._fitting.training_set import TrainingSet, whiten
from nearwise._learners.base import MahalanobisLearner
from nearwise._learners.iterative import Iterative
from nearwise._typing import Array, Seed, Table
from nearwise._validation.arrays import check_features, check_map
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

    @property
    def rank(self) -> int:
        """The axes to learn. Any further components stay zero."""
        return min(self.n_components, self.training.span.rank)

    def named_start(self, name: str) -> Array:
        """A start other than "auto", as a map of the whitened coordinates, of any size."""
        span, raw = self.training.span, self.training.raw_scale
        if name == "identity" and self.n_components < span.rank:
            return np.asarray((span.axes * raw[:, None])[raw > 0][: self.rank])
        if name in ("identity", "pca"):
            return span.principal_map(raw)[: self.rank]
        if name == "random":
            return np.asarray(self.random.standard_normal((self.rank, span.rank)))
        # Fisher's axes are the first of RCA's.
        n_classes = int(self.training.labels.max()) + 1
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
            L = L + self.init - span.to_features(self.init @ span.axes, scale)
        return span.finish(span.strongest_first(L), self.n_components)


class LabelledLearner(Iterative, MahalanobisLearner):
    _fitted: ClassVar[tuple[str, ...]] = (*MahalanobisLearner._fitted, *Iterative._report)
    n_components: int | None
    init: Any
    dtype: Any
    random_state: Seed

    def _request(self, X: Table, y: Table, engine: Engine) -> Request:
        dtype = check_precision(self.dtype)
        random = check_seed(self.random_state)
        init, name = self._previous_components(), "The components_ kept by warm_start"
        if init is None:
            init, name = self.init, "init"
        X = check_features(self, X, reset=True, min_rows=2)
        labels = check_classes(y, len(X))
        n_components = check_n_components(self.n_components, X.shape[1])

        if isinstance(init, str) or init is None:
            check_choice("init", init, _STARTS, also=", or an array")
        else:
            init = check_map(init, name, X.shape[1]).astype(np.float64)
            if len(init) != (n_components or min(len(init), X.shape[1])):
                raise ValueError(
                    f"{name} has {len(init)} rows, but needs n_components={n_components} of them, "
                    f"and at most n_features={X.shape[1]}."
                )
            n_components = len(init)

        training = TrainingSet(X, labels, dtype, engine)
        if not isinstance(init, str) and not (init @ training.span.axes).any():
            raise ValueError(f"{name} maps every row of X to one point, where no fit can start.")
        self._centre = training.centre
        n_components = n_components or training.span.default_components(len(X))
        return Request(training, n_components, init, random)
