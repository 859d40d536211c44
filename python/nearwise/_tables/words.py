"""The encoding of free text: indicators of some words, and the effect of all of them together."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtri
from sklearn.feature_extraction.text import CountVectorizer

from nearwise._base.column import Column
from nearwise._base.state import Field, saved
from nearwise._tables.categories import MIN_INDICATORS, value_weights
from nearwise._tables.labels import (
    are_labels,
    caseless,
    hashes_of,
    labels_of,
    largest,
    scattered,
)
from nearwise._tables.target import Target, effect_suffixes
from nearwise._typing import Array, Points

#: The scripts that put no space between words: Thai, Lao, Myanmar, Khmer, kana and Han.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
#: With a target, the most words that count, and the rows at the overall mean that each is given.
_MAX_VOCABULARY, _PRIOR_COUNT = 2**15, 5.0
#: What the words' effect is scaled to have as its root mean square.
_EFFECT_SIZE = 2.0


@cache
def _word_pattern() -> re.Pattern[str]:
    """Python's own letters leave out vowel signs, which would cut the words of Indian scripts."""
    marks = "".join(c for c in map(chr, range(0x300, 0x3000)) if unicodedata.category(c)[0] == "M")
    return re.compile(f"[\\w{marks}]{{2,}}")


def words_of(text: str) -> list[str]:
    """In a script without spaces, each character and each pair of neighbours is a word."""
    text = caseless(text)
    runs = _UNSPACED_RUN.findall(text)
    pieces = [run[at : at + size] for run in runs for size in (1, 2) for at in range(len(run))]
    return _word_pattern().findall(_UNSPACED_RUN.sub(" ", text)) + pieces


def count_words(texts: Iterable[str]) -> int:
    """Two characters of a script without spaces count as one."""
    text = " ".join(texts)
    return len(text.split()) + sum(map(len, _UNSPACED_RUN.findall(text))) // 2


def _shared_words(column: Column) -> tuple[Array, Points]:
    """Those that can make two texts more alike than the rest, and which rows have each."""
    vectorizer = CountVectorizer(binary=True, analyzer=words_of)
    try:
        has_word = csr_array(vectorizer.fit_transform([*labels_of(column), ""]))
    except ValueError:  # no words at all
        return np.empty(0, object), csr_array((len(column.values) + 1, 0))
    n_texts = has_word.sum(axis=0)
    shared = np.flatnonzero((n_texts > 1) & (n_texts < len(column.values)))
    return vectorizer.get_feature_names_out()[shared], has_word[:, shared]


def _is_sound(self: "WordEncoding") -> bool:
    has_effects = self.effects is None or len(self.effects) == len(self.words)
    return are_labels(self.words) and (self.n_indicators or 0) <= len(self.words) and has_effects


@saved(
    "WordEncoding",
    is_folded=Field(bool, required=False),
    n_indicators=Field(int | None, required=False, holds=lambda self: self.n_indicators > 0),
    effects=Field("f", "wt", required=False, may_be_none=True),
    words=Field(list, holds=_is_sound),
)
@dataclass(eq=False)
class WordEncoding:
    kind: ClassVar[str] = "text"
    words: list[str]
    #: Whether texts are cut by `words_of`. Files of format 4 have scikit-learn's words.
    is_folded: bool = False
    #: The first so many words have an output each. None is all of them.
    n_indicators: int | None = None
    #: Each word's shrunk mean target. A text has their sum, over the root of their number.
    effects: Array | None = None

    @classmethod
    def fit(cls, column: Column, weights: Array | None, max_words: int) -> "WordEncoding":
        words, has_word = _shared_words(column)
        totals = has_word.T @ np.roll(value_weights(column, weights), -1)
        return cls(words[largest(totals, max_words)].tolist(), is_folded=True)

    def with_target(self, column: Column, target: Target) -> tuple["WordEncoding", Array]:
        """Also the training rows' last outputs, which are cross-fitted."""
        column = column.distinct()
        words, has_word = _shared_words(column)
        kept = np.flatnonzero(largest(has_word.sum(axis=0), _MAX_VOCABULARY))
        words, has_word = words[kept], has_word[:, kept][column.codes]

        # The words that the target chooses come first. Only those beyond chance do, since the
        # choice is not cross-fitted. The most frequent follow.
        rows = target.examples.distinct
        counts, vectors = has_word[rows].sum(axis=0), target.vectors[rows]
        sums = has_word[rows].T @ (vectors - vectors.mean(axis=0))
        evidence = (sums**2).sum(axis=1) / (counts + _PRIOR_COUNT) / (vectors.var() or 1)
        evidence[evidence < chdtri(vectors.shape[1], 0.01 / len(words))] = 0
        order = np.lexsort((-counts, -evidence))
        n_indicators = np.clip(np.count_nonzero(evidence), MIN_INDICATORS, len(self.words))

        effects, cross_fitted = target.shrunk_means(has_word, _PRIOR_COUNT)
        outputs = cross_fitted[:, :-1] / np.sqrt(has_word.sum(axis=1).clip(1))[:, None]
        scale = _EFFECT_SIZE / (np.sqrt(np.mean(outputs**2)) or 1)
        effects = (scale * effects[order, :-1]).astype(np.float32)
        return WordEncoding(
            words[order].tolist(), True, int(n_indicators), effects
        ), scale * outputs

    @cached_property
    def _suffixes(self) -> list[str]:
        effects = effect_suffixes(0 if self.effects is None else self.effects.shape[1])
        return [f"_has_{word}" for word in self.words[: self.n_indicators]] + effects

    def suffixes(self) -> list[str]:
        return self._suffixes

    @cached_property
    def _vectorizer(self) -> CountVectorizer:
        options = {"analyzer": words_of if self.is_folded else "word", "vocabulary": self.words}
        return CountVectorizer(binary=True, dtype=np.float32, **options).fit([])

    def read(self, column: Column, name: str) -> Points:
        """Return a sparse row of indicators for each row. A missing text has no words."""
        column = column.distinct()
        return self._vectorizer.transform([*labels_of(column), ""])[column.codes]

    def is_known(self, cells: Points) -> Array:
        return np.asarray(np.diff(cells.indptr) > 0)

    def sketch(self, column: Column, cells: Points) -> Array:
        column = column.distinct()
        hashes = hashes_of(map(caseless, labels_of(column))) >> np.uint64(24)
        return scattered(column.by_row(hashes.astype(np.int64), -1))

    def write(self, cells: Points, out: Array) -> None:
        if self.effects is not None:
            out, last = out[: self.n_indicators], out[self.n_indicators :]
            last[:] = (cells @ self.effects).T / np.sqrt(np.diff(cells.indptr).clip(1))
            cells = cells[:, : self.n_indicators]
        out[:] = cells.toarray().T
