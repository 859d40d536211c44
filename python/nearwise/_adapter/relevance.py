"""Supervision that says which items are relevant to which queries."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearwise._typing import Array

#: A query has at most this share of the total weight, or if they are few, so many even shares. The
#: counts in a log are long-tailed, and a frequent query is still only one example.
_MAX_WEIGHT_SHARE, _MAX_RELATIVE_WEIGHT = 0.01, 4


def incidence(rows: Array, columns: Array, shape: tuple[int, int], weights: Any = None) -> Any:
    """A CSR array. The weights of a repeated entry add up, and without weights it is 1."""
    matrix = csr_array((np.ones(len(rows)) if weights is None else weights, (rows, columns)), shape)
    return _binary(matrix) if weights is None else matrix


def _binary(matrix: Any) -> Any:
    return csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)


def draw_columns(matrix: Any, rows: Array, random: np.random.Generator) -> Array:
    """One of each row's columns at random, or −1 if it has none."""
    starts, counts = matrix.indptr[rows], matrix.indptr[rows + 1] - matrix.indptr[rows]
    columns, places = np.full(len(rows), -1), starts + random.integers(np.maximum(counts, 1))
    columns[counts > 0] = matrix.indices[places[counts > 0]]
    return columns


@dataclass(frozen=True)
class Relevance:
    """An item is relevant to a query if they share a key.

    From pairs, each item is its own key, so `query_keys` is the matrix of relevant pairs. From
    labels a key is a class, so that no pair of a class's rows need be listed.
    """

    #: CSR arrays: queries × keys with weights, and items × keys.
    query_keys: Any
    item_keys: Any
    #: Queries × items that are known not to be relevant.
    negatives: Any
    #: A number for each query, or −1. Those that share one are held out together.
    groups: Array | None = None
    #: If so, the queries are the items.
    from_labels: bool = False

    @classmethod
    def of_classes(cls, codes: Array) -> "Relevance":
        n_rows = len(codes)
        classes = incidence(np.arange(n_rows), codes, (n_rows, int(codes.max()) + 1))
        return cls(classes, classes, csr_array((n_rows, n_rows)), from_labels=True)

    @classmethod
    def of_pairs(
        cls, query_keys: Any, negatives: Any = None, groups: Array | None = None
    ) -> "Relevance":
        """From CSR arrays of queries × items."""
        negatives = csr_array(query_keys.shape) if negatives is None else negatives
        items = np.arange(query_keys.shape[1])
        return cls(query_keys, incidence(items, items, (len(items), len(items))), negatives, groups)

    def subset(self, queries: Array, items: Array) -> "Relevance":
        groups = None if self.groups is None else self.groups[queries]
        negatives = self.negatives[queries][:, items]
        if self.from_labels:
            return replace(
                self,
                query_keys=self.query_keys[queries],
                item_keys=self.item_keys[items],
                negatives=negatives,
            )
        return Relevance.of_pairs(self.query_keys[queries][:, items], negatives, groups)

    def merged(self, queries: Array, items: Array) -> "Relevance":
        """Make rows one where they have the same new number, and drop those numbered −1."""

        def merging(numbers: Array) -> Any:
            old = np.flatnonzero(numbers >= 0)
            return incidence(numbers[old], old, (int(numbers.max()) + 1, len(numbers)))

        by_query, by_item = merging(queries), merging(items)
        negatives = csr_array(by_query @ self.negatives @ by_item.T)
        if self.from_labels:
            classes = _binary(by_query @ self.query_keys)
            return replace(self, query_keys=classes, item_keys=classes, negatives=negatives)
        firsts = by_query.indices[by_query.indptr[:-1]]
        groups = None if self.groups is None else self.groups[firsts]
        query_keys = csr_array(by_query @ self.query_keys @ by_item.T)
        return Relevance.of_pairs(query_keys, negatives, groups)

    @cached_property
    def members(self) -> Any:
        """Keys × items."""
        return csr_array(self.item_keys.T)

    @property
    def classes(self) -> Array:
        """Each row's class, if they `from_labels`. A point in several has one of them."""
        return np.asarray(self.item_keys.indices[self.item_keys.indptr[:-1]], np.int64)

    @cached_property
    def n_relevant(self) -> Array:
        return np.asarray(_binary(self.query_keys) @ np.diff(self.members.indptr), np.int64)

    @cached_property
    def query_weights(self) -> Array:
        """The mean weight of each query's pairs, capped so that a few cannot be all that counts."""
        counts = np.diff(self.query_keys.indptr)
        weights = self.query_keys.sum(axis=1) / np.maximum(counts, 1)
        ordered = np.sort(weights[counts > 0])
        share = max(_MAX_WEIGHT_SHARE, _MAX_RELATIVE_WEIGHT / len(ordered))
        # With the j heaviest at the cap, it is `share` of their total and the others'.
        n_capped = np.flatnonzero(share * np.arange(len(ordered)) < 1)
        caps = share * ordered.cumsum()[::-1][n_capped] / (1 - share * n_capped)
        return np.asarray(weights.clip(max=caps.min()))

    def count_clicks(self, queries: Array) -> Array:
        """For each item, the number of those queries that it is relevant to."""
        return np.asarray(self.item_keys @ _binary(self.query_keys[queries]).sum(axis=0))

    def draw_relevant(self, queries: Array, random: np.random.Generator) -> Array:
        return draw_columns(self.members, draw_columns(self.query_keys, queries, random), random)

    def among(self, queries: Array, items: Array) -> Any:
        """The weights of the relevant pairs, as a CSR array of those queries × those items."""
        return csr_array(self.query_keys[queries] @ self.item_keys[items].T)

    def is_relevant(self, queries: Array, items: Array) -> Array:
        """Whether each item in a row of them is relevant to that row's query. −1 is not."""
        n_keys = self.query_keys.shape[1]
        owners, wanted = self.query_keys[queries].nonzero()
        places, had = self.item_keys[items.ravel()].nonzero()
        asked = places.astype(np.int64) // items.shape[1] * n_keys + had
        is_hit = np.zeros(items.size, bool)
        is_hit[places[np.isin(asked, owners.astype(np.int64) * n_keys + wanted)]] = True
        return np.asarray(is_hit.reshape(items.shape) & (items >= 0))
