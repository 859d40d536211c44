"""The text that names a value or a column, and the form in which its spellings agree."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import Any

import numpy as np

from nearwise._base.column import Column
from nearwise._typing import Array

#: Those of European alphabets. Other scripts' marks are letters.
_ACCENTS, _NO_WIDTH = re.compile("[\u0300-\u036f]"), re.compile("[\u200b\ufeff]")
#: A whole number, with the zeros that a reader of CSV files drops or adds.
_PADDED_NUMBER = re.compile(r"0*(0|[1-9]\d*)(\.0+)?")
_WORD_BREAKS = re.compile(r"[ _-]")
#: Odd, so that products keep every bit. Files depend on them.
_MIXERS = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64
)


def _label(value: Any) -> str:
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)


def labels_of(column: Column) -> list[str]:
    """Name each value, so that 1 is 1.0, and an instant is the same in any unit."""
    values = column.values
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]")
    return [value if type(value) is str else _label(value) for value in values]


def caseless(label: str) -> str:
    """In one case and Unicode form, with no spare space or final full stop. Files depend on it."""
    if not label.isascii():
        label = unicodedata.normalize("NFKC", _NO_WIDTH.sub("", label))
    label = " ".join(label.casefold().split())
    if number := _PADDED_NUMBER.fullmatch(label):
        return number[1]
    return label.removesuffix(".") or label


def folded(label: str) -> str:
    """Without accents too."""
    label = caseless(label)
    return label if label.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFD", label))


def folded_name(name: str) -> str:
    """A column's, so that "Unit Price" is "unit_price" and "unitPrice"."""
    return _WORD_BREAKS.sub("", folded(name))


def hashes_of(labels: Iterable[str]) -> Array:
    """64 bits for each. Files hold them, so this must never change."""
    texts = (label.encode("utf-8", "surrogatepass") for label in labels)
    digests = b"".join(blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def are_labels(labels: Collection[Any]) -> bool:
    return all(isinstance(label, str) for label in labels) and len(set(labels)) == len(labels)


def are_hashes(hashes: Array) -> bool:
    return hashes.dtype == np.uint64 and hashes.ndim == 1 and bool((hashes[1:] > hashes[:-1]).all())


def places_of(labels: Iterable[str], hashes: Array) -> Array:
    """Each label's position among sorted hashes, or else −1."""
    if len(hashes) == 0:
        return np.array([-1 for _ in labels])
    places = np.searchsorted(hashes, own := hashes_of(labels))
    return np.where(hashes.take(places, mode="clip") == own, places, -1)


def scattered(numbers: Array) -> Array:
    """A point for each whole number. Any two are about as far apart as two one-hot rows."""
    mixed = (numbers.astype(np.uint64)[:, None] + np.uint64(2)) * _MIXERS
    mixed = (mixed ^ (mixed >> np.uint64(32))) * _MIXERS
    return np.asarray(mixed * (3**0.5 / 2.0**64))


def largest(totals: Array, count: int) -> Array:
    """Whether each is among the largest. Of those equal but for rounding, the first is taken."""
    order = np.argsort(-np.round(totals / totals.max(initial=0), 9), kind="stable")
    is_kept = np.zeros(len(totals), bool)
    is_kept[order[:count]] = True
    return is_kept


def examples(texts: list[str]) -> str:
    return ", ".join(repr(text[:30]) for text in texts[:3]) + (", ..." if len(texts) > 3 else "")
