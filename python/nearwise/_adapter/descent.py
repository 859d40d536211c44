"""One descent of the adapter's map: its batches, the InfoNCE loss, and its steps."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearwise._adapter.corpus import Corpus
from nearwise._adapter.relevance import draw_columns, incidence
from nearwise._engine import Engine
from nearwise._optim.stochastic import AveragedMomentum
from nearwise._typing import Array

_BATCH_SIZE = 256
#: The first step's norm, as a fraction of the identity's.
_STEP = 0.02


class Batch(NamedTuple):
    anchors: Array
    candidates: Array
    #: As `cosine_contrast` takes it. An anchor's weights sum to its own, if any item is relevant.
    relevant: Any


class Batches:
    def __init__(self, corpus: Corpus, hard: Any, held: Array, random: np.random.Generator) -> None:
        """`hard` has each query's hard negatives. The `held` queries are kept out."""
        self._corpus, self._hard, self._random = corpus, hard, random
        self._queries = np.setdiff1d(corpus.usable, held)
        weights = corpus.relevance.query_weights
        self._weights = weights / weights[self._queries].mean()
        # A held-out query may be an item too. The last place is for −1, which is no item.
        self._is_barred = np.zeros(len(corpus.items) + 1, bool)
        self._is_barred[corpus.selves[held]] = self._is_barred[-1] = True

    def __len__(self) -> int:
        return len(self._queries)

    def draw(self, size: int, n_hard: int) -> Batch:
        """Each anchor brings a relevant item, a given negative if it has any, and hard ones."""
        relevance, random = self._corpus.relevance, self._random
        anchors = random.choice(self._queries, min(size, len(self)), replace=False)
        drawn = [
            relevance.draw_relevant(anchors, random),
            draw_columns(relevance.negatives, anchors, random),
            draw_columns(self._hard, anchors.repeat(n_hard), random),
        ]
        if relevance.are_classes:
            drawn.append(anchors)
        candidates = np.unique(np.concatenate(drawn))
        candidates = candidates[~self._is_barred[candidates]]
        return Batch(anchors, candidates, self._weigh(anchors, candidates))

    def _weigh(self, anchors: Array, candidates: Array) -> Any:
        relevant = self._corpus.relevance.among(anchors, candidates)
        # The query itself, as an item, is neither relevant to it nor a negative.
        selves = self._corpus.selves[anchors]
        if len(rows := np.flatnonzero(np.isin(selves, candidates))) > 0:
            places, marks = np.searchsorted(candidates, selves[rows]), np.full(len(rows), np.inf)
            relevant = relevant + incidence(rows, places, relevant.shape, marks)
            relevant.data[relevant.data == np.inf] = 0
        totals = relevant.sum(axis=1)
        factors = self._weights[anchors] / np.where(totals > 0, totals, 1)
        relevant.data *= factors.repeat(np.diff(relevant.indptr))
        return relevant


class Contrast(NamedTuple):
    """The mean loss of the anchors, and its gradients."""

    loss: float
    anchors: Array
    candidates: Array
    log_temperature: float


def normalised(Z: Array, length: float = 1) -> tuple[Array, Array]:
    """The rows at that length, and the factor of each. One of all but no length is set to 0."""
    squares = np.einsum("ij,ij->i", Z, Z)
    factors = ((squares > 1e-24) * Z.dtype.type(length) / np.sqrt(squares + 1e-36))[:, None]
    return Z * factors, factors


def cosine_contrast(
    anchors: Array, candidates: Array, relevant: Any, temperature: float, engine: Engine
) -> Contrast:
    """`relevant` is a CSR array of weights. A stored 0 only keeps a pair from being negative."""
    (A, to_A), (C, to_C) = normalised(anchors, 1 / temperature), normalised(candidates)
    loss, in_A, in_C = engine.core.contrastive_softmax(
        A,
        C,
        relevant.indptr.astype(np.int64),
        relevant.indices.astype(np.int32),
        relevant.data / len(A),
        engine.threads,
    )
    along_A, along_C = np.einsum("ij,ij->i", in_A, A), np.einsum("ij,ij->i", in_C, C)
    # A cosine does not depend on a row's length, so each gradient loses its part along the row.
    in_A -= np.multiply(A, temperature**2 * along_A[:, None], out=A)
    in_C -= np.multiply(C, along_C[:, None], out=C)
    in_A *= to_A
    in_C *= to_C
    return Contrast(loss, in_A, in_C, -float(along_A.sum()))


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
