"""One descent of the adapter's map, on the queries that a fold leaves to train on."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nearwise._engine import Engine
from nearwise._losses.contrastive import cosine_contrast
from nearwise._optim.momentum import AveragedMomentum
from nearwise._training.adapter.batches import Batches
from nearwise._training.adapter.corpus import Corpus
from nearwise._typing import Array

_BATCH_SIZE = 256
#: The first step's norm, as a fraction of the identity's.
_STEP = 0.02


class FrameMap(NamedTuple):
    """A map of a corpus's coordinates: a matrix on the frame's axes, and a factor on the rest."""

    matrix: Array
    rest: float = 1

    def apply(self, X: Array, engine: Engine) -> Array:
        n_axes = self.matrix.shape[1]
        along = np.ascontiguousarray(X[:, :n_axes])
        Z = engine.core.matmul(along, False, self.matrix, True, engine.threads)
        return Z if n_axes == X.shape[1] else np.hstack([Z, self.rest * X[:, n_axes:]])

    def towards(self, other: "FrameMap", fraction: float) -> "FrameMap":
        matrix = self.matrix + fraction * (other.matrix - self.matrix)
        return FrameMap(matrix, self.rest + fraction * (other.rest - self.rest))

    def gradient(self, in_outputs: Array, X: Array, engine: Engine) -> Array:
        """That in the matrix."""
        G, along = map(
            np.ascontiguousarray, (in_outputs[:, : len(self.matrix)], X[:, : self.matrix.shape[1]])
        )
        return engine.core.matmul(G, True, along, False, engine.threads)


class Descent:
    """The matrix is theta diag(weights), and theta starts from the identity's first rows."""

    def __init__(
        self,
        corpus: Corpus,
        batches: Batches,
        identity: FrameMap,
        weights: Array,
        maps_items: bool,
        temperature: float,
        engine: Engine,
    ) -> None:
        self._corpus, self._batches, self._engine = corpus, batches, engine
        self._maps_items, self._temperature = maps_items, temperature
        n_axes = identity.matrix.shape[1]
        self._weights, self._rest = weights[:n_axes], float(weights[-1])
        self._optimiser = AveragedMomentum(identity.matrix, _STEP * n_axes**0.5)

    @property
    def result(self) -> FrameMap:
        return self._map_at(self._optimiser.average)

    def snapshot(self) -> Callable[[], FrameMap]:
        """Gives the present `result`, but works it out only if it is asked for."""
        return partial(self._map_at, self._optimiser.average)

    def _map_at(self, theta: Array) -> FrameMap:
        return FrameMap(theta * self._weights, self._rest)

    def step(self) -> float:
        """Returns the batch's loss."""
        engine, (anchors, candidates, relevant) = self._engine, self._batches.draw(_BATCH_SIZE, 1)
        current = self._map_at(self._optimiser.x)
        X = self._corpus.items[candidates]
        C = current.apply(X, engine) if self._maps_items else X
        # A class's anchors are among the candidates, and so need no product of their own.
        are_mapped = self._maps_items and self._corpus.relevance.are_classes
        places, Q = np.searchsorted(candidates, anchors), self._corpus.queries[anchors]
        A = C[places] if are_mapped else current.apply(Q, engine)

        found = cosine_contrast(A, C, relevant, self._temperature, engine)
        if are_mapped:
            found.candidates[places] += found.anchors
            gradient = current.gradient(found.candidates, X, engine)
        else:
            gradient = current.gradient(found.anchors, Q, engine)
            if self._maps_items:
                gradient += current.gradient(found.candidates, X, engine)
        self._optimiser.step(gradient * self._weights)
        return found.loss
