"""The kernels that both back ends provide.

Matrices are C-contiguous and share one floating type. Distances are squared. `anchors` and `items`
are ascending row numbers, or None for every row, and results add up over disjoint anchors.
"""

from typing import Protocol

from nearwise._typing import Array, Rows

#: Count, total, and the between-group, within-group and unbiased within-group sums of squares.
GroupSums = tuple[float, Array, Array, Array, Array]


class Pairs(Protocol):
    """A fixed list of (anchor, item) rows, ordered by anchor."""

    def __len__(self) -> int: ...

    def pairs(self) -> Array: ...

    def merged(self, other: "Pairs", threads: int) -> "Pairs": ...

    def distances(self, points: Array, threads: int) -> Array: ...

    def add_gradient(self, points: Array, weights: Array, gradient: Array, threads: int) -> None:
        """Add the gradient of the weighted sum of the distances."""

    def hinge(
        self, points: Array, margins: Array, weight: float, most: int, gradient: Array, threads: int
    ) -> tuple[float, Array]:
        """Like `hinge_sweep` on each anchor's `most` nearest pairs, but adding to `gradient`."""


class Searcher(Protocol):
    def search(self, queries: Array | None, k: int, threads: int) -> tuple[Array, Array]:
        """Distances and rows, nearest first. Without queries, each item's other items."""


class Core(Protocol):
    def PairGraph(self, n_rows: int, anchors: Rows, items: Rows) -> Pairs: ...

    def project(self, points: Array, map: Array, embedding: Array, threads: int) -> None: ...

    def backproject(self, gradient: Array, points: Array, threads: int) -> Array: ...

    def softmax_sweep(
        self,
        points: Array,
        labels: Rows,
        anchors: Rows | None,
        log_floor: float,
        cut: float,
        gradient: Array,
        threads: int,
    ) -> float:
        """NCA's Σ p, or Σ log(p + log_floor) if the floor is positive. Fills `gradient`.

        Neighbours whose share is below exp(−cut) times the nearest one's may be left out.
        """

    def hinge_sweep(
        self,
        points: Array,
        labels: Rows,
        anchors: Rows | None,
        items: Rows | None,
        margins: Array,
        weight: float,
        gradient: Array,
        threads: int,
    ) -> tuple[float, Array]:
        """Weight × Σ [margin − distance]₊, and its slopes in the margins. Fills `gradient`."""

    def find_impostors(
        self,
        points: Array,
        labels: Rows,
        anchors: Rows | None,
        items: Rows | None,
        radii: Array,
        most: int,
        limit: int,
        threads: int,
    ) -> Pairs | None:
        """Each anchor's `most` nearest of other classes in its radius; None if over `limit`."""

    def find_targets(
        self, points: Array, labels: Rows, anchors: Rows | None, k: int, threads: int
    ) -> Array: ...

    def searcher(self, points: Array, expected_queries: int, threads: int) -> Searcher: ...

    def group_sums(
        self, points: Array, members: Rows, bounds: Array, origin: Array, threads: int
    ) -> GroupSums:
        """Sums about `origin` over the groups members[bounds[g]:bounds[g + 1]]."""

    def pair_sums(
        self, first: Array, second: Array, weights: Array, origin: Array, threads: int
    ) -> GroupSums:
        """The same, with each pair a group of two that counts `weights` times."""

    def average_linkage(self, points: Array, signs: Array, offsets: Array, threads: int) -> Array:
        """SciPy's linkage matrix for Σ signs (a − b)² + offset(a) + offset(b), in float64."""

    def class_energies(
        self,
        points: Array,
        labels: Rows,
        margins: Array,
        queries: Array,
        push_weight: float,
        threads: int,
    ) -> Array:
        """What LMNN's loss would gain if each query joined each class."""
