"""Deciding what each column of a table holds, and fitting the encoding for that."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearwise._base.column import Column
from nearwise._base.frames import read_objects
from nearwise._base.warnings import warn
from nearwise._tables.categories import CategoryEncoding, value_weights
from nearwise._tables.dates import DateEncoding
from nearwise._tables.identifiers import MIN_IDENTIFIERS, GapEncoding, is_row_number
from nearwise._tables.labels import labels_of
from nearwise._tables.numbers import NumberEncoding
from nearwise._tables.readings import Reading, detect, warn_of_lost, words_among
from nearwise._tables.words import WordEncoding, count_words
from nearwise._typing import Array

#: Each names its outputs by `suffixes`, `read`s a column into cells, and `write`s a block of those.
#: `is_known` says which cells it could read, and `sketch` gives a few numbers that tell them apart.
Encoding: TypeAlias = NumberEncoding | DateEncoding | CategoryEncoding | WordEncoding | GapEncoding

#: The share of distinct values, or of rows, that is nearly all of them.
_NEARLY_ALL = 0.9
#: Free text has more values than this, or a new one in each row, and so many words on average.
_MANY_TEXTS, _MIN_WORDS = 128, 3
_PADDED_CODE = re.compile(r"0\d+")


class FittedColumn(NamedTuple):
    encoding: Encoding
    #: The training rows, as they came and as the encoding reads them.
    column: Column
    cells: Any


@dataclass(frozen=True)
class EncodingFitter:
    n_bins: int
    max_categories: int
    #: Positive, one for each row of the columns that it is given. None if all are equal.
    weights: Array | None
    drops_row_numbers: bool = True

    def fit(self, column: Column, name: str, is_listed: bool) -> FittedColumn | None:
        """None for a column that gives no output. Each of the column's values must be in use."""
        if is_listed or column.kind == "boolean":
            encoding: Encoding | None = self._categories(column)
        elif column.is_categorical or _has_padded_codes(column):
            encoding = self._categories_or_text(column.distinct(), name)
        elif (reading := detect(column, name)) is None:
            encoding = self._categories_or_text(column, name)
        elif (
            self.drops_row_numbers
            and reading.measure == "number"
            and is_row_number(column, reading.amounts, name)
        ):
            encoding = _identifier(column, name, "or if it is an amount, convert it to floats")
        else:
            return self._amounts(column, reading, name)
        if encoding is None or not encoding.suffixes():
            return None
        return FittedColumn(encoding, column, encoding.read(column, name))

    def _amounts(self, column: Column, reading: Reading, name: str) -> FittedColumn | None:
        words = self._repeated_words(column, reading, name)
        number = NumberEncoding.fit(column, reading, self.weights, self.n_bins, words)
        encoding: Encoding = number
        if reading.measure == "date":
            encoding = DateEncoding.fit(number, reading.amounts, reading.zone)
        cells = number.cells(column, reading)
        return FittedColumn(encoding, column, cells) if encoding.suffixes() else None

    def _repeated_words(self, column: Column, reading: Reading, name: str) -> tuple[str, ...]:
        """The texts among amounts that get an output. One that occurs once is only missing."""
        if not (words := words_among(column, reading.amounts)):
            return ()
        counts, by_value = Counter[str](), value_weights(column, None)[1:]
        for at, word in words.items():
            counts[word] += by_value[at]
        kept = {word for word, count in counts.most_common(self.max_categories) if count > 1}
        if lost := [str(column.values[at]) for at, word in words.items() if word not in kept]:
            warn_of_lost(name, reading.measure, sorted(lost))
        return tuple(sorted(kept))

    def _categories(self, column: Column) -> Encoding:
        return CategoryEncoding.fit(column, self.weights, self.max_categories)

    def _categories_or_text(self, column: Column, name: str) -> Encoding | None:
        """Tell categories from free text and from identifiers."""
        n_values = len(column.values)
        # Rows are counted, not weighed: an identifier stays one whatever its row's weight.
        n_cells = column.by_row(np.ones(n_values, bool), False).sum()
        are_all_new = n_values >= max(_NEARLY_ALL * n_cells, MIN_IDENTIFIERS)
        are_many = are_all_new or n_values > max(_MANY_TEXTS, self.max_categories)
        is_wordy = column.kind == "text" and are_many
        if is_wordy and count_words(labels_of(column)) >= _MIN_WORDS * n_values:
            encoding = WordEncoding.fit(column, self.weights, self.max_categories)
            if encoding.words:
                return encoding
        if are_all_new:
            return _identifier(column, name, "or list it in `categorical`")
        return self._categories(column)


def _has_padded_codes(column: Column) -> bool:
    """As postcodes are kept, in text so that their zeros stay. Many such may be amounts."""
    if column.kind != "text" or len(column.values) >= min(_NEARLY_ALL * len(column), _MANY_TEXTS):
        return False
    texts = labels_of(column)
    return (
        all(map(str.isdigit, texts))
        and any(map(_PADDED_CODE.fullmatch, texts))
        and len(texts[0]) != 8  # these may be dates, with "00000000" for none
    )


def _identifier(column: Column, name: str, way_out: str) -> Encoding | None:
    has_gaps = bool(GapEncoding().read(column, name).any())
    warn(
        f"X's column {name!r} has a new value in nearly every cell, as an identifier would, and is "
        f"ignored{' but for which cells are missing' * has_gaps}. Drop it, {way_out}."
    )
    return GapEncoding() if has_gaps else None


def counted_rows(column: Column, rows: Array | None) -> Column:
    """The column as it would have been read if it had only these rows. None is all of them."""
    if rows is None:
        return column
    column = column.take(rows)
    if column.kind == "text" and column.codes is not None and not column.is_categorical:
        # The only text among numbers may have been in another row.
        return read_objects(column.values.tolist()).indexed(column.codes)
    return column
