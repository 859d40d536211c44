"""The encoding of a category: indicators of the most frequent values, and each value's effect."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nearwise._base.column import Column
from nearwise._base.state import Field, saved
from nearwise._tables.labels import (
    are_hashes,
    are_labels,
    caseless,
    folded,
    hashes_of,
    labels_of,
    largest,
    places_of,
    scattered,
)
from nearwise._tables.target import Target, effect_suffixes, effects_of
from nearwise._typing import Array

#: A boolean may arrive as a number, or in a file's spelling.
_SPELLINGS = (("true", "1", "yes", "y"), ("false", "0", "no", "n"))
_UNSEEN = -1
#: Case can be all that tells codes apart, as "aa" from "AA" or "aBc" from "abc". Each spelling of
#: such a code is a value of its own if it has this share of the code's rows.
_CODE, _MIN_SPELLING_SHARE = re.compile(r"[A-Za-z]{1,2}|\w*[a-z]\d*[A-Z]\w*"), 0.1
#: With a target, more values than the first are also encoded by it. Of more than the second, the
#: first so many keep an indicator, and any other with so many rows.
MIN_INDICATORS, MAX_CATEGORIES, _ROWS_FOR_AN_INDICATOR = 32, 128, 10
#: The least weight of a value that repeats, where the rows' mean weight is 1.
_REPEATED = 1.5
#: A value in so many groups is not cross-fitted, since one group hardly moves its mean.
_MANY_GROUPS = 100
#: The bounds on the number of rows at the overall mean that a value's mean is averaged with.
_PRIOR_COUNTS = 1.0, 100.0
#: What the effects and the log counts are multiplied by, to be about as large as a z-score.
_EFFECT_SCALE, _COUNT_SCALE = 2.0, 0.4


def value_weights(column: Column, weights: Array | None) -> Array:
    """The weight of the missing cells, and then that of each of a coded column's values."""
    assert column.codes is not None
    return np.bincount(column.codes + 1, weights, len(column.values) + 1)


class _Value(NamedTuple):
    #: What it is looked up by, and its usual spelling.
    key: str
    name: str
    weight: float


def _merged(labels: list[str], totals: Array) -> list[_Value]:
    """The distinct values, each of which may have several spellings."""
    by_value: dict[str, Counter[str]] = defaultdict(Counter)
    for label, total in zip(labels, totals.tolist(), strict=True):
        by_value[caseless(label)][label.strip()] += total
    values, n_alike = [], Counter(map(folded, by_value))
    for key, spellings in sorted(by_value.items()):
        # Accents can be left out later, where they do not tell training's values apart.
        key = folded(key) if n_alike[folded(key)] == 1 else key
        (usual, _), *others = sorted(spellings.items(), key=lambda each: (-each[1], each[0]))
        total = sum(spellings.values())
        common = {name: weight for name, weight in others if weight >= _MIN_SPELLING_SHARE * total}
        apart = common if any(map(_CODE.fullmatch, [usual, *common])) else {}
        values.append(_Value(usual if apart else key, usual, total - sum(apart.values())))
        values += [_Value(name, name, weight) for name, weight in apart.items()]
    return values


def _has_effect_for_each(self: "CategoryEncoding") -> bool:
    return self.effects is not None and len(self.effects) == self.missing + 2


