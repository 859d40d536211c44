"""A table's cells as some encodings read them, and the matrix that they make of those."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from nearwise._base.column import Column
from nearwise._base.memory import check_memory
from nearwise._tables.kinds import Encoding, FittedColumn
from nearwise._tables.numbers import NumberBlock, NumberEncoding
from nearwise._tables.table import Columns
from nearwise._typing import Array

_BLOCK_CELLS, _MIN_BLOCK_ROWS = 2**19, 1024


class Layout:
    """Where each column's outputs go. The columns of plain numbers are handled together."""

    def __init__(self, encodings: list[Encoding | None]) -> None:
        self.encodings = encodings
        widths = [len(each.suffixes()) if each else 0 for each in encodings]
        #: Column i has the outputs from `starts[i]` up to `starts[i + 1]`.
        self.starts = [0, *accumulate(widths)]
        self.width = self.starts[-1]
        self.numbers = {
            at: each
            for at, each in enumerate(encodings)
            if isinstance(each, NumberEncoding) and each.is_plain
        }
        self.others = {
            at: each for at, each in enumerate(encodings) if each and at not in self.numbers
        }
        self.block = NumberBlock([*self.numbers.values()], [self.starts[at] for at in self.numbers])

    def linear_outputs(self) -> Array:
        """All but the bins, which a linear model would only overfit."""
        suffixes = [end for each in self.encodings if each for end in each.suffixes()]
        return np.flatnonzero([not end.startswith("_bin") for end in suffixes])

    def read(self, table: Columns, places: Sequence[int], names: list[str]) -> "Cells":
        """`places` says where each column is in the table."""
        amounts, unread = table.plain_numbers([places[at] for at in self.numbers])
        listed = list(self.numbers) if unread else []
        for row in unread:
            at = listed[row]
            amounts[row] = self.numbers[at].read(table.amounts(places[at]), names[at])
        others = {}
        for at, each in self.others.items():
            column = (table.amounts if each.kind in ("number", "date") else table.labels)(
                places[at]
            )
            others[at] = column, each.read(column, names[at])
        return Cells(self, amounts, others)


@dataclass(frozen=True)
class Cells:
    layout: Layout
    #: A row for each of the layout's `numbers`.
    amounts: Array
    #: For each of its `others`, the column and what its encoding read.
    others: dict[int, tuple[Column, Any]]

    @classmethod
    def of(cls, fitted: Sequence[FittedColumn | None], n_rows: int) -> "Cells":
        layout = Layout([each.encoding if each else None for each in fitted])
        used = {at: each for at, each in enumerate(fitted) if each}
        amounts = np.array([used[at].cells for at in layout.numbers], np.float64)
        others = {at: (used[at].column, used[at].cells) for at in layout.others}
        return cls(layout, amounts.reshape(-1, n_rows), others)

    def __len__(self) -> int:
        return int(self.amounts.shape[1])

    def known_shares(self) -> Array:
        """The share of each column's cells that its encoding could read."""
        shares = np.zeros(len(self.layout.encodings))
        shares[list(self.layout.numbers)] = np.mean(self.amounts == self.amounts, axis=1)
        for at, (_, cells) in self.others.items():
            shares[at] = self.layout.others[at].is_known(cells).mean()
        return shares

    def sketch(self, only: int | None = None) -> Array:
        """A few numbers for each cell of a row, or of one column, that owe nothing to the target.

        They are equal for equal cells, and near for numbers that are near.
        """
        layout = self.layout
        if only in layout.numbers:
            amounts = self.amounts[list(layout.numbers).index(only)]
            return layout.numbers[only].sketch(Column("number", amounts), amounts)
        parts = [
            layout.others[at].sketch(*read)
            for at, read in self.others.items()
            if only in (None, at)
        ]
        return np.hstack(parts + [layout.block.sketch(self.amounts)] * (only is None))

    def encoded(self) -> Array:
        layout, n_rows, width = self.layout, len(self), self.layout.width
        way_out = "Lower n_bins or max_categories, or drop columns."
        check_memory("The encoded table", (n_rows, width), 4, way_out)
        encoded = np.empty((n_rows, width), np.float32)
        # An output is written fastest as a row, so a block of them is filled and then transposed.
        step = max(_BLOCK_CELLS // width, _MIN_BLOCK_ROWS)
        check_memory("A block of the encoded table", (min(step, n_rows), width), 24, way_out)
        buffer = np.empty((width, min(step, n_rows)), np.float32)
        for first in range(0, n_rows, step):
            rows, block = slice(first, first + step), buffer[:, : n_rows - first]
            layout.block.write(self.amounts[:, rows], block)
            for at, (_, cells) in self.others.items():
                outputs = block[layout.starts[at] : layout.starts[at + 1]]
                layout.others[at].write(cells[rows], outputs)
            encoded[rows] = block.T
        return encoded
