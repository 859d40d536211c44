"""Supervision by comparisons: this pair of rows is nearer than that one."""

from typing import NamedTuple

import numpy as np

from nearwise._typing import Array, Indices


class Comparisons(NamedTuple):
    """Comparison t says that pairs[near[t]] is nearer than pairs[far[t]]. The weights sum to 1."""

    pairs: Array
    near: Indices
    far: Indices
    weights: Array

    @classmethod
    def of_tables(cls, n_tables: int, weights: Array) -> "Comparisons":
        """Row for row, among three or four tables whose rows are numbered on from one another."""
        rows = np.arange(len(weights))
        a, b, *others = (rows + table * len(weights) for table in range(n_tables))
        pairs = np.vstack([np.column_stack([a, b]), np.column_stack([a, *others][-2:])])
        near = rows.astype(np.int32)
        return cls(pairs, near, near + len(rows), weights / weights.sum())

    @classmethod
    def of_neighbors(cls, targets: Array, impostors: Array) -> "Comparisons":
        """Each row's targets against each of its impostors.

        `targets` has a row for each row, padded with −1. `impostors` lists (row, impostor).
        """
        anchors, slots = np.nonzero(targets >= 0)
        numbers = np.full(targets.shape, -1, np.int32)
        numbers[anchors, slots] = np.arange(len(anchors))
        own = numbers[impostors[:, 0]]
        far, near = len(anchors) + np.nonzero(own >= 0)[0], own[own >= 0]
        pairs = np.vstack([np.column_stack([anchors, targets[anchors, slots]]), impostors])
        return cls(pairs, near, far.astype(np.int32), np.full(len(near), 1 / max(len(near), 1)))

    def renumbered(self, numbers: Array) -> "Comparisons":
        """With new numbers for the rows. Pairs that then coincide are listed once."""
        keys, places = np.unique(np.sort(numbers[self.pairs]) @ [len(numbers), 1], False, True)
        near, far = (places[side].astype(np.int32) for side in (self.near, self.far))
        return Comparisons(np.column_stack(np.divmod(keys, len(numbers))), near, far, self.weights)
