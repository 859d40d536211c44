"""The metric that ITML, LFDA, LSML, SCML and SDML start from, as coordinates to learn in."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearwise._base.arrays import row_blocks
from nearwise._base.memory import check_memory
from nearwise._data.moments import Moments, SufficientStats
from nearwise._data.rows import LocalRows
from nearwise._data.statistics import sufficient_stats
from nearwise._data.supervision import Pairs, Similar
from nearwise._engine import Engine
from nearwise._learner import LearnedMap
from nearwise._linalg.algebra import descending_eigh, matmul
from nearwise._linalg.basis import WhitenedBasis
from nearwise._linalg.coordinates import apply_map
from nearwise._linalg.differences import Differences, GraphDifferences
from nearwise._linalg.points import Product, dense
from nearwise._linear.discriminant import solve_discriminant
from nearwise._linear.guard import guarded_priors, unseen_prior
from nearwise._selection.priors import Prior, choose_prior, measure_on_groups
from nearwise._typing import Array, Points

#: Under this purity, similar rows are seldom neighbours, so purity cannot choose among the priors.
_MIN_PURITY = 0.05


def is_auto(prior: Any) -> bool:
    return isinstance(prior, str) and prior == "auto"


@dataclass(frozen=True)
class PriorSpace:
    """Coordinates z = root @ (x − centre), in which the prior is Euclidean distance."""

    #: An array, or a `Product` if the rows are sparse and wide.
    root: Any
    #: The same as a map of the whitened coordinates, so that it is a root of z's covariance.
    spread: Array
    basis: WhitenedBasis
    stats: SufficientStats
    #: How many components a map has by default.
    n_components: int
    engine: Engine

    @classmethod
    def of(
        cls,
        rows: LocalRows,
        supervision: Similar,
        prior: str | Array,
        others: Moments | None = None,
    ) -> "PriorSpace":
        """`prior` is "auto", "covariance", a root, or "span": the identity, in the rows' span.

        `others` are of rows that `supervision` leaves out. A feature may vary among those alone.
        """
        if isinstance(supervision, Pairs) and not is_auto(prior):
            supervision = replace(supervision, is_similar=np.ones_like(supervision.is_similar))
        stats = sufficient_stats(rows, supervision, count_once=is_auto(prior))
        total = stats.grouped + stats.ungrouped
        total = total if others is None else total + others
        if is_auto(prior):
            return cls._estimated(rows, supervision, stats, total)
        basis = total.whitened_basis()
        if not isinstance(prior, str):
            return cls(prior, basis.from_features(prior), basis, stats, len(prior), rows.engine)
        scale = basis.inverse_std if prior == "covariance" else 1.0 * (basis.std > 0)
        spread = np.eye(basis.rank) if prior == "covariance" else basis.principal_map(scale)
        size = basis.default_components(stats.n_rows)
        return cls(basis.to_features(spread, scale), spread, basis, stats, size, rows.engine)

    @classmethod
    def _estimated(
        cls, rows: LocalRows, supervision: Similar, stats: SufficientStats, total: Moments
    ) -> "PriorSpace":
        """Fisher's axes with shrinkage, which stay near the plain metric if the pairs are few."""
        solution = solve_discriminant(stats, total, stats.grouped.half_differences, None, None)
        basis = solution.basis
        chosen, *others = map(Prior, guarded_priors(solution, stats.degrees_of_freedom))
        if others:
            measure = measure_on_groups(rows, supervision, stats.centre, basis.whitening)
            purest = choose_prior(measure, [chosen, *others])
            chosen = purest if purest.neighborhoods.purity > _MIN_PURITY else chosen
        root, spread = basis.to_features(chosen.A, solution.scale), chosen.A
        if solution.n_unseen > 0:
            root = np.vstack([dense(root), unseen_prior(solution)])
            spread = np.pad(spread, [(0, solution.n_unseen), (0, 0)])
        return cls(root, spread, basis, stats, solution.n_components, rows.engine)

    @property
    def width(self) -> int:
        return len(self.spread)

    @property
    def degrees_of_freedom(self) -> float:
        """How many independent differences between similar rows the data hold."""
        return self.stats.degrees_of_freedom

    def embed(self, X: Points) -> Array:
        return apply_map(X, self.stats.centre, self.root, np.float64)

    def differences(self, X: Points, pairs: Array) -> Differences:
        """Between pairs of rows of X, given by number."""
        used, places = np.unique(pairs, return_inverse=True)
        if 2 * len(used) < len(pairs):
            return GraphDifferences(self.embed(X[used]), places.reshape(-1, 2), self.engine)
        check_memory(
            "The differences", (len(pairs), self.width), 24, "Use fewer pairs or features."
        )
        Z = np.empty((len(pairs), self.width))
        for some in row_blocks(*Z.shape):
            Z[some] = self.embed(X[pairs[some, 0]]) - self.embed(X[pairs[some, 1]])
        Z[pairs[:, 0] == pairs[:, 1]] = 0
        return Differences(Z, self.engine)

    def to_features(self, A: Array) -> Array:
        """A map of z as one of x."""
        return dense(A @ self.root if isinstance(self.root, Product) else matmul(A, self.root))

    def components(self, A: Array, n_components: int | None) -> Array:
        """The same metric, on the axes along which the mapped rows vary most, the largest first."""
        d, mapped = n_components or self.n_components, matmul(A, self.spread)
        axes = descending_eigh(matmul(mapped, mapped.T))[1][:d]
        return self.basis.fix_signs(self.to_features(matmul(axes, A)), d)

    def learned(self, components: Array) -> LearnedMap:
        return LearnedMap(components, self.stats.centre, self.basis.std)
