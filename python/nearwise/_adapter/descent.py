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
#: The first step's norm, as a fraction of that of the identity on all the axes.
_RELATIVE_STEP = 0.02
#: The least chance that an unclicked hard negative is kept. A large corpus has few others.
_MIN_UNCLICKED_CHANCE = 0.15


class Batch(NamedTuple):
    anchors: Array
    candidates: Array
    #: As `info_nce` takes it. An anchor's weights sum to its own, if any item is relevant.
    relevant: Any


class Batches:
    def __init__(self, corpus: Corpus, hard: Any, held: Array, random: np.random.Generator) -> None:
        """`hard` has each query's hard negatives. The `held` queries are kept out."""
        self._corpus, self._hard, self._random = corpus, hard, random
        self._queries = np.setdiff1d(corpus.answerable, held)
        weights = corpus.relevance.query_weights
        self._weights = weights / weights[self._queries].mean()
        # A held-out query may be an item too. The last place is for −1, which is no item.
        self._is_excluded = np.zeros(len(corpus.items) + 1, bool)
        self._is_excluded[corpus.own_items[held]] = self._is_excluded[-1] = True
        # Unclicked items are only ever negatives, so a map learns to shun them. That is right only
        # so far as queries ask for the same items again, and they are drawn in that proportion.
        clicks = corpus.relevance.count_clicks(self._queries)
        repeat_rate = max(clicks[clicks > 1].sum() / clicks.sum(), _MIN_UNCLICKED_CHANCE)
        self._chances = np.where(clicks > 0, 1, repeat_rate)

    def __len__(self) -> int:
        return len(self._queries)

    def draw(self, size: int, n_hard: int) -> Batch:
        """Each anchor brings a relevant item, a given negative if it has any, and hard ones."""
        relevance, random = self._corpus.relevance, self._random
        anchors = random.choice(self._queries, min(size, len(self)), replace=False)
        hard = draw_columns(self._hard, anchors.repeat(n_hard), random)
        drawn = [
            relevance.draw_relevant(anchors, random),
            draw_columns(relevance.negatives, anchors, random),
            hard[random.random(len(hard)) < self._chances[hard]],
        ]
        if relevance.from_labels:
            drawn.append(anchors)
        candidates = np.unique(np.concatenate(drawn))
        candidates = candidates[~self._is_excluded[candidates]]
        return Batch(anchors, candidates, self._weigh(anchors, candidates))

    def _weigh(self, anchors: Array, candidates: Array) -> Any:
        relevant = self._corpus.relevance.among(anchors, candidates)
        # The query itself, as an item, is neither relevant to it nor a negative.
        own_items = self._corpus.own_items[anchors]
        if len(rows := np.flatnonzero(np.isin(own_items, candidates))) > 0:
            places, marks = np.searchsorted(candidates, own_items[rows]), np.full(len(rows), np.inf)
            relevant = relevant + incidence(rows, places, relevant.shape, marks)
            relevant.data[relevant.data == np.inf] = 0
        totals = relevant.sum(axis=1)
        factors = self._weights[anchors] / np.where(totals > 0, totals, 1)
        relevant.data *= factors.repeat(np.diff(relevant.indptr))
        return relevant


class LossAndGradients(NamedTuple):
    """The mean loss of the anchors, and its gradients."""

    loss: float
    anchors_gradient: Array
    candidates_gradient: Array
    log_temperature_gradient: float


def normalised(Z: Array, length: float = 1) -> tuple[Array, Array]:
    """The rows at that length, and the factor of each. A row of almost no length becomes 0."""
    squares = np.einsum("ij,ij->i", Z, Z)
    factors = ((squares > 1e-24) * Z.dtype.type(length) / np.sqrt(squares + 1e-36))[:, None]
    return Z * factors, factors


