"""The groups that a table itself shows: rows that share a customer's number, or are near copies."""

from typing import NamedTuple

import numpy as np

from nearwise._base.labels import factorize
from nearwise._data.duplicates import first_rows, row_groups
from nearwise._data.near_copies import MIN_SHARE, copy_radius, linked_groups
from nearwise._engine import Engine
from nearwise._network.fit import MIN_ROWS, Examples
from nearwise._tables.cells import Cells
from nearwise._tables.copies import EQUAL, Copies, Sketcher
from nearwise._tables.identifiers import GapEncoding
from nearwise._tables.kinds import FittedColumn
from nearwise._tables.target import effects_of
from nearwise._typing import Array, Indices

#: Groups matter if no more than this share of the target's variance lies within them.
_MAX_WITHIN = 0.5
#: Numbers are a key if this share of it sets their values apart from the next ones.
_MIN_ROUGH = 0.25


class Entities(NamedTuple):
    ids: Indices
    #: The column whose values they are, or None for rows within a radius of each other.
    key: int | None
    radius: float
    #: The rows that a later row of one of them is a copy of.
    rows: Array
    #: The share of the target's variance that lies within them.
    within: float

    def copies(self, cells: Cells, engine: Engine) -> Copies:
        sketch = cells.sketch(self.key)[self.rows]
        sketcher = Sketcher.of_rows(sketch.shape[1]) if self.key is None else Sketcher(self.key)
        return Copies.of(sketcher, self.radius, sketcher.projected(sketch, engine), engine)


def find_groups(
    fitted: list[FittedColumn | None],
    targets: Array,
    weights: Array,
    groups: Indices | None,
    engine: Engine,
) -> tuple[Examples, Entities | None]:
    """Number the duplicates, and unless groups are given, look for a key or else near copies."""
    cells = Cells.of(fitted, len(targets))
    sketch = cells.sketch()
    examples = Examples(targets, weights, row_groups(sketch), groups)
    if groups is not None:
        return examples, None
    if keys := list(filter(None, (_by_key(*each, examples) for each in _possible_keys(cells)))):
        return examples, min(keys, key=lambda each: each.within)
    rows = examples.distinct
    points = Sketcher.of_rows(sketch.shape[1]).projected(sketch[rows], engine)
    if (radius := copy_radius(points, engine)) is None:
        return examples, None
    ids = linked_groups(points, radius, engine)
    if (within := _variance_within(ids, rows, examples)) > _MAX_WITHIN:
        return examples, None
    return examples, Entities(ids[examples.duplicate_ids], None, radius, rows, within)


def without_key(fitted: list[FittedColumn | None], entities: Entities) -> list[FittedColumn | None]:
    """The columns that say something of a new entity. Of a key's labels only the gaps do."""
    fitted = list(fitted)
    if (
        entities.key is not None
        and (key := fitted[entities.key])
        and key.encoding.kind == "category"
    ):
        gaps = GapEncoding().read(key.column, "")
        fitted[entities.key] = FittedColumn(GapEncoding(), key.column, gaps) if gaps.any() else None
    return fitted


def _possible_keys(cells: Cells) -> list[tuple[int, Array, bool]]:
    """Each column, its values with NaN for none, and whether they are amounts. Labels are first."""
    found = []
    for at, (_, read) in cells.others.items():
        if (encoding := cells.layout.others[at]).kind in ("category", "date") and read.ndim == 1:
            values = np.where(encoding.is_known(read), read, np.nan)
            found.append((at, values, encoding.kind == "date"))
    numbers = zip(cells.layout.numbers, cells.amounts, strict=True)
    return found + [(at, amounts, True) for at, amounts in numbers]


def _by_key(at: int, values: Array, are_amounts: bool, examples: Examples) -> Entities | None:
    """The rows of a key's value have like targets, which its amount does not explain."""
    is_missing = np.isnan(values[examples.distinct])
    rows = examples.distinct[~is_missing]
    distinct, ids = factorize(values[rows])
    if not MIN_ROWS <= len(distinct) <= len(rows) - MIN_SHARE / 2 * len(examples.distinct):
        return None
    if (within := _variance_within(ids, rows, examples)) > _MAX_WITHIN:
        return None
    if are_amounts and effects_of(ids, examples.vectors[rows]).rough < _MIN_ROUGH:
        return None
    # A row without a value stays with its duplicates alone.
    by_duplicate = len(distinct) + np.arange(len(examples.distinct))
    by_duplicate[~is_missing] = ids
    known = np.r_[rows[first_rows(ids)], examples.distinct[is_missing][:1]]
    return Entities(factorize(by_duplicate)[1][examples.duplicate_ids], at, EQUAL, known, within)


def _variance_within(ids: Array, rows: Array, examples: Examples) -> float:
    """1 unless enough groups have several rows, and they are more than the classes."""
    sizes = np.bincount(ids)
    n_classes = 1 if examples.labels is None else np.count_nonzero(np.bincount(examples.labels))
    if np.count_nonzero(sizes > 1) < max(MIN_ROWS, 2 * n_classes):
        return 1.0
    vectors = examples.vectors[rows[repeats := sizes[ids] > 1]]
    return effects_of(ids[repeats], vectors).within if np.ptp(vectors, axis=0).any() else 1.0
