"""The encodings of categories and of free text: indicators of the most frequent values or words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, ClassVar

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from nearwise._base.column import Column
from nearwise._base.state import Field, saved
from nearwise._tables.readings import labels_of
from nearwise._typing import Array, Points

#: A boolean may arrive as a number, or in a file's spelling.
_SPELLINGS = (("True", "1", "true", "TRUE"), ("False", "0", "false", "FALSE"))
_UNSEEN = -1


def _are_labels(labels: list[Any]) -> bool:
    return all(isinstance(label, str) for label in labels) and len(set(labels)) == len(labels)


def hashes_of(labels: Iterable[str]) -> Array:
    """64 bits for each. Files hold them, so this must never change."""
    texts = (label.encode("utf-8", "surrogatepass") for label in labels)
    digests = b"".join(blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def _are_hashes(hashes: Array) -> bool:
    return hashes.dtype == np.uint64 and hashes.ndim == 1 and bool((hashes[1:] > hashes[:-1]).all())


def _most_frequent(totals: Array, count: int) -> Array:
    """Whether each is among the largest. Of those equal but for rounding, the first is taken."""
    order = np.argsort(-np.round(totals / totals.max(initial=0), 9), kind="stable")
    is_kept = np.zeros(len(totals), bool)
    is_kept[order[:count]] = True
    return is_kept


def _value_weights(column: Column, weights: Array | None) -> Array:
    """The weight of the missing cells, and then that of each of a coded column's values."""
    assert column.codes is not None
    return np.bincount(column.codes + 1, weights, len(column.values) + 1)


@saved(
    "CategoryEncoding",
    frequent=Field(list, holds=lambda self: _are_labels(self.frequent)),
    rare=Field(np.ndarray, holds=lambda self: _are_hashes(self.rare)),
    flags_missing=Field(bool),
)
@dataclass(eq=False)
class CategoryEncoding:
    kind: ClassVar[str] = "category"
    frequent: list[str]
    #: The sorted hashes of the values that share one output, which unseen values do not get.
    rare: Array
    flags_missing: bool

    @classmethod
    def fit(cls, column: Column, weights: Array | None, max_categories: int) -> "CategoryEncoding":
        column = column.distinct()
        totals = _value_weights(column, weights)
        # Values may share a label, as 1 and "1" do.
        labels, places = np.unique(np.array(labels_of(column), object), return_inverse=True)
        is_kept = _most_frequent(np.bincount(places, totals[1:]), max_categories)
        rare = np.unique(hashes_of(labels[~is_kept]))
        return cls(labels[is_kept].tolist(), rare, bool(totals[0] > 0))

    @cached_property
    def _suffixes(self) -> list[str]:
        others = ["_other"] * (len(self.rare) > 0) + ["_missing"] * self.flags_missing
        slots = [f"={label}" for label in self.frequent] + others
        return slots if len(slots) > 2 else slots[1:]

    def suffixes(self) -> list[str]:
        return self._suffixes

    @cached_property
    def _slots(self) -> dict[str, int]:
        """Those of the frequent values, and of every spelling of a boolean that training had."""
        slots = {label: at for at, label in enumerate(self.frequent)}
        for spellings in _SPELLINGS:
            found = self._look_up(spellings, slots)
            if (is_known := found != _UNSEEN).any():
                found[~is_known] = found[is_known][0]
                slots.update(zip(spellings, found.tolist(), strict=True))
        return slots

    def _look_up(self, labels: Sequence[str], slots: dict[str, int]) -> Array:
        found = np.array([slots.get(label, _UNSEEN) for label in labels], np.int32)
        if len(self.rare) > 0:
            others = np.flatnonzero(found == _UNSEEN)
            hashes = hashes_of(labels[at] for at in others.tolist())
            nearest = self.rare.take(np.searchsorted(self.rare, hashes), mode="clip")
            found[others[nearest == hashes]] = len(self.frequent)
        return found

    def read(self, column: Column, name: str) -> Array:
        """Return each row's slot."""
        column = column.distinct()
        found = self._look_up(labels_of(column), self._slots)
        missing = len(self.frequent) + (len(self.rare) > 0) if self.flags_missing else _UNSEEN
        return column.by_row(found, np.int32(missing))

    def write(self, cells: Array, out: Array) -> None:
        if len(out) == 1:
            out[0] = np.where(cells == _UNSEEN, 0.5, cells)
        else:
            np.equal(cells, np.arange(len(out), dtype=cells.dtype)[:, None], out=out)


@saved("WordEncoding", words=Field(list, holds=lambda self: _are_labels(self.words)))
@dataclass(eq=False)
class WordEncoding:
    kind: ClassVar[str] = "text"
    words: list[str]

    @classmethod
    def fit(cls, column: Column, weights: Array | None, max_words: int) -> "WordEncoding":
        vectorizer = CountVectorizer(binary=True)
        try:
            has_word = vectorizer.fit_transform(labels_of(column))
        except ValueError:  # no words at all
            return cls([])
        # A word in one text, or in all of them, does not make any two more alike than the rest.
        n_texts = np.asarray(has_word.sum(axis=0)).ravel()
        is_shared = (n_texts > 1) & (n_texts < len(column.values))
        totals = (has_word.T @ _value_weights(column, weights)[1:])[is_shared]
        words = vectorizer.get_feature_names_out()[is_shared]
        return cls(words[_most_frequent(totals, max_words)].tolist())

    @cached_property
    def _suffixes(self) -> list[str]:
        return [f"_has_{word}" for word in self.words]

    def suffixes(self) -> list[str]:
        return self._suffixes

    @cached_property
    def _vectorizer(self) -> CountVectorizer:
        return CountVectorizer(binary=True, vocabulary=self.words, dtype=np.float32).fit([])

    def read(self, column: Column, name: str) -> Points:
        """Return a sparse row of indicators for each row. A missing text has no words."""
        column = column.distinct()
        return self._vectorizer.transform([*labels_of(column), ""])[column.codes]

    def write(self, cells: Points, out: Array) -> None:
        out[:] = cells.toarray().T
