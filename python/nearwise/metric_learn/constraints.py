"""Pairs, chunks and triplets, made from labels."""

from typing import Any

import numpy as np

from nearwise._base.arrays import check_points, check_same_length
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer
from nearwise._base.warnings import warn
from nearwise._data.sampling import draw_pairs, draw_partners
from nearwise._engine import running
from nearwise._linear.tuples import neighbor_triplets
from nearwise._typing import Array, Seed, Table
from nearwise.metric_learn._arguments import DEPRECATED, generator, is_given, whole
from nearwise.metric_learn._inputs import read_partial_labels

__all__ = ["Constraints", "wrap_pairs"]

#: What the draw holds for each row of a pair, while it sorts out those that repeat.
_BYTES_TO_DRAW = 128


class Constraints:
    """Draws supervision from labels. Each method gives row numbers of the labels as passed.

    Parameters
    ----------
    partial_labels : array-like of shape (n_samples,)
        Whole numbers. A row with a negative one has no known class, and is never drawn.

    Examples
    --------
    >>> from nearwise import metric_learn
    >>> constraints = metric_learn.Constraints([0, 0, 1, 1, -1])
    >>> print(constraints.chunks(n_chunks=2, random_state=0) >= 0)
    [ True  True  True  True False]
    >>> constraints.generate_knntriplets([[0], [1], [3], [7], [2]], 1, 1).tolist()
    [[0, 1, 2], [1, 0, 2], [2, 3, 1], [3, 2, 1]]
    """

    def __init__(self, partial_labels: Table) -> None:
        self.partial_labels = read_partial_labels(partial_labels, None, "partial_labels")

    def _known(self) -> tuple[Array, Array]:
        """The labelled rows, and their classes' codes."""
        rows = np.flatnonzero(self.partial_labels >= 0)
        return rows, np.unique(self.partial_labels[rows], return_inverse=True)[1].astype(np.int32)

    def _pairs(self, alike: bool, count: int, random: np.random.Generator) -> Array:
        labels = self.partial_labels
        # Distinct pairs take the places of those that repeat.
        spare = draw_pairs(labels, alike, count, random)
        pairs = np.vstack([draw_partners(labels, alike, len(spare), random), spare])
        pairs = pairs[np.sort(np.unique(np.sort(pairs) @ [len(labels), 1], return_index=True)[1])]
        # A pair and its reverse are two constraints, but the second adds little, so it comes last.
        pairs = np.concatenate([pairs, pairs[:, ::-1]])[:count]
        if len(pairs) < count:
            kind = "similar" if alike else "dissimilar"
            warn(f"The labels give only {len(pairs)} {kind} pairs, of the {count} asked for.")
        return pairs

    def positive_negative_pairs(
        self,
        n_constraints: int,
        same_length: bool = False,
        random_state: Seed = None,
        num_constraints: Any = DEPRECATED,
    ) -> tuple[Array, Array, Array, Array]:
        """Return (a, b, c, d), where a[i] and b[i] are of one class, and c[i] and d[i] of two.

        Parameters
        ----------
        n_constraints : int
            The pairs of each kind. If no more exist there are fewer, with a warning.
        same_length : bool, default=False
            Cut the longer list to the shorter.
        random_state : int or RandomState, optional
        num_constraints : int, optional
            The old name of `n_constraints`. It only warns.
        """
        is_given("num_constraints", num_constraints, "n_constraints")
        count = check_integer("n_constraints", whole(n_constraints), 1)
        shape = min(count, len(self.partial_labels) ** 2), 2
        check_memory("The pairs", shape, _BYTES_TO_DRAW, "Set a lower n_constraints.")
        random = generator(random_state)
        similar, dissimilar = self._pairs(True, count, random), self._pairs(False, count, random)
        if same_length:
            similar, dissimilar = similar[: len(dissimilar)], dissimilar[: len(similar)]
        return similar[:, 0], similar[:, 1], dissimilar[:, 0], dissimilar[:, 1]

    def chunks(
        self,
        n_chunks: int = 100,
        chunk_size: int = 2,
        random_state: Seed = None,
        num_chunks: Any = DEPRECATED,
    ) -> Array:
        """Return each row's chunk, or −1. A chunk is `chunk_size` rows of one class.

        Parameters
        ----------
        n_chunks : int, default=100
        chunk_size : int, default=2
        random_state : int or RandomState, optional
        num_chunks : int, optional
            The old name of `n_chunks`.
        """
        if is_given("num_chunks", num_chunks, "n_chunks"):
            n_chunks = num_chunks
        count = check_integer("n_chunks", whole(n_chunks), 1)
        size, random = check_integer("chunk_size", whole(chunk_size), 1), generator(random_state)
        rows, codes = self._known()
        order = np.lexsort((random.permutation(len(rows)), codes))
        rows, codes = rows[order], codes[order]
        places = np.arange(len(rows)) - np.searchsorted(codes, codes)
        fits = places < (np.bincount(codes) // size * size)[codes]
        possible, turns = rows[fits].reshape(-1, size), places[fits][::size] // size
        if len(possible) < count:
            raise ValueError(
                f"The labels give at most {len(possible)} chunks of {size} rows, not "
                f"n_chunks={count}. Lower n_chunks or chunk_size."
            )
        # The classes take turns, so that a small one counts as much as a large one while it lasts.
        chosen = np.argsort(turns + random.random(len(turns)))[:count]
        chunks = np.full(len(self.partial_labels), -1)
        chunks[possible[chosen]] = np.arange(count)[:, None]
        return chunks

    def generate_knntriplets(self, X: Table, k_genuine: int, k_impostor: int) -> Array:
        """Return triplets (a, b, c) of row numbers, of shape (n_triplets, 3).

        For each row a, b runs over its `k_genuine` nearest of its own class, and c over its
        `k_impostor` nearest of the others. Where there are fewer, all are taken, with a warning.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        k_genuine, k_impostor : int
        """
        points, (rows, codes) = check_points(X), self._known()
        check_same_length("X", len(points), "partial_labels", len(self.partial_labels))
        genuine = check_integer("k_genuine", whole(k_genuine), 1)
        impostors = check_integer("k_impostor", whole(k_impostor), 1)
        sizes = np.bincount(codes)
        if len(sizes) < 2 or sizes.max() < 2:
            raise ValueError("Triplets need two classes, and two rows in one of them.")
        if sizes.min() <= genuine or len(rows) - sizes.max() < impostors:
            warn(
                f"Some rows have fewer than k_genuine={genuine} others in their class, or than "
                f"k_impostor={impostors} outside it. They get as many triplets as there are."
            )
        with running() as engine:
            found = neighbor_triplets(points[rows], codes, genuine, impostors, engine)
        return np.asarray(rows[found])


def wrap_pairs(X: Table, constraints: Any) -> tuple[Array, Array]:
    """Turn pairs of row numbers into pairs of points, and their labels.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    constraints : tuple of four arrays
        As from `Constraints.positive_negative_pairs`.

    Returns
    -------
    pairs : ndarray of shape (n_pairs, 2, n_features)
    y : ndarray of shape (n_pairs,)
        +1 for the similar pairs, which come first, and −1 for the rest.

    Examples
    --------
    >>> from nearwise.metric_learn.constraints import wrap_pairs
    >>> pairs, y = wrap_pairs([[10], [11], [50]], ([0], [1], [0], [2]))
    >>> print(pairs.tolist(), y.tolist())
    [[[10], [11]], [[10], [50]]] [1, -1]
    """
    a, b, c, d = map(np.asarray, constraints)
    rows = np.column_stack([np.concatenate([a, c]), np.concatenate([b, d])])
    points = np.asarray(X)
    check_memory("The pairs' points", (rows.size, points[:1].size), points.itemsize, "Draw fewer.")
    return points[rows], np.repeat([1, -1], [len(a), len(c)])
