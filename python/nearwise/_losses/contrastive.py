"""The InfoNCE loss of cosine similarities."""

from typing import Any, NamedTuple

import numpy as np

from nearwise._engine import Engine
from nearwise._typing import Array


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
