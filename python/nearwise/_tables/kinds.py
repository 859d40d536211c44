"""Deciding what each column of a table holds, and fitting the encoding for that."""

import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nearwise._base.column import Column
from nearwise._base.frames import read_objects
from nearwise._base.memory import check_memory
from nearwise._base.warnings import warn
from nearwise._tables.categories import CategoryEncoding, WordEncoding
from nearwise._tables.dates import DateEncoding
from nearwise._tables.numbers import NumberEncoding
from nearwise._tables.readings import examples, parse, read_amounts, read_parsed, unparsed
from nearwise._typing import Array

#: Each names its outputs by `suffixes`, `read`s a column into cells, and `write`s a block of those.
Encoding: TypeAlias = NumberEncoding | DateEncoding | CategoryEncoding | WordEncoding

#: The share of distinct values, or of rows, that is nearly all of them.
_NEARLY_ALL = 0.9
#: Fewer values than this may all differ by chance, so they are not taken for identifiers.
_MIN_IDENTIFIERS = 20
#: Free text has more values than this, or a new one in each row, and so many words on average.
_MANY_TEXTS, _MIN_WORDS = 128, 3
#: A number in any country's style, perhaps with a currency or a per cent sign.
_NUMBER_LIKE = re.compile(r"[\s$€£¥+-]*[.,]?\d[\d.,'\s]*([eE][+-]?\d+)?[\s$€£¥%]*")
_DIGIT = re.compile(r"\d")
_BLOCK_CELLS, _MIN_BLOCK_ROWS = 2**21, 1024


def _fit_parsed(column: Column, name: str) -> tuple[str, Array] | None:
    """Return what a column of text measures, and each row's amount. None if it is only text."""
    texts = list(filter(str.strip, map(str, column.values)))
    if 2 * sum(map(bool, map(_DIGIT.search, texts))) < max(len(texts), 1):
        return None
    is_numeric = 2 * sum(map(bool, map(_NUMBER_LIKE.fullmatch, texts))) > len(texts)
    measure = "number" if is_numeric else "date"
    amounts = parse(column.values, measure)
    left_out = unparsed(column.values, amounts)
    # "n/a" is a missing cell, but "1,5" is an amount that would be lost.
    loses_nothing = 2 * len(left_out) < len(texts) and not any(map(_DIGIT.search, left_out))
    if loses_nothing or len(left_out) <= (1 - _NEARLY_ALL) * len(texts):
        return measure, read_parsed(column, amounts, measure, name)
    if is_numeric:
        warn(
            f"X's column {name!r} holds numbers as text, in a form that is not guessed at: "
            f"{examples(left_out)}. It was read as text, not as numbers. Convert it yourself, or "
            "if it holds categories, list it in `categorical`."
        )
    return None


@dataclass(frozen=True)
class EncodingFitter:
    n_bins: int
    max_categories: int
    #: Positive, one for each row of the columns that it is given. None if all are equal.
    weights: Array | None

    def fit(self, column: Column, name: str, is_listed: bool) -> Encoding | None:
        """None for a column that gives no output. Each of the column's values must be in use."""
        if is_listed or column.kind == "boolean":
            encoding: Encoding | None = self._categories(column)
        elif column.is_categorical:
            encoding = self._categories_or_text(column.distinct(), name)
        elif column.kind != "text":
            encoding = self._numbers_or_dates(
                read_amounts(column, column.kind, name), column.kind, column
            )
        elif (parsed := _fit_parsed(column, name)) is not None:
            encoding = self._numbers_or_dates(parsed[1], parsed[0], column)
        else:
            encoding = self._categories_or_text(column, name)
        return encoding if encoding is not None and encoding.suffixes() else None

    def _numbers_or_dates(self, amounts: Array, measure: str, column: Column) -> Encoding:
        if measure == "date":
            return DateEncoding.fit(amounts, self.weights, column.zone, self.n_bins)
        return NumberEncoding.fit(amounts, self.weights, measure, self.n_bins)

    def _categories(self, column: Column) -> Encoding:
        return CategoryEncoding.fit(column, self.weights, self.max_categories)

    def _categories_or_text(self, column: Column, name: str) -> Encoding | None:
        """Tell categories from free text and from identifiers."""
        n_values = len(column.values)
        # Rows are counted, not weighed: an identifier stays one whatever its row's weight.
        n_cells = column.by_row(np.ones(n_values, bool), False).sum()
        are_all_new = n_values >= max(_NEARLY_ALL * n_cells, _MIN_IDENTIFIERS)
        if column.kind == "text" and (
            are_all_new or n_values > max(_MANY_TEXTS, self.max_categories)
        ):
            n_words = sum(len(str(text).split()) for text in column.values)
            if n_words >= _MIN_WORDS * n_values:
                encoding = WordEncoding.fit(column, self.weights, self.max_categories)
                if encoding.words:
                    return encoding
        if are_all_new:
            warn(
                f"X's column {name!r} has {n_values:,} different values in {n_cells:,} cells, as "
                "an identifier would, and is ignored. Drop it, or list it in `categorical`."
            )
            return None
        return self._categories(column)


def counted_rows(column: Column, rows: Array | None) -> Column:
    """The column as it would have been read if it had only these rows. None is all of them."""
    if rows is None:
        return column
    column = column.take(rows)
    if column.kind == "text" and column.codes is not None and not column.is_categorical:
        # The only text among numbers may have been in another row.
        return read_objects(column.values.tolist()).indexed(column.codes)
    return column


def encode(parts: list[tuple[Encoding, Any]], n_rows: int) -> Array:
    """Join the outputs of each encoding for the cells that it has read."""
    ends = np.cumsum([len(encoding.suffixes()) for encoding, _ in parts]).tolist()
    shape = (n_rows, ends[-1])
    check_memory("The encoded table", shape, 4, "Lower n_bins or max_categories, or drop columns.")
    encoded = np.empty(shape, np.float32)
    # An output is written fastest as a row, so a block of them is filled and then transposed.
    step = max(_BLOCK_CELLS // ends[-1], _MIN_BLOCK_ROWS)
    buffer = np.empty((ends[-1], min(step, n_rows)), np.float32)
    for first in range(0, n_rows, step):
        rows, block = slice(first, first + step), buffer[:, : n_rows - first]
        for (encoding, cells), start, end in zip(parts, [0, *ends], ends, strict=False):
            encoding.write(cells[rows], block[start:end])
        encoded[rows] = block.T
    return encoded