def info_nce(
    anchors: Array, candidates: Array, relevant: Any, temperature: float, engine: Engine
) -> LossAndGradients:
    """`relevant` is a CSR array of weights. A stored 0 only keeps a pair from being negative."""
    (A, scale_A), (C, scale_C) = normalised(anchors, 1 / temperature), normalised(candidates)
    loss, grad_A, grad_C = engine.core.contrastive_softmax(
        A,
        C,
        relevant.indptr.astype(np.int64),
        relevant.indices.astype(np.int32),
        relevant.data / len(A),
        engine.threads,
    )
    along_A, along_C = np.einsum("ij,ij->i", grad_A, A), np.einsum("ij,ij->i", grad_C, C)
    # A cosine does not depend on a row's length, so each gradient loses its part along the row.
    grad_A -= np.multiply(A, temperature**2 * along_A[:, None], out=A)
    grad_C -= np.multiply(C, along_C[:, None], out=C)
    grad_A *= scale_A
    grad_C *= scale_C
    return LossAndGradients(loss, grad_A, grad_C, -float(along_A.sum()))


class BasisMap(NamedTuple):
    """A map of a corpus's coordinates: a matrix on the principal axes, and the residual's scale."""

    matrix: Array
    residual_scale: float = 1

    def apply(self, X: Array, engine: Engine) -> Array:
        n_axes = self.matrix.shape[1]
        along = np.ascontiguousarray(X[:, :n_axes])
        Z = engine.core.matmul(along, False, self.matrix, True, engine.threads)
        return Z if n_axes == X.shape[1] else np.hstack([Z, self.residual_scale * X[:, n_axes:]])

    def towards(self, other: "BasisMap", fraction: float) -> "BasisMap":
        matrix = self.matrix + fraction * (other.matrix - self.matrix)
        return BasisMap(
            matrix, self.residual_scale + fraction * (other.residual_scale - self.residual_scale)
        )

    def gradient(self, grad_outputs: Array, X: Array, engine: Engine) -> Array:
        """The gradient in `matrix`, from that in the outputs for the rows X."""
        G, along = map(
            np.ascontiguousarray,
            (grad_outputs[:, : len(self.matrix)], X[:, : self.matrix.shape[1]]),
        )
        return engine.core.matmul(G, True, along, False, engine.threads)


class Descent:
    """The matrix is theta diag(weights), and theta starts from the identity's first rows."""

    def __init__(
        self,
        corpus: Corpus,
        batches: Batches,
        identity: BasisMap,
        weights: Array,
        maps_items: bool,
        temperature: float,
        engine: Engine,
    ) -> None:
        self._corpus, self._batches, self._engine = corpus, batches, engine
        self._maps_items, self._temperature = maps_items, temperature
        n_axes = identity.matrix.shape[1]
        self._weights, self._residual_scale = weights[:n_axes], float(weights[-1])
        self._optimiser = AveragedMomentum(identity.matrix, _RELATIVE_STEP * n_axes**0.5)

    @property
    def result(self) -> BasisMap:
        return self._map_at(self._optimiser.average)

    def snapshot(self) -> Callable[[], BasisMap]:
        """Gives the present `result`, but works it out only if it is asked for."""
        return partial(self._map_at, self._optimiser.average)

    def _map_at(self, theta: Array) -> BasisMap:
        return BasisMap(theta * self._weights, self._residual_scale)

    def step(self) -> float:
        """Returns the batch's loss."""
        engine, (anchors, candidates, relevant) = self._engine, self._batches.draw(_BATCH_SIZE, 1)
        current = self._map_at(self._optimiser.x)
        X = self._corpus.items[candidates]
        C = current.apply(X, engine) if self._maps_items else X
        # A class's anchors are among the candidates, and so need no product of their own.
        are_mapped = self._maps_items and self._corpus.relevance.from_labels
        places, Q = np.searchsorted(candidates, anchors), self._corpus.queries[anchors]
        A = C[places] if are_mapped else current.apply(Q, engine)

        found = info_nce(A, C, relevant, self._temperature, engine)
        if are_mapped:
            found.candidates_gradient[places] += found.anchors_gradient
            gradient = current.gradient(found.candidates_gradient, X, engine)
        else:
            gradient = current.gradient(found.anchors_gradient, Q, engine)
            if self._maps_items:
                gradient += current.gradient(found.candidates_gradient, X, engine)
        self._optimiser.step(gradient * self._weights)
        return found.loss