@saved(
    "CategoryEncoding",
    frequent=Field(list, holds=lambda self: are_labels(self.frequent)),
    rare=Field(np.ndarray, holds=lambda self: are_hashes(self.rare)),
    flags_missing=Field(bool),
    effects=Field("f", "vt", required=False, may_be_none=True, holds=_has_effect_for_each),
)
@dataclass(eq=False)
class CategoryEncoding:
    """A cell is read as its value's number: the frequent, the rare, missing, and −1 for unseen."""

    kind: ClassVar[str] = "category"
    frequent: list[str]
    #: The sorted hashes of the values that share one output, which unseen values get too.
    rare: Array
    flags_missing: bool
    #: For each number, the value's shrunk mean target and its log count.
    effects: Array | None = None

    @classmethod
    def fit(
        cls, column: Column, weights: Array | None, max_categories: int, min_weight: float = 0
    ) -> "CategoryEncoding":
        column = column.distinct()
        totals = value_weights(column, weights)
        values = _merged(labels_of(column), totals[1:])
        sizes = np.array([value.weight for value in values])
        is_kept = largest(sizes, max_categories) & (sizes >= min_weight)
        frequent = [value.name for value in compress(values, is_kept)]
        rare = hashes_of(value.key for value in compress(values, ~is_kept))
        return cls(frequent, np.unique(rare), bool(totals[0] > 0))

    def with_target(
        self, column: Column, target: Target
    ) -> tuple["CategoryEncoding", Array | None]:
        """Also the training rows' last outputs, if they are cross-fitted."""
        if self.missing <= MIN_INDICATORS:
            return self, None
        totals = value_weights(column.distinct(), target.weights)[1:]
        count = MAX_CATEGORIES
        if np.count_nonzero(totals >= _REPEATED) > count:
            n_common = int(np.count_nonzero(totals >= _ROWS_FOR_AN_INDICATOR))
            count = min(max(n_common, MIN_INDICATORS), count)
        # A value that is seen once shares its output, which so learns what an unseen one is like.
        fitted = self.fit(column, target.weights, count, min_weight=_REPEATED)
        cells = fitted.read(column, "")
        rows, prior_count = target.independent_rows(cells), _PRIOR_COUNTS[0]
        if len(rows) > len(np.unique(cells)):
            within, between, *_ = effects_of(cells[rows], target.vectors[rows])
            prior_count = float(np.clip(within / (between or 1e-9), *_PRIOR_COUNTS))
        shape = len(cells), fitted.missing + 2
        has = csr_array((np.ones(len(cells)), cells, np.arange(len(cells) + 1)), shape)
        effects, cross_fitted = target.shrunk_means(has, prior_count)
        is_common = np.bincount(cells[rows])[cells] >= _MANY_GROUPS
        cross_fitted[is_common] = effects[cells[is_common]]
        scales = np.r_[np.full(target.vectors.shape[1], _EFFECT_SCALE), _COUNT_SCALE]
        return replace(fitted, effects=(scales * effects).astype(np.float32)), scales * cross_fitted

    @property
    def missing(self) -> int:
        return len(self.frequent) + len(self.rare)

    @cached_property
    def _indicators(self) -> list[str]:
        others = ["_other"] * (len(self.rare) > 0) + ["_missing"] * self.flags_missing
        slots = [f"={label}" for label in self.frequent] + others
        return slots if len(slots) > 2 else slots[1:]

    def suffixes(self) -> list[str]:
        if self.effects is None:
            return self._indicators
        return [*self._indicators, *effect_suffixes(self.effects.shape[1] - 1), "_count"]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """Those of the frequent values, and of every spelling of a boolean that training had."""
        numbers = {label: at for at, label in enumerate(self.frequent)}
        for form in caseless, folded:
            numbers = {form(label): at for label, at in reversed(numbers.items())} | numbers
        for spellings in _SPELLINGS:
            found = self._look_up([*spellings, spellings[0].title()], numbers)
            if (is_known := found != _UNSEEN).any():
                found[~is_known] = found[is_known][0]
                numbers.update(zip(spellings, found.tolist(), strict=False))
        return numbers

    def _look_up(self, labels: list[str], numbers: dict[str, int]) -> Array:
        """Each as it is, or else in ever plainer forms."""
        found = [numbers.get(label, _UNSEEN) for label in labels]
        for form in (str, str.strip, caseless, folded) if _UNSEEN in found else ():
            others = {at: form(labels[at]) for at, each in enumerate(found) if each == _UNSEEN}
            rare = places_of(others.values(), self.rare).tolist()
            for (at, text), place in zip(others.items(), rare, strict=True):
                found[at] = numbers.get(text, place if place < 0 else len(self.frequent) + place)
        return np.array(found, np.int32)

    def read(self, column: Column, name: str) -> Array:
        column = column.distinct()
        found = self._look_up(labels_of(column), self._numbers)
        return column.by_row(found, np.int32(self.missing if self.flags_missing else _UNSEEN))

    def is_known(self, cells: Array) -> Array:
        return np.asarray((cells != _UNSEEN) & (cells != self.missing))

    def sketch(self, column: Column, cells: Array) -> Array:
        return scattered(cells)

    @cached_property
    def _slots(self) -> tuple[Array, Array]:
        """The indicator of each number, and a column that counts the indicators."""
        other, has_other = len(self.frequent), len(self.rare) > 0
        slots = np.arange(self.missing + 2, dtype=np.int32).clip(max=other)
        slots[-2:] = other + has_other, other if has_other else _UNSEEN
        return slots, np.arange(len(self._indicators), dtype=np.int32)[:, None]

    def write(self, cells: Array, out: Array) -> None:
        slots, indicators = self._slots
        if self.effects is not None:
            out[len(indicators) :] = self.effects[cells].T
        if len(indicators) == 1:
            out[0] = np.where(slots[cells] == _UNSEEN, 0.5, slots[cells])
        else:
            out[: len(indicators)] = slots[cells] == indicators
