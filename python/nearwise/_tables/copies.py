"""Which rows of a table are copies of each other, and which training rows a later row is a copy of.

Copies are held out together, so the vote is calibrated for rows that have none. A later row that
has some is put at their point, where they weigh as much as held-out copies deserved.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearwise._base.labels import factorize
from nearwise._base.state import Field, saved
from nearwise._data.duplicates import first_rows
from nearwise._data.near_copies import MIN_SHARE, copy_radius, linked_groups
from nearwise._engine import Engine
from nearwise._index.index import Index
from nearwise._network.fit import MIN_ROWS, Examples
from nearwise._network.networks import product
from nearwise._tables.cells import Cells
from nearwise._tables.target import effects_of
from nearwise._typing import Array, Indices

#: A wider sketch is projected at random, which keeps its distances to about an eighth.
_MAX_WIDTH = 32
#: Equal sketches are nearer than this, for all their rounding.
EQUAL = 1e-9
#: Groups are pooled if this share of their rows are in groups that have one target each.
_MIN_PURE = 0.9
#: The most of the target's variance that may lie within groups: of near copies, and of a key.
_MAX_WITHIN_COPIES, _MAX_WITHIN_KEY = 0.5, 0.1
#: Among numbers, a key's target is as unlike that of the next value as of any, or at least half so.
_MIN_ROUGHNESS = 0.5


@saved("Sketcher", key=Field(int | None), axes=Field("f", "sp", may_be_none=True))
@dataclass(frozen=True)
class Sketcher:
    """Gives each row a point of a few coordinates, from `Cells.sketch`."""

    #: The one column to take, such as a customer's number. None for all of them.
    key: int | None
    axes: Array | None = None

    @classmethod
    def of_rows(cls, width: int) -> "Sketcher":
        """For sketches of this width."""
        axes = np.random.default_rng(0).normal(0, _MAX_WIDTH**-0.5, (width, _MAX_WIDTH))
        return cls(None, axes if width > _MAX_WIDTH else None)

    def points(self, cells: Cells, engine: Engine) -> Array:
        return self.projected(cells.sketch(self.key), engine)

    def projected(self, sketch: Array, engine: Engine) -> Array:
        sketch = np.ascontiguousarray(sketch)
        return sketch if self.axes is None else product(sketch, self.axes, engine)


@saved(
    "Copies",
    sketcher=Field(Sketcher),
    radius=Field(float, holds=lambda self: self.radius > 0),
    index=Field(Index),
    pools=Field("i", "n", holds=lambda self: len(self.pools) == len(self.index)),
)
@dataclass(frozen=True)
class Copies:
    """A row is a copy of a training row whose sketch is within the radius."""

    sketcher: Sketcher
    radius: float
    #: Some training rows' sketches, and the pool of each.
    index: Index
    pools: Array

    def find(self, cells: Cells, engine: Engine) -> Array:
        """The pool that each row is a copy of, or −1."""
        self.index.n_jobs = engine.threads
        similarities, rows = self.index.search(self.sketcher.points(cells, engine), 1)
        return np.where(-similarities[:, 0] <= self.radius**2, self.pools[rows[:, 0]], -1)


class Entities(NamedTuple):
    """Groups that the table itself shows."""

    ids: Indices
    key: int | None
    radius: float
    #: Whether each has one target, and so can vote as one.
    are_pure: bool
    #: The rows that a later row can be a copy of.
    rows: Array


def find_entities(
    cells: Cells, sketch: Array, examples: Examples, engine: Engine
) -> Entities | None:
    """Those of a key if there is one, or else near copies."""
    rows, spread = examples.distinct, examples.duplicate_ids
    if keys := list(filter(None, (_by_key(*each, examples) for each in _values(cells)))):
        return min(keys, key=lambda each: each.ids.max())
    points = Sketcher.of_rows(sketch.shape[1]).projected(sketch[rows], engine)
    if (radius := copy_radius(points, engine)) is None:
        return None
    ids = linked_groups(points, radius, engine)
    if not _share_targets(ids, rows, examples, _MAX_WITHIN_COPIES):
        return None
    return Entities(ids[spread], None, radius, _are_pure(ids, examples.targets[rows]), rows)


def _values(cells: Cells) -> list[tuple[int, Array, bool]]:
    """Each possible key, its values with NaN for none, and whether they are amounts."""
    found = [(at, row, True) for at, row in zip(cells.layout.numbers, cells.amounts, strict=True)]
    for at, (_, read) in cells.others.items():
        if (encoding := cells.layout.others[at]).kind in ("category", "date") and read.ndim == 1:
            values = np.where(encoding.is_known(read), read, np.nan)
            found.append((at, values, encoding.kind == "date"))
    return found


def _by_key(at: int, values: Array, are_amounts: bool, examples: Examples) -> Entities | None:
    """A key's repeated values each have one target, which its amount does not explain."""
    rows = examples.distinct[~np.isnan(values[examples.distinct])]
    distinct, ids = factorize(values[rows])
    if not MIN_ROWS <= len(distinct) <= len(rows) - MIN_SHARE / 2 * len(examples.distinct):
        return None
    if not _are_pure(ids, examples.targets[rows]):
        return None
    if not _share_targets(ids, rows, examples, _MAX_WITHIN_KEY):
        return None
    if are_amounts and effects_of(ids, examples.vectors[rows]).rough < _MIN_ROUGHNESS:
        return None
    # A row without a value stays with its duplicates alone.
    by_duplicate = len(distinct) + np.arange(len(examples.distinct))
    by_duplicate[examples.duplicate_ids[rows]] = ids
    spread = factorize(by_duplicate)[1][examples.duplicate_ids]
    return Entities(spread, at, EQUAL, True, rows[first_rows(ids)])


def _share_targets(ids: Array, rows: Array, examples: Examples, max_within: float) -> bool:
    """Whether enough groups repeat, are more than the classes, and have like targets within."""
    sizes = np.bincount(ids)
    repeats = sizes[ids] > 1
    n_classes = 1 if examples.labels is None else len(np.unique(examples.labels))
    if np.count_nonzero(sizes > 1) < max(MIN_ROWS, 2 * n_classes):
        return False
    vectors = examples.vectors[rows[repeats]]
    return bool(np.ptp(vectors) > 0 and effects_of(ids[repeats], vectors).within <= max_within)


def _are_pure(ids: Array, targets: Array) -> bool:
    is_mixed = np.bincount(ids, targets != targets[first_rows(ids)][ids]) > 0
    return bool(np.mean(is_mixed[ids][np.bincount(ids)[ids] > 1]) <= 1 - _MIN_PURE)
