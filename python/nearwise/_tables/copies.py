"""Finding the training row that a later row is a copy of, by a sketch of its cells."""

from dataclasses import dataclass

import numpy as np

from nearwise._base.state import Field, saved
from nearwise._engine import Engine
from nearwise._index.index import Index
from nearwise._network.networks import product
from nearwise._tables.cells import Cells
from nearwise._typing import Array

#: A wider sketch is projected at random, which keeps its distances to about an eighth.
_MAX_WIDTH = 32
#: Equal sketches are nearer than this, for all their rounding.
EQUAL = 1e-9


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
)
@dataclass(frozen=True)
class Copies:
    """A row is a copy of an indexed one whose sketch is within the radius."""

    sketcher: Sketcher
    radius: float
    index: Index

    @classmethod
    def of(cls, sketcher: Sketcher, radius: float, points: Array, engine: Engine) -> "Copies":
        return cls(sketcher, radius, Index(points, n_jobs=engine.threads, backend=engine.backend))

    def find(self, cells: Cells, engine: Engine) -> Array:
        """The row of the index that each is a copy of, or −1."""
        self.index.n_jobs = engine.threads
        similarities, rows = self.index.search(self.sketcher.points(cells, engine), 1)
        return np.where(-similarities[:, 0] <= self.radius**2, rows[:, 0], -1)
