"""The kernels that both back ends provide.

Matrices are C-contiguous and share one floating type. Distances are squared. `anchors` and `items`
are ascending row numbers, or None for every row, and results add up over disjoint anchors.
"""

from typing import Protocol

from nearwise._typing import Array, GroupSums, Indices


class PairList(Protocol):
    """A fixed list of (anchor, item) rows, ordered by anchor."""

    def __len__(self) -> int: ...

    def pairs(self) -> Array: ...

    def merged(self, other: "PairList", threads: int) -> "PairList": ...

    def distances(self, points: Array, threads: int) -> Array: ...

    def add_gradient(self, points: Array, weights: Array, gradient: Array, threads: int) -> None:
        """Add the gradient of the weighted sum of the distances."""

    def hinge(
        self,
        points: Array,
        margins: Array,
        weight: float,
        max_impostors: int,
        gradient: Array,
        threads: int,
    ) -> tuple[float, Array]:
        """Like `hinge_sweep` on each anchor's nearest pairs only, and adding to `gradient`."""


class Searcher(Protocol):
    """Float16 points take float32 queries. Only rows whose `mask` is True can be found."""

    def search(
        self, queries: Array | None, k: int, threads: int, mask: Array | None = None
    ) -> tuple[Array, Array]:
        """Distances and rows, nearest first. Without queries, each item's other items.

        The distances are float64, as they were ranked, so that results merge in the same order.
        Where the rows run out, they are inf and the rows −1.
        """

    def search_within(
        self, queries: Array, radii_sq: Array, threads: int, mask: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """How many rows are strictly inside each query's radius, then their distances and rows."""


class EnergyRule(Protocol):
    def energies(self, queries: Array, push_weight: float, threads: int) -> Array:
        """What LMNN's loss would gain if each query joined each class."""


class Core(Protocol):
    def PairGraph(self, n_rows: int, anchors: Indices, items: Indices) -> PairList: ...

    def project(self, points: Array, map: Array, embedding: Array, threads: int) -> None: ...

    def backproject(self, gradient: Array, points: Array, threads: int) -> Array: ...

    def affine_map(
        self, points: Array, centre: Array, map: Array, offset: Array, threads: int
    ) -> Array:
        """(points − centre) mapᵀ + offset."""

    def matmul(
        self,
        first: Array,
        transposes_first: bool,
        second: Array,
        transposes_second: bool,
        threads: int,
    ) -> Array: ...

    def descending_eigh(self, matrix: Array, threads: int) -> tuple[Array, Array]:
        """From the lower triangle, in float64: the eigenvalues, and the eigenvectors as rows."""

    def solve_triangular(self, lower: Array, transposes: bool, rows: Array, threads: int) -> None:
        """Replace each row b with the x of L x = b, or of Lᵀ x = b, in float64."""

    def softmax_sweep(
        self,
        points: Array,
        labels: Indices,
        anchors: Indices | None,
        log_floor: float,
        cutoff: float,
        gradient: Array,
        threads: int,
    ) -> float:
        """NCA's Σ p, or Σ log(p + log_floor) if the floor is positive. Fills `gradient`.

        Neighbours whose probability is below exp(−cutoff) times the nearest one's may be left out.
        """

    def regression_sweep(
        self,
        points: Array,
        targets: Array,
        anchors: Indices | None,
        cutoff: float,
        gradient: Array,
        threads: int,
    ) -> float:
        """MLKR's Σ (target − soft vote of the other rows)², with `cutoff` and `gradient` alike."""

    def contrastive_softmax(
        self,
        anchors: Array,
        candidates: Array,
        starts: Array,
        relevant: Indices,
        weights: Array,
        threads: int,
    ) -> tuple[float, Array, Array]:
        """InfoNCE on dot products, and both sides' gradients.

        Anchor i's relevant candidates are relevant[starts[i]:starts[i + 1]]. Each adds its weight ×
        −log of its share, in a softmax over it and the candidates that are not relevant.
        """

    def batch_softmax(
        self,
        points: Array,
        groups: Indices,
        labels: Indices | None,
        targets: Array | None,
        n_anchors: int,
        first_candidate: int,
        log_floor: float,
        gradient: Array | None,
    ) -> float:
        """Given labels, −Σ log(p + log_floor), and given targets, MLKR's loss. Fills `gradient`.

        The first `n_anchors` rows pick among those from `first_candidate` on that are of another
        group, by √(squared distance + 0.01).
        """

    def network_losses(
        self,
        parameters: Array,
        columns: Indices,
        n_hidden: int,
        n_outputs: int,
        features: Array,
        centre: Array,
        groups: Indices,
        labels: Indices | None,
        targets: Array | None,
        batches: Indices,
        n_anchors: int,
        first_candidate: int,
        dropout: Array | None,
        log_floor: float,
        gradient: Array | None,
        threads: int,
    ) -> Array:
        """`batch_softmax` of each network's outputs on its batch. Fills `gradient`.

        `parameters`, `batches` and `gradient` have a row for each network, laid out as `Networks`
        says. `dropout` has a factor for each row of a batch and hidden unit.
        """

    def adam_step(
        self,
        parameters: Array,
        momentum: Array,
        second_moments: Array,
        average: Array,
        gradient: Array,
        ends: Array,
        rates: Array,
        threads: int,
    ) -> None:
        """Update the first four, which have a row for each network, in place.

        The tensors in a row stop at `ends`. Each has one second moment, and a row of `rates`: the
        step, the decay, and the new value's share in each moment and in the average.
        """

    def hinge_sweep(
        self,
        points: Array,
        labels: Indices,
        anchors: Indices | None,
        items: Indices | None,
        margins: Array,
        weight: float,
        gradient: Array,
        threads: int,
    ) -> tuple[float, Array]:
        """Weight × Σ [margin − distance]₊, and its slopes in the margins. Fills `gradient`."""

    def find_impostors(
        self,
        points: Array,
        labels: Indices,
        anchors: Indices | None,
        items: Indices | None,
        radii_sq: Array,
        max_impostors: int,
        max_pairs: int,
        threads: int,
    ) -> PairList | None:
        """Each anchor's nearest of other classes within its radius; None if over `max_pairs`."""

    def find_targets(
        self, points: Array, labels: Indices, anchors: Indices | None, k: int, threads: int
    ) -> Array: ...

    def searcher(self, points: Array, expected_queries: int, threads: int) -> Searcher: ...

    def group_sums(
        self, points: Array, members: Indices, bounds: Array, origin: Array, threads: int
    ) -> GroupSums:
        """Sums about `origin` over the groups members[bounds[g]:bounds[g + 1]]."""

    def pair_sums(
        self, first: Array, second: Array, weights: Array, origin: Array, threads: int
    ) -> GroupSums:
        """The same, with each pair a group of two that counts `weights` times."""

    def quadratic_forms(self, rows: Array, matrix: Array, threads: int) -> Array:
        """xᵀ matrix x for each row x, in float64."""

    def weighted_scatter(self, rows: Array, weights: Array, threads: int) -> Array:
        """Σ weight x xᵀ over the rows, in float64."""

    def affinity_sums(
        self, points: Array, bounds: Array, scales: Array, threads: int
    ) -> tuple[Array, Array]:
        """Each row's total affinity in its class, and Σ affinity × row over the rows after it.

        Class c is points[bounds[c]:bounds[c + 1]]. An affinity is exp(−distance × both scales).
        """

    def graphical_lasso_pass(
        self, covariance: Array, penalties: Array, precision: Array, dual: Array
    ) -> None:
        """Update each column of M, the precision, and of its dual, in place and in float64.

        Passes converge to the minimum of tr(covariance M) − log det M + Σ penalties |M|.
        """

    def comparison_hinge(
        self, distances: Array, near: Indices, far: Indices, weights: Array, smoothing: float
    ) -> tuple[float, float, Array]:
        """Σ weight × [1 + distances[near] − distances[far]]₊, smoothed and exact.

        Within ±smoothing of the corner, the hinge is replaced by the parabola that joins its sides.
        Also returns the smoothed sum's slopes in the distances.
        """

    def average_linkage(self, points: Array, signs: Array, offsets: Array, threads: int) -> Array:
        """SciPy's linkage matrix for Σ signs (a − b)² + offset(a) + offset(b), in float64."""

    def energy_rule(
        self, points: Array, labels: Indices, margins: Array, threads: int
    ) -> EnergyRule: ...
