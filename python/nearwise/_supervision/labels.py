"""Supervision that gives each row a number: its class, or its group.

Like `Pairs`, each is checked by `check`, follows X[rows] by `subset`, and is split for validation
by `folds`, which gives each row its fold, or −1 if it is never held out.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearwise._typing import Array, Indices, Table
from nearwise._validation.labels import encode_groups, encode_labels


def stratified_folds(codes: Array, n_folds: int, random: np.random.Generator) -> Array:
    """Folds with the classes in proportion. A row that is alone in its class is in none."""
    shuffled = random.permutation(len(codes))
    shuffled = shuffled[np.bincount(codes)[codes[shuffled]] > 1]
    folds = np.full(len(codes), -1)
    folds[shuffled[np.argsort(codes[shuffled], kind="stable")]] = np.arange(len(shuffled)) % n_folds
    return folds


@dataclass(frozen=True)
class Labels:
    """Each row's class. The codes run from 0 without gaps, as the kernels need."""

    codes: Indices

    @classmethod
    def check(cls, y: Table, n_rows: int) -> "Labels":
        """Refuse labels that no metric can be learned from."""
        classes, codes = encode_labels(y, n_rows)
        if len(classes) < 2:
            only = classes.tolist()[0]
            raise ValueError(f"y has one class, {only!r}, but at least two are needed.")
        if len(classes) == n_rows:
            raise ValueError(
                "Each row of y is its own class, so there are no neighbours to learn from."
            )
        return cls(codes)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def n_classes(self) -> int:
        return int(self.codes.max()) + 1

    def subset(self, rows: Any) -> "Labels":
        is_all = isinstance(rows, slice) and rows == slice(None)
        return self if is_all else Labels(encode_labels(self.codes[rows], None)[1])

    def folds(self, n_folds: int, random: np.random.Generator) -> Array:
        return stratified_folds(self.codes, n_folds, random)

    def isolate(self, rows: Array) -> "Labels":
        """Make each of some rows a class of its own, so that no loss pulls it towards another."""
        if len(rows) == 0:
            return self
        codes = self.codes.astype(np.int64)
        codes[rows] = len(self) + rows
        isolated = Labels(encode_labels(codes, None)[1])
        return isolated if isolated.n_classes < len(self) else self


@dataclass(frozen=True)
class Groups:
    """Each row's chunklet, or −1. Rows of different groups need not be dissimilar."""

    #: An array, or on a cluster a block of it beside each block of X.
    codes: Any
    #: Groups that span blocks have the lowest codes, and these sizes.
    spanning: Array = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def check(cls, y: Table, n_rows: int) -> "Groups":
        return cls(encode_groups(y, n_rows))

    def subset(self, rows: Any) -> "Groups":
        return Groups(self.codes[rows])

    def folds(self, n_folds: int, random: np.random.Generator) -> Array:
        """A group is held out whole, or validation would score pairs that training has seen."""
        folds = random.permutation(int(self.codes.max()) + 1) % n_folds
        return np.take(np.append(folds, -1), np.asarray(self.codes))
